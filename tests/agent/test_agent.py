"""What the middleware and the hooks have in common, through each way of attaching them."""

import asyncio
import logging
import threading
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.runtime import Runtime, ServerInfo
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command
from langgraph_sdk.auth.types import StudioUser

from langgraph_amem import AMemStore, BackendError, Step, StoreFormatError, user_namespace
from langgraph_amem.agent.identity import find_user
from langgraph_amem.recall.tokens import count_tokens
from langgraph_amem.store import turns
from langgraph_amem.testing import InstantEmbeddings, ScriptedChatModel
from tests.support.agents import AL, BUILDERS, approve, lookup, run_as, say
from tests.support.evolvers import evolver
from tests.support.fakes import calling, chat

pytest_plugins = ["tests.support.quick"]


@pytest.fixture
def store(quick_store):
    return quick_store


@pytest.fixture(params=BUILDERS)
def build(request):
    return BUILDERS[request.param]


def streamed(agent, *arguments, **keywords):
    return list(agent.stream(*arguments, stream_mode=["messages", "values"], **keywords))


async def astreamed(agent, *arguments, **keywords):
    return [chunk async for chunk in agent.astream(*arguments, stream_mode="messages", **keywords)]


RUNNERS = {
    "invoke": lambda agent, *a, **k: agent.invoke(*a, **k),
    "ainvoke": lambda agent, *a, **k: asyncio.run(agent.ainvoke(*a, **k)),
    "stream": streamed,
    "astream": lambda *a, **k: asyncio.run(astreamed(*a, **k)),
}


@pytest.mark.parametrize("runner", RUNNERS)
def test_a_new_thread_is_given_the_last_turn(open_store, build, runner):
    store, model = open_store(), chat("Welcome to Norway.")
    agent = build(model, store)
    for thread, text in enumerate(["I moved to Oslo", "Which city did I move to?"]):
        RUNNERS[runner](agent, {"messages": [("user", text)]}, **run_as(thread))
    request = model.prompts[-1][-1]
    assert isinstance(request, HumanMessage)
    assert request.text.startswith("<memory>")
    assert "I moved to Oslo" in request.text
    assert request.text.endswith("Which city did I move to?")
    thread = agent.get_state(run_as(1)["config"]).values["messages"]
    assert [message.text for message in thread] == ["Which city did I move to?", "Noted."]
    assert request.id == thread[0].id
    first, _ = store.notes(AL)
    assert (first.text, first.reply, first.thread_id) == (
        "I moved to Oslo",
        "Welcome to Norway.",
        "0",
    )


def test_injected_memory_is_never_remembered(store, build):
    echo = ScriptedChatModel(script=lambda messages: messages[-1].text)
    agent = build(echo, store)
    said = [f"My locker is number {n}" for n in range(50)]
    for thread, text in enumerate(said):
        say(agent, text, thread)
    assert all("<memory>" in prompt[-1].text for prompt in echo.prompts[1:])
    assert [(note.text, note.reply) for note in store.notes(AL)] == [(s, s) for s in said]


def test_one_user_never_sees_another(store, build):
    model = chat()
    agent = build(model, store)
    say(agent, "My locker code is 4471", 1, user="john.doe@example.com")
    say(agent, "What is my locker code?", 2, user="john_doe@example.com")
    assert "4471" not in model.last_prompt


def test_a_tool_loop_is_one_note_and_one_recall(store, build):
    store.remember(AL, "My last order was A-1")
    model = chat(calling("lookup", order="A-1"), calling("lookup", "call-2", order="A-2"), "Both.")
    recalls = []
    say(build(model, store, [lookup], on_recall=recalls.append), "Where is my last order?")
    [recall] = recalls
    assert [hit.note.text for hit in recall.hits] == ["My last order was A-1"]
    requests = {m.text for prompt in model.prompts for m in prompt if isinstance(m, HumanMessage)}
    assert requests == {f"{recall.text}\n\nWhere is my last order?"}
    _, note = store.notes(AL)
    assert note.reply == "Both."
    assert note.steps == (
        Step("lookup", '{"order": "A-1"}', "A-1 has shipped"),
        Step("lookup", '{"order": "A-2"}', "A-2 has shipped"),
    )


