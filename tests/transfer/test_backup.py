"""Export and restore."""

import io
import json

import pytest

from langgraph_amem import ImportReport, export_store, import_history
from langgraph_amem.testing import InstantEmbeddings
from tests.support.evolvers import evolver, fact_finder
from tests.support.fakes import WordEmbeddings
from tests.support.notes import link_and_revise, settled

AL = ("memories", "al")


def exported(store, **options):
    file = io.BytesIO()
    export_store(store, file, **options)
    return file.getvalue()


def one_sided_links(store):
    links = {(note.key, other) for note in store.notes(AL) for other in note.links}
    return {(one, other) for one, other in links if (other, one) not in links}


@pytest.fixture
def source(open_store):
    store = open_store(llm=fact_finder(("I live in Oslo", "Lives in Oslo", "home")))
    store.remember(AL, "I live in Oslo", key="a", thread_id="t", reply="Fint, \u2028 你好")
    store.remember(AL, "The fjord is cold", key="b", thread_id="t", metadata={"n": 2**70})
    store.put(("settings",), "theme", {"dark": True}, ttl=60)
    assert store.flush(30)
    return store


@pytest.fixture
def backup(source, tmp_path):
    assert export_store(source, tmp_path / "backup.jsonl") == 4
    return tmp_path / "backup.jsonl"


def test_a_restore_is_exact_and_idempotent(source, backup, open_at):
    llm = evolver()
    target = open_at(llm=llm)
    assert import_history(target, backup) == ImportReport(added=4)
    assert import_history(target, backup) == ImportReport(unchanged=4)
    assert exported(target) == backup.read_bytes()
    assert "Oslo" in target.recall(AL, "Where do I live?").text
    assert target.history(AL, "a") == source.history(AL, "a")
    assert llm.prompts == []


def test_revisions_keep_their_sources_through_a_restore(open_store, tmp_path):
    evolved, target = open_store(llm=evolver(link_and_revise)), open_store()
    old, new = settled(evolved, "I adopted Rex", "Rex is a greyhound")
    export_store(evolved, tmp_path / "backup")
    import_history(target, tmp_path / "backup")
    assert exported(target) == exported(evolved)
    assert "greyhound" in target.get_note(old.namespace, old.key).context
    target.delete(new.namespace, new.key)
    assert b"greyhound" not in exported(target)


def test_pending_work_moves_without_its_lease(open_store, tmp_path):
    idle, path = open_store(worker=False), tmp_path / "backup"
    idle.remember(AL, "I keep bees")
    path.write_bytes(exported(idle).replace(b'"job":{', b'"job":{"owner":"gone","due":%d,' % 2**52))
    target = open_store(llm=(llm := evolver()))
    import_history(target, path)
    assert target.flush(30)
    assert len(llm.prompts) == 1


def test_the_ledger_of_spent_tokens_stays_behind(open_store, store):
    spender = open_store(llm=evolver(), llm_budget=1_000_000)
    spender.remember(AL, "I keep bees")
    assert spender.flush(30)
    assert spender.status().llm_calls == 1
    assert export_store(spender, io.BytesIO()) == 1
    assert import_history(store, spender) == ImportReport(added=1)


def test_one_user(source, backup, store):
    assert import_history(store, backup, namespace=AL).added == 3
    assert exported(store) == exported(source, namespace=AL)


def test_a_newer_note_keeps_its_key_and_no_link_dangles(backup, store):
    store.remember(AL, "Something newer", key="b")
    assert import_history(store, backup) == ImportReport(added=3, conflicts=1)
    assert store.get_note(AL, "b").text == "Something newer"
    assert "b" not in store.get_note(AL, "a").links


def test_an_older_note_is_replaced_with_its_links(store, open_store):
    store.remember(AL, "Old words", key="b", thread_id="x")
    store.remember(AL, "Unrelated sequel", key="c", thread_id="x")
    assert store.flush(30)
    newer = open_store(worker=False)
    newer.remember(AL, "The fjord is cold", key="b")
    assert import_history(store, newer).updated == 1
    assert store.get_note(AL, "b").text == "The fjord is cold"
    assert store.get_note(AL, "c").links == ()


def test_a_deleted_note_comes_back_linked_both_ways(source, backup):
    source.delete(AL, "a")
    import_history(source, backup)
    assert "a" in source.get_note(AL, "b").links
    assert one_sided_links(source) == set()


def test_a_later_export_brings_its_corrections(source, store):
    source.remember(AL, "Drinks tea", kind="fact", key="tea")
    import_history(store, source)
    source.remember(AL, "Drinks coffee", kind="fact", key="coffee", supersedes=["tea"])
    import_history(store, source)
    assert store.get_note(AL, "tea").superseded_by == "coffee"


def test_a_bad_export_names_its_line_and_writes_nothing(backup, store):
    *lines, item, footer = backup.read_text().splitlines()
    for ending, message in [
        ([item], "line 5: the export is cut off"),
        ([footer], "line 5: the export had 4 records, and 3"),
        ([item, item], "line 6: .*comes twice"),
        *(
            ([json.dumps({**json.loads(item), **change}), footer], f"line 5: .*{cause}")
            for change, cause in [
                ({"namespace": ["a.b"]}, "Invalid namespace"),
                ({"value": "{"}, "does not hold JSON"),
                ({"value": "[]"}, "must be a dict"),
                ({"kind": "poem"}, "not a record"),
                ({"at": 10**30}, "out of range"),
                ({"tickets": [{"stamp": "L", "text": "", "at": 10**18, "version": 1}]}, "range"),
                ({"kind": "lesson", "text": "Restart it."}, "no tickets"),
                ({"kind": "learning"}, "namespace is empty"),
            ]
        ),
    ]:
        backup.write_text("\n".join([*lines, *ending]))
        with pytest.raises(ValueError, match=message):
            import_history(store, backup)
    assert store.list_namespaces() == []


def test_an_export_names_its_embedder_and_a_restore_warns_of_another(open_store, tmp_path, caplog):
    path, words = tmp_path / "backup", open_store(embeddings=WordEmbeddings())
    export_store(words, path)
    assert json.loads(path.read_text().splitlines()[0])["embedder"] == "WordEmbeddings"
    import_history(words, path)
    assert not caplog.text
    import_history(open_store(embeddings=InstantEmbeddings()), path)
    assert "used the embedder 'WordEmbeddings'" in caplog.text
