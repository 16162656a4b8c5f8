"""When the LLM is called, which notes it reads together, and what a budget holds back."""

import json
import threading

import pytest
from langchain_core.messages import AIMessage
from msgspec.structs import replace

from langgraph_amem import import_history
from langgraph_amem.evolution import stretch
from langgraph_amem.evolution.stretch import STRETCH_NOTES
from langgraph_amem.model.record import Descriptors, Edit, Job, Plan
from langgraph_amem.storage.backend import Where
from langgraph_amem.testing import InstantEmbeddings, ScriptedChatModel
from langgraph_amem.worker.stretches import Forecast
from tests.support.workload import wait_until

pytestmark = pytest.mark.usefixtures("quick_retries")
AL, BO = ("memories", "al"), ("memories", "bo")


class Reader:
    """A model that describes each note, and keeps the stretches that it was shown."""

    def __init__(self, during=lambda texts: None):
        self.stretches, self._during = [], during
        self.llm = ScriptedChatModel(script=self._answer)

    def _answer(self, messages):
        notes = json.loads(messages[-1].text)["new_notes"]
        self.stretches.append([note["text"] for note in notes])
        context = f"Read with {' '.join(self.stretches[-1][:3])}"
        cards = [{"id": note["id"], "context": context} for note in notes]
        answer = self._during(self.stretches[-1]) or json.dumps({"notes": cards})
        usage = {"input_tokens": 100, "output_tokens": 20, "total_tokens": 120}
        return AIMessage(answer, usage_metadata=usage)


@pytest.fixture
def open_with(open_store):
    return lambda reader, *path, **options: open_store(
        *path, llm=reader and reader.llm, embeddings=InstantEmbeddings(32), **options
    )


def turns(thread, count, start=0):
    return [f"{thread} topic{number}" for number in range(start, start + count)]


def say(store, texts, thread=None, namespace=AL, **options):
    for text in texts:
        store.remember(namespace, text, thread_id=thread, key=text, **options)


def undescribed(store, namespace=AL):
    return [note.key for note in store.notes(namespace) if not note.context]


def test_a_stretch_goes_when_it_is_full_and_the_rest_at_flush(open_with):
    reader = Reader()
    store = open_with(reader)
    said = [*turns("a", STRETCH_NOTES + 2), "yes please"]
    say(store, said, "a")
    wait_until(lambda: store.status().pending == 3)
    assert reader.stretches == [said[:STRETCH_NOTES]]
    assert store.flush()
    assert reader.stretches == [said[:STRETCH_NOTES], said[STRETCH_NOTES:]]


def test_an_idle_thread_goes_without_a_flush_and_ahead_of_another_scope_that_still_talks(
    open_with, skip_ahead
):
    reader = Reader()
    store = open_with(reader)
    say(store, turns("talking", 1), "talking")
    say(store, turns("idle", 3), "idle", metadata={"project": "zeus"})
    skip_ahead(6)
    say(store, turns("talking", 1, start=1), "talking")
    skip_ahead(6)
    say(store, turns("talking", 1, start=2), "talking")
    wait_until(lambda: store.status().pending == 3)
    assert reader.stretches == [turns("idle", 3)]


def test_the_timer_alone_finds_an_idle_thread(open_with):
    store = open_with(Reader(), evolve_after=0.3)
    say(store, turns("a", 2), "a")
    wait_until(lambda: not undescribed(store))


def test_short_threads_share_a_call_in_the_order_said(open_at):
    reader = Reader()
    store = open_at(llm=reader.llm, embeddings=InstantEmbeddings(32))
    said = [(thread, f"{thread} topic{n}") for n in range(3) for thread in ("a", None, "b")]
    for thread, text in said:
        say(store, [text], thread)
    store.remember(AL, "a stated fact", thread_id="a", kind="fact")
    assert store.flush()
    assert reader.stretches == [[*(text for _, text in said), "a stated fact"]]


@pytest.mark.parametrize("scope", ["metadata", "filter"])
def test_threads_of_different_scopes_share_no_call(open_with, scope):
    reader = Reader()
    store = open_with(reader)
    for thread, project in zip("abc", ("apollo", "zeus", "apollo"), strict=True):
        say(store, turns(thread, 2), thread, **{scope: {"project": project}})
    assert store.flush()
    assert reader.stretches == [[*turns("a", 2), *turns("c", 2)], turns("b", 2)]


