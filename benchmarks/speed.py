"""Time, memory and disk use of a folder, each as a ratio to a peer in the same run.

    python -m benchmarks.speed --locomo FILE [--keep FOLDER] [PART ...]

`peers` and `stalls` compare with LangGraph's `SqliteStore`, which needs a Python that can load
SQLite extensions. Only `peers` uses the default embedder. The rest hash words, so their figures
are those of the stores.
"""

import argparse
import asyncio
import itertools
import multiprocessing
import os
import random
import resource
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import msgspec
from langchain_core.embeddings import Embeddings
from langgraph.store.base import BaseStore, PutOp

from langgraph_amem import AMemStore
from langgraph_amem.model.limits import MAX_TEXT_CHARS
from langgraph_amem.model.record import Record, Support
from langgraph_amem.storage.embedding import Embedder
from langgraph_amem.store.amem_store import internals_of
from langgraph_amem.store.arguments import Utterance
from langgraph_amem.testing import InstantEmbeddings
from langgraph_amem.worker import tuning

from .datasets import Turn
from .tables import markdown
from .workload import DIMS, FACT_EVERY, USER, busy_llm, notes_and_questions, remember

PEER_SIZES, WRITES = (1_000, 10_000), 200
CROWDS, NOTES_PER_USER = (100, 10_000), 10
GROWTH_SIZES, STRETCH, REPEATS = (1_000, 5_000, 10_000, 50_000), 24, 5
LIVE_NOTES, ROUNDS, ROUND_WRITES = 20, 4, 3_000
CONVERSATIONS, LOAD_SECONDS, THINKING_SECONDS = 16, 20, 0.5
TICK_SECONDS = 0.001
BATCH = 20_000  # SqliteStore fails on a much larger one.
# Each is said once, so that there is as much to erase in a large namespace as in a small one.
SECRETS = {
    "By the way, I am allergic to penicillin": "Is allergic to penicillin",
    "We just moved to a flat in Trondheim": "Lives in a flat in Trondheim",
    "I got a new job as an actuary last week": "Works as an actuary",
    "My daughter Ingeborg starts school this year": "Has a daughter called Ingeborg",
    "I still owe the bank money for my motorcycle": "Owes the bank money for a motorcycle",
}

Rows = list[list[str]]


class Bench:
    """The notes, and the stores that are built from them once."""

    def __init__(self, locomo: Path, kept: Path, scratch: Path) -> None:
        self.locomo, self.kept, self.scratch = locomo, kept, scratch

    def notes(self, count: int) -> list[Turn]:
        return notes_and_questions(self.locomo, count)[0]

    @property
    def questions(self) -> list[str]:
        return notes_and_questions(self.locomo, 0)[1]

    def copy_of(self, name: str, build: Callable[[Path], object]) -> Path:
        if not (self.kept / name).exists():
            build(self.scratch / name)
            _copy(self.scratch / name, self.kept / name)
        else:
            _copy(self.kept / name, self.scratch / name)
        return self.scratch / name


def _copy(source: Path, target: Path) -> None:
    subprocess.run(["cp", "-a", source, target], check=True)  # It keeps the files sparse.


