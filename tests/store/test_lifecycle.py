"""Deleting a conversation, keeping only recent turns, and moving a visitor who logs in."""

import dataclasses
import threading
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta

import pytest
from langchain_core.tools import tool

from langgraph_amem import BackendError, export_store, import_history, memory_tools, user_namespace
from langgraph_amem.model import clock
from langgraph_amem.storage.backend import Swap, Where
from langgraph_amem.store import amem_store
from langgraph_amem.store.amem_store import internals_of
from langgraph_amem.store.arguments import Utterance
from langgraph_amem.testing import InstantEmbeddings, tool_call
from langgraph_amem.worker import tuning
from tests.support.agents import BUILDERS, say
from tests.support.evolvers import evolver, fact_finder
from tests.support.failures import fail_at
from tests.support.fakes import chat
from tests.support.lessons import learned, lessons, teacher

AL, BO, VISITOR = map(user_namespace, ("al", "bo", "visitor-1"))
JULY, TODAY = datetime(2024, 7, 1, tzinfo=UTC), datetime(2024, 12, 1, tzinfo=UTC)
RULES = [
    ("live in Oslo", "Lives in Oslo.", "home"),
    ("moved to Bergen", "Lives in Bergen.", "home"),
    ("am vegan", "Is vegan.", "diet"),
]


@pytest.fixture
def opened(open_at):
    return lambda **options: open_at(embeddings=InstantEmbeddings(), **options)


@pytest.fixture
def quick(open_store):
    return lambda **options: open_store(embeddings=InstantEmbeddings(), **options)


def texts(store, namespace):
    return sorted(note.text for note in store.notes(namespace))


def test_a_conversation_goes_with_what_rests_on_it_alone(opened):
    store = opened(llm=fact_finder(*RULES))
    for thread_id, text in [("a", "I live in Oslo"), ("a", "I am vegan"), ("b", "Yes I am vegan")]:
        store.remember(AL, text, thread_id=thread_id)
        assert store.flush(30)
    store.remember(AL, "Has a cat.", kind="fact", thread_id="a")
    store.remember(AL, "Pays monthly.", kind="fact")
    store.remember(BO, "My bike is red", thread_id="a")
    store.put(AL, "draft", {"thread_id": "a"}, index=False)
    assert store.flush(30)
    assert store.forget(AL, thread_id="a") == 4
    assert texts(store, AL) == ["Is vegan.", "Pays monthly.", "Yes I am vegan"]
    assert texts(store, BO) == ["My bike is red"]
    assert store.get(AL, "draft")
    assert store.forget(AL, thread_id="a") == 0


def test_retention_goes_by_when_a_turn_was_said(opened):
    store = opened()
    for user in (AL, BO):
        store.remember(user, "July", at=JULY, thread_id="a")
        store.remember(user, "Autumn", at=TODAY - timedelta(microseconds=1), thread_id="b")
        store.remember(user, "Today", at=TODAY, thread_id="a")
        store.remember(user, "Stated", at=JULY, kind="fact")
    assert store.forget(AL, thread_id="a", before=TODAY) == 1
    assert store.forget(("memories",), before=date(2024, 12, 1)) == 3
    assert texts(store, AL) == texts(store, BO) == ["Stated", "Today"]


@pytest.mark.parametrize("which", [{"thread_id": "t1"}, {"before": TODAY}])
def test_a_lesson_goes_with_its_conversation(quick, which):
    store = quick(llm=teacher())
    learned(store, AL, at=JULY)
    learned(store, AL, "t2")
    store.forget(AL, **which)
    assert [len(lesson.sources) for lesson in lessons(store)] == [1]
    store.forget(AL, thread_id="t2")
    assert lessons(store) == []


def send(store, namespace, thread_id, began, text="Late", **options):
    """Write a turn as the middleware does."""
    said = Utterance(namespace=namespace, text=text, thread_id=thread_id, at=began, key=thread_id)
    return store._outbox.submit(said, **options).outcome


