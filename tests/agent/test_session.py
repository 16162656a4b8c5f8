"""Whose turn it is. The graph's state is a client's input, so it may not widen their scope."""

import asyncio
import copy
import threading
from types import SimpleNamespace

import pytest
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Command, interrupt
from langgraph_sdk import Auth

from langgraph_amem import AMemHooks, Scope, guard_store, memory_tools, user_namespace
from langgraph_amem.store import turns as store_turns
from langgraph_amem.testing import InstantEmbeddings
from tests.support.agents import (
    AL,
    BUILDERS,
    USER,
    State,
    another_process,
    approve,
    lookup,
    run_as,
    say,
    signed,
    turns,
)
from tests.support.fakes import calling, chat
from tests.support.servers import CountingClient
from tests.support.workload import wait_until

pytest_plugins = ["tests.support.quick"]
BO, BOARD, TEAM = user_namespace("bo"), ("board",), ("team",)
APOLLO = {"project": "apollo"}
TOOLS = [approve, *memory_tools()]


@pytest.fixture
def store(quick_store):
    """Every note is about a door code, and Bo may read only those of 1111 and 2222."""
    for namespace, code, project in [
        (BO, 1111, "apollo"),
        (TEAM, 2222, "apollo"),
        (AL, 7777, "apollo"),
        (BOARD, 8888, "apollo"),
        (BO, 9999, "zeus"),
    ]:
        text = f"The door code is {code}"
        quick_store.remember(namespace, text, key=str(code), metadata={"project": project})
    return quick_store


@pytest.fixture(params=BUILDERS)
def way(request):
    return request.param


def in_project(runtime, config):
    user, project = runtime.server_info.user, runtime.context["project"]
    return Scope(
        user_namespace(user.identity),
        shared=[TEAM, *([BOARD] if "board" in user.permissions else [])],
        filter={"metadata.project": project},
        metadata={"project": project},
    )


def codes_in(prompts):
    text = "".join(message.text for prompt in prompts for message in prompt)
    return [code for code in (1111, 2222, 7777, 8888, 9999) if f"is {code}" in text]


def interrupted(way, store, config, *then, **options):
    model = chat(calling("approve", amount=1), *then)
    agent = BUILDERS[way](model, store, TOOLS, **({"scope": in_project} | options))
    agent.invoke({"messages": [("user", "Send the door code")]}, config, context=APOLLO)
    model.prompts.clear()
    return agent, model


def kept_in(agent, config):
    values = agent.checkpointer.get(config)["channel_values"]
    if "amem_run" in values:
        return copy.deepcopy(values["amem_run"])
    return copy.deepcopy(values["llm_input_messages"][-1].response_metadata["amem_run"])


def holding(way, state):
    if way == "middleware":
        return {"amem_run": state}
    return {"llm_input_messages": [HumanMessage("Hi", response_metadata={"amem_run": state})]}


def using_the_tools():
    return [
        calling("search_memory", "2", query="door code"),
        calling("save_memory", "3", text="Planted"),
        calling("forget_memory", "4", key="7777"),
    ]


FORGERIES = {
    "namespace": lambda run: run.update(namespace=AL, scope={**run["scope"], "namespace": AL}),
    "first release": lambda run: run.update(namespace=AL, scope=None),
    "shared": lambda run: run["scope"].update(shared=[BOARD, AL]),
    "filter": lambda run: run["scope"].update(filter=None),
    "metadata": lambda run: run["scope"].update(metadata={"project": "zeus"}),
    "key": lambda run: run["turn"].update(key="9999"),
    "no signer": lambda run: run.update(signer=None, scope={**run["scope"], "shared": [AL]}),
    "nonsense": lambda run: run.update(scope={"namespace": 5}, seal="é"),
    "no run": lambda run: run.clear(),
}


@pytest.mark.parametrize("forgery", FORGERIES)
def test_a_forged_state_widens_nothing(store, way, forgery):
    before = {each: list(store.notes(each)) for each in (AL, BOARD, TEAM)}
    agent, model = interrupted(way, store, signed("bo"), *using_the_tools())
    run = kept_in(agent, signed("bo"))
    FORGERIES[forgery](run)
    agent.invoke(Command(resume="yes", update=holding(way, run)), signed("bo"), context=APOLLO)
    assert len(model.prompts) == 4
    assert set(codes_in(model.prompts)) <= {1111, 2222}
    assert {each: [n.text for n in store.notes(each)] for each in before} == {
        each: [note.text for note in notes] for each, notes in before.items()
    }
    assert [n.text for n in store.notes(BO) if n.metadata["project"] == "zeus"] == [
        "The door code is 9999"
    ]


