"""A part of memory that hangs never holds a turn.

The parts here hang until the test ends, so a turn that waited for one would never return.
"""

import asyncio
import os
import threading
import time
from concurrent import futures
from types import SimpleNamespace

import anyio.to_thread
import pytest
from langchain_core.documents import BaseDocumentCompressor

from langgraph_amem import AMemError, BackendError, calls, memory_tools
from langgraph_amem.store import turns as store_turns
from langgraph_amem.testing import InstantEmbeddings
from tests.support.agents import AL, BUILDERS, lookup, run_as, say, turns
from tests.support.fakes import calling, chat

TIMEOUT = 1.0


class Trap:
    def __init__(self):
        self.is_set, self.caught, self._opened = False, 0, threading.Event()

    def around(self, function):
        def trapped(*arguments, **keywords):
            if self.is_set:
                self.caught += 1
                self._opened.wait()
            return function(*arguments, **keywords)

        return trapped

    def open(self):
        self.is_set = False
        self._opened.set()


@pytest.fixture
def trap(open_store):
    trap = Trap()
    yield trap
    trap.open()


@pytest.fixture
def waits(monkeypatch):
    """The limit of each wait that ran out. Unlike a stopwatch, it does not depend on the load."""
    limits = []

    wait_for_call, wait_for_writes = calls.Breaker._wait, futures.wait

    def call(breaker, call, until):
        seconds = until - time.monotonic()
        has_ended = wait_for_call(breaker, call, until)
        limits.extend([max(0, seconds)] if breaker._name == "turn" and not has_ended else [])
        return has_ended

    def writes(pending, seconds):
        limits.extend([seconds] if wait_for_writes(pending, seconds).not_done else [])

    monkeypatch.setattr(calls.Breaker, "_wait", call)
    monkeypatch.setattr(store_turns, "futures", SimpleNamespace(wait=writes))
    return limits


@pytest.fixture
def hung(open_store, trap):
    def opener(part):
        class Reranker(BaseDocumentCompressor):
            compress_documents = trap.around(lambda self, documents, *rest, **more: documents)

        embeddings = InstantEmbeddings()
        if part == "embedder":
            embeddings.embed_query = trap.around(embeddings.embed_query)
        store = open_store(
            embeddings=embeddings, reranker=Reranker() if part == "reranker" else None
        )
        for text in ("My locker is 214", "My locker has a blue door"):
            store.remember(AL, text)
        assert store.flush(60)
        if part == "qdrant":
            backend = store._engine.records.backend
            for method in ("search", "swap", "first", "read", "records", "page"):
                setattr(backend, method, trap.around(getattr(backend, method)))
        trap.is_set = True
        return store

    return opener


@pytest.fixture(params=["middleware", "hooks"])
def build(request):
    return BUILDERS[request.param]


@pytest.mark.parametrize("part", ["embedder", "reranker", "qdrant"])
def test_a_hang_costs_one_timeout_and_loses_no_note(hung, trap, waits, build, part):
    store = hung(part)
    model = chat(
        calling("lookup", order="A-1"),
        calling("search_memory", "2", query="locker"),
        calling("lookup", "3", order="A-2"),
        "Done.",
    )
    agent = build(model, store, [lookup, *memory_tools()], timeout=TIMEOUT)
    assert say(agent, "Which locker is mine?")["messages"][-1].text == "Done."
    assert trap.caught
    assert sum(waits) <= TIMEOUT
    waits.clear()
    agent = build(model, store, timeout=TIMEOUT)
    for thread in range(1, 4):
        say(agent, f"Is locker {thread} mine?", thread)
    assert part != "qdrant" or sum(waits) <= TIMEOUT / 2
    trap.open()
    assert store.flush(60)
    assert ("Which locker is mine?", "Done.") in turns(store)
    assert len(turns(store)) == 6


def test_a_hung_embedder_still_gives_the_turn_its_memory(hung, build):
    model = chat()
    say(build(model, hung("embedder"), timeout=4), "Which locker is mine?")
    assert "214" in model.last_prompt


def test_memory_comes_back_with_the_store(hung, trap, build):
    store, model = hung("qdrant"), chat()
    say(build(model, store, timeout=0.2), "Which locker is mine?")
    trap.open()
    assert store.flush(60)
    say(build(model, store, timeout=100), "Which locker is mine?", 1)
    assert "214" in model.last_prompt


@pytest.mark.parametrize(
    "call", [{"tool": "search_memory", "query": "locker"}, {"tool": "forget_memory", "key": "k"}]
)
def test_a_memory_tool_reports_a_hang_to_the_model(hung, build, call):
    model = chat(calling("save_memory", "0", text="Likes tea"), calling(**call))
    result = say(build(model, hung("qdrant"), memory_tools(), timeout=0.2), "Help")
    saved, other = (message for message in result["messages"] if message.type == "tool")
    assert "will be saved" in saved.text
    assert (other.status, "did not answer" in other.text) == ("error", True)


def test_raise_errors_makes_a_timeout_fail_the_turn(hung, build):
    with pytest.raises(BackendError, match=r"timeout of 0\.2 s"):
        say(build(chat(), hung("qdrant"), timeout=0.2, raise_errors=True), "Which locker?")


@pytest.mark.anyio
async def test_waiting_turns_leave_the_shared_thread_pools_free(hung, trap, build):
    loop = asyncio.get_running_loop()
    loop.set_default_executor(futures.ThreadPoolExecutor(1))
    anyio.to_thread.current_default_thread_limiter().total_tokens = 1
    agent = build(chat(), hung("qdrant"), timeout=None)
    running = [
        asyncio.create_task(agent.ainvoke({"messages": "Which locker?"}, **run_as(thread)))
        for thread in range(3)
    ]
    while trap.caught < len(running):
        await asyncio.sleep(0.01)
    assert await asyncio.to_thread(int) == await anyio.to_thread.run_sync(int) == 0
    assert not any(turn.done() for turn in running)
    trap.open()
    await asyncio.gather(*running)


def test_a_store_that_cannot_follow_a_fork_fails_the_turn(open_store, build, monkeypatch):
    store, parent = open_store(embeddings=InstantEmbeddings()), os.getpid()
    with monkeypatch.context() as patch, pytest.raises(AMemError, match="fork"):
        patch.setattr(os, "getpid", lambda: parent + 1)
        say(build(chat(), store), "Hello")
