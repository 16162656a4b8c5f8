"""LangGraph's `BaseStore` contract, on every backend."""

from datetime import UTC, datetime

import pytest
from langgraph.store.base import GetOp, InvalidNamespaceError, ListNamespacesOp, PutOp, SearchOp

from langgraph_amem import AMemError, AMemStore
from langgraph_amem.model import clock
from tests.support.evolvers import evolver
from tests.support.fakes import WordEmbeddings

DOCS = ("docs", "a")
NOTES = ("memories", "al")


@pytest.fixture
def store(open_at):
    return open_at(embeddings=WordEmbeddings())


def keys(items):
    return [item.key for item in items]


@pytest.mark.parametrize("namespace", [DOCS, NOTES])
def test_a_value_comes_back_exactly(store, namespace):
    deep = {}
    for _ in range(90):
        deep = {"in": deep}
    values = [
        {},
        {"big": 2**80 + 1, "float": 0.1, "whole": 5.0, "none": None, "yes": True},
        {"content": "我的猫 🐈 \0 \ud83d", "": [1, [2, {"a.b": "c"}]]},
        deep,
    ]
    for number, value in enumerate(values):
        store.put(namespace, str(number), value)
    assert store.flush(60)
    assert repr([store.get(namespace, str(n)).value for n in range(len(values))]) == repr(values)


def test_overwriting_keeps_created_at(store):
    store.put(DOCS, "k", {"n": 1})
    first = store.get(DOCS, "k")
    store.put(DOCS, "k", {"n": 2})
    second = store.get(DOCS, "k")
    assert (second.value, second.created_at) == ({"n": 2}, first.created_at)
    assert second.updated_at > first.updated_at
    assert second.updated_at.tzinfo == UTC


def test_a_batch_reads_the_state_before_it_and_its_last_put_wins(store):
    store.put(DOCS, "old", {"n": 0})
    ops = [
        PutOp(list(DOCS), "new", {"n": 1}),
        GetOp(DOCS, "new"),
        PutOp(DOCS, "old", None),
        SearchOp(DOCS),
        PutOp(DOCS, "new", {"n": 2}),
        ListNamespacesOp(),
    ]
    put, got, _, found, _, namespaces = store.batch(op for op in ops)
    assert (put, got, keys(found), namespaces) == (None, None, ["old"], [DOCS])
    assert [(item.key, item.value) for item in store.search(DOCS)] == [("new", {"n": 2})]


@pytest.mark.parametrize(
    "bad",
    [
        PutOp(DOCS, "bad", {"when": datetime.now(UTC)}),
        PutOp(DOCS, "bad", {"x": float("nan")}),
        PutOp(DOCS, "bad", {1: "int key"}),
        PutOp(DOCS, "bad", {"x": 1}, ttl=-1),
        PutOp(DOCS, "bad", {"x": 1}, index="x"),
        PutOp(("a.b",), "bad", {}),
        PutOp(("langgraph",), "bad", {}),
        PutOp((), "bad", {}),
        SearchOp(DOCS, {"n": {"$nin": [1]}}),
        SearchOp(DOCS, {"n": {"$in": 1}}),
        SearchOp(DOCS, limit=-1),
    ],
)
def test_a_bad_operation_stops_the_whole_batch(store, bad):
    with pytest.raises((TypeError, ValueError)):
        store.batch([PutOp(DOCS, "good", {"n": 1}), bad])
    assert store.search(()) == []


def test_prefixes_match_whole_labels(store):
    for user in ("user1", "user10", "john_doe", "john-doe", "*"):
        store.put(("users", user), user, {"text": "same words"})
    for user in ("user1", "john_doe", "*"):
        assert keys(store.search(("users", user))) == [user]
        assert keys(store.search(("users", user), query="words")) == [user]
    with pytest.raises(InvalidNamespaceError, match="user_namespace"):
        store.batch([GetOp("users", "k")])


def test_list_namespaces(store):
    names = [("a", "b", "c"), ("a", "b", "d"), ("a", "x", "c"), ("ab",), ("z", "c")]
    store.batch(PutOp(name, "k", {}) for name in names)
    assert store.list_namespaces() == names
    assert store.list_namespaces(prefix=("a", "*", "c")) == [names[0], names[2]]
    assert store.list_namespaces(suffix=("*", "*", "c")) == [names[0], names[2]]
    assert store.list_namespaces(prefix=("a",), max_depth=2) == [("a", "b"), ("a", "x")]
    assert store.list_namespaces(limit=2, offset=2) == names[2:4]
    store.delete(("ab",), "k")
    assert ("ab",) not in store.list_namespaces()


