"""`$in`, and the filter that a note stores."""

from datetime import date

import pytest

from langgraph_amem import export_store, import_history
from langgraph_amem.storage.backend import Where
from langgraph_amem.storage.marks import required_marks
from langgraph_amem.store.amem_store import internals_of
from langgraph_amem.testing import InstantEmbeddings

AL = ("memories", "al")


def test_in_matches_any_listed_value_and_none_a_missing_field(open_at):
    store = open_at(embeddings=InstantEmbeddings(), worker=False)
    projects = {"a": "apollo", "z": "zeus", "one": 1, "yes": True, "null": None, "long": "x" * 200}
    for key, project in projects.items():
        store.remember(AL, f"My launch {key}", key=key, metadata={"project": project})
    store.remember(AL, "My launch in general", key="general")
    for listed, expected in [
        (["apollo", "zeus"], {"a", "z"}),
        (["apollo", None], {"a", "null", "general"}),
        ({1.0, "x" * 200}, {"one", "long"}),
        ([], set()),
    ]:
        condition = {"$in": listed}
        for wanted in ({"metadata.project": condition}, {"metadata": {"project": condition}}):
            assert {item.key for item in store.search(AL, filter=wanted)} == expected
            hits = store.recall(AL, "my launch", filter=wanted).hits
            assert {hit.note.key for hit in hits} == expected
    narrowed = Where(AL, marks=required_marks({"metadata.project": {"$in": ["apollo", "zeus"]}}))
    assert internals_of(store).reader.count(narrowed) == 2


def test_a_note_stores_its_filter_in_one_form_and_an_export_carries_it(open_store, tmp_path):
    store, restored = (open_store(embeddings=InstantEmbeddings()) for _ in range(2))
    since = {"$gte": date(2024, 5, 1)}
    store.remember(AL, "One", filter={"at": since, "metadata.p": {"$in": [None, "a", "a"]}})
    store.remember(AL, "Two", filter={"metadata.p": {"$in": ("a", None)}, "at": since})
    export_store(store, tmp_path / "all.jsonl")
    import_history(restored, tmp_path / "all.jsonl")
    stored = [record.filter for record in internals_of(restored).reader.scan(Where(AL))]
    assert stored == ['{"at":{"$gte":"2024-05-01"},"metadata.p":{"$in":["a",null]}}'] * 2


@pytest.mark.parametrize("bad", ["apollo", {"a": {"$in": "ab"}}, {"$in": []}, {"a": object()}])
def test_remember_refuses_a_bad_filter(open_store, bad):
    store = open_store(embeddings=InstantEmbeddings())
    with pytest.raises((TypeError, ValueError), match=r"filter|\$in"):
        store.remember(AL, "One", filter=bad)
    assert store.search(AL) == []