def test_a_live_chat_is_read_once_all_its_threads_are_idle(open_with, skip_ahead):
    reader = Reader()
    store = open_with(reader)
    for thread in "abcde":
        say(store, turns(thread, 1), thread)
        skip_ahead(9)
    skip_ahead(2)
    store._engine.worker.notify(AL, "evolve")
    wait_until(lambda: not undescribed(store))
    assert len(reader.stretches) == 1


@pytest.mark.parametrize("seconds", [-1, float("inf"), float("nan"), "600", None, True])
def test_evolve_after_must_be_seconds(open_with, seconds):
    with pytest.raises((TypeError, ValueError), match="evolve_after"):
        open_with(None, evolve_after=seconds)


@pytest.mark.parametrize(
    ("text", "reply", "calls"),
    [
        ("Thanks, bye!", "You are welcome. " * 40, 0),
        ("No, that's enough. Thanks!", "Bye!", 0),
        ("Night!", "Sleep well.", 0),
        ("Gute Nacht", "Bis morgen.", 0),
        ("Yes please, bye", "Done.", 1),
        ("No", "Noted.", 1),
        ("Bye, I move to Oslo tomorrow", "Good luck.", 1),
    ],
)
def test_a_farewell_alone_costs_no_call_even_after_a_question(open_with, text, reply, calls):
    reader = Reader()
    store = open_with(reader)
    say(store, ["Book the table"], "a", reply="Booked. Shall I always ask for a window?")
    assert store.flush()
    say(store, [text], "a", reply=reply)
    assert store.flush()
    assert len(reader.stretches) == 1 + calls


def test_an_import_is_cut_by_its_notes_alone_and_as_forecast(open_with):
    sizes = {"a": 5, "b": STRETCH_NOTES + 4, "c": 9}
    history = [
        {"role": "user", "content": text, "thread_id": thread, "timestamp": 1_700_000_000 + at}
        for at, (thread, text) in enumerate(
            (thread, text) for thread, size in sizes.items() for text in turns(thread, size)
        )
    ]
    reader = Reader()
    store = open_with(reader)
    conversations = [m for turn in history for m in (turn, {**turn, "role": "assistant"})]
    import_history(store, conversations, namespace=AL, use_llm=True)
    assert store.flush()
    assert [len(texts) for texts in reader.stretches] == [5, STRETCH_NOTES, 4 + 9]
    forecast = Forecast()
    for note in sorted(store._engine.records.scan(Where(AL)), key=lambda note: note.created):
        forecast.add(note)
    assert forecast.total().calls == 2 * len(reader.stretches)


def test_a_slow_import_does_not_look_idle_between_its_pages(open_with, skip_ahead):
    reader = Reader()
    store = open_with(reader)
    with store._engine.worker.filling([AL]):
        say(store, turns("a", 3), "a")
        skip_ahead(60)
    say(store, turns("other", STRETCH_NOTES), "other", BO)
    store._engine.worker.notify(AL, "evolve")
    wait_until(lambda: not undescribed(store, BO))
    assert undescribed(store) == turns("a", 3)


def crash(texts):
    raise KeyError("a bug in the client")


@pytest.mark.parametrize("poison", [lambda texts: "I cannot help with that.", crash])
def test_one_poisonous_note_fails_alone(open_with, poison):
    said = turns("a", 16)
    reader = Reader(lambda texts: said[5] in texts and poison(texts))
    store = open_with(reader)
    say(store, said, "a")
    assert store.flush()
    assert (undescribed(store), store.status().failed) == ([said[5]], 1)
    assert len(reader.stretches) <= 12


def test_an_answer_is_dropped_if_a_note_was_erased_during_the_call(open_with):
    said = turns("a", 4)
    reader = Reader(lambda texts: store.delete(AL, said[1]))
    store = open_with(reader)
    say(store, said, "a")
    assert store.flush()
    assert reader.stretches == [said, [said[0], *said[2:]]]
    assert not undescribed(store)
    assert "topic1" not in repr(list(store._engine.records.scan(Where())))


