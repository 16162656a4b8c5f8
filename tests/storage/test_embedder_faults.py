"""A failing or hung embedder loses no note and holds nobody up."""

import threading

import pytest
from msgspec.structs import replace

from langgraph_amem import AMemError, BackendError, calls
from langgraph_amem.model.errors import EmbedderDownError
from langgraph_amem.model.record import Descriptors, Edit
from langgraph_amem.storage import embedding, marks
from langgraph_amem.storage.backend import Where
from langgraph_amem.storage.embedding import Embedder
from langgraph_amem.storage.records import embedding_later
from langgraph_amem.store.amem_store import internals_of
from tests.support.fakes import WordEmbeddings
from tests.support.workload import wait_until

AL = ("memories", "al")


class Unreliable(WordEmbeddings):
    """Raises or hangs while `fault` says so, and always refuses the word "poison"."""

    def __init__(self):
        super().__init__()
        self.fault, self.released, self.asked = None, threading.Event(), []

    def embed_query(self, text):
        self.asked.append(text)
        if self.fault == "hang":
            self.released.wait()
        if self.fault == "error" or "poison" in text:
            raise ConnectionError("503 from the provider")
        return super().embed_query(text)


@pytest.fixture
def provider():
    provider = Unreliable()
    yield provider
    provider.released.set()


def works(embedder, seconds=None):
    try:
        with calls.within(seconds):
            return embedder.query("hello").any()
    except EmbedderDownError:
        return False


def unembedded(store):
    return list(internals_of(store).reader.scan(Where(marks=((marks.UNEMBEDDED,),))))


def test_a_hung_embedder_leaves_time_for_the_rest_of_the_turn(provider):
    embedder, provider.fault = Embedder(provider), "hang"
    with calls.within(2):
        with pytest.raises(EmbedderDownError, match="no answer in"):
            embedder.query("hello")
        assert calls.remaining() > 0


def test_a_call_without_a_deadline_is_bounded_too(provider, monkeypatch):
    monkeypatch.setattr(embedding, "CALL_SECONDS", 0.05)
    monkeypatch.setattr(embedding, "TEXT_SECONDS", 0)
    provider.fault = "hang"
    with pytest.raises(EmbedderDownError, match="no answer in"):
        Embedder(provider).documents(["hello"])


@pytest.mark.parametrize("fault", ["hang", "error"])
def test_later_calls_do_not_wait_again_and_work_once_it_is_back(provider, fault):
    embedder, provider.fault = Embedder(provider), fault
    assert not works(embedder, 0.2)
    assert not any(works(embedder) for _ in range(45))
    assert provider.asked.count("hello") == 1
    provider.fault = None  # The calls that hang stay hung.
    wait_until(lambda: works(embedder))


def test_an_embedder_that_is_too_slow_for_turns_still_serves_background_work():
    class Slow(WordEmbeddings):
        def embed_query(self, text):
            threading.Event().wait(0.3)
            return super().embed_query(text)

    embedder = Embedder(Slow())
    assert not works(embedder, 0.1)
    wait_until(lambda: works(embedder))
    with calls.within(0.1), pytest.raises(EmbedderDownError, match="has not recovered"):
        embedder.query("hello")


def test_stuck_threads_are_bounded(provider, monkeypatch):
    monkeypatch.setattr(calls, "MAX_STUCK_THREADS", 5)
    monkeypatch.setattr(calls, "PAUSES", (0,))
    embedder, provider.fault = Embedder(provider), "hang"
    assert not any(works(embedder, 0.02) for _ in range(30))
    wait_until(lambda: len(provider.asked) == 5)
    provider.fault = None
    provider.released.set()
    wait_until(lambda: works(embedder))


def test_one_refused_text_does_not_shut_others_out(provider):
    embedder, errors = Embedder(provider), []
    embedder.on_error = errors.append
    with pytest.raises(BackendError, match="ConnectionError: 503") as caught:
        embedder.documents(["poison"])
    assert errors == [caught.value]
    wait_until(lambda: works(embedder))


