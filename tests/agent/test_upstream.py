"""What `agent/upstream.py` assumes of LangChain and LangGraph. A failure means that they moved."""

import asyncio

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelRetryMiddleware, wrap_model_call
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_config
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.runtime import RunControl, get_runtime
from langgraph.types import Send

from langgraph_amem.agent import upstream
from tests.support.agents import State
from tests.support.fakes import calling, chat

THREAD = {"configurable": {"thread_id": "1"}}


def graph_of(*nodes, schema=MessagesState, checkpointer=None):
    graph = StateGraph(schema).add_sequence([(str(n), node) for n, node in enumerate(nodes)])
    return graph.add_edge(START, "0").compile(checkpointer=checkpointer)


def watching(seen, look):
    return lambda state: seen.append(look(get_config()))


def invocation(config):
    return upstream.Invocation(get_runtime(), config)


def test_an_invocation_spans_its_nodes_and_subgraphs():
    seen, same = [], []
    look = watching(seen, invocation)
    compare = watching(same, lambda config: [invocation(config).is_same(each) for each in seen])
    graph = graph_of(look, graph_of(look), compare)
    graph.invoke({"messages": "Hi"})
    asyncio.run(graph.ainvoke({"messages": "Hi"}))
    assert same == [[True, True], [False, False, True, True]]


def test_runs_that_share_a_control_are_separate_invocations():
    seen, control = [], RunControl()
    for _ in range(2):
        graph_of(watching(seen, invocation)).invoke({"messages": "Hi"}, control=control)
    assert not seen[0].is_same(seen[1])


def test_a_graph_knows_that_it_runs_inside_a_tool():
    seen = []
    inner = graph_of(watching(seen, upstream.is_in_tool))

    @tool
    def delegate() -> str:
        """Delegate."""
        return str(inner.invoke({"messages": "Hi"}))

    for graph in (inner, graph_of(inner), create_agent(chat(calling("delegate")), [delegate])):
        graph.invoke({"messages": "Hi"})
    assert seen == [False, False, True]


def test_only_a_run_from_a_chosen_checkpoint_is_a_replay():
    seen = []
    graph = graph_of(watching(seen, upstream.is_replay), checkpointer=InMemorySaver())
    for _ in range(2):
        graph.invoke({"messages": "Hi"}, THREAD)
    graph.invoke({"messages": "Hi"}, graph.get_state(THREAD).config)
    assert seen == [False, False, True]


def test_a_node_can_read_a_key_that_it_is_not_given():
    seen = []
    look = watching(
        seen, lambda config: upstream.graphs_around(config)[0].read("llm_input_messages")
    )
    graph_of(look).invoke({"messages": "Hi"})
    write = lambda state: {"llm_input_messages": ["kept"]}  # noqa: E731
    graph_of(look, write, look, schema=State).invoke({"messages": "Hi"})
    assert [each or None for each in seen] == [None, None, ["kept"]]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_node_sees_the_graphs_around_it(is_async):
    class Owner:
        def look(self, state):
            graphs = upstream.graphs_around(get_config())
            seen.append(
                [
                    (g.input, g.read("messages")[-1].text, g.was_sent, self in g.owners)
                    for g in graphs
                ]
            )

    seen, outer = [], StateGraph(MessagesState)
    outer.add_node("worker", graph_of(Owner().look))
    outer.add_conditional_edges(START, lambda state: Send("worker", {"messages": "A task"}))
    graph, given = outer.compile(), {"messages": "Hi"}
    asyncio.run(graph.ainvoke(given)) if is_async else graph.invoke(given)
    assert seen == [[({"messages": "A task"}, "A task", False, True), (given, "Hi", True, False)]]


def test_an_error_text_is_not_from_the_model():
    @wrap_model_call
    def look(request, handler):
        response = handler(request)
        seen.append(upstream.is_from_model(response.result[0]))
        return response

    seen, retry = [], ModelRetryMiddleware(max_retries=0)
    agent = create_agent(chat(ConnectionError("down"), "Hello."), middleware=[look, retry])
    for _ in range(2):
        agent.invoke({"messages": "Hi"})
    assert seen == [False, True]
