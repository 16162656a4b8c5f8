"""Which notes recall may show, what it does when a part fails, and how it explains a miss."""

import json
import threading
from datetime import UTC, datetime, timedelta, timezone

import pytest
from langchain_core.documents import BaseDocumentCompressor

from langgraph_amem import calls
from langgraph_amem.cli import main
from langgraph_amem.storage.backend import Where
from langgraph_amem.store.amem_store import internals_of
from langgraph_amem.testing import InstantEmbeddings

AL = ("memories", "al")
MAY = datetime(2024, 5, 15, 12, tzinfo=UTC)


class Watched(InstantEmbeddings):
    is_down = False

    def __init__(self):
        super().__init__()
        self.seen = []

    def embed_query(self, text):
        if self.is_down:
            raise ConnectionError("no route")
        self.seen.append(text)
        return super().embed_query(text)


@pytest.fixture
def quick(open_store):
    return open_store(embeddings=InstantEmbeddings())


def found(store, query, **options):
    return {hit.note.text for hit in store.recall(AL, query, **options).hits}


def test_nothing_outside_the_filter_comes_by_a_thread_a_fact_or_a_correction(open_at):
    store = open_at(embeddings=InstantEmbeddings())
    inside, outside = {"metadata": {"project": "a"}}, {"metadata": {"project": "b"}}
    store.remember(AL, "Is the launch on Monday?", thread_id="t", **inside)
    store.remember(AL, "No, the launch slipped", thread_id="t", **outside)
    old = store.remember(AL, "The launch is in Oslo", kind="fact", **inside)
    store.remember(AL, "The launch is in Rome", kind="fact", supersedes=[old.key], **outside)
    store.flush()
    assert len(found(store, "my launch")) == 3
    for query in ("my launch", "What do you know about me?"):
        assert found(store, query, filter={"metadata.project": "a"}) == {"Is the launch on Monday?"}
    assert found(store, "my launch", filter={"kind": "fact"}) == {"The launch is in Rome"}


def test_a_selective_filter_reaches_past_better_matches(open_store):
    store = open_store(embeddings=InstantEmbeddings(), worker=False)
    for n in range(150):
        text = f"my launch {n}" if n >= 3 else f"Someone mentioned a launch in passing, number {n}"
        store.remember(AL, text, at=MAY + timedelta(n), metadata={"n": n})
    elsewhere = (MAY + timedelta(2)).astimezone(timezone(timedelta(hours=-9)))
    for wanted in (
        {"metadata": {"n": {"$lt": 3}}},
        {"at": {"$lt": "2024-05-18"}},
        {"at": {"$lte": elsewhere.isoformat()}},
        {"at": {"$lte": elsewhere}},
    ):
        hits = store.recall(AL, "my launch", filter=wanted).hits
        assert sorted(hit.note.metadata["n"] for hit in hits) == [0, 1, 2]


def test_a_bad_filter_is_refused(quick):
    with pytest.raises(ValueError, match=r"\$nin"):
        quick.recall(AL, "launch", filter={"kind": {"$nin": ["fact"]}})


def test_an_expired_note_is_hidden_and_left_for_the_worker(open_store, skip_ahead):
    store = open_store(embeddings=InstantEmbeddings(), worker=False)
    note = store.remember(AL, "My door code is 4411", kind="fact", ttl=1)
    skip_ahead(2)
    assert found(store, "my door code") == set()
    assert note.key in {record.key for record in internals_of(store).reader.scan(Where(AL))}


def test_with_the_embedder_down_keywords_and_standing_facts_still_work(open_store):
    store = open_store(embeddings=(embedder := Watched()))
    store.remember(AL, "Answer in German", kind="fact")
    for text in ("My kayak leaks", "The boiler is new"):
        store.remember(AL, text)
    store.flush()
    embedder.is_down = True
    assert found(store, "How do I mend a kayak?") == {"Answer in German", "My kayak leaks"}


class Reranker(BaseDocumentCompressor):
    act: object

    def compress_documents(self, documents, query, callbacks=None):
        self.act(query)
        return documents


def test_a_reranker_that_fails_or_hangs_does_not_cost_the_block(open_store, caplog):
    released = threading.Event()
    for act in (lambda query: 1 / 0, lambda query: released.wait()):
        store = open_store(embeddings=InstantEmbeddings(), reranker=Reranker(act=act))
        store.remember(AL, "My kayak leaks")
        with calls.within(1):
            assert found(store, "my kayak") == {"My kayak leaks"}
    released.set()
    assert "ZeroDivisionError" in caplog.text


def test_neither_the_embedder_nor_the_reranker_sees_a_secret(open_store):
    embedder = Watched()
    store = open_store(
        embeddings=embedder,
        reranker=Reranker(act=embedder.seen.append),
        redact=lambda text: text.replace("4111", "[card]"),
    )
    store.remember(AL, "My card was declined")
    assert found(store, "and 4111 too?", recent=["Was my card 4111 declined?"])
    assert "Was my card [card] declined? and [card] too?" in embedder.seen
    assert not any("4111" in text for text in embedder.seen)


def test_why_names_the_stage_at_which_a_note_fell_out(store):
    store.remember(AL, "I live in Porto", kind="fact", key="old")
    store.remember(AL, "I live in Lyon", kind="fact", supersedes=["old"])
    store.remember(AL, "My kayak leaks at the stern", key="kayak")
    store.remember(AL, "What is a monad?", key="monad")

    def verdict(key, query="Where does my kayak leak?", **options):
        return internals_of(store).why(AL, query, key, **options).verdict

    assert verdict("kayak") == "shown"
    assert verdict("typo") == verdict("kayak", "Thanks!") == "not found"
    assert verdict("kayak", filter={"kind": "fact"}) == "filtered"
    assert verdict("kayak", exclude=["kayak"]) == "filtered"
    assert verdict("old") == "replaced"
    assert verdict("monad") == "outranked"
    assert verdict("kayak", max_tokens=5) == "over the budget"


def test_the_command_line_says_why(open_store, tmp_path, capsys):
    with open_store(tmp_path / "memory") as store:
        store.remember(AL, "My kayak leaks", key="kayak")
    asked = ["recall", "my kayak", "--store", str(tmp_path / "memory"), "--user", "al"]
    main([*asked, "--why", "kayak", "--max-tokens", "5", "--json"])
    assert json.loads(capsys.readouterr().out)["verdict"] == "over the budget"
