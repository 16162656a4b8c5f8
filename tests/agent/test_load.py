"""Many conversations at once, from threads and from event loops."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from blockbuster import blockbuster_ctx

from langgraph_amem import AMemStore
from langgraph_amem.agent import session
from tests.support.fakes import WordEmbeddings
from tests.support.load import USERS, Crowd, python_blocks
from tests.support.workload import check_settled, sentence, wait_until

AL = ("memories", "al")


def test_64_conversations_on_threads(open_store, quick_retries):
    crowd = Crowd()
    store = open_store(llm=crowd.llm, embeddings=WordEmbeddings())
    crowd.join(store)
    crowd.talk_on_threads(4)
    crowd.settle()
    crowd.check()
    assert len(check_settled(store)) == 2 * 4 * USERS  # a fact for each turn
    assert crowd.failures and crowd.reminded >= USERS


def test_64_conversations_on_asyncio_never_block_the_loop(tmp_path, quick_retries):
    crowd = Crowd()

    async def serve():
        with blockbuster_ctx("langgraph_amem"):
            async with AMemStore(tmp_path, llm=crowd.llm, embeddings=WordEmbeddings()) as store:
                crowd.join(store)
                await crowd.talk_on_asyncio(4)
                await store.aflush()
                await asyncio.to_thread(crowd.settle)
                await asyncio.to_thread(crowd.check)
                return await asyncio.to_thread(check_settled, store)

    assert len(asyncio.run(serve())) == 2 * 4 * USERS
    assert crowd.failures and crowd.reminded >= USERS


def test_turns_leave_nothing_behind_in_python(open_store, quick_retries, caplog, monkeypatch):
    # The bounded caches are made so small that the first round fills them.
    monkeypatch.setattr(session, "_MAX_NAMES", 4 * USERS)
    monkeypatch.setattr("langgraph_amem.storage.backend.CACHE_BYTES", 0)
    caplog.set_level("CRITICAL", "langgraph_amem")  # pytest keeps every log record
    crowd = Crowd(fact_share=0)
    crowd.join(open_store(llm=crowd.llm, embeddings=WordEmbeddings()))

    def after_more_turns():
        crowd.talk_on_threads(3)
        crowd.settle()
        return python_blocks()

    warm = after_more_turns()
    assert after_more_turns() - warm < 20 * 3 * USERS  # one kept message is over 20 blocks


class Gated(WordEmbeddings):
    """Holds up the text "slow" until told to go on."""

    def __init__(self):
        super().__init__()
        self.entered, self.go = threading.Event(), threading.Event()

    def embed_documents(self, texts):
        if "slow" in texts:
            self.entered.set()
            self.go.wait(60)
        return super().embed_documents(texts)


def test_a_cancelled_write_is_finished_and_holds_nothing_up(open_at):
    embeddings = Gated()
    store = open_at(embeddings=embeddings)

    async def cancel_a_write():
        write = asyncio.create_task(store.aput(AL, "slow", {"content": "slow"}))
        await asyncio.to_thread(embeddings.entered.wait)
        write.cancel()
        with pytest.raises(asyncio.CancelledError):
            await write
        await store.aput(AL, "next", {"content": "quick"})
        embeddings.go.set()

    asyncio.run(cancel_a_write())
    assert wait_until(lambda: store.get(AL, "slow")).value == {"content": "slow"}
    assert store.get(AL, "next").value == {"content": "quick"}


def test_several_loops_and_sync_calls_inside_them_share_an_async_embedder(open_store):
    loops = set()

    async def embed(texts):
        loops.add(asyncio.get_running_loop())
        return WordEmbeddings().embed_documents(texts)

    store = open_store(embeddings=embed)

    async def use(number):
        await store.aremember(AL, sentence(number), key=f"async-{number}")
        store.remember(AL, sentence(number + 10), key=f"sync-{number}")
        return (await store.asearch(AL, query=sentence(number)))[0].key

    with ThreadPoolExecutor(2) as pool:
        found = list(pool.map(lambda number: asyncio.run(use(number)), range(4)))
    assert found == [f"async-{number}" for number in range(4)]
    assert (len(list(store.notes(AL))), len(loops)) == (8, 1)