def test_a_tool_loop_costs_one_background_call(open_store, build):
    llm = evolver()
    store = open_store(llm=llm)
    model = chat(calling("lookup", order="A-1"), calling("lookup", "call-2", order="A-2"))
    say(build(model, store, [lookup]), "Where is my order?")
    assert store.flush(30)
    assert len(llm.prompts) == 1


def test_what_the_thread_shows_is_left_out(store, build):
    model = chat()
    agent = build(model, store)
    say(agent, "My locker is 214")
    say(agent, "What is my locker number?")
    assert "<memory>" not in model.last_prompt


def test_a_history_resent_without_a_thread_is_left_out(store, build):
    model = chat()
    agent = build(model, store, checkpointer=None)
    history = [("user", "My locker is 214"), ("ai", "Noted."), ("user", "Which locker is mine?")]
    for messages in (history[:1], history):
        agent.invoke({"messages": messages}, {"configurable": {"user_id": "al@example.com"}})
    assert "<memory>" not in model.last_prompt
    assert len(list(store.notes(AL))) == 2


def test_trimmed_turns_become_recallable(store, build):
    model = chat("Noted.", calling("lookup", order="A-1"), "It shipped.")
    agent = build(model, store, [lookup], max_history_tokens=85)
    say(agent, "My locker is 214, the one at the far end of the changing room by the pool")
    say(agent, "Where is order A-1?")
    say(agent, "What is my locker number?")
    seen = [message for message in model.prompts[-1] if not isinstance(message, SystemMessage)]
    assert [message.type for message in seen] == ["human", "ai", "tool", "ai", "human"]
    assert seen[0].text == "Where is order A-1?"
    assert "My locker is 214" in seen[-1].text
    assert len(agent.get_state(run_as()["config"]).values["messages"]) == 8


def test_trimming_never_cuts_the_current_turn(store, build):
    model = chat("Noted.", calling("lookup", order="A-1"))
    agent = build(model, store, [lookup], max_history_tokens=1)
    say(agent, "Hello")
    say(agent, "Where is order A-1?")
    assert [m.type for m in model.prompts[-1] if m.type != "system"] == ["human", "ai", "tool"]


def test_the_block_keeps_to_max_tokens(open_store, build):
    store = open_store()
    for n in range(30):
        store.remember(AL, f"Order {n} was a set of walnut shelves")
    recalls = []
    say(
        build(chat(), store, max_tokens=120, on_recall=recalls.append), "Which shelves did I order?"
    )
    assert 60 < count_tokens(recalls[0].text) <= 120


def test_two_user_messages_in_a_row_are_one_note(store, build):
    messages = [("user", "I moved to Oslo"), ("user", "and I got a cat")]
    build(chat(), store).invoke({"messages": messages}, **run_as())
    assert [note.text for note in store.notes(AL)] == ["I moved to Oslo\nand I got a cat"]


def test_message_ids_may_be_reused_across_threads(store, build):
    agent = build(chat(), store)
    for thread in (1, 2):
        agent.invoke({"messages": [HumanMessage("Same words", id="1")]}, **run_as(thread))
    assert [(n.thread_id, n.metadata["message_id"]) for n in store.notes(AL)] == [
        ("1", "1"),
        ("2", "1"),
    ]


def test_only_text_is_stored(store, build):
    store.remember(AL, "My cat is called Miso")
    image = {"type": "image", "base64": "QUJD" * 100, "mime_type": "image/png"}
    thinking = {"type": "reasoning", "reasoning": "private thoughts"}
    model = chat(AIMessage([thinking, {"type": "text", "text": "A tabby."}]))
    agent = build(model, store)
    say(agent, [{"type": "text", "text": "What breed is my cat?"}, image])
    assert "Miso" in model.last_prompt
    assert model.prompts[-1][-1].content[-1] == image
    say(agent, [image])
    assert [(note.text, note.reply) for note in store.notes(AL)][1:] == [
        ("What breed is my cat?", "A tabby."),
        ("(a message with no text)", "Noted."),
    ]


