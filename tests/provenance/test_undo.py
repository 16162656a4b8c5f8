"""Rollback and consolidation."""

import pytest

from langgraph_amem.evolution import tuning
from tests.support.agents import AL, given
from tests.support.evolvers import evolver, fact_finder
from tests.support.notes import EASTERN, PACIFIC, UNRELATED, facts, link_and_revise, settled, tell


def test_restoring_a_revision_reindexes_and_can_itself_be_taken_back(open_at):
    store = open_at(llm=evolver(link_and_revise))
    old, new = settled(store, "I adopted Rex", "Espresso machines need descaling")
    store.rollback(AL, old.key, 2)
    assert store.get_note(AL, old.key).context == "About: I adopted Rex"
    assert [bool(r.undone_at) for r in store.history(AL, old.key)] == [False, False, True]
    scores = {item.key: item.score for item in store.search(AL, query="descaling espresso")}
    assert scores[old.key] < 0.2 < scores[new.key]
    store.rollback(AL, old.key, 3)
    assert store.get_note(AL, old.key) == old
    with pytest.raises(ValueError, match=r"no revision 9\. It has \[1, 2, 3\]"):
        store.rollback(AL, old.key, 9)


def test_undoing_a_note_takes_back_its_revisions_and_links(open_store):
    store = open_store(llm=evolver(link_and_revise))
    [before] = settled(store, "I adopted Rex")
    [culprit] = settled(store, "Rex is dangerous")
    assert store.get_note(AL, before.key) != before
    store.rollback(AL, caused_by=culprit.key)
    assert store.get_note(AL, before.key) == before
    after = store.get_note(AL, culprit.key)
    assert (after.text, after.links, after.context) == ("Rex is dangerous", (), "")


def test_undoing_a_note_takes_back_its_correction(open_at):
    store = open_at(llm=fact_finder(PACIFIC, EASTERN))
    _, move = tell(store, "I'm on Pacific time", "I moved to Eastern")
    store.rollback(AL, caused_by=move.key)
    assert list(facts(store)) == [PACIFIC[1]]
    block = given(store, UNRELATED)
    assert "Pacific" in block
    assert "Eastern" not in block


def test_undoing_a_stated_correction_holds_against_its_pending_job(open_store, tmp_path):
    with open_store(tmp_path, worker=False) as store:
        old = store.remember(AL, "Time zone: Pacific", kind="fact")
        new = store.remember(AL, "Time zone: Eastern", kind="fact", supersedes=[old.key])
        store.rollback(AL, caused_by=new.key)
    store = open_store(tmp_path)
    assert store.flush(60)
    assert store.get_note(AL, old.key).superseded_by is None


def test_consolidate_merges_reversibly(open_store, monkeypatch):
    monkeypatch.setattr(tuning, "SHOWN_TAGS", 0)  # as for notes too far apart to be shown
    tags = iter([["dog care"], ["dog care", "c++"], ["Dog-Cares", "c#"]])
    llm = evolver(lambda shown: {"tags": next(tags, [])})
    store = open_store(llm=llm)
    stated = ["User's locker is 214", "The user has locker 214", "User's locker is 215"]
    for text in stated:
        tell(store, text, kind="fact")

    def state():
        return [(note.tags, bool(note.superseded_by)) for note in store.notes(AL)]

    before = state()
    done = store.consolidate(AL)
    assert (done.merged_facts, done.retagged_notes) == (1, 1)
    assert [tags for tags, _ in state()] == [("dog care",), ("dog care", "c++"), ("dog care", "c#")]
    assert list(facts(store)) == stated[1:]
    again = store.consolidate(AL)
    assert (again.merged_facts, again.retagged_notes) == (0, 0)
    store.rollback(AL, caused_by=done.id)
    assert state() == before