def now():
    return clock.to_datetime(clock.now())


def test_a_running_turn_of_a_deleted_conversation_is_not_written(opened):
    store, began = opened(), now()
    send(store, AL, "a", began, draft=True).result()
    assert store.forget(AL, thread_id="a") == 1
    send(store, AL, "a", began).result()
    send(store, AL, "b", began, "Other").result()
    assert texts(store, AL) == ["Other"]
    send(store, AL, "a", now(), "New").result()
    store.forget(AL, before=JULY)
    send(store, AL, "c", began, "Recent").result()
    assert texts(store, AL) == ["New", "Other", "Recent"]


@pytest.mark.parametrize("action", ["forget", "move"])
def test_a_turn_that_waits_for_the_server_is_dropped_or_follows(opened, monkeypatch, action):
    monkeypatch.setattr(amem_store, "_ARRIVAL_SECONDS", 0.0)
    store = opened()
    backend, caller = internals_of(store).reader.backend, threading.current_thread()
    swap = backend.swap

    def away_for_turns(*args, **kwargs):
        if threading.current_thread() is not caller:
            raise BackendError("The server is away.")
        return swap(*args, **kwargs)

    backend.swap = away_for_turns
    for thread_id in "ab":
        assert send(store, VISITOR, thread_id, now(), thread_id).exception()
    store.forget(VISITOR, thread_id="a") if action == "forget" else store.move(VISITOR, AL)
    backend.swap = swap
    assert store.flush(30)
    expected = (["b"], []) if action == "forget" else ([], ["a", "b"])
    assert (texts(store, VISITOR), texts(store, AL)) == expected


def test_a_move_takes_along_what_waited_for_a_server_that_is_back(quick):
    store = quick()
    with fail_at(store, 0, for_good=True):
        assert send(store, VISITOR, "a", now()).exception()
    assert store.move(VISITOR, AL) == 1
    store.forget(VISITOR)
    assert texts(store, AL) == ["Late"]


def test_the_turn_in_which_a_visitor_logs_in_ends_in_their_account(opened):
    store, began = opened(), now()
    send(store, VISITOR, "a", began, "Draft", draft=True).result()
    assert store.move(VISITOR, AL) == 1
    store.forget(VISITOR)
    send(store, VISITOR, "a", began, "Whole").result()
    send(store, VISITOR, "b", now(), "The next visitor").result()
    assert (texts(store, AL), texts(store, VISITOR)) == (["Whole"], ["The next visitor"])


@pytest.mark.parametrize("build", BUILDERS.values(), ids=BUILDERS)
def test_a_tool_can_log_a_visitor_in_or_ask_for_the_lesson(quick, build):
    @tool
    def log_in() -> str:
        """Log the visitor in."""
        return f"Moved {store.move(VISITOR, AL)}"

    @tool
    def update_firmware() -> str:
        """Mend the router, and close the ticket."""
        store.learn(AL, "v", into=("lessons",))
        return "Installed the new firmware"

    store = quick(llm=(llm := teacher()))
    model = chat("Who are you?", tool_call("log_in"), "Hi Al", tool_call("update_firmware"), "Bye")
    agent = build(model, store, [log_in, update_firmware])
    say(agent, "My router shows E-417", "v", "visitor-1")
    say(agent, "Log me in", "v", "visitor-1")
    say(agent, "Please mend it", "v", "al")
    assert store.flush(30)
    assert [note.reply for note in store.notes(AL)] == ["Who are you?", "Hi Al", "Bye"]
    assert (texts(store, VISITOR), len(lessons(store))) == ([], 1)
    [ticket] = [p[-1].text for p in llm.prompts if p[-1].text.startswith('{"ticket"')]
    assert "Bye" in ticket