def test_time_travel_replaces_the_note(store, build):
    agent = build(chat("First answer.", "Second answer."), store)
    say(agent, "I moved to Oslo")
    history = agent.get_state_history(run_as()["config"])
    before_answer = next(state for state in history if len(state.values["messages"]) == 1)
    agent.invoke(None, before_answer.config, context={"user_id": "al@example.com"})
    assert [note.reply for note in store.notes(AL)] == ["Second answer."]


def test_a_failed_run_that_is_retried_is_one_note(store, build):
    agent = build(chat(ConnectionError("down"), "Welcome."), store)
    with pytest.raises(ConnectionError):
        say(agent, "I moved to Oslo")
    agent.invoke(None, **run_as())
    assert [(note.text, note.reply) for note in store.notes(AL)] == [
        ("I moved to Oslo", "Welcome.")
    ]


def test_a_turn_keeps_its_user_when_another_process_resumes_it(store, build):
    store.remember(AL, "My refund is for the walnut shelves")
    first = build(chat(calling("approve", amount=5)), store, [approve])
    say(first, "Where is my refund?")
    model = chat("Refunded.")
    second = build(model, store, [approve], checkpointer=first.checkpointer)
    second.invoke(Command(resume="yes"), run_as()["config"])
    assert "walnut shelves" in model.last_prompt
    _, note = store.notes(AL)
    assert (note.text, note.reply, note.steps[0].result) == (
        "Where is my refund?",
        "Refunded.",
        "yes",
    )


def test_a_handoff_is_one_note(store, build):
    @tool
    def transfer() -> Command:
        """Hand over to billing."""
        return Command(goto="billing", graph=Command.PARENT)

    for billing, reply in [
        (lambda state: {}, None),
        (build(chat("Billing here."), store, checkpointer=None), "Billing here."),
    ]:
        graph = StateGraph(MessagesState)
        graph.add_node(
            "desk", build(chat(calling("transfer")), store, [transfer], checkpointer=None)
        )
        graph.add_node("billing", billing)
        graph.add_edge(START, "desk")
        say(graph.compile(store=store), "I was charged twice")
        assert store.flush(30)
        [note] = store.notes(AL)
        assert (note.text, note.reply) == ("I was charged twice", reply)
        assert note.keywords
        store.forget(AL)


def test_a_sub_agent_reads_memory_but_writes_none(store, build):
    store.remember(AL, "My warehouse is in Bergen")
    helper = chat("Bergen.")
    sub_agent = build(helper, store, checkpointer=None)

    @tool
    def delegate(task: str) -> str:
        """Delegate a task."""
        return sub_agent.invoke({"messages": [("user", task)]})["messages"][-1].text

    say(build(chat(calling("delegate", task="Find the warehouse")), store, [delegate]), "Ship it")
    assert "Bergen" in helper.last_prompt
    assert [note.text for note in store.notes(AL)][1:] == ["Ship it"]


def test_a_direct_return_is_one_note(store, build):
    direct = lookup.model_copy(update={"return_direct": True})
    say(build(chat(calling("lookup", order="A-1")), store, [direct]), "Where is order A-1?")
    [note] = store.notes(AL)
    assert (note.text, note.steps[0].tool) == ("Where is order A-1?", "lookup")


def test_a_turn_in_flight_does_not_undo_forget(store, build):
    store.remember(AL, "My account is in the name of Quimby")

    @tool
    def close_account() -> str:
        """Close the account."""
        return f"{store.forget(AL)} erased"

    model = chat(calling("close_account"))
    say(build(model, store, [close_account]), "Close my account")
    assert "Quimby" not in model.last_prompt
    assert store.list_namespaces() == []


