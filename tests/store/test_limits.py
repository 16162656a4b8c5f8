"""Bad input is refused with its cause, and nothing is written."""

import inspect
from functools import reduce

import pytest
from langgraph.store.base import GetOp

import langgraph_amem
from langgraph_amem import AMemStore, Step, user_namespace
from langgraph_amem.model import limits
from tests.support.fakes import WordEmbeddings

AL = user_namespace("al")
DEEP = reduce(lambda inner, _: {"in": inner}, range(5_000), {})
REFUSED = {
    "limit is 1,000,000": lambda s: s.remember(AL, "x" * 1_000_001),
    "reply has": lambda s: s.remember(AL, "hi", reply="x" * 1_000_001),
    "text is empty": lambda s: s.remember(AL, " \n"),
    "text must be a str": lambda s: s.remember(AL, None),
    "at must be a datetime": lambda s: s.remember(AL, "hi", at="2024-01-01"),
    "kind must be": lambda s: s.remember(AL, "hi", kind="rumour"),
    'Pass kind="fact"': lambda s: s.remember(AL, "hi", supersedes=["k"]),
    "not a fact in": lambda s: s.remember(AL, "hi", kind="fact", supersedes=["k"]),
    "metadata holds a set": lambda s: s.remember(AL, "hi", metadata={"x": {1}}),
    "Step objects": lambda s: s.remember(AL, "hi", steps=[{"tool": "x"}]),
    "ttl must be": lambda s: s.remember(AL, "hi", ttl=float("nan")),
    "pass user_namespace": lambda s: s.remember("al", "hi"),
    "33 labels": lambda s: s.put(("a",) * 33, "k", {}),
    "1,024 characters": lambda s: s.put(("a" * 1_025,), "k", {}),
    "4,096 characters": lambda s: s.put(AL, "k" * 4_097, {}),
    "100 levels": lambda s: s.put(AL, "k", DEEP),
    "filter is nested": lambda s: s.search(AL, filter=DEEP),
    "4,000,000 bytes": lambda s: s.put(("a",), "k", {"x": "猫" * 2_000_000}),
    "matches 257 parts": lambda s: s.put(("a",), "k", {"x": list(range(257))}, index=["x[*]"]),
    "100,000 operations": lambda s: s.batch(iter(lambda: GetOp(AL, "k"), None)),
    "max_tokens must be": lambda s: s.recall(AL, "hi", max_tokens=-1),
    "not one string": lambda s: s.recall(AL, "hi", recent="hello"),
    "namespace is empty": lambda s: s.forget(()),
    "no note 'k'": lambda s: s.feedback(AL, "k", "worked"),
    "outcome must be": lambda s: s.feedback(AL, "k", "great"),
    "Pass either": lambda s: s.rollback(AL, "k"),
}


@pytest.fixture(scope="module")
def store():
    with AMemStore(":memory:", embeddings=WordEmbeddings()) as store:
        yield store


@pytest.mark.parametrize("cause", REFUSED)
def test_bad_input_is_refused(store, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        REFUSED[cause](store)
    assert store.list_namespaces() == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "exactly one"),
        ({"path": ":memory:", "url": "http://127.0.0.1:1"}, "exactly one"),
        ({"path": "http://127.0.0.1:1"}, "url="),
        ({"path": ""}, "empty"),
        ({"path": ":memory:", "api_key": "k"}, "goes with url"),
        ({"path": ":memory:", "llm": 5}, "llm must be"),
        ({"path": ":memory:", "embeddings": 5}, "embeddings must be"),
        ({"path": ":memory:", "embeddings": "no/such-model"}, "no/such-model"),
        ({"path": ":memory:", "index": {"dims": 3}}, "384"),
        ({"path": ":memory:", "max_concurrency": 0}, "max_concurrency"),
    ],
)
def test_bad_options_are_refused(arguments, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        AMemStore(**arguments)


@pytest.mark.parametrize("vector", [[float("nan")] * 64, [1.0] * 3, []])
def test_a_bad_vector_is_never_stored(open_store, vector):
    class Faulty(WordEmbeddings):
        def embed_query(self, text):
            return vector if "poison" in text else super().embed_query(text)

    store = open_store(embeddings=Faulty())
    with pytest.raises(ValueError, match="The embedder"):
        store.remember(AL, "poison")
    assert store.list_namespaces() == []


def test_tool_calls_are_cut_not_refused(open_store):
    steps = [Step(f"tool{n}", result="x" * 5_000) for n in range(50)]
    note = open_store(embeddings=WordEmbeddings()).remember(AL, "do it", steps=steps)
    assert [step.tool for step in note.steps] == [f"tool{n}" for n in (*range(10), *range(40, 50))]
    assert {len(step.result) for step in note.steps} == {limits.MAX_STEP_CHARS}


def test_half_an_emoji_does_not_lose_a_note(open_store):
    store = open_store(embeddings=WordEmbeddings())
    assert store.remember(AL, "cut off \ud83d", reply="\udc08").text == "cut off \ufffd"
    assert "cut off" in store.recall(AL, "cut off \ud83d").text


def test_no_two_user_ids_share_a_namespace():
    ids = ["a.b", "a~2Eb", "a_b", "a-b", "A.b", "a.b ", "*", "~2A", "a\0"]
    assert len({user_namespace(each) for each in ids}) == len(ids)
    assert user_namespace("al@example.com") == ("memories", "al@example~2Ecom")
    assert user_namespace(7) == ("memories", "7")
    for missing in (None, "", " "):
        with pytest.raises((TypeError, ValueError), match="user id"):
            user_namespace(missing)


def test_every_method_has_an_async_twin():
    public = {name for name in dir(AMemStore) if callable(getattr(AMemStore, name))}
    for name in (name for name in public if name[0] not in "_a"):
        twin = getattr(AMemStore, f"a{name}")
        assert inspect.iscoroutinefunction(twin) or inspect.isasyncgenfunction(twin), name


def test_every_public_name_imports():
    for name in langgraph_amem.__all__:
        assert getattr(langgraph_amem, name).__name__ == name
