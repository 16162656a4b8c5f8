"""Order and fairness in background work, and what happens while the LLM or embedder is down."""

import threading
import time
from collections import defaultdict

import pytest

from langgraph_amem.storage.backend import Where
from langgraph_amem.worker import tuning
from langgraph_amem.worker.crew import Lane
from tests.support.evolvers import evolver
from tests.support.fakes import WordEmbeddings
from tests.support.workload import busy_llm, check_settled, sentence, wait_until


def user(number):
    return ("memories", f"user-{number}")


def text_of(shown):
    return shown["new_note"]["text"]


def indexed(store, namespace):
    return all(note.keywords for note in store.notes(namespace))


@pytest.fixture
def open_with(open_store):
    return lambda propose, *path, **options: open_store(
        *path, llm=evolver(propose), embeddings=WordEmbeddings(), **options
    )


def test_namespaces_evolve_side_by_side_up_to_the_cap_and_each_in_order(open_at):
    lock, running, seen, crowds = threading.Lock(), [], defaultdict(list), []
    three_at_once = threading.Event()

    def propose(shown):
        who = shown["new_note"]["speaker"]
        with lock:
            running.append(who)
            crowds.append(list(running))
            seen[who].append(text_of(shown))
            if len(running) == 3:
                three_at_once.set()
        three_at_once.wait(60)
        time.sleep(0.01)
        running.remove(who)
        return {}

    store = open_at(llm=evolver(propose), embeddings=WordEmbeddings(), max_concurrency=3)
    for n in range(24):
        store.remember(user(n % 6), sentence(n), speaker=str(n % 6), thread_id=str(n // 12))
    assert store.flush()
    assert max(map(len, crowds)) == 3
    assert all(len(set(crowd)) == len(crowd) for crowd in crowds)
    assert seen == {str(n): [sentence(n + 6 * turn) for turn in range(4)] for n in range(6)}


def test_one_users_backlog_does_not_starve_another(open_with):
    go, seen = threading.Event(), []

    def propose(shown):
        seen.append(text_of(shown))
        go.wait(60)
        return {}

    store = open_with(propose, evolve_after=0.01, max_concurrency=1)
    for number in range(15):  # Their metadata keeps them from sharing a stretch.
        store.remember(user(0), sentence(number), thread_id=str(number), metadata={"n": number})
    wait_until(lambda: seen)
    for number in (98, 99):  # The first has left the index stage once the second is in it.
        store.remember(user(1), sentence(number), thread_id=str(number))
    wait_until(lambda: indexed(store, user(1)))
    go.set()
    assert store.flush()
    assert seen.index(sentence(98)) == 1


class Provider:
    def __init__(self, error=ConnectionError):
        self.up, self._error = False, error

    def __call__(self, shown):
        if not self.up:
            raise self._error(f"503 Service Unavailable for {text_of(shown)}")
        return {"context": "Described"}


@pytest.mark.parametrize("error", [ConnectionError, RuntimeError], ids=["known", "unknown"])
def test_an_outage_is_met_with_probes_and_fails_no_note(open_with, monkeypatch, error):
    monkeypatch.setattr(tuning, "RETRY_SECONDS", (0.01, 0.01, 0.01))
    monkeypatch.setattr(tuning, "OUTAGE_PAUSE_SECONDS", (0.05, 600))
    provider = Provider(error)
    store = open_with(provider, max_concurrency=4)
    for number in range(20):
        store.remember(user(number % 10), sentence(number))
    wait_until(lambda: all(indexed(store, user(number)) for number in range(10)))

    assert not store.flush()
    status = store.status()
    assert (status.pending, status.failed) == (20, 0)
    assert status.llm_calls <= 2 * tuning.OUTAGE_FAILURES + 4
    assert "503" in status.last_error
    store.remember(user(0), sentence(50))
    wait_until(lambda: indexed(store, user(0)))  # Work that needs no LLM goes on.

    provider.up = True
    assert store.flush()  # This ends the pause.
    assert {note.context for n in range(10) for note in store.notes(user(n))} == {"Described"}


def test_work_resumes_by_itself_after_an_outage(open_with, quick_retries):
    provider = Provider()
    store = open_with(provider, evolve_after=0.01)
    store.remember(user(0), sentence(0))
    wait_until(lambda: store.status().errors > tuning.OUTAGE_FAILURES + 2)
    provider.up = True
    wait_until(lambda: not store.status().pending)
    assert store.status().failed == 0


def test_a_stretch_that_is_too_slow_is_halved(open_with, quick_retries):
    def slow_past_two(shown):
        if len(shown["older_notes"]) == 2 and not timed_out:
            timed_out.append(True)
            raise TimeoutError
        return {"context": "Described"}

    timed_out = []
    store = open_with(slow_past_two)
    for number in range(4):
        store.remember(user(0), sentence(number))
    assert store.flush()
    assert (store.status().llm_calls, store.status().failed) == (3, 0)


def test_failed_notes_can_be_requeued_and_the_last_error_is_the_latest(
    open_with, quick_retries, tmp_path, monkeypatch
):
    monkeypatch.setattr(tuning, "OUTAGE_FAILURES", 100)
    provider = Provider(KeyError)
    with open_with(provider, tmp_path) as first:
        for number in range(3):
            first.remember(user(0), sentence(number))
            assert first.flush()
        assert (first.status().failed, first.status().llm_calls) == (3, 12)
        assert sentence(2) in first.status().last_error
    store = open_with(provider, tmp_path)
    assert sentence(2) in store.status().last_error
    provider.up = True
    assert store.retry_failed() == 3
    assert store.flush()
    assert [note.context for note in store.notes(user(0))] == ["Described"] * 3


def test_calls_that_fail_together_earn_one_pause(monkeypatch):
    monkeypatch.setattr(tuning, "OUTAGE_PAUSE_SECONDS", (600,))
    lane = Lane()
    for _ in range(64):
        lane.service_failed()
    assert lane.in_outage
    assert not lane.stalled


class Unreliable(WordEmbeddings):
    """Fails while it is `down`, always refuses "refused", and hangs on "hangs"."""

    def __init__(self):
        super().__init__()
        self.down, self.hung, self.released = False, threading.Event(), threading.Event()

    def embed_documents(self, texts):
        if self.down or "refused" in str(texts):
            raise ConnectionError("The embedder is away")
        if "hangs" in str(texts):
            self.hung.set()
            self.released.wait(170)
        return super().embed_documents(texts)


def test_notes_are_embedded_linked_and_evolved_after_any_outage(
    open_store, quick_retries, tmp_path, monkeypatch
):
    monkeypatch.setattr(tuning, "OUTAGE_ATTEMPTS", 1)
    embeddings = Unreliable()
    open_store(tmp_path, embeddings=embeddings).close()
    embeddings.down = True
    store = open_store(tmp_path, embeddings=embeddings, llm=busy_llm())
    for number in range(3):
        store.remember(user(0), sentence(number), thread_id="thread")
    store.put(("settings",), "theme", {"text": "dark"})
    assert not store.flush()
    status = store.status()
    assert (status.pending, status.unembedded, status.failed, status.llm_calls) == (4, 4, 0, 0)
    assert "The embedder is away" in status.last_error

    embeddings.down = False
    assert store.flush(120)
    assert store.search(("settings",), query="dark")[0].score > 0.5
    store.delete(("settings",), "theme")
    assert len(check_settled(store)) == 6


def test_without_an_llm_a_note_that_was_embedded_late_is_linked(open_store, quick_retries):
    embeddings = Unreliable()
    store = open_store(embeddings=embeddings)
    old = store.remember(user(0), "My greyhound Rex hurt his paw")
    assert store.flush()
    embeddings.down = True
    new = store.remember(user(0), "My greyhound Rex hurt his tail")
    wait_until(lambda: indexed(store, user(0)))
    embeddings.down = False
    assert store.flush(120)
    assert store.get_note(user(0), new.key).links == (old.key,)


def test_a_text_that_the_embedder_refuses_holds_up_no_other(open_store, quick_retries):
    store = open_store(embeddings=Unreliable(), llm=evolver(lambda shown: {"context": "Seen"}))
    for text in ("A refused locker", sentence(0), sentence(1)):
        store.remember(user(0), text)
    assert not store.flush(150)
    assert (store.status().pending, store.status().unembedded) == (1, 1)
    assert {note.context for note in store.notes(user(0))} == {"Seen"}


@pytest.mark.parametrize("where", ["reply", "descriptors"])
def test_a_hung_embedding_blocks_no_other_user_and_no_erasure(
    open_store, tmp_path, monkeypatch, where
):
    monkeypatch.setattr("langgraph_amem.storage.embedding.CALL_SECONDS", 600)
    monkeypatch.setattr(tuning, "SLOW_JOB_SECONDS", 0.05)
    monkeypatch.setattr(tuning, "TICK_SECONDS", 0.05)
    embeddings = Unreliable()
    llm = evolver(lambda shown: {"context": "It hangs" if "stuck" in text_of(shown) else "Seen"})
    store = open_store(
        tmp_path, embeddings=embeddings, llm=llm, max_concurrency=1, evolve_after=0.01
    )
    store.remember(user(0), "A stuck drawer", key="k", reply="It hangs" * (where == "reply"))
    assert embeddings.hung.wait(60)

    store.remember(user(1), sentence(1), key="k")
    wait_until(lambda: store.get_note(user(1), "k").context and not unembedded(store, user(1)))
    store.compact()
    store.delete(user(0), "k")
    store.forget(user(0))
    embeddings.released.set()
    assert store.flush(60)
    assert store.list_namespaces() == [user(1)]


def unembedded(store, namespace):
    return any(record.unembedded for record in store._engine.records.scan(Where(namespace)))


def test_expired_notes_are_erased_in_the_background_a_few_at_a_time(open_store, skip_ahead):
    store = open_store(embeddings=WordEmbeddings(), ttl={"sweep_interval_minutes": 0.001})
    eraser, sizes = store._engine.eraser, []
    erase = eraser.erase
    for number in range(3 * tuning.SWEEP_SLICE):
        store.remember(user(0), sentence(number), ttl=5)
    assert store.flush()
    eraser.erase = lambda doomed, **options: (sizes.append(len(doomed)), erase(doomed, **options))
    skip_ahead(6)
    wait_until(lambda: not store._engine.records.count(Where()))
    assert max(sizes) == tuning.SWEEP_SLICE
