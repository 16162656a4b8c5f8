"""A process may die at any moment, and what it acknowledged stands."""

import functools
import itertools
import random
import threading
from contextlib import suppress

import pytest
from qdrant_client import QdrantClient

from langgraph_amem import AMemStore, BackendError, EmbedderMismatchError, reindex
from langgraph_amem.storage import marks
from langgraph_amem.storage.backend import Where
from langgraph_amem.worker import tuning
from tests.support.crashes import TARGETS, torment
from tests.support.fakes import WordEmbeddings
from tests.support.servers import needs_server
from tests.support.workload import busy_llm, check_settled, sentence, wait_until

AL = ("memories", "al")


def test_kills_during_every_kind_of_operation(tmp_path):
    counts = torment({"path": tmp_path}, list(TARGETS), random.Random(0))
    assert counts["links"] > 0


@needs_server
def test_kills_of_a_servers_client(server_location):
    targets = ["open", "write", "delete", "forget", "reindex", "reindex"]
    assert torment(server_location, targets, random.Random(0), slowness=5)["links"] > 0


def die_at_write(store, number, just_before):
    """The point with this number is the last that the store writes, even if its batch has more."""
    backend, writes, dead = store._engine.records.backend, itertools.count(), threading.Event()
    swap = backend.swap

    def mortal_read(read, *args, **kwargs):
        if dead.is_set():
            raise BackendError("dead")
        return read(*args, **kwargs)

    def mortal_swap(swaps, **options):
        if dead.is_set():
            raise BackendError("dead")
        places = [next(writes) for _ in swaps]
        if number not in places:
            return swap(swaps, **options)
        just_before()
        swap(swaps[: places.index(number) + 1], **options)
        dead.set()
        raise BackendError("dead")

    backend.swap = mortal_swap
    backend.read = functools.partial(mortal_read, backend.read)
    backend.fetch = functools.partial(mortal_read, backend.fetch)
    backend.records = functools.partial(mortal_read, backend.records)
    return dead


UNFINISHED = Where(marks=((marks.stage("index"), marks.stage("evolve"), marks.UNEMBEDDED),))
ERASURES = {
    "neighbour deleted": lambda app: app.delete(AL, "1"),
    "itself deleted": lambda app: app.delete(AL, "2"),
    "itself overwritten": lambda app: app.remember(AL, sentence(9), key="2", thread_id="t"),
}


@pytest.mark.parametrize("erase", ERASURES.values(), ids=ERASURES)
def test_a_worker_dies_after_each_write_that_races_an_erasure(erase, skip_ahead, monkeypatch):
    monkeypatch.setattr(tuning, "OUTAGE_PAUSE_SECONDS", (0.01,))
    monkeypatch.setattr(tuning, "TICK_SECONDS", 0.05)
    monkeypatch.setattr(tuning, "QUIET_POLL_SECONDS", 0.05)

    def crash_and_recover(number):
        place = {"client": QdrantClient(":memory:"), "embeddings": WordEmbeddings()}
        with AMemStore(**place, worker=False) as app:
            with AMemStore(**place, llm=busy_llm()) as worker:
                worker.remember(AL, sentence(0), key="1", thread_id="t")
                assert worker.flush()
                dead = die_at_write(worker, number, lambda: erase(app))
                app.remember(AL, sentence(3), key="2", thread_id="t")
                if erase is ERASURES["itself deleted"]:  # Its stretch has a note that survives.
                    app.remember(AL, sentence(6), key="3", thread_id="t")
                with suppress(BackendError):
                    worker.flush(0)
                wait_until(lambda: dead.is_set() or not app._engine.records.count(UNFINISHED))
            skip_ahead(1)
            with AMemStore(**place, llm=busy_llm()) as heir:
                assert heir.flush(60)
                check_settled(heir)
        return dead.is_set()

    assert len(list(itertools.takewhile(crash_and_recover, itertools.count()))) > 10


def test_an_interrupted_reindex_leaves_the_old_store(location, open_at):
    with open_at(embeddings=WordEmbeddings(64)) as store:
        keys = [store.remember(AL, sentence(number)).key for number in range(5)]
    place = {name: value for name, value in location.items() if name != "collection_options"}

    def interrupt(done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        reindex(**place, embeddings=WordEmbeddings(48), progress=interrupt)
    with open_at(embeddings=WordEmbeddings(64)) as store:
        assert [note.key for note in store.notes(AL)] == keys
        store.delete(AL, keys.pop())

    reindex(**place, embeddings=WordEmbeddings(48))
    with pytest.raises(EmbedderMismatchError):
        open_at(embeddings=WordEmbeddings(64))
    store = open_at(embeddings=WordEmbeddings(48))
    assert [note.key for note in store.notes(AL)] == keys
    assert store.search(AL, query=sentence(2))[0].key == keys[2]