@pytest.mark.parametrize("build", BUILDERS.values(), ids=BUILDERS)
@pytest.mark.parametrize("fate", ["move", "forget"])
def test_what_the_model_saves_shares_the_fate_of_its_turn(quick, build, fate):
    @tool
    def act():
        """Log in, or close the account."""
        return store.move(VISITOR, AL) if fate == "move" else store.forget(VISITOR)

    store = quick()
    model = chat(tool_call("act"), tool_call("save_memory", text="Likes tea"), "Done")
    say(build(model, store, [act, *memory_tools()]), "Go on", "v", "visitor-1")
    assert texts(store, VISITOR) == []
    assert texts(store, AL) == (["Go on", "Likes tea"] if fate == "move" else [])


def visit(store):
    """Notes with links, a corrected fact, a TTL and an item. Two of the keys are Al's too."""
    store.remember(VISITOR, "I live in Oslo", key="first", thread_id="v", ttl=600)
    assert store.flush(30)
    store.remember(VISITOR, "I moved to Bergen", key="second", thread_id="v")
    store.put(VISITOR, "cart", {"items": 2}, index=False)
    store.remember(AL, "My bike is red", key="first")
    store.put(AL, "cart", {"items": 1}, index=False)
    assert store.flush(30)


def contents(store, namespace):
    """Each note with its history, told by texts in place of keys."""
    notes = {note.key: note for note in store.notes(namespace)}

    def told(note):
        keys = (*note.links, *note.facts, *(s.key for s in note.sources), note.superseded_by)
        history = [(r.change, r.at) for r in store.history(namespace, note.key)]
        rest = {"links": (), "facts": (), "sources": (), "superseded_by": None}
        bare = dataclasses.replace(note, key="", namespace=(), **rest)
        return bare, [key and notes[key].text for key in keys], history

    return {note.text: told(note) for note in notes.values()}


def carts(store):
    items = store.search(AL, limit=100)
    return sorted(item.value["items"] for item in items if "items" in item.value)


def test_a_move_keeps_everything_though_keys_collide(opened):
    store = opened(llm=fact_finder(*RULES))
    visit(store)
    store.remember((*VISITOR, "below"), "Stays")
    assert store.flush(30)
    expected = contents(store, VISITOR) | contents(store, AL)
    assert store.move(VISITOR, AL) == 5
    assert store.flush(30)
    assert contents(store, AL) == expected
    assert (store.get_note(AL, "first").text, store.get(AL, "cart").value) == (
        "My bike is red",
        {"items": 1},
    )
    assert carts(store) == [1, 2]
    assert [item.value["content"] for item in store.search(VISITOR)] == ["Stays"]
    assert store.search(AL, query="moved Bergen")[0].key == "second"
    assert store.move(VISITOR, AL) == 0
    store.forget(AL, thread_id="v")
    assert texts(store, AL) == ["My bike is red"]


@pytest.mark.parametrize("resumed_by", ["caller", "worker"])
def test_a_move_survives_a_crash_at_any_write(opened, monkeypatch, resumed_by):
    monkeypatch.setattr(tuning, "LEASE_SECONDS", 0.0 if resumed_by == "worker" else 15.0)
    with opened(llm=fact_finder(*RULES)) as store:
        visit(store)
        expected = contents(store, VISITOR) | contents(store, AL)
    store = opened(worker=False)
    reader = internals_of(store).reader
    store.remember(VISITOR, "I am vegan", thread_id="v")  # Its job is still to do.
    points = reader.backend.read([p.id for p in reader.points(Where())], vectors=True)
    store.close()
    for write in range(1, 100):
        with opened(worker=False) as store:
            store.forget(("memories",))
            internals_of(store).reader.backend.swap([Swap(point, None) for point in points])
            with fail_at(store, write, for_good=True) as failure, suppress(BackendError):
                store.move(VISITOR, AL)
            if resumed_by == "caller":
                store.move(VISITOR, AL)
        with opened(llm=fact_finder(*RULES)) as store:
            assert store.flush(30)
            found = contents(store, AL)
            assert found.keys() == {*expected, "I am vegan", "Is vegan."}
            assert all(found[text][1][-1] == expected[text][1][-1] for text in expected)
            assert all(set(found[text][1]) >= set(expected[text][1]) for text in expected)
            assert (carts(store), store.search(VISITOR), store.status().pending) == ([1, 2], [], 0)
        if not failure.happened:
            break
    assert 8 < write < 99


