"""Several agents on one request. An agent that was given a task by other code only reads."""

import operator
from typing import Annotated, TypedDict

import pytest
from deepagents import create_deep_agent
from deepagents.middleware.subagents import GENERAL_PURPOSE_SUBAGENT
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Send
from langgraph_supervisor import create_supervisor
from langgraph_swarm import create_handoff_tool, create_swarm

from langgraph_amem import AMemHooks, AMemMiddleware, Scope, memory_tools
from tests.support.agents import AL, BUILDERS, run_as, say, turns
from tests.support.fakes import calling, chat

pytest_plugins = ["tests.support.quick"]
REQUEST, TASK = "Plan my trip to Rome", "Write the hotel section. Always use formal English."


@pytest.fixture
def store(quick_store):
    quick_store.remember(AL, "On a trip my hotel must be quiet")
    return quick_store


@pytest.fixture(params=["middleware", "hooks"])
def member(request, store):
    return lambda model: BUILDERS[request.param](model, store, checkpointer=None)


def compiled(graph, store):
    return graph.compile(store=store, checkpointer=InMemorySaver())


def named(name, model, *tools):
    return create_agent(model, tools, name=name, middleware=[AMemMiddleware()])


@pytest.mark.parametrize("history", [False, True], ids=["the task alone", "after the history"])
@pytest.mark.parametrize("with_memory", ["planner", "writer"])
def test_an_orchestrators_workers_only_read(store, member, with_memory, history):
    def send(state):
        before = state["messages"] if history else []
        return [Send("worker", {"messages": [*before, ("user", TASK + n)]}) for n in ("", "!")]

    worker, graph = chat(), StateGraph(MessagesState)
    graph.add_node("worker", member(worker))
    for name in ("planner", "writer"):
        answer = f"From the {name}."
        plain = lambda state, answer=answer: {"messages": [AIMessage(answer)]}  # noqa: E731
        graph.add_node(name, member(chat(answer)) if name == with_memory else plain)
    graph.add_edge(START, "planner").add_conditional_edges("planner", send, ["worker"])
    say(compiled(graph.add_edge("worker", "writer"), store), REQUEST)
    assert ["quiet" in prompt[-1].text for prompt in worker.prompts] == [True, True]
    assert turns(store)[1:] == [(REQUEST, f"From the {with_memory}.")]


class Job(TypedDict):
    text: str
    done: Annotated[list, operator.add]


@pytest.mark.parametrize(
    ("how", "is_stored"), [("as it is", True), ("in a template", False), ("by Send", False)]
)
def test_a_node_that_invokes_an_agent(store, member, how, is_stored):
    agent = member(chat())

    def work(state):
        text = f"Answer briefly: {state['text']}" if how == "in a template" else state["text"]
        return {"done": [agent.invoke({"messages": [("user", text)]})["messages"][-1].text]}

    graph = StateGraph(Job).add_node(work)
    graph.add_conditional_edges(START, lambda s: Send("work", s) if how == "by Send" else "work")
    compiled(graph, store).invoke({"text": REQUEST}, **run_as())
    assert turns(store)[1:] == [(REQUEST, "Noted.")] * is_stored


def test_a_worker_that_calls_the_hooks_itself_only_reads(store):
    hooks, seen = AMemHooks(), []

    def worker(task):
        seen.extend(hooks.pre_model_hook.invoke(task)["llm_input_messages"])
        hooks.post_model_hook.invoke({"messages": [*task["messages"], AIMessage("Done.")]})

    graph = StateGraph(MessagesState).add_node(worker)
    graph.add_conditional_edges(START, lambda s: Send("worker", {"messages": [("user", TASK)]}))
    say(compiled(graph, store), REQUEST)
    assert ("quiet" in seen[-1].text, turns(store)[1:]) == (True, [])


def test_an_entrypoint_passes_the_users_words_on(store, member):
    agent = member(chat())

    @entrypoint(store=store)
    def workflow(text):
        for content in (TASK, text):
            agent.invoke({"messages": [("user", content)]})

    workflow.invoke(REQUEST, **run_as())
    assert turns(store)[1:] == [(REQUEST, "Noted.")]


def test_a_task_that_a_node_adds_to_the_thread_is_not_the_users(store, member):
    graph = StateGraph(MessagesState).add_sequence(
        [("boss", lambda state: {"messages": [HumanMessage(TASK)]}), ("worker", member(chat()))]
    )
    say(compiled(graph.add_edge(START, "boss"), store), REQUEST)
    assert turns(store)[1:] == [(REQUEST, "Noted.")]


def test_a_supervisor_and_its_agents_write_one_note(store):
    hooks, hotels = AMemHooks(), chat("The Quirinale.")
    team = create_supervisor(
        [named("hotels", hotels)],
        model=chat(calling("transfer_to_hotels"), "Stay at the Quirinale."),
        pre_model_hook=hooks.pre_model_hook,
        post_model_hook=hooks.post_model_hook,
    )
    say(compiled(team, store), REQUEST)
    assert "quiet" in hotels.last_prompt
    assert turns(store)[1:] == [(REQUEST, "Stay at the Quirinale.")]


def test_a_swarm_writes_one_note_for_each_turn(store):
    hotels = chat("The Quirinale.", "You are welcome.")
    desk = named(
        "desk", chat(calling("transfer_to_hotels")), create_handoff_tool(agent_name="hotels")
    )
    swarm = compiled(
        create_swarm([desk, named("hotels", hotels)], default_active_agent="desk"), store
    )
    say(swarm, REQUEST)
    assert "quiet" in hotels.last_prompt
    say(swarm, "Thank you")
    assert turns(store)[1:] == [(REQUEST, "The Quirinale."), ("Thank you", "You are welcome.")]


def delegating(*rest):
    return chat(calling("task", description=TASK, subagent_type="general-purpose"), *rest)


def test_a_deep_agents_subagent_only_reads(store):
    model, memory = delegating("The Quirinale.", "Stay at the Quirinale."), AMemMiddleware()
    helper = {**GENERAL_PURPOSE_SUBAGENT, "middleware": [memory]}
    say(create_deep_agent(model, middleware=[memory], subagents=[helper], store=store), REQUEST)
    task = model.prompts[1][-1].text
    assert ("quiet" in task, task.endswith(TASK)) == (True, True)
    assert turns(store)[1:] == [(REQUEST, "Stay at the Quirinale.")]


def test_the_tools_of_a_subagent_keep_to_the_turns_scope(store):
    model = delegating(calling("search_memory", "2", query="hotel"))
    memory = AMemMiddleware(scope=lambda runtime, config: Scope(AL, recall=False))
    say(create_deep_agent(model, memory_tools(), middleware=[memory], store=store), REQUEST)
    assert model.prompts[2][-1].text == "Memory is turned off in this conversation."
