"""Kills a process that writes and evolves, then checks its store.

For a long run: python -m tests.support.crashes --kills 200 [--url URL]
"""

import argparse
import itertools
import random
import shutil
import tempfile
import time
import uuid
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

from langgraph_amem import AMemStore, EmbedderMismatchError, reindex
from langgraph_amem.worker import tuning
from tests.support.fakes import WordEmbeddings
from tests.support.workload import busy_llm, check_settled, processes, sentence

KEEPER = ("memories", "keeper")  # nothing here is ever erased
USERS = [("memories", name) for name in ("al", "bo")]
KEYS = [f"key-{number}" for number in range(6)]
DIMS = (64, 48)
WEIGHTS = {"append": 8, "write": 20, "delete": 6, "flush": 3, "forget": 1}
# What a kill aims at, and about how many seconds that takes.
TARGETS = {
    "open": 0.15,
    "write": 0.1,
    "delete": 0.02,
    "flush": 0.1,
    "forget": 0.004,
    "compact": 0.3,
    "reindex": 0.3,
    "close": 0.05,
}
KILLS_PER_STORE = 8


class Operation(NamedTuple):
    name: str
    namespace: tuple[str, ...] = ()
    key: str = ""
    text: str | None = None


def open_any(location, **options):
    """With whichever embedder the store has by now."""
    try:
        return AMemStore(**location, embeddings=WordEmbeddings(DIMS[0]), **options)
    except EmbedderMismatchError:
        return AMemStore(**location, embeddings=WordEmbeddings(DIMS[1]), **options)


def script(rng, numbers, target, lead):
    """`lead` operations, the target, and more for a kill that comes late."""
    before, after = (rng.choices(list(WEIGHTS), list(WEIGHTS.values()), k=k) for k in (lead, 60))
    aimed = {"close": ["close", "open"], "reindex": ["close", "reindex", "open"]}
    if target == "open":
        names, aim = ["open", *after], 0
    else:
        names = ["open", *before, *aimed.get(target, [target]), *after]
        aim = names.index(target, lead + 1)
    operations = []
    for name, number in zip(names, numbers, strict=False):
        place = (KEEPER, f"turn-{number}") if name == "append" else None
        text = sentence(number) if name in ("append", "write") else None
        operations.append(Operation(name, *place or (rng.choice(USERS), rng.choice(KEYS)), text))
    return operations, aim


def victim(location, operations, pipe):
    """Reports each operation as it begins, which acknowledges the one before."""
    tuning.LEASE_SECONDS, tuning.POLL_SECONDS = 2.0, 0.02
    store = None
    for number, (name, namespace, key, text) in enumerate(operations):
        pipe.send(number)
        if name == "open":
            store = open_any(location, llm=busy_llm(0.002), evolve_after=0.02)
        elif text:
            store.remember(namespace, text, key=key, thread_id="thread", reply="Noted.")
        elif name == "delete":
            store.delete(namespace, key)
        elif name == "forget":
            store.forget(namespace)
        elif name == "reindex":
            place = {k: v for k, v in location.items() if k != "collection_options"}
            reindex(**place, embeddings=WordEmbeddings(DIMS[number % 2]))
        else:
            getattr(store, name)()
    pipe.send(len(operations))
    time.sleep(60)


def kill_during(location, operations, aim, delay):
    """Returns the number of the operation that was running."""
    context = processes()
    ours, theirs = context.Pipe(duplex=False)
    child = context.Process(target=victim, args=(location, operations, theirs))
    child.start()
    theirs.close()
    running = -1
    try:
        while running < aim:
            running = ours.recv()
        time.sleep(delay)
    finally:
        child.kill()
        child.join()
    assert child.exitcode == -9, "the child failed by itself"
    with ours:
        try:
            while True:
                running = ours.recv()
        except EOFError:
            return running


class Ledger:
    """The texts that each key may hold. Only an unacknowledged operation leaves a choice."""

    def __init__(self):
        self.allowed = defaultdict(lambda: {None})

    def enter(self, operation, *, acknowledged):
        keys = {"forget": KEYS, **dict.fromkeys(("append", "write", "delete"), (operation.key,))}
        for key in keys.get(operation.name, ()):
            if acknowledged:
                self.allowed[operation.namespace, key].clear()
            self.allowed[operation.namespace, key].add(operation.text)

    def check(self, store):
        found = {
            (namespace, note.key): note.text
            for namespace in (KEEPER, *USERS)
            for note in store.notes(namespace)
            if note.kind == "episode"
        }
        for place in {*found, *self.allowed}:
            assert found.get(place) in self.allowed[place], (place, self.allowed[place])
            self.allowed[place] = {found.get(place)}


def check(location, ledger):
    with open_any(location, llm=busy_llm()) as store:
        ledger.check(store)
        assert store.flush(120), store.status()
        assert store.status().errors == 0, store.status()
        ledger.check(store)
        return check_settled(store, unerased=[KEEPER])


def torment(location, targets, rng, *, slowness=1.0):
    """Kills one process for each target, all on one new store. Returns what happened."""
    ledger, numbers, counts = Ledger(), itertools.count(), Counter()
    for round_, target in enumerate(targets):
        operations, aim = script(rng, numbers, target, lead=rng.randrange(5, 25))
        running = kill_during(location, operations, aim, rng.uniform(0, TARGETS[target] * slowness))
        for number, operation in enumerate(operations[: running + 1]):
            ledger.enter(operation, acknowledged=number < running)
        name = operations[running].name if running < len(operations) else "idle"
        counts[f"killed in {'create' if (round_, running) == (0, 0) else name}"] += 1
        counts["operations acknowledged"] += running
        # Otherwise the next child has to recover, and may be killed while it does.
        if rng.random() < 0.6 or round_ == len(targets) - 1:
            notes = check(location, ledger)
            counts["checks"] += 1
    counts["links"] = sum(len(note.links) for note in notes) // 2
    counts["superseded facts"] = sum(bool(note.superseded_by) for note in notes)
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--slowness", type=float, default=1.0, help="stretches each kill's window")
    parser.add_argument("--url", help="a Qdrant server, on which the collections are left")
    arguments = parser.parse_args()
    rng, counts = random.Random(arguments.seed), Counter()
    for done in range(0, arguments.kills, KILLS_PER_STORE):
        folder = Path(tempfile.mkdtemp(prefix="amem-crashes-"))  # kept if a check fails
        location = {"path": folder}
        if arguments.url:
            location = {"url": arguments.url, "collection": f"crashes-{uuid.uuid4().hex}"}
        targets = ["open", *rng.choices(list(TARGETS), k=KILLS_PER_STORE - 1)]
        targets = targets[: arguments.kills - done]
        counts += torment(location, targets, rng, slowness=arguments.slowness)
        shutil.rmtree(folder)
        print(done + len(targets), "kills:", dict(sorted(counts.items())), flush=True)


if __name__ == "__main__":
    main()
