"""`import_history` from each kind of source, into a real store."""

import asyncio
import json
from datetime import UTC, datetime

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langchain_core.chat_loaders import BaseChatLoader
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore

from langgraph_amem import (
    AMemMiddleware,
    AMemStore,
    ImportReport,
    Step,
    aimport_history,
    import_history,
)
from langgraph_amem.cli import main
from tests.support.evolvers import evolver, fact_finder
from tests.support.fakes import WordEmbeddings, calling, chat
from tests.support.histories import CAT, SAMPLES, said

AL = ("memories", "al")


@pytest.fixture(scope="module")
def shared():
    with AMemStore(":memory:", embeddings=WordEmbeddings()) as store:
        yield store


@pytest.fixture
def store(shared):
    """Opening a store takes longer than most of these tests, so they empty one and share it."""
    yield shared
    for namespace in shared.list_namespaces(max_depth=1):
        shared.forget(namespace)


def weather(city: str) -> str:
    """Look up the weather."""
    return "rain"


def turns(store, namespace=AL):
    return [(note.text, note.reply) for note in store.notes(namespace)]


def test_twice_adds_nothing_and_true_repeats_survive(store):
    history = [said("Water the plants"), said("Done", "assistant")] * 2
    assert import_history(store, history, namespace=AL) == ImportReport(added=2, undated=2)
    assert asyncio.run(aimport_history(store, history, namespace=AL)) == ImportReport(unchanged=2)
    assert turns(store) == [("Water the plants", "Done")] * 2


def test_a_reply_that_came_later_completes_its_note(store):
    asked = said("Is it raining?", at="2024-03-25")
    import_history(store, [asked], namespace=AL)
    assert import_history(store, [asked, said("Yes", "ai")], namespace=AL).updated == 1
    assert turns(store) == [("Is it raining?", "Yes")]


def test_llm_calls_are_counted_first_and_spent_only_on_request(open_store):
    llm = evolver()
    store = open_store(llm=llm)
    history = [said("I keep bees"), said("thanks"), said("I row on Sundays")]
    assert import_history(store, history, namespace=AL, use_llm=True, dry_run=True).llm_calls == 2
    assert turns(store) == []
    import_history(store, history, namespace=("memories", "bo"))
    import_history(store, history, namespace=AL, use_llm=True)
    assert store.flush(30)
    assert len(llm.prompts) == 1  # The notes share a call, and no fact needs a second look.


def test_use_llm_needs_an_llm(store):
    with pytest.raises(ValueError, match="llm="):
        import_history(store, [said("I keep bees")], namespace=AL, use_llm=True)


