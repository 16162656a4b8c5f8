"""Count the requests that a Qdrant server gets, and how many of them a turn waits for in series.

    python -m benchmarks.server http://localhost:6333

The embedder hashes words and the LLM is a stand-in. The collections are deleted afterwards.
"""

import argparse
import os
import statistics
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

from langchain.agents import create_agent
from qdrant_client import QdrantClient

from langgraph_amem import AMemMiddleware, AMemStore
from langgraph_amem.testing import InstantEmbeddings, ScriptedChatModel

from .tables import markdown
from .workload import DIMS, busy_llm

USERS = 4
THREAD_TURNS = 10
NETWORK_SECONDS = 0.05  # Added to a turn's requests, so that those sent together overlap.
QUIET_SECONDS = 0.3
SUBJECTS = ("invoice", "garden", "flight", "piano", "server", "recipe", "bicycle", "lease", "exam")
EVENTS = ("was delayed", "needs repair", "costs too much", "went well", "moved to Friday")


class Request(NamedTuple):
    name: str
    start: float
    end: float


class Recorder:
    """Stands in for a client, and notes each request."""

    def __init__(self, client: QdrantClient) -> None:
        self._client, self._running = client, 0
        self._lock = threading.Lock()
        self.requests: list[Request] = []
        self.delay = 0.0

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._client, name)

        def call(*args: Any, **kwargs: Any) -> Any:
            start = time.monotonic()
            with self._lock:
                self._running += 1
            try:
                time.sleep(self.delay)
                return found(*args, **kwargs)
            finally:
                with self._lock:
                    self._running -= 1
                    self.requests.append(Request(name, start, time.monotonic()))

        return call if callable(found) else found

    def during(self, work: Callable[[], object]) -> list[Request]:
        start = len(self.requests)
        work()
        return self.requests[start:]

    def wait_for_quiet(self) -> None:
        seen = None
        while self._running or seen != len(self.requests):
            seen = len(self.requests)
            time.sleep(QUIET_SECONDS)


def in_series(requests: list[Request]) -> int:
    """The most requests of which each began after the one before had ended."""
    count, free_at = 0, 0.0
    for request in sorted(requests, key=lambda each: each.end):
        if request.start >= free_at:
            count, free_at = count + 1, request.end
    return count


def usual_and_most(counts: Iterable[int]) -> str:
    ordered = sorted(counts)
    return f"{statistics.median_high(ordered)}, at most {ordered[-1]}"


def user(number: int) -> tuple[str, ...]:
    return ("memories", f"user-{number % USERS}")


def remark(number: int) -> str:
    return f"My {SUBJECTS[number % len(SUBJECTS)]} {number} {EVENTS[number % len(EVENTS)]}."


def say(store: AMemStore, number: int) -> None:
    thread, reply = str(number // (USERS * THREAD_TURNS)), f"I have noted number {number}."
    store.remember(user(number), remark(number), reply=reply, thread_id=thread)


@contextmanager
def scratch(client: QdrantClient, replicas: int) -> Iterator[tuple[Recorder, dict[str, Any]]]:
    name, recorder = f"benchmark-{uuid.uuid4().hex}", Recorder(client)
    options = {"shard_number": replicas, "replication_factor": replicas}
    place = {"client": recorder, "collection": name, "collection_options": options}
    try:
        yield recorder, {**place, "embeddings": InstantEmbeddings(DIMS)}
    finally:
        client.delete_collection(f"{name}-v1")


def backlog(recorder: Recorder, place: dict[str, Any], notes: int) -> list[Request]:
    with AMemStore(**place, worker=False) as app:
        for number in range(notes):
            say(app, number)
    start = len(recorder.requests)
    with AMemStore(**place, llm=busy_llm()) as worker:
        assert worker.flush() and not worker.status().errors, worker.status()
    return recorder.requests[start:]


def live(recorder: Recorder, place: dict[str, Any], numbers: range) -> list[Request]:
    """One user's turns, each indexed before the next. A thread is evolved when it ends."""
    with AMemStore(**place, llm=busy_llm()) as store:
        start, writes = len(recorder.requests), 0
        for count, number in enumerate(numbers, 1):
            say(store, number)
            recorder.wait_for_quiet()
            writes += 2  # Those of `remember` itself, which the turn's row counts.
            if count % THREAD_TURNS == 0:
                assert store.flush()
        return recorder.requests[start + writes :]


def idle(recorder: Recorder, place: dict[str, Any], seconds: float) -> list[Request]:
    with AMemStore(**place, llm=busy_llm()):
        time.sleep(seconds / 2)
        return recorder.during(lambda: time.sleep(seconds))


def turns(recorder: Recorder, place: dict[str, Any], notes: int) -> dict[str, list[list[Request]]]:
    with AMemStore(**place, worker=False) as store:
        agent = create_agent(ScriptedChatModel(), store=store, middleware=[AMemMiddleware()])
        questions = [f"What about my {subject}?" for subject in SUBJECTS] + [remark(notes // 2)]

        def turn(text: str) -> None:
            config: Any = {"configurable": {"thread_id": "new"}}
            agent.invoke({"messages": text}, config, context={"user_id": user(0)[1]})
            recorder.wait_for_quiet()

        turn("Hello")  # The first turn of a process also reads the secret that signs its state.
        recorder.delay = NETWORK_SECONDS
        return {
            name: [recorder.during(lambda q=q, work=work: work(q)) for q in questions]
            for name, work in (("A recall", lambda q: store.recall(user(0), q)), ("A turn", turn))
        }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.server", description=__doc__)
    parser.add_argument("url", help="a key, if it needs one, is read from QDRANT_API_KEY")
    parser.add_argument("--notes", type=int, default=240, help="the size of the backlog")
    parser.add_argument("--idle", type=float, default=40, help="seconds to watch an idle worker")
    parser.add_argument("--replicas", type=int, default=1)
    options = parser.parse_args()
    notes, key = options.notes, os.environ.get("QDRANT_API_KEY")
    client = QdrantClient(options.url, api_key=key, timeout=60, check_compatibility=False)
    with closing(client), scratch(client, options.replicas) as (recorder, place):
        later = range(notes, notes + 2 * USERS * THREAD_TURNS, USERS)
        rates = {
            "A note's background work, from a backlog": len(backlog(recorder, place, notes))
            / notes,
            "The same, in a live chat": len(live(recorder, place, later)) / len(later),
            "An idle worker, each second": len(idle(recorder, place, options.idle)) / options.idle,
        }
        waited_for = [
            [name, usual_and_most(map(len, each)), usual_and_most(map(in_series, each))]
            for name, each in turns(recorder, place, notes).items()
        ]
    unwaited = ([name, f"{rate:.1f}", ""] for name, rate in rates.items())
    print(markdown([["", "Requests", "In series"], *waited_for, *unwaited]))


if __name__ == "__main__":
    main()