@pytest.mark.parametrize("forgery", ["namespace", "shared", "filter", "no run"])
def test_a_forged_state_widens_nothing_for_a_tool_that_runs_first(store, way, forgery):
    agent, model = interrupted(way, store, signed("bo"))
    run = kept_in(agent, signed("bo"))
    FORGERIES[forgery](run)
    search = calling("search_memory", query="door code")
    search.id = agent.get_state(signed("bo")).values["messages"][-1].id
    node = {"middleware": "model", "hooks": "post_model_hook", "graph": "remember"}[way]
    agent.update_state(signed("bo"), {**holding(way, run), "messages": [search]}, as_node=node)
    result = agent.invoke(None, signed("bo"), context=APOLLO)
    assert [m.name for m in result["messages"] if isinstance(m, ToolMessage)] == ["search_memory"]
    assert set(codes_in(model.prompts)) <= {1111, 2222}


@pytest.mark.parametrize("is_signed_in", [True, False], ids=["signed in", "named by the context"])
def test_a_real_state_does_not_work_in_another_thread(store, way, is_signed_in):
    def run(user, thread):
        return {"config": signed(user, thread)} if is_signed_in else run_as(thread, user)

    model = chat(*[calling("approve", amount=1) for _ in range(2)], *using_the_tools())
    agent, said = BUILDERS[way](model, store, TOOLS), HumanMessage("Send the door code", id="1")
    for user, thread in ((USER, 1), ("bo", 2)):
        agent.invoke({"messages": [said]}, **run(user, thread))
    stolen = kept_in(agent, signed(USER, 1))
    stolen["request"] = kept_in(agent, signed("bo", 2))["request"]
    model.prompts.clear()
    agent.invoke(Command(resume="yes", update=holding(way, stolen)), **run("bo", 2))
    assert 7777 not in codes_in(model.prompts)
    assert turns(store) == [("The door code is 7777", None), ("Send the door code", None)]


@pytest.mark.parametrize("way", ["hooks", "graph"])
def test_a_forged_failed_turn_is_not_stored_for_its_user(store, way):
    agent = BUILDERS[way](chat(ConnectionError("down")), store)
    with pytest.raises(ConnectionError):
        agent.invoke({"messages": [("user", "Planted")]}, signed("bo"))
    run = kept_in(agent, signed("bo"))
    FORGERIES["namespace"](run)
    agent.update_state(signed("bo"), holding(way, run), as_node="tools" if way == "graph" else None)
    agent.invoke({"messages": [("user", "Hello")]}, signed("bo"))
    assert turns(store) == [("The door code is 7777", None)]


def test_a_signed_in_user_resumes_in_another_process_without_the_context(open_store, tmp_path, way):
    store = open_store(tmp_path, embeddings=InstantEmbeddings())
    store.remember(TEAM, "The door code is 2222", metadata=APOLLO)
    first, _ = interrupted(way, store, signed("bo"))
    store.close()
    store = open_store(tmp_path, embeddings=InstantEmbeddings())
    model = chat(calling("search_memory", "2", query="door code"), "Sent.")
    second = BUILDERS[way](model, store, TOOLS, first.checkpointer, scope=in_project)
    result = second.invoke(Command(resume="yes"), signed("bo"))
    assert codes_in(model.prompts[:1]) == codes_in([result["messages"]]) == [2222]
    [note] = store.notes(BO)
    assert (note.reply, note.metadata["project"]) == ("Sent.", "apollo")


@pytest.mark.parametrize(
    ("permissions", "days", "is_read"),
    [(["board"], 0, True), ([], 0, False), (["board"], 2, False)],
)
def test_a_seal_does_not_outlast_a_permission(store, way, skip_ahead, permissions, days, is_read):
    agent, model = interrupted(way, store, signed("bo", permissions=["board"]))
    skip_ahead(days * 24 * 60)
    agent.invoke(Command(resume="yes"), signed("bo", permissions=permissions))
    assert (8888 in codes_in(model.prompts)) is is_read


def test_a_reviewer_resumes_without_memory_and_the_user_takes_the_turn_back(store, way):
    again = calling("approve", "5", amount=2)
    agent, model = interrupted(way, store, signed("bo"), *using_the_tools()[:2], again, "Sent.")
    agent.invoke(Command(resume="yes"), signed(USER), context=APOLLO)
    assert codes_in(model.prompts) == []
    assert turns(store) == [("The door code is 7777", None)]
    assert turns(store, BO)[2:] == [("Send the door code", None)]
    agent.invoke(Command(resume="yes"), signed("bo"))
    assert codes_in(model.prompts) == [1111, 2222]
    assert turns(store, BO)[2:] == [("Send the door code", "Sent.")]


@pytest.mark.parametrize("resumer", ["bo", USER])
def test_a_reviewer_who_sends_an_answer_back_lends_it_no_memory(store, resumer):
    def review(state):
        return Command(goto="recall" if interrupt("Again?") else END)

    def answer(state):
        return {"messages": model.invoke(state["llm_input_messages"])}

    model, hooks, graph = chat(), AMemHooks(), StateGraph(State).add_edge(START, "recall")
    graph.add_sequence(
        [("recall", hooks.pre_model_hook), answer, ("save", hooks.post_model_hook), review]
    )
    agent = graph.compile(store=store, checkpointer=InMemorySaver())
    agent.invoke({"messages": "Send the door code"}, signed("bo"))
    another_process(store)
    agent.invoke(Command(resume=True), signed(resumer))
    assert codes_in(model.prompts[1:]) == ([1111, 9999] if resumer == "bo" else [])