def test_an_interrupted_import_resumes_without_embedding_again(open_store):
    embeddings = WordEmbeddings()
    store = open_store(embeddings=embeddings, worker=False)
    history = [said(f"Fact number {n}") for n in range(70)]

    def interrupt(done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        import_history(store, history, namespace=AL, progress=interrupt)
    embeddings.batches.clear()
    report = import_history(store, history, namespace=AL)
    assert (report.added, report.unchanged, embeddings.batches) == (6, 64, [6])


def test_a_bad_message_writes_nothing_and_redact_applies(open_store):
    store = open_store(redact=lambda text: text.replace("Miso", "[pet]"))
    with pytest.raises(ValueError, match="item 2"):
        import_history(store, [said("Fine"), 7], namespace=AL)
    import_history(store, SAMPLES / "messages.jsonl", namespace=AL)
    assert [text for text, _ in turns(store)] == ["I moved to Tromsø", "My cat is called [pet]"]


def test_each_user_gets_their_own_messages(store):
    history = [said("a", user_id="al"), said("A", "ai"), said("b", user_id="bo"), said("B", "ai")]
    import_history(store, history)
    assert (turns(store), turns(store, ("memories", "bo"))) == ([("a", "A")], [("b", "B")])
    with pytest.raises(ValueError, match="whose memory"):
        import_history(store, [said("c")])


OPENAI_CALL = {"id": "c", "function": {"name": "weather", "arguments": '{"city":"Oslo"}'}}
ANTHROPIC_CALL = {"type": "tool_use", "id": "c", "name": "weather", "input": {"city": "Oslo"}}


@pytest.mark.parametrize(
    "exchange",
    [
        [said(None, "assistant", tool_calls=[OPENAI_CALL]), said("rain", "tool", tool_call_id="c")],
        [
            said([ANTHROPIC_CALL], "assistant"),
            said([{"type": "tool_result", "tool_use_id": "c", "content": "rain"}]),
        ],
    ],
)
def test_tool_calls_become_steps(store, exchange):
    import_history(store, [said("Weather?"), *exchange, said("Wet", "assistant")], namespace=AL)
    [note] = store.notes(AL)
    assert (note.reply, note.steps) == ("Wet", (Step("weather", '{"city": "Oslo"}', "rain"),))


def test_any_chat_loader(store):
    class Loader(BaseChatLoader):
        def lazy_load(self):
            extra = {"sender": "Bo", "events": [{"message_time": "1712048400"}]}
            yield {"messages": [HumanMessage("I knit", additional_kwargs=extra), AIMessage("Nice")]}

    import_history(store, Loader(), namespace=AL)
    assert [(n.speaker, n.text, n.reply, n.at) for n in store.notes(AL)] == [
        ("Bo", "I knit", "Nice", CAT)
    ]


def test_threads_give_the_notes_that_the_middleware_writes(store, open_store):
    model, saver = chat(calling("weather", city="Oslo"), "Wet", "Good"), InMemorySaver()
    agent = create_agent(
        model, [weather], store=store, checkpointer=saver, middleware=[AMemMiddleware()]
    )
    config = {"configurable": {"thread_id": "t", "user_id": "al"}}
    agent.invoke({"messages": ["I am in Oslo", "Weather?"]}, config)
    between = datetime.now(UTC)
    agent.invoke({"messages": "I have a coat"}, config)
    assert import_history(store, saver) == ImportReport(unchanged=2)

    other = open_store()
    import_history(other, agent, threads=["t"])
    live, imported = (
        [(n.key, n.text, n.reply, n.steps, n.thread_id) for n in each.notes(AL)]
        for each in (store, other)
    )
    assert imported == live
    first, second = other.notes(AL)
    assert first.at < between < second.at
    with pytest.raises(ValueError, match="thread 'typo'"):
        import_history(other, saver, threads=["typo"])


def test_turns_that_a_summary_replaced_are_recovered(store):
    saver = InMemorySaver()
    summarise = SummarizationMiddleware(chat(), trigger=("messages", 3), keep=("messages", 1))
    agent = create_agent(chat("1", "2", "3", "4"), checkpointer=saver, middleware=[summarise])
    for text in "abcd":
        agent.invoke({"messages": text}, {"configurable": {"thread_id": "t"}})
    import_history(store, saver, namespace=AL)
    assert turns(store) == list(zip("abcd", "1234", strict=True))


def test_another_store_keeps_values_and_times_and_the_newer_value_wins(store):
    old = InMemoryStore()
    old.put(AL, "m", {"content": "Likes tea"})
    old.put(("settings",), "theme", {"dark": True})
    assert import_history(store, old) == ImportReport(added=2)
    assert store.get_note(AL, "m").at == old.get(AL, "m").updated_at
    assert store.get(("settings",), "theme").value == {"dark": True}
    assert import_history(store, old) == ImportReport(unchanged=2)
    old.put(AL, "m", {"content": "Likes coffee"})
    store.put(("settings",), "theme", {"dark": False})
    assert import_history(store, old) == ImportReport(updated=1, conflicts=1)
    assert store.get_note(AL, "m").text == "Likes coffee"
    assert store.get(("settings",), "theme").value == {"dark": False}


def test_files_that_release_0_1_imported_are_corrected_and_not_doubled(store):
    import_history(store, SAMPLES / "release-0.1.jsonl")  # That release's export of these files.
    expected = {
        "claude-tool-result-inline": [(None, "Look up cone 6")],
        "claude-voice-note": [(None, "I bought a small kiln")],
        "telegram-forwarded": [
            ("Ines", "Look what Teo wrote"),
            ("Teo", "I am allergic to walnuts"),
        ],
        "undated": [(None, "And Fridays"), (None, "I glaze on Mondays")],
        "whatsapp": [("Ines", "Mein Ofen"), ("Olli", "Klasse")],
    }
    for name, notes in expected.items():
        [path], user = (SAMPLES / "release-0.1").glob(f"{name}.*"), ("memories", name)
        report = import_history(store, path, namespace=user)
        assert (report.added, report.updated) == (0, 1), name
        assert sorted((note.speaker, note.text) for note in store.notes(user)) == notes
        assert import_history(store, path, namespace=user) == ImportReport(unchanged=len(notes))
    [note] = store.notes(("memories", "claude-tool-result-inline"))
    assert note.steps[0].result == "Cone 6 is 1222 C"


def test_importing_again_without_redact_leaves_a_note_redacted(open_store, tmp_path):
    history = [said("My cat is Miso")]
    with open_store(tmp_path, redact=lambda text: text.replace("Miso", "[pet]")) as store:
        import_history(store, history, namespace=AL)
    store = open_store(tmp_path)
    assert import_history(store, history, namespace=AL) == ImportReport(unchanged=1)


def test_a_later_mem0_dump_rewords_its_facts(store):
    memory = {"id": "1", "memory": "Owns a kiln", "user_id": "al", "created_at": "2024-03-25"}
    reworded = {**memory, "memory": "Owns two kilns", "updated_at": "2024-04-02"}
    assert import_history(store, {"results": [memory]}) == ImportReport(added=1)
    assert import_history(store, [reworded]) == ImportReport(updated=1)
    assert import_history(store, [memory]) == ImportReport(unchanged=1)
    assert [(note.kind, note.text) for note in store.notes(AL)] == [("fact", "Owns two kilns")]


def home(city, day, **fields):
    memory = {"id": city, "memory": f"Lives in {city}", "created_at": f"2024-03-{day}"}
    return {**memory, "user_id": "al", "lifecycle_state": "active", "replaced_by": None, **fields}


def holding(store):
    return [fact.text for fact in store.facts(AL)]


@pytest.mark.parametrize(
    "outdated",
    [
        {"replaced_by": "Bergen", "lifecycle_state": "superseded", "updated_at": "2024-04-01"},
        {"replaced_by": "Bergen", "lifecycle_state": None},
        {"lifecycle_state": "SUPERSEDED"},
        {"replaced_by": "on another page", "lifecycle_state": "merged"},
        {"replaced_by": "Oslo"},
    ],
)
@pytest.mark.parametrize("seen_before", [False, True])
def test_a_memory_that_mem0_replaced_does_not_hold(store, outdated, seen_before):
    dump = [home("Oslo", 20, **outdated), home("Bergen", 25)]
    if seen_before:
        import_history(store, [home("Oslo", 20)])
    report = import_history(store, dump)
    assert (report.added, report.updated) == ((1, 1) if seen_before else (2, 0))
    assert store.flush(30)
    assert holding(store) == ["Lives in Bergen"]
    assert "Oslo" not in store.recall(AL, "Lives in Oslo or Bergen?").text
    assert import_history(store, dump) == ImportReport(unchanged=2)
    assert import_history(store, [home("Oslo", 20)]) == ImportReport(unchanged=1)
    assert holding(store) == ["Lives in Bergen"]


def test_a_chain_of_mem0_replacements_outlasts_rewording_and_erasure(store):
    old = [home("Oslo", 20, replaced_by="Bodø"), home("Bodø", 22, replaced_by="Bergen")]
    import_history(store, [*old, home("Bergen", 25)])
    import_history(store, [*old, home("Bergen", 27, memory="Lives near Bergen")])
    store.delete(AL, "mem0-Bodø")
    assert store.flush(30)
    assert store.get_note(AL, "mem0-Oslo").superseded_by == "mem0-Bergen"
    assert holding(store) == ["Lives near Bergen"]


def test_a_later_turn_corrects_a_fact_from_mem0(open_store):
    store = open_store(llm=fact_finder(("moved to Bergen", "Lives in Bergen", "home")))
    dump = [{"id": "1", "memory": "Lives in Oslo", "user_id": "al", "created_at": "2024-03-25"}]
    import_history(store, dump)
    assert store.flush(30)
    assert "Lives in Oslo" in store.recall(AL, "Where do I live?").text
    store.remember(AL, "I moved to Bergen")
    assert store.flush(30)
    assert import_history(store, dump) == ImportReport(unchanged=1)
    assert [fact.text for fact in store.facts(AL)] == ["Lives in Bergen"]


def test_the_command_says_what_it_left_out(capsys, tmp_path):
    command = ["import", str(SAMPLES / "whatsapp-android.txt"), "--user", "al", "--dry-run"]
    assert main([*command, "--store", str(tmp_path / "new")]) == 0
    assert "Left out: notices from the app (2)." in capsys.readouterr().out
    assert main([*command, "--store", str(tmp_path / "new"), "--json"]) == 0
    left_out = json.loads(capsys.readouterr().out)["left_out"]
    assert left_out == {"notices from the app": 2, "media and attached files": 1}