def test_only_the_agent_reaches_the_stream_and_the_callbacks(open_store, build):
    class Prompts(BaseCallbackHandler):
        def __init__(self):
            self.seen = []

        def on_chat_model_start(self, serialized, messages, **kwargs):
            self.seen.append(messages[0][-1].text)

    turn, background, evolved = Prompts(), Prompts(), threading.Event()
    llm = evolver(lambda shown: evolved.set() or {"context": "BACKGROUND"})
    store = open_store(llm=llm, llm_callbacks=[background])

    @tool
    def note_and_wait() -> str:
        """Let evolution run in the middle of the turn."""
        store.remember(AL, "My kettle is broken")
        return str(store.flush(60) and evolved.is_set())

    store.remember(AL, "Good morning")
    agent = build(chat(calling("note_and_wait"), "Done."), store, [note_and_wait])
    run = run_as()
    run["config"]["callbacks"] = [turn]
    chunks = agent.stream({"messages": [("user", "Fix it")]}, stream_mode="messages", **run)
    assert "".join(chunk.text for chunk, _ in chunks) == "TrueDone."
    assert len(turn.seen) == 2
    assert "kettle" in "".join(background.seen)


def test_a_missing_user_is_a_clear_error(store, build):
    with pytest.raises(ValueError, match=r'context=\{"user_id"'):
        build(chat(), store).invoke({"messages": [("user", "Hi")]}, run_as()["config"])


@pytest.mark.parametrize("wrong", [None, InMemoryStore()])
def test_a_missing_store_is_a_clear_error(build, wrong):
    with pytest.raises(TypeError, match="store=AMemStore"):
        say(build(chat(), wrong), "Hi")


def test_where_the_user_comes_from():
    @dataclass
    class Context:
        user_id: int

    config = {"configurable": {"user_id": "configured"}}
    auth = ServerInfo("assistant", "graph", SimpleNamespace(identity="signed-in"))
    owner = StudioUser("key-owner", is_authenticated=True)
    stored_owner = SimpleNamespace(identity="key-owner", kind="StudioUser")
    hosted = [ServerInfo("assistant", "graph", user) for user in (owner, stored_owner)]
    for runtime, resolver, user in [
        *(
            (Runtime(context={"user_id": "named"}, server_info=each), None, "named")
            for each in hosted
        ),
        *((Runtime(server_info=each), None, "configured") for each in hosted),
        (Runtime(), None, "configured"),
        (Runtime(context=Context(0)), None, 0),
        (Runtime(context={"user_id": "claimed"}, server_info=auth), None, "signed-in"),
        (Runtime(context={"org": "acme"}), lambda runtime, _: runtime.context["org"], "acme"),
    ]:
        assert find_user(runtime, config, resolver) == user_namespace(user)


def test_a_failing_backend_does_not_fail_the_turn(open_store, build, monkeypatch, caplog):
    store = open_store(embeddings=InstantEmbeddings())
    monkeypatch.setattr(turns, "OUTBOX_CLOSE_SECONDS", 0.05)

    def fail(*arguments, **keywords):
        raise BackendError("unreachable")

    for method in ("search", "swap"):
        monkeypatch.setattr(store._engine.records.backend, method, fail)
    result = say(build(chat(calling("lookup", order="A-1"), "Shipped."), store, [lookup]), "A-1?")
    assert result["messages"][-1].text == "Shipped."
    logged = {r.getMessage().split(",")[0] for r in caplog.records if r.levelno == logging.ERROR}
    assert logged == {"Memory recall failed", "Memory write failed"}
    with pytest.raises(BackendError, match="unreachable"):
        say(build(chat(), store, raise_errors=True), "Where is order A-1?")


def test_a_store_that_closes_in_the_middle_of_a_turn_does_not_fail_it(open_store, build):
    store = open_store(embeddings=InstantEmbeddings())
    store.remember(AL, "My last order was A-1")

    @tool
    def shut_down() -> str:
        """Close the store."""
        return str(store.close())

    result = say(build(chat(calling("shut_down"), "Done."), store, [shut_down]), "Where is A-1?")
    assert result["messages"][-1].text == "Done."


@pytest.mark.anyio
async def test_a_store_that_cannot_open_fails_its_first_turn(build, tmp_path):
    (tmp_path / "holiday.jpg").touch()
    agent = build(chat(), AMemStore(tmp_path))  # inside a loop, so it opens at first use
    with pytest.raises(StoreFormatError, match="not a memory store"):
        await agent.ainvoke({"messages": [("user", "I moved to Oslo")]}, **run_as())