def test_closing_releases_a_waiting_caller(provider):
    embedder, provider.fault = Embedder(provider), "hang"
    threading.Thread(target=lambda: (wait_until(lambda: provider.asked), embedder.close())).start()
    with pytest.raises(AMemError, match="closed"):
        embedder.query("hello")


@pytest.mark.parametrize("fault", ["hang", "error"])
def test_a_note_is_stored_without_its_vector_and_embedded_later(open_at, provider, fault):
    store = open_at(embeddings=provider, worker=False)
    records, provider.fault = internals_of(store).reader, fault
    with calls.within(0.5):
        store.remember(AL, "My locker is number 214", key="note")
    store.put(("files",), "item", {"text": "the quarterly report"})
    waiting = unembedded(store)
    assert sorted(record.key for record in waiting) == ["item", "note"]
    with pytest.raises(EmbedderDownError):
        records.embed(waiting)
    provider.fault = None
    wait_until(lambda: works(records.embedder))
    records.embed(waiting)
    assert unembedded(store) == []
    assert store.search(("files",), query="quarterly report")[0].score > 0.5
    assert len(records.dense_vectors(records.get(AL, "note"))) == 1


def test_a_write_that_may_not_embed_keeps_the_vectors_that_still_hold(open_at, provider):
    store = open_at(embeddings=provider, worker=False)
    records = internals_of(store).reader
    store.put(("files",), "k", {"parts": ["kept", "erased"]}, index=["parts[*]"])
    kept, _ = records.dense_vectors(records.get(("files",), "k"))
    provider.asked.clear()
    with embedding_later():
        store.put(("files",), "k", {"parts": ["kept", "new"]}, index=["parts[*]"])
    [waiting] = unembedded(store)
    assert (records.dense_vectors(waiting), provider.asked) == ([kept], [])
    records.embed([waiting])
    assert (len(records.dense_vectors(waiting)), provider.asked) == (2, ["new"])


def test_a_bad_vector_does_not_cost_a_turn_its_note(open_store):
    class Faulty(WordEmbeddings):
        def embed_query(self, text):
            return [float("nan")] * 64 if "poison" in text else super().embed_query(text)

    store = open_store(embeddings=Faulty(), worker=False)
    with calls.within(60):
        store.remember(AL, "poison", key="note")
    assert [record.key for record in unembedded(store)] == ["note"]


def test_search_finds_notes_by_keywords_but_does_not_hide_plain_items(open_at, provider):
    store, provider.fault = open_at(embeddings=provider, worker=False), "error"
    store.remember(AL, "My locker is number 214", key="locker")
    store.remember(AL, "Taxes are due in April")
    assert [(i.key, i.score) for i in store.search(AL, query="lockers")] == [("locker", None)]
    store.put(("files",), "item", {"text": "locker plan"})
    with pytest.raises(BackendError, match="The embedder"):
        store.search((), query="lockers")


def test_search_redacts_its_query(open_store, provider):
    store = open_store(embeddings=provider, redact=lambda text: text.replace("4111", "[card]"))
    store.search(AL, query="Was 4111 charged?")
    assert [text for text in provider.asked if "charged" in text] == ["Was [card] charged?"]


def test_erasure_never_calls_the_embedder(open_at, provider):
    store = open_at(embeddings=provider, worker=False)
    records = internals_of(store).reader
    for key in ("cause", "revised"):
        store.remember(AL, f"The {key} note", key=key)
    cause = records.get(AL, "cause").ref
    own = Edit("described", 0, 1, descriptors=Descriptors(context="Its own words"))
    borrowed = Edit("revised", 0, 2, cause, Descriptors(context="Borrowed words"))
    records.update(AL, records.get(AL, "revised").ref, lambda n: replace(n, edits=(own, borrowed)))
    provider.fault = "hang"
    provider.asked.clear()
    store.delete(AL, "cause")
    [revised] = unembedded(store)
    assert (revised.edits, len(records.dense_vectors(revised))) == ((own,), 1)
    store.compact()
    assert (store.forget(AL), provider.asked) == (1, [])