def half_moved(store):
    store.remember(VISITOR, "I am vegan", thread_id="v")
    with fail_at(store, 2, for_good=True), pytest.raises(BackendError):
        store.move(VISITOR, AL)
    assert (texts(store, VISITOR), texts(store, AL)) == (["I am vegan"], [])
    return store


@pytest.mark.parametrize("which", [{}, {"thread_id": "v"}])
def test_an_unfinished_move_brings_nothing_back_after_an_erasure(quick, which):
    store = half_moved(quick(worker=False))
    store.forget(BO, **which)
    assert texts(store, VISITOR) == ["I am vegan"]
    assert store.forget(AL, **which) == 1
    assert (store.list_namespaces(), store.status().pending) == ([], 0)


def test_jobs_that_a_move_had_parked_run_after_a_restore(quick, tmp_path):
    export_store(half_moved(quick(worker=False)), tmp_path / "all.jsonl")
    store = quick(llm=fact_finder(*RULES))
    import_history(store, tmp_path / "all.jsonl")
    assert store.flush(30)
    assert texts(store, VISITOR) == ["I am vegan", "Is vegan."]


def test_a_note_that_changes_during_a_move_arrives_as_it_is_last(quick):
    store = quick(worker=False)
    for key in ("kept", "rewritten"):
        store.remember(VISITOR, key, key=key)
    backend = internals_of(store).reader.backend
    delete = backend.delete

    def meddling(*args, **kwargs):
        backend.delete = delete
        store.remember(VISITOR, "again", key="rewritten")
        store.pin(VISITOR, "kept")
        delete(*args, **kwargs)

    backend.delete = meddling
    assert store.move(VISITOR, AL) == 2
    notes = {note.key: (note.text, note.pinned) for note in store.notes(AL)}
    assert notes == {"kept": ("kept", True), "rewritten": ("again", False)}


def test_a_move_during_the_llms_call_loses_no_work(quick):
    def propose(shown):
        store.move(VISITOR, AL)
        return {"context": "A bike"}

    store = quick(llm=evolver(propose))
    store.remember(VISITOR, "My bike is red")
    assert store.flush(30)
    assert [note.context for note in store.notes(AL)] == ["A bike"]


def test_a_lesson_follows_its_ticket_and_its_own_namespace(quick):
    store = quick(llm=teacher())
    learned(store, VISITOR)
    assert store.move(VISITOR, AL) == 2
    store.forget(VISITOR)
    assert store.move(("lessons",), ("handbook",)) == 1
    assert store.flush(30)
    assert len(texts(store, ("handbook",))) == 1
    store.forget(AL, thread_id="t1")
    assert texts(store, ("handbook",)) == []


@pytest.mark.parametrize(
    ("method", "arguments", "cause"),
    [
        ("forget", {"thread_id": ""}, "empty"),
        ("forget", {"thread_id": ["a"]}, "one thread's id"),
        ("forget", {"before": "2024-12-01"}, "datetime"),
        ("forget", {"before": timedelta(90)}, "datetime"),
        ("move", {"target": AL}, "same namespace"),
        ("move", {"target": ()}, "empty"),
        ("move", {"target": "bo"}, "tuple of labels"),
    ],
)
def test_a_bad_argument_changes_nothing(quick, method, arguments, cause):
    store = quick()
    store.remember(AL, "Kept", thread_id="a", at=JULY)
    with pytest.raises((TypeError, ValueError), match=cause):
        getattr(store, method)(AL, **arguments)
    assert texts(store, AL) == ["Kept"]