def test_without_a_sign_in_a_turn_keeps_its_user_whoever_resumes_it(store, way):
    agent = BUILDERS[way](chat(calling("approve", amount=1), "Sent."), store, TOOLS)
    agent.invoke({"messages": [("user", "Send the door code")]}, **run_as())
    agent.invoke(Command(resume="yes"), **run_as(user="bo"))
    assert turns(store)[1:] == [("Send the door code", "Sent.")]


@pytest.mark.parametrize("resumer", ["bo", USER])
@pytest.mark.parametrize("place", ["one process", "another process"])
@pytest.mark.parametrize("second", ["handoff", "sub-agent"])
def test_an_agent_that_starts_after_a_reviewers_resume_has_no_memory(store, second, place, resumer):
    model = chat("Sent.")
    helper = BUILDERS["middleware"](model, store, checkpointer=None)

    @tool
    def pass_on():
        """Ask a person, and then another agent."""
        approve.invoke({"amount": 1})
        if second == "handoff":
            return Command(goto="helper", graph=Command.PARENT)
        return helper.invoke({"messages": "Find the door code"})["messages"][-1].text

    desk = BUILDERS["middleware"](chat(calling("pass_on"), "Sent."), store, [pass_on], None)
    graph = StateGraph(MessagesState).add_node("desk", desk).add_node("helper", helper)
    agent = graph.add_edge(START, "desk").compile(store=store, checkpointer=InMemorySaver())
    agent.invoke({"messages": [("user", "Send the door code")]}, signed("bo"))
    if place == "another process":
        another_process(store)
    agent.invoke(Command(resume="yes"), signed(resumer))
    assert codes_in(model.prompts) == ([1111, 9999] if resumer == "bo" else [])
    assert turns(store) == [("The door code is 7777", None)]
    assert turns(store, BO)[2:] == [("Send the door code", "Sent." if resumer == "bo" else None)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((None,), "must be a langgraph_sdk.Auth"), ((Auth(), AL), "function")],
)
def test_guard_store_refuses_bad_arguments(arguments, message):
    with pytest.raises(TypeError, match=message):
        guard_store(*arguments)


@pytest.mark.parametrize("is_async", [False, True])
def test_guard_store_keeps_to_the_namespace_that_a_function_gives(is_async):
    def tenant(user):
        return "tenants", user.org, *user_namespace(user.identity)

    async def look_up(user):
        return tenant(user)

    def allowed(action, namespace, org="acme"):
        user, value = SimpleNamespace(identity="bo", org=org), {"namespace": namespace}
        [handler] = auth._handlers["store", action]
        is_allowed = asyncio.run(handler(SimpleNamespace(action=action, user=user), value))
        return value["namespace"] if is_allowed else None

    auth, own = Auth(), ("tenants", "acme", *BO)
    guard_store(auth, look_up if is_async else tenant)
    assert allowed("search", ("tenants",)) == allowed("put", own) == own
    assert allowed("get", BO) is allowed("delete", ("tenants", "acme")) is None
    assert allowed("list_namespaces", None, org="*") is None  # It would match every tenant.


@pytest.mark.filterwarnings("ignore:Payload indexes have no effect")
@pytest.mark.parametrize("thread", [1, 2], ids=["later message", "first message"])
def test_a_turn_waits_for_five_round_trips(open_store, way, thread, monkeypatch):
    client, place_of, model = CountingClient(), store_turns.place_of, chat()
    store = open_store(client=client, embeddings=InstantEmbeddings(), worker=False)
    store.remember(AL, "The door code is 7777")
    agent = BUILDERS[way](model, store, timeout=None, raise_errors=True)
    say(agent, "My door is blue", 1)

    def beside_the_recall(engine, thread):
        wait_until(lambda: len(client.requests) > before, 10)
        return place_of(engine, thread)

    before = len(client.requests)
    monkeypatch.setattr(store_turns, "place_of", beside_the_recall)
    say(agent, "What is the door code?", thread)
    assert codes_in(model.prompts[-1:]) == [7777]
    assert len(client.requests[before:]) - 1 <= 5  # The thread's notes came beside another.


@pytest.mark.filterwarnings("ignore:Payload indexes have no effect")
def test_a_turn_does_not_wait_for_its_draft_on_a_server(open_store, way, monkeypatch):
    store = open_store(client=CountingClient(), embeddings=InstantEmbeddings(), worker=False)
    answered, write_note = threading.Event(), store_turns.write_note

    def slowly(engine, said, draft):
        assert answered.wait(10)
        return write_note(engine, said, draft=draft)

    monkeypatch.setattr(store_turns, "write_note", slowly)
    model = chat(calling("lookup", order="A-1"))
    model.script = lambda messages: answered.set() or "Shipped."
    say(BUILDERS[way](model, store, [lookup], timeout=None, raise_errors=True), "Where is A-1?")
    assert turns(store) == [("Where is A-1?", "Shipped.")]
