"""Many conversations at once through a real agent, with a slow and flaky LLM behind the store.

For a long run that reports memory (on Linux): python -m tests.support.load --turns 20000
"""

import argparse
import asyncio
import gc
import logging
import random
import re
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from langchain.agents import create_agent

from langgraph_amem import AMemMiddleware, AMemStore, user_namespace
from langgraph_amem.testing import ScriptedChatModel
from tests.support.fakes import WordEmbeddings
from tests.support.workload import CODE, propose, scripted, sentence, wait_until

USERS = 64
FAILING_SHARE = 0.02  # Of notes. A call fails if any note of its stretch does.


class Crowd:
    """User `u` says the sentences numbered u, u + 64 and so on, so a code names its owner."""

    def __init__(self, *, fact_share=1.0):
        self.leaks, self.reminded, self.failures, self.turns = [], 0, 0, 0
        self._fact_share, self._random = fact_share, random.Random(0)
        self.llm = scripted(self._propose)
        self._model = ScriptedChatModel(script=self._answer)

    def join(self, store):
        middleware = AMemMiddleware(timeout=None, max_tokens=300, raise_errors=True)
        self._store = store
        self._agent = create_agent(self._model, [], store=store, middleware=[middleware])

    def _codes(self, prompt):
        codes = set(CODE.findall(prompt))
        if len({int(code[1:-1]) % USERS for code in codes}) > 1:
            self.leaks.append(prompt)
        return codes

    def _answer(self, messages):
        self._model.prompts.clear()
        self.reminded += len(self._codes(" ".join(message.text for message in messages))) > 1
        return "Noted."

    def _propose(self, shown):
        self.llm.prompts.clear()
        self._codes(str(shown))
        time.sleep(self._random.uniform(0, 0.03))
        if self._random.random() < FAILING_SHARE:
            self.failures += 1
            raise ConnectionError("429 Too Many Requests")
        facts = {} if self._random.random() < self._fact_share else {"facts": []}
        return {**propose(shown), **facts}

    def _calls(self, user, turns):
        for turn in range(self.turns, self.turns + turns):
            yield {
                "input": {"messages": sentence(turn * USERS + user)},
                "config": {"configurable": {"thread_id": f"thread-{user}"}},
                "context": {"user_id": f"user-{user}"},
            }

    def talk_on_threads(self, turns):
        def converse(user):
            for call in self._calls(user, turns):
                self._agent.invoke(**call)

        with ThreadPoolExecutor(USERS) as pool:
            list(pool.map(converse, range(USERS)))
        self.turns += turns

    async def talk_on_asyncio(self, turns):
        async def converse(user):
            for call in self._calls(user, turns):
                await self._agent.ainvoke(**call)

        await asyncio.gather(*map(converse, range(USERS)))
        self.turns += turns

    def settle(self):
        """By chance a note can fail every try, or a run of failures can pass for an outage."""
        store = self._store
        wait_until(lambda: store.flush() and not store.retry_failed(), 600)

    def check(self):
        assert not self.leaks
        for user in range(USERS):
            notes = self._store.notes(user_namespace(f"user-{user}"))
            turns = [note for note in notes if note.kind == "episode"]
            said = [sentence(turn * USERS + user) for turn in range(self.turns)]
            assert [(note.text, note.reply) for note in turns] == [(s, "Noted.") for s in said]
            assert all(note.context for note in turns)


def python_blocks():
    re.purge()
    gc.collect()
    return sys.getallocatedblocks()


def _report(crowd, folder):
    def megabytes(files):
        return sum(file.stat().st_blocks for file in files) * 512 // 2**20

    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    anonymous, mapped = (int(status[name].split()[0]) // 1024 for name in ("RssAnon", "RssFile"))
    print(
        f"{crowd.turns * USERS} turns: {python_blocks()} Python blocks, {anonymous} MB anonymous, "
        f"{mapped} MB mapped, {status['Threads'].strip()} threads; on disk "
        f"{megabytes(folder.rglob('*'))} MB, of which log {megabytes(folder.glob('*/wal/*'))} MB",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=20_000)
    wanted, crowd = parser.parse_args().turns, Crowd(fact_share=0.1)
    logging.getLogger("langgraph_amem").setLevel(logging.CRITICAL)
    with (
        tempfile.TemporaryDirectory() as folder,
        AMemStore(folder, llm=crowd.llm, embeddings=WordEmbeddings(384)) as store,
    ):
        crowd.join(store)
        while crowd.turns * USERS < wanted:
            crowd.talk_on_threads(8)
            asyncio.run(crowd.talk_on_asyncio(8))
            crowd.settle()
            _report(crowd, Path(folder))
        crowd.check()
        print(f"Nothing lost or leaked. {crowd.failures} calls failed. {store.status()}")
        store.compact()
        _report(crowd, Path(folder))


if __name__ == "__main__":
    main()