def test_plans_that_were_saved_before_a_crash_are_not_asked_for_again(
    open_with, tmp_path, monkeypatch
):
    save, saved = stretch.save_plans, threading.Event()

    def save_two_and_die(records, eraser, namespace, plans):
        save(records, eraser, namespace, dict(list(plans.items())[:2]))
        first._engine.worker.stop()
        saved.set()
        raise RuntimeError("cut off")

    said, reader = turns("a", 5), Reader()
    with monkeypatch.context() as patch:
        patch.setattr(stretch, "save_plans", save_two_and_die)
        first = open_with(reader, tmp_path)
        say(first, said, "a")
        first.flush()
        assert saved.wait(60)
        first.close()
    store = open_with(reader, tmp_path)
    assert store.flush()
    assert (reader.stretches, undescribed(store)) == ([said, said[2:]], [])


def test_jobs_and_plans_in_the_shape_of_format_1_finish(open_with, tmp_path):
    with open_with(None, tmp_path, worker=False) as old:
        say(old, ["planned topic", "waiting topic"], "a")
        records = old._engine.records
        planned, waiting = (records.get(AL, f"{name} topic") for name in ("planned", "waiting"))
        edit = Edit("described", 1, cause=planned.ref, descriptors=Descriptors(context="Old"))
        jobs = {planned.ref: Job("evolve", 1, plan=Plan(((planned.ref, edit),)))}
        jobs[waiting.ref] = Job("evolve", 2, attempts=3, error="TimeoutError")
        for ref, job in jobs.items():
            records.update(AL, ref, lambda note, job=job: replace(note, job=job))
    reader = Reader()
    store = open_with(reader, tmp_path)
    assert store.flush()
    assert reader.stretches == [["waiting topic"]]
    assert [note.context for note in store.notes(AL)] == ["Old", "Read with waiting topic"]


@pytest.fixture
def shared():
    """Stores opened here lease their jobs, as processes on one server do."""
    from qdrant_client import QdrantClient

    return {"client": QdrantClient(":memory:")}


def test_a_flush_reaches_the_workers_of_other_processes_and_one_of_them_calls(open_with, shared):
    reader = Reader()
    writer = open_with(None, **shared, worker=False)
    for _ in range(2):
        open_with(reader, **shared)
    for thread in "ab":
        say(writer, turns(thread, 4), thread, metadata={"project": thread})
    assert writer.flush(120)
    assert reader.stretches == [turns("a", 4), turns("b", 4)]


def test_an_llm_can_be_turned_on_later(open_with, tmp_path):
    with open_with(None, tmp_path) as plain:
        say(plain, turns("a", 4), "a")
        say(plain, turns("b", 2), "b", BO)
        plain.put(("settings",), "theme", {"dark": True})
        assert plain.flush()
        with pytest.raises(ValueError, match="llm="):
            plain.evolve(AL)
    reader = Reader()
    store = open_with(reader, tmp_path)
    assert (store.evolve(AL), store.evolve(AL)) == (4, 0)
    assert store.flush()
    assert (reader.stretches, undescribed(store)) == ([turns("a", 4)], [])
    assert store.evolve(()) == 2


def test_a_budget_holds_jobs_back_across_a_restart_until_a_day_has_passed(
    open_with, tmp_path, skip_ahead
):
    reader = Reader()
    with open_with(reader, tmp_path, llm_budget=200) as first:
        for user in range(6):
            say(first, turns("a", 2), "a", ("memories", str(user)))
        assert not first.flush()
        status = first.status()
        assert (status.llm_calls, status.pending, status.failed) == (2, 8, 0)
        assert (status.over_budget, status.errors) == (True, 0)
    store = open_with(reader, tmp_path, llm_budget=200)
    assert not store.flush(150)
    assert len(reader.stretches) == 2
    assert len(store.list_namespaces()) == 6
    assert len(store.search((), limit=100)) == 12
    skip_ahead(25 * 60)
    assert not store.flush()
    assert len(reader.stretches) == 4


@pytest.mark.anyio
async def test_processes_share_one_budget(open_with, shared):
    reader = Reader()
    stores = [open_with(reader, **shared, llm_budget=200) for _ in range(2)]
    for user in range(6):
        say(stores[user % 2], turns("a", 2), "a", ("memories", str(user)))
    assert [await store.aflush(150) for store in stores] == [False, False]
    assert len(reader.stretches) == 2