FILTERED = {
    "int": {"n": 5, "on": True, "tags": ["a"], "who": {"name": "al", "age": 30}},
    "float": {"n": 5.0, "on": False, "who.name": "bo", "who": {"name": "al"}},
    "text": {"n": "5", "on": 1, "none": None},
    "wide": {"n": 7, **{f"field{n}": n for n in range(50)}, "long": "x" * 500},
}


def test_filters(store):
    store.batch(PutOp(DOCS, key, value) for key, value in FILTERED.items())
    cases = [
        ({"n": 5}, {"int", "float"}),
        ({"n": {"$eq": "5"}}, {"text"}),
        ({"n": {"$ne": 5}}, {"text", "wide"}),
        ({"n": {"$gt": 5, "$lte": 7}}, {"wide"}),
        ({"n": {"$gte": "4", "$lt": "50"}}, {"text"}),
        ({"on": True}, {"int"}),
        ({"on": False}, {"float"}),
        ({"none": None}, {"text"}),
        ({"missing": {"$ne": 1}}, set(FILTERED)),
        ({"missing": {"$lt": 1}}, set()),
        ({"tags": ["a"]}, {"int"}),
        ({"who": {"name": "al"}}, {"int", "float"}),
        ({"who": {"$eq": {"name": "al"}}}, {"float"}),
        ({"who": {"age": {"$gt": 18}}}, {"int"}),
        ({"who.name": "al"}, {"int"}),
        ({"who.name": "bo"}, {"float"}),
        ({"field49": 49, "long": "x" * 500}, {"wide"}),
    ]
    for wanted, expected in cases:
        assert set(keys(store.search(DOCS, filter=wanted))) == expected, wanted
        assert set(keys(store.search(DOCS, filter=wanted, query="n"))) == expected, wanted


@pytest.mark.parametrize("query", [None, "note about tea"])
@pytest.mark.parametrize("namespace", [DOCS, NOTES])
def test_paging_neither_skips_nor_repeats(open_at, namespace, query):
    store = open_at(embeddings=WordEmbeddings(), worker=False)
    values = [{"content": f"note {n} about {'tea ' * (n % 7)}", "n": n} for n in range(300)]
    store.batch(PutOp(namespace, str(value["n"]), value) for value in values)
    pages = [store.search(namespace, query=query, limit=70, offset=n) for n in range(0, 350, 70)]
    found = [item for page in pages for item in page]
    assert sorted(map(int, keys(found))) == list(range(300))
    order = [item.score if query else item.updated_at for item in found]
    assert order == sorted(order, reverse=True)
    assert keys(store.search(namespace, query=query, filter={"n": {"$lt": 1}})) == ["0"]


def test_paging_is_stable_when_times_tie(open_at, monkeypatch):
    store = open_at(embeddings=WordEmbeddings())
    monkeypatch.setattr(clock, "now", lambda: 1_700_000_000_000_000)
    store.batch(PutOp(DOCS, str(n), {}) for n in range(25))
    pages = [keys(store.search(DOCS, limit=4, offset=n)) for n in range(0, 28, 4)]
    assert sorted(int(key) for page in pages for key in page) == list(range(25))


def test_index_paths(store):
    store.put(DOCS, "best", {"parts": ["red apple", "blue sky"], "x": "sea"}, index=["parts[*]"])
    store.put(DOCS, "hidden", {"text": "blue sky"}, index=False)
    store.put(DOCS, "absent", {"text": "blue sky"}, index=["other"])
    [found] = store.search(DOCS, query="blue sky")
    assert (found.key, found.score) == ("best", pytest.approx(1.0, abs=1e-4))
    assert [item.score for item in store.search(DOCS, query="")] == [None] * 3
    store.put(DOCS, "best", {"parts": ["blue sky"]}, index=False)
    assert store.search(DOCS, query="blue sky") == []


