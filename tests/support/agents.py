"""The three ways to attach memory, as real graphs."""

from types import SimpleNamespace

from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, create_react_agent, tools_condition
from langgraph.types import interrupt

from langgraph_amem import AMemHooks, AMemMiddleware, user_namespace
from langgraph_amem.agent import session
from tests.support.fakes import chat

USER = "al@example.com"
AL = user_namespace(USER)
SYSTEM_PROMPT = "You are the SYSTEM PROMPT."


@tool
def lookup(order: str) -> str:
    """Look up an order."""
    return f"{order} has shipped"


@tool
def approve(amount: int) -> str:
    """Ask a person to approve a refund."""
    return interrupt("Approve?")


def saver(checkpointer):
    return InMemorySaver() if checkpointer == "new" else checkpointer


def with_middleware(model, store, tools=(), checkpointer="new", **options):
    return create_agent(
        model,
        tools,
        system_prompt=SYSTEM_PROMPT,
        middleware=[AMemMiddleware(**options)],
        store=store,
        checkpointer=saver(checkpointer),
    )


def with_hooks(model, store, tools=(), checkpointer="new", **options):
    hooks = AMemHooks(**options)
    return create_react_agent(
        model,
        list(tools),
        prompt=SYSTEM_PROMPT,
        pre_model_hook=hooks.pre_model_hook,
        post_model_hook=hooks.post_model_hook,
        store=store,
        checkpointer=saver(checkpointer),
    )


class State(MessagesState):
    llm_input_messages: list


def by_hand(model, store, tools=(), checkpointer="new", **options):
    hooks, graph = AMemHooks(**options), StateGraph(State)
    graph.add_node("recall", hooks.pre_model_hook)
    graph.add_node("model", lambda state: {"messages": model.invoke(state["llm_input_messages"])})
    graph.add_node("remember", hooks.post_model_hook)
    graph.add_node("tools", ToolNode(list(tools)))
    for edge in [
        (START, "recall"),
        ("recall", "model"),
        ("model", "remember"),
        ("tools", "recall"),
    ]:
        graph.add_edge(*edge)
    graph.add_conditional_edges("remember", tools_condition, ["tools", END])
    return graph.compile(store=store, checkpointer=saver(checkpointer))


BUILDERS = {"middleware": with_middleware, "hooks": with_hooks, "graph": by_hand}


def another_process(store):
    """Drop all that this process knows of the store's turns, so only the checkpoints remain."""
    session._sessions.pop(store, None)


def turns(store, namespace=AL):
    return [(note.text, note.reply) for note in store.notes(namespace)]


def run_as(thread=0, user=USER):
    return {"config": {"configurable": {"thread_id": str(thread)}}, "context": {"user_id": user}}


def say(agent, content, thread=0, user=USER):
    return agent.invoke(
        {"messages": [{"role": "user", "content": content}]}, **run_as(thread, user)
    )


def given(store, question, user=USER, **options):
    """The memory that a model is given in a new thread. The question leaves no note."""
    model, namespace = chat(), user_namespace(user)
    say(with_middleware(model, store, **options), question, "probe", user)
    for note in list(store.notes(namespace)):
        if note.thread_id == "probe":
            store.delete(namespace, note.key)
    return model.prompts[-1][-1].text.removesuffix(question)


def signed(user, thread=0, permissions=()):
    """The config of a run on the LangGraph server, whose auth handler returned this user."""
    account = SimpleNamespace(identity=user, permissions=permissions)
    return {"configurable": {"thread_id": str(thread), "langgraph_auth_user": account}}
