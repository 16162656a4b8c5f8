"""Recall latency and evolution throughput on a Qdrant server.

    python -m benchmarks.server http://localhost:6333

The embedder is a word hash and the LLM a script with a fixed delay, so the figures are those of
the store and the server. The collections that it makes are deleted afterwards.
"""

import argparse
import os
import statistics
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from qdrant_client import QdrantClient, models

from langgraph_amem import AMemStore
from tests.support.fakes import WordEmbeddings
from tests.support.fleet import start_worker
from tests.support.workload import check_settled, sentence

DIMS = 384
RECALL_USERS = 4
QUERIES = 60
EVOLVING_USERS = 24
NOTES_EACH = 2
THREADS_EACH = 2
SUBJECTS = ("invoice", "garden", "flight", "piano", "server", "recipe", "bicycle", "lease", "exam")
EVENTS = ("was delayed", "needs repair", "costs too much", "went well", "moved to Friday")


def user(number: int) -> tuple[str, ...]:
    return ("memories", f"user-{number}")


def remark(number: int) -> str:
    return f"The {SUBJECTS[number % len(SUBJECTS)]} {number} {EVENTS[number % len(EVENTS)]}."


@contextmanager
def scratch_location(client: QdrantClient, url: str) -> Iterator[dict[str, Any]]:
    name = f"benchmark-{uuid.uuid4().hex}"
    try:
        yield {"url": url, "api_key": os.environ.get("QDRANT_API_KEY"), "collection": name}
    finally:
        client.delete_collection(f"{name}-v1")


def milliseconds(call: Callable[[int], object], number: int) -> float:
    start = time.perf_counter()
    call(number)
    return 1_000 * (time.perf_counter() - start)


def report_recall(client: QdrantClient, location: dict[str, Any], notes: int) -> None:
    embeddings = WordEmbeddings(DIMS)
    with AMemStore(**location, embeddings=embeddings) as store:
        for number in range(notes):
            store.remember(user(number % RECALL_USERS), remark(number), thread_id=str(number // 40))
        store.flush()

        def recall(number: int) -> None:
            assert store.recall(user(number % RECALL_USERS), remark(number % notes)).hits

        def bare(number: int) -> None:
            tenant = models.MatchValue(value=".".join(user(number % RECALL_USERS)))
            own = models.Filter(must=[models.FieldCondition(key="namespace", match=tenant)])
            query = [embeddings.embed_query(remark(number % notes))]
            client.query_points(location["collection"], query, using="dense", query_filter=own)

        # In turns, so that a change in the machine's load meets both.
        pairs = [(milliseconds(recall, n), milliseconds(bare, n)) for n in range(QUERIES)]
    ours, theirs = (sorted(times) for times in zip(*pairs, strict=True))
    print(f"Recall among {notes} notes of {RECALL_USERS} users, {QUERIES} queries:")
    for name, times in (("recall", ours), ("dense search for 10", theirs)):
        median, slow = statistics.median(times), times[int(0.95 * QUERIES)]
        print(f"  {name}: median {median:.1f} ms, p95 {slow:.1f} ms")
    print(f"  ratio of the medians: {statistics.median(ours) / statistics.median(theirs):.1f}")


def notes_per_second(location: dict[str, Any], workers: int, delay: float) -> float:
    """From the first write until every note has its links, its revision and its fact."""
    notes = EVOLVING_USERS * NOTES_EACH
    with AMemStore(**location, embeddings=WordEmbeddings(), worker=False) as app:
        with ExitStack() as fleet:
            for _ in range(workers):
                start_worker(fleet, location, delay=delay, max_concurrency=THREADS_EACH)
            start = time.perf_counter()
            for number in range(notes):
                app.remember(user(number % EVOLVING_USERS), sentence(number), thread_id="thread")
            app.flush()
            seconds = time.perf_counter() - start
        check_settled(app, unerased=[user(number) for number in range(EVOLVING_USERS)])
    return notes / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", help="a key, if it needs one, is read from QDRANT_API_KEY")
    parser.add_argument("--notes", type=int, default=240, help="how many to recall from")
    parser.add_argument("--delay", type=float, default=2.0, help="seconds for each LLM call")
    arguments = parser.parse_args()
    url, delay, key = arguments.url, arguments.delay, os.environ.get("QDRANT_API_KEY")
    with closing(QdrantClient(url=url, api_key=key, check_compatibility=False)) as client:
        print(f"Qdrant {client.info().version}; {os.cpu_count()} cores on the client")
        with scratch_location(client, url) as location:
            report_recall(client, location, arguments.notes)
        print(f"Evolution with max_concurrency={THREADS_EACH} and {delay:g} s for each LLM call:")
        for workers in (1, 4):
            with scratch_location(client, url) as location:
                rate = notes_per_second(location, workers, delay)
            print(f"  worker processes: {workers}; notes a second: {rate:.2f}")


if __name__ == "__main__":
    main()