def test_index_config_with_an_async_function(open_at):
    async def embed(texts):
        return WordEmbeddings(8).embed_documents(texts)

    store = open_at(index={"embed": embed, "dims": 8, "fields": ["title"]})
    store.put(DOCS, "k", {"title": "green tea", "body": "something else entirely"})
    assert store.search(DOCS, query="green tea")[0].score == pytest.approx(1.0, abs=1e-4)


def test_ttl(open_at, skip_ahead):
    store = open_at(embeddings=WordEmbeddings(), ttl={"default_ttl": 10})
    store.put(DOCS, "read", {})
    store.put(DOCS, "peeked", {})
    store.put(DOCS, "forever", {}, ttl=None)
    store.put(("other",), "unread", {})
    skip_ahead(minutes=6)
    updated_at = store.get(DOCS, "read").updated_at
    assert store.get(DOCS, "peeked", refresh_ttl=False)
    skip_ahead(minutes=6)
    assert store.get(DOCS, "peeked") is None
    assert store.get(DOCS, "read", refresh_ttl=False).updated_at == updated_at
    assert store.list_namespaces() == [DOCS]
    assert keys(store.search(DOCS, refresh_ttl=False)) == ["forever", "read"]
    skip_ahead(minutes=6)
    assert keys(store.search(DOCS, query="x")) == ["forever"]


def test_only_items_under_the_note_label_evolve(open_at):
    llm = evolver(lambda shown: {"tags": ["drinks"]})
    store = open_at(embeddings=WordEmbeddings(), llm=llm)
    store.put(DOCS, "plain", {"content": "a secret document"})
    store.put(NOTES, "unindexed", {"content": "a secret setting"}, index=False)
    store.put(NOTES, "note", {"content": "likes green tea", "source": "chat"})
    before = store.get(NOTES, "note")
    assert store.flush(60)
    assert len(llm.prompts) == 1
    assert "secret" not in llm.last_prompt
    assert store.get(NOTES, "note") == before
    assert [(note.text, note.tags) for note in store.notes(NOTES)] == [
        ("likes green tea", ("drinks",))
    ]
    assert store.get_note(DOCS, "plain") is None


def test_a_remembered_note_is_an_item(store):
    at = datetime(2024, 5, 1, tzinfo=UTC)
    note = store.remember(NOTES, "I like tea", reply="Noted.", at=at, metadata={"app": "web"})
    assert store.get(NOTES, note.key).value == {
        "content": "I like tea",
        "kind": "episode",
        "at": "2024-05-01T00:00:00+00:00",
        "reply": "Noted.",
        "metadata": {"app": "web"},
    }
    assert keys(store.search(NOTES, filter={"content": "I like tea"})) == [note.key]
    assert keys(store.search(NOTES, query="tea", filter={"metadata": {"app": "web"}})) == [note.key]


def test_bulk_writes_embed_in_batches(open_at):
    embeddings = WordEmbeddings()
    store = open_at(embeddings=embeddings)
    embeddings.batches.clear()
    store.batch(PutOp(DOCS, str(n), {"n": n}) for n in range(128))
    assert embeddings.batches == [64, 64]


def test_a_closed_store_says_so_and_reopens_whole(open_at):
    first = open_at(embeddings=WordEmbeddings())
    first.put(DOCS, "k", {"n": 1})
    first.close()
    first.close()
    with pytest.raises(AMemError, match="closed"):
        first.get(DOCS, "k")
    assert open_at(embeddings=WordEmbeddings()).get(DOCS, "k").value == {"n": 1}


@pytest.mark.anyio
async def test_the_async_surface(location):
    async with AMemStore(**location, embeddings=WordEmbeddings()) as store:
        await store.aput(DOCS, "k", {"text": "tea"})
        note = await store.aremember(NOTES, "I drink green tea")
        assert await store.aflush(60)
        assert (await store.aget(DOCS, "k")).value == {"text": "tea"}
        assert keys(await store.asearch(DOCS, query="tea")) == ["k"]
        assert await store.alist_namespaces() == [DOCS, NOTES]
        assert "green tea" in (await store.arecall(NOTES, "green tea")).text
        assert [each.key async for each in store.anotes(NOTES)] == [note.key]
        await store.adelete(DOCS, "k")
        assert await store.aforget(NOTES) == 1
        assert await store.asearch(()) == []