def milliseconds(call: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    call(*arguments)
    return (time.perf_counter() - start) * 1000


def medians(calls: Sequence[Callable[[Any], object]], inputs: Iterable[object]) -> list[float]:
    """Give each input to every call in turn, so that a slow moment slows them all."""
    times = [[milliseconds(call, each) for call in calls] for each in inputs]
    return [median(column) for column in zip(*times, strict=True)]


def compared(name: str, ours: float, peer: float) -> list[str]:
    return [name, f"{ours:.1f}", f"{peer:.1f}", f"{ours / peer:.2f}"]


def hashing(path: Path, **options: Any) -> AMemStore:
    return AMemStore(path, embeddings=InstantEmbeddings(DIMS), **options)


def megabytes_used(folder: Path) -> float:
    return sum(512 * file.stat().st_blocks for file in folder.rglob("*")) / 2**20


@contextmanager
def sqlite(file: Path, embeddings: Embeddings, **index: Any) -> Iterator[BaseStore]:
    from langgraph.store.sqlite import SqliteStore

    index |= {"embed": embeddings, "dims": DIMS}
    with SqliteStore.from_conn_string(str(file), index=index) as store:
        store.setup()
        yield store


class DefaultEmbeddings(Embeddings):
    def __init__(self) -> None:
        self._embedder = Embedder(None)

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        return self._embedder.documents(texts).tolist()

    def embed_query(self, text: str) -> list[float]:
        return self._embedder.query(text).tolist()


def peers(bench: Bench) -> Rows:
    """A whole recall against a bare search, and a write against a write."""
    notes, embeddings = bench.notes(max(PEER_SIZES) + WRITES), DefaultEmbeddings()
    open_peer = partial(sqlite, embeddings=embeddings, fields=["text"])

    def put(peer: BaseStore, number: int) -> None:
        peer.put(USER, str(number), {"text": f"{notes[number].speaker}: {notes[number].text}"})

    def build(size: int, path: Path) -> None:
        with AMemStore(path / "ours") as ours, open_peer(path / "peer.db") as peer:
            for number in range(size):
                remember(ours, notes[number])
                put(peer, number)
            ours.flush()

    rows = [["Median ms", "langgraph-amem", "SqliteStore", "Ratio"]]
    for size in PEER_SIZES:
        path = bench.copy_of(f"peers-{size}", partial(build, size))
        with AMemStore(path / "ours") as ours, open_peer(path / "peer.db") as peer:
            reads = partial(ours.recall, USER), lambda q, p=peer: p.search(USER, query=q, limit=50)
            rows.append(compared(f"Recall, {size:,} notes", *medians(reads, bench.questions)))
            writes = lambda n, store=ours: remember(store, notes[n]), partial(put, peer)
            times = medians(writes, range(size, size + WRITES))
            rows.append(compared(f"Write, {size:,} notes", *times))
    return rows


def fill(path: Path, turns: Iterable[tuple[tuple[str, ...], Turn]]) -> None:
    """Store turns as if they had been evolved long ago, with a fact on every third and no links."""
    with hashing(path, worker=False) as store:
        inner = internals_of(store)

        def settled(namespace: tuple[str, ...], turn: Turn, **changes: Any) -> Record:
            said = Utterance(namespace=namespace, **{**vars(turn), **changes})
            record = inner.note_record(said, use_llm=False)
            return msgspec.structs.replace(
                record, job=None, deep=True, evolved=True, standing=False
            )

        def records() -> Iterator[Record]:
            for number, (namespace, turn) in enumerate(turns):
                episode = settled(namespace, turn)
                if number % FACT_EVERY == 0:
                    quote = " ".join(turn.text.split()[:8])
                    fact = settled(namespace, turn, text=quote, kind="fact", thread_id=None)
                    supports = (Support(episode.ref, quote, episode.at),)
                    yield msgspec.structs.replace(fact, supports=supports)
                    episode = msgspec.structs.replace(episode, facts=(fact.ref,))
                yield episode

        stream = records()
        while page := list(itertools.islice(stream, 256)):
            inner.write(page)


def users(bench: Bench) -> Rows:
    """The same users' recalls and writes in a small crowd and in a large one."""

    def build(crowd: int, path: Path) -> None:
        notes = bench.notes(crowd * NOTES_PER_USER)
        places = itertools.product(range(NOTES_PER_USER), range(crowd))  # No user's lie together.
        fill(path, ((("memories", str(u)), notes[u * NOTES_PER_USER + n]) for n, u in places))

    columns = []
    for crowd in CROWDS:
        path = bench.copy_of(f"users-{crowd}", partial(build, crowd))
        with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as fresh:
            columns.append(fresh.submit(_among, path, crowd, bench.questions).result())
    small, large = columns
    header = ["", *(f"{crowd:,} users" for crowd in reversed(CROWDS)), "Ratio"]
    return [header, *(compared(name, large[name], small[name]) for name in small)]


def _among(path: Path, crowd: int, questions: list[str]) -> dict[str, float]:
    disk, start = megabytes_used(path), time.perf_counter()
    with hashing(path, worker=False) as store:
        opening = 1000 * (time.perf_counter() - start)
        asked = [(("memories", str(n * 37 % crowd)), q) for n, q in enumerate(questions)]
        calls = (lambda pair: store.recall(*pair), lambda pair: store.remember(*pair))
        recall, write = medians(calls, asked)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # Mapped files are included.
    return {
        "Recall, median ms": recall,
        "Write, median ms": write,
        "Opening, ms": opening,
        "Peak resident MB": peak / (2**20 if sys.platform == "darwin" else 2**10),
        "Disk MB": disk,
    }


def growth(bench: Bench) -> Rows:
    """Evolving a stretch and forgetting a fact, as one namespace grows."""
    fresh = bench.notes(REPEATS * STRETCH)

    def build(size: int, path: Path) -> None:
        fill(path, ((USER, turn) for turn in bench.notes(size)))

    rows, first = [["Notes", "A stretch, ms", "Ratio", "forget_fact, ms", "Ratio"]], None
    for size in GROWTH_SIZES:
        path = bench.copy_of(f"growth-{size}", partial(build, size))
        with hashing(path, llm=busy_llm()) as store:

            def evolve(number: int, store: AMemStore = store) -> None:
                for turn in fresh[number * STRETCH :][:STRETCH]:
                    remember(store, replace(turn, thread_id=f"new-{number}"))
                store.flush()

            [stretch] = medians([evolve], range(REPEATS))
            for said, fact in SECRETS.items():
                store.remember(USER, said, thread_id="secrets")
                store.remember(USER, fact, kind="fact", key=fact)
            store.flush()
            [forgetting] = medians([partial(store.forget_fact, USER)], SECRETS.values())
        first = first or (stretch, forgetting)
        figures = stretch, stretch / first[0], forgetting, forgetting / first[1]
        rows.append([f"{size:,}", *(f"{figure:.1f}" for figure in figures)])
    return rows


def disk(bench: Bench) -> Rows:
    """A few notes, rewritten in place or deleted and replaced, with no call of `compact`."""
    texts = itertools.cycle(turn.text for turn in bench.notes(1_000))

    def used_after_each_round(name: str, key: Callable[[int], int]) -> Iterator[str]:
        with hashing(bench.scratch / name) as store:
            for number in range(ROUNDS * ROUND_WRITES):
                store.remember(USER, next(texts), key=str(key(number)))
                if key(number) != key(number - LIVE_NOTES):
                    store.delete(USER, str(key(number - LIVE_NOTES)))
                if (number + 1) % ROUND_WRITES == 0:
                    store.flush()
                    time.sleep(tuning.SWEEP_SECONDS + 2)
                    yield f"{megabytes_used(bench.scratch / name):.0f}"

    keys = {"Rewritten": lambda number: number % LIVE_NOTES, "Replaced": lambda number: number}
    header = ["MB after writes", *(f"{ROUND_WRITES * (n + 1):,}" for n in range(ROUNDS))]
    return [header, *([name, *used_after_each_round(name, key)] for name, key in keys.items())]


def stalls(bench: Bench) -> Rows:
    """How late the event loop wakes a task at worst, under load and with huge inputs."""
    rows = [["Worst stall, ms", "langgraph-amem", "SqliteStore", "Ratio"]]

    def add(name: str, works: Callable[[BaseStore], Iterable[Callable[[], object]]]) -> None:
        folder = Path(tempfile.mkdtemp(dir=bench.scratch))
        with (
            hashing(folder / "ours") as ours,
            sqlite(folder / "db", InstantEmbeddings(DIMS)) as peer,
        ):
            rows.append(compared(name, *(_worst_stall(list(works(s))) for s in (ours, peer))))

    for name, noise in (("quiet", nullcontext()), ("busy", _busy_disk(bench.scratch))):
        with noise:
            add(
                f"Load, {name} disk", lambda s: (partial(_talk, s, n) for n in range(CONVERSATIONS))
            )
    for name, send in _huge_inputs().items():
        add(name, lambda store, send=send: [partial(send, store)])
    return rows


def _worst_stall(works: list[Callable[[], object]]) -> float:
    async def tick() -> float:
        with ThreadPoolExecutor(len(works)) as pool:
            running, delays = [pool.submit(work) for work in works], []
            while not delays or not all(each.done() for each in running):
                start = time.perf_counter()
                await asyncio.sleep(TICK_SECONDS)
                delays.append(1000 * (time.perf_counter() - start - TICK_SECONDS))
            for each in running:
                each.result()
        return max(delays)

    return asyncio.run(tick())


@contextmanager
def _busy_disk(folder: Path) -> Iterator[None]:
    """Keeps writing and syncing a large file, as a backup or a database next door would."""
    done, block = threading.Event(), os.urandom(64 * 2**20)

    def churn() -> None:
        while not done.is_set():
            with (folder / "churn").open("wb") as file:
                file.write(block)
                os.fsync(file.fileno())

    with ThreadPoolExecutor(1) as pool:
        churning = pool.submit(churn)
        try:
            yield
        finally:
            done.set()
        churning.result()


def _turn(store: BaseStore, namespace: tuple[str, ...], key: str, text: str) -> None:
    if isinstance(store, AMemStore):
        store.recall(namespace, text)
        store.remember(namespace, text, key=key, thread_id="thread")
    else:
        store.search(namespace, query=text)
        store.put(namespace, key, {"content": text})


def _talk(store: BaseStore, user: int) -> None:
    rng, ends = random.Random(user), time.monotonic() + LOAD_SECONDS
    for number in itertools.takewhile(lambda _: time.monotonic() < ends, itertools.count()):
        time.sleep(rng.expovariate(1 / THINKING_SECONDS))
        words = (f"word{rng.randrange(5_000)}" for _ in range(20))
        _turn(store, ("memories", str(user)), str(number), " ".join(words))


def _huge_inputs() -> dict[str, Callable[[BaseStore], object]]:
    rng, size = random.Random(0), MAX_TEXT_CHARS
    numbers = ",".join(str(rng.randrange(10**6)) for _ in range(size // 6))[:size]
    han = "".join(chr(rng.randrange(0x4E00, 0x9FFF)) for _ in range(size))

    def send(text: str, store: BaseStore) -> None:
        for version in (text, text[1:]):  # The second is a huge query and a revision too.
            _turn(store, USER, "message", version)
            if isinstance(store, AMemStore):
                store.flush()

    item = {"numbers": [1] * 1_900_000}
    batch = [PutOp(("batch",), str(n), {"n": n}, index=False) for n in range(BATCH)]
    return {
        "A CSV of a million characters": partial(send, numbers),
        "Random CJK of that length": partial(send, han),
        "An item of 1.9M numbers": lambda s: (s.put(("files",), "k", item), s.get(("files",), "k")),
        f"A batch of {BATCH:,} puts": lambda store: store.batch(batch),
    }


def main() -> None:
    parts = {part.__name__: part for part in (peers, users, growth, disk, stalls)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("--locomo", type=Path, required=True, metavar="FILE")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keeps the stores for reuse")
    parser.add_argument("parts", nargs="*", default=list(parts), metavar="|".join(parts))
    options = parser.parse_args()
    if unknown := set(options.parts) - parts.keys():
        parser.error(f"there is no part called {unknown.pop()}")
    for name in options.parts:
        with tempfile.TemporaryDirectory() as scratch:
            (kept := options.keep or Path(scratch, "kept")).mkdir(parents=True, exist_ok=True)
            rows = parts[name](Bench(options.locomo, kept, Path(scratch)))
            print(markdown(rows), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
