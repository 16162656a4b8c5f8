"""Notes whose evolution is known in advance, and the checks that a store must always pass."""

import multiprocessing
import re
import time
from collections import Counter, defaultdict

import msgspec

from langgraph_amem.storage.backend import Where
from langgraph_amem.storage.vectors import texts_of
from tests.support.evolvers import evolver

TOPICS = ("locker", "badge", "desk")
CODE = re.compile(r"q\d+z")


def sentence(number):
    """Each corrects the last on its topic, and has a code that no other note has."""
    return f"My {TOPICS[number % len(TOPICS)]} code is q{number}z."


def propose(shown):
    """Links, revises the previous turn, and states a fact. Codes spread to other notes."""
    text = shown["new_note"]["text"]
    older = sorted(shown["older_notes"], key=lambda note: -int(CODE.search(note["text"])[0][1:-1]))
    codes = " ".join(CODE.findall(" ".join([text, *(note["text"] for note in older)])))
    fact = {"quote": text, "fact": text, "subject": text.split()[1]}
    return {
        "context": f"About {codes}",
        "links": [note["id"] for note in older[:3]],
        "revisions": [{"id": note["id"], "context": f"Before {codes}"} for note in older[:1]],
        "facts": [{**fact, "replaces": [known["id"] for known in shown["known_facts"]]}],
    }


def scripted(propose):
    """Its second look finds a conflict only between facts on one topic."""
    return evolver(propose, conflict=lambda old, new: old.split()[1] == new.split()[1])


def busy_llm(delay=0.0):
    def slowly(shown):
        time.sleep(delay)
        return propose(shown)

    return scripted(slowly)


def processes():
    """Makes children from a process that has done the imports, and has no threads."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.support.workload", "qdrant_client"])
    return context


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return result


def check_settled(store, *, unerased=()):
    """Checks a store that has no work left. In `unerased` namespaces, every effect is there."""
    records, by_namespace = store._engine.records, defaultdict(list)
    for record in records.scan(Where()):  # with no filter, so that it does not rest on an index
        if record.kind == "ledger":
            continue
        assert record.job is None and record.kind != "erased" and not record.unembedded, record
        assert len(records.dense_vectors(record)) == len(texts_of(record, records.window).dense), (
            record
        )
        by_namespace[record.namespace].append(record)
    for namespace, notes in by_namespace.items():
        notes.sort(key=lambda note: note.created)
        assert {note.key for note in store.notes(namespace)} == {note.key for note in notes}
        _check_nothing_dangles(notes)
        _check_facts(notes)
        if namespace in unerased:
            _check_every_effect([note for note in notes if note.kind == "episode"])
    return [note for notes in by_namespace.values() for note in notes]


def _check_nothing_dangles(notes):
    stamps = {note.stamp for note in notes}
    codes = {code for note in notes if note.kind == "episode" for code in CODE.findall(note.text)}
    links = Counter((note.ref, link.to) for note in notes for link in note.links)
    for (one, other), times in links.items():
        assert (times, links[other, one]) == (1, 1), f"link from {one} to {other}"
    for note in notes:
        assert note.mentions() <= stamps, f"{note.mentions() - stamps} dangle in {note}"
        assert set(CODE.findall(msgspec.json.encode(note).decode())) <= codes, note


def _check_facts(notes):
    episodes = [note for note in notes if note.kind == "episode"]
    facts = [note for note in notes if note.kind == "fact"]
    assert sorted(fact.text for fact in facts) == sorted(note.text for note in episodes)
    stated = {fact.text: fact for fact in facts}
    for episode in episodes:
        assert episode.facts == (stated[episode.text].ref,), episode
        assert [support.episode for support in stated[episode.text].supports] == [episode.ref]
    latest = {fact.subject: fact for fact in sorted(facts, key=lambda fact: fact.said_at)}
    assert not any(fact.superseded_by for fact in latest.values()), latest


def _check_every_effect(turns):
    for turn, following in zip(turns, [*turns[1:], None], strict=True):
        expected = [("indexed", None), ("described", turn.ref)]
        # Notes that are described together do not revise each other, unless a crash parts them.
        if following and (len(turn.edits) > 2 or following.stamp not in turn.edits[1].seen):
            expected.append(("revised", following.ref))
        assert [(edit.change, edit.cause) for edit in turn.edits] == expected, turn
        assert not following or following.ref in {link.to for link in turn.links}
    for turn in turns[2:]:
        assert any(link.kind == "related" for link in turn.links), turn
