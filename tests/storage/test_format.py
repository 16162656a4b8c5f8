"""What a release stored, and the names that it offered, hold in every later one."""

import json
import tarfile
from pathlib import Path

import pytest
from langchain_core.embeddings import DeterministicFakeEmbedding
from qdrant_client import QdrantClient

from langgraph_amem import EmbedderMismatchError, export_store, import_history, reindex
from langgraph_amem.model.record import FORMAT
from tests.support.agents import AL
from tests.support.evolvers import evolver
from tests.support.fakes import WordEmbeddings

FORMATS = Path(__file__).parents[1] / "formats"


def unpack(archive_path, folder):
    """Gives `memory`, a closed store, and `export.jsonl`, as that format's release wrote them."""
    with tarfile.open(archive_path) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(folder)
    return folder


@pytest.fixture(params=sorted(FORMATS.glob("*.tar.xz")), ids=lambda path: path.name)
def old_store(request, tmp_path):
    return unpack(request.param, tmp_path)


def check_contents(store):
    assert store.get(("settings", "al"), "theme").value == {"dark": True, "big": 2**70, "x": "猫"}
    assert [i.key for i in store.search(("settings",), filter={"dark": True})] == ["theme"]
    refund = store.get_note(AL, "refund")
    assert (refund.steps[0].failed, refund.outcome, refund.tags) == (True, "failed", ("support",))
    assert "retry" in refund.links
    assert [r.change for r in store.history(AL, "refund")][:3] == [
        "indexed",
        "described",
        "revised",
    ]
    standing = store.recall(AL, "Hello").text
    assert ("Eastern" in standing, "peanuts" in standing, "Pacific" in standing) == (
        True,
        True,
        False,
    )
    for query, found in [
        ("A-10293", "It was order A-10293"),
        ("我的猫叫什么", "小白"),
        ("What did you tell me about my inhaler?", "spare inhaler"),
    ]:
        assert found in store.recall(AL, query).text
    assert (store.status().pending, store.status().failed) == (1, 1)


def test_an_old_store_opens_whole(open_store, old_store):
    with open_store(old_store / "memory", worker=False) as store:
        check_contents(store)
        export_store(store, old_store / "again.jsonl")
    before, after = (
        [json.loads(line) for line in (old_store / name).read_text("utf-8").splitlines()[1:-1]]
        for name in ("export.jsonl", "again.jsonl")
    )
    assert all(old.items() <= new.items() for old, new in zip(before, after, strict=True))
    store = open_store(old_store / "memory", llm=evolver(lambda shown: {"tags": ["late"]}))
    assert store.retry_failed() == 1
    assert store.flush(60)
    assert [store.get_note(AL, key).tags for key in ("pending", "failed")] == [("late",)] * 2
    store.delete(AL, "move")
    assert "Pacific" in store.recall(AL, "Hello").text


def test_an_old_export_restores_whole(open_store, old_store):
    store = open_store(worker=False)
    import_history(store, old_store / "export.jsonl")
    check_contents(store)


def test_there_is_a_frozen_store_of_every_format():
    assert sorted(int(path.name.split(".")[0]) for path in FORMATS.glob("*.tar.xz")) == list(
        range(1, FORMAT + 1)
    )


def test_what_format_2_added_opens_whole(open_store, tmp_path):
    store = open_store(unpack(FORMATS / "2.tar.xz", tmp_path) / "memory", worker=False)
    bo = ("memories", "bo")
    facts = {fact.text: fact for fact in store.facts(bo)}
    assert facts.keys() == {"Uses JST.", "Lives in Bergen."}
    assert facts["Uses JST."].valid_until.year == 2099
    [digest] = (note for note in store.notes(bo) if note.kind == "digest")
    assert [source.key for source in digest.sources] == ["parcel"]
    parcel = store.get_note(bo, "parcel")
    assert (parcel.summary, parcel.situations) == (
        "Told: My parcel is lost",
        ("asking about a parcel",),
    )
    records = store._engine.records
    assert "updates" in [link.kind for link in records.get(bo, "bergen").links]
    assert "yacht" in records.get(bo, "zone").rejections[0].proposed


def test_an_old_folder_is_marked_with_the_new_format_by_its_first_write(open_store, tmp_path):
    folder = unpack(FORMATS / "1.tar.xz", tmp_path) / "memory"

    def marked():
        return json.loads((folder / "amem.json").read_text())["format"]

    with open_store(folder, worker=False) as store:
        assert store.get_note(AL, "refund")
    assert marked() == 1  # Looking at a store does not lock the last release out.
    with open_store(folder, worker=False) as store:
        store.remember(AL, "Something new")
        assert marked() == FORMAT
    assert marked() == FORMAT


def test_an_old_collection_is_marked_with_the_new_format_by_its_first_write(open_store, location):
    if "path" in location:
        pytest.skip("a folder has no collection")
    client = location.get("client") or QdrantClient(location["url"], check_compatibility=False)
    physical = f"{location.get('collection', 'amem')}-v1"

    def metadata():
        return client.get_collection(physical).config.metadata["langgraph_amem"]

    with open_store(**location, embeddings=WordEmbeddings()) as store:
        store.remember(AL, "My locker is 214", key="old")
        assert store.flush(60)
    profile = json.loads(metadata()["embedder"])
    first = {name: profile[name] for name in ("name", "loadable", "dims", "floor", "probe")}
    old = {"format": 1, "embedder": json.dumps(first)}
    client.update_collection(physical, metadata={"langgraph_amem": old})
    store = open_store(**location, embeddings=WordEmbeddings(), worker=False)
    assert (store.search(AL, query="locker")[0].key, metadata()) == ("old", old)
    store.remember(AL, "Something new")
    assert metadata()["format"] == FORMAT
    assert json.loads(metadata()["embedder"]).items() >= first.items()


def test_another_embedder_is_refused_until_the_store_is_reindexed(location, open_at):
    with open_at(embeddings=WordEmbeddings(384)) as store:
        store.remember(AL, "My greyhound hurt his paw", key="dog")
        store.remember(AL, "Taxes are due in April")
        assert store.flush(60)
        before = list(store.notes(AL)), store.search(())
    with pytest.raises(EmbedderMismatchError, match=r"WordEmbeddings.*MiniLM.*amem reindex"):
        open_at()
    reindex(**{name: each for name, each in location.items() if name != "collection_options"})
    with pytest.raises(EmbedderMismatchError, match=r"MiniLM.*DeterministicFake"):
        open_at(embeddings=DeterministicFakeEmbedding(size=384))
    store = open_at()
    assert (list(store.notes(AL)), store.search(())) == before
    assert store.search(AL, query="an injured dog")[0].key == "dog"


def test_an_embedder_is_known_by_its_vectors_not_its_name(open_store, tmp_path):
    open_store(tmp_path, embeddings=WordEmbeddings()).close()
    assert open_store(tmp_path, index={"embed": WordEmbeddings().embed_documents}).search(()) == []


def test_what_format_3_added_opens_whole(open_store, tmp_path):
    store = open_store(unpack(FORMATS / "3.tar.xz", tmp_path) / "memory", worker=False)
    cy, lessons = ("memories", "cy"), ("lessons",)
    assert "Always answer in metric" in store.profile(cy).text
    assert "apollo" in store._engine.records.get(cy, "pill").filter
    assert "migraine" in store.get_note(cy, "pill").summary
    store.delete(cy, "ailment")
    assert "migraine" not in repr(list(store.notes(cy)))
    assert [lesson.kind for lesson in store.notes(lessons)] == ["lesson"]
    store.forget(("memories", "di"))
    assert list(store.notes(lessons)) == []
