"""One note per turn beside LangChain's other middleware, in either order."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    ModelCallLimitMiddleware,
    ModelRetryMiddleware,
    PIIMiddleware,
    SummarizationMiddleware,
    before_model,
    wrap_model_call,
)
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.prebuilt import create_react_agent
from langgraph.types import Command
from pydantic import BaseModel

from langgraph_amem import AMemHooks, AMemMiddleware
from langgraph_amem.testing import ScriptedChatModel
from tests.support.agents import AL, lookup, run_as, say, turns
from tests.support.fakes import calling, chat

LOOKUPS = [("lookup", f"call-{n}", f"A-{n}") for n in range(3)]


def looking_up(*answers):
    return chat(*(calling(name, id_, order=order) for name, id_, order in LOOKUPS), *answers)


@pytest.fixture(params=["memory first", "memory last"])
def build(request, store):
    def builder(model, *others, tools=(lookup,), **options):
        middleware = [AMemMiddleware(), *others]
        if request.param == "memory last":
            middleware = [*others, AMemMiddleware()]
        return create_agent(
            model,
            tools,
            middleware=middleware,
            store=store,
            checkpointer=InMemorySaver(),
            **options,
        )

    return builder


def summariser():
    model = ScriptedChatModel(script=lambda messages: "A SUMMARY")
    return SummarizationMiddleware(model, trigger=("messages", 4), keep=("messages", 2))


def test_redaction_summarisation_and_an_interrupt_together(store, build):
    store.remember(AL, "My orders go to the Bergen office")
    model = looking_up("All shipped to bo@example.com.")
    agent = build(
        model,
        PIIMiddleware("email", apply_to_output=True),
        summariser(),
        HumanInTheLoopMiddleware({"lookup": True}),
    )
    result = say(agent, "Where are my orders? Mail bo@example.com")
    while "__interrupt__" in result:
        approval = Command(resume={"decisions": [{"type": "approve"}]})
        result = agent.invoke(approval, run_as()["config"])
    assert "A SUMMARY" in model.last_prompt
    assert "Bergen" in model.last_prompt
    assert turns(store)[1:] == [
        ("Where are my orders? Mail [REDACTED_EMAIL]", "All shipped to [REDACTED_EMAIL].")
    ]
    results = [step.result for step in list(store.notes(AL))[1].steps]
    assert results == ["A-0 has shipped", "A-1 has shipped", "A-2 has shipped"]


def test_a_blocked_input_is_not_remembered(store, build):
    @before_model(can_jump_to=["end"])
    def guardrail(state, runtime):
        if "forbidden" in state["messages"][-1].text:
            return {"messages": [AIMessage("I cannot help.")], "jump_to": "end"}
        return None

    agent = build(chat(), guardrail)
    for text in ("First", "Something forbidden", "Last"):
        say(agent, text)
    assert turns(store) == [("First", "Noted."), ("Last", "Noted.")]


@pytest.mark.parametrize(("failures", "reply"), [(1, "Noted."), (2, None)])
def test_an_error_text_is_not_an_answer(store, build, failures, reply):
    retry = ModelRetryMiddleware(max_retries=1, initial_delay=0, jitter=False)
    say(build(chat(*[ConnectionError("down")] * failures), retry), "I moved to Oslo")
    assert turns(store) == [("I moved to Oslo", reply)]


def test_a_call_limit_is_not_an_answer(store, build):
    say(build(looking_up(), ModelCallLimitMiddleware(run_limit=1)), "Where is A-0?")
    assert turns(store) == [("Where is A-0?", None)]


def test_a_direct_return_is_the_reply(store, build):
    direct = lookup.model_copy(update={"return_direct": True})
    say(build(looking_up(), tools=[direct]), "Where is A-0?")
    assert turns(store) == [("Where is A-0?", "A-0 has shipped")]


def test_structured_output_is_the_reply(store, build):
    class City(BaseModel):
        name: str

    say(build(chat(calling("City", name="Oslo")), response_format=ToolStrategy(City)), "Where?")
    [(text, reply)] = turns(store)
    assert text == "Where?"
    assert "Oslo" in reply


def test_what_another_middleware_adds_for_one_call_is_not_remembered(store, build):
    @wrap_model_call
    def remind(request, handler):
        return handler(request.override(messages=[*request.messages, HumanMessage("Be brief.")]))

    say(build(chat(), remind), "I moved to Oslo")
    assert turns(store) == [("I moved to Oslo", "Noted.")]


def test_recalled_text_reaches_no_checkpoint_or_stream(store, build):
    store.remember(AL, "My orders go to the Bergen office")
    model = looking_up()
    agent = build(model)
    modes = ["values", "updates", "messages", "debug"]
    chunks = list(
        agent.stream({"messages": "Where do my orders go?"}, stream_mode=modes, **run_as())
    )
    assert "Bergen" in model.last_prompt
    assert "Bergen" not in repr([chunks, list(agent.checkpointer.list(None))])


def test_the_hooks_keep_a_turn_whose_request_was_summarised(store):
    hooks = AMemHooks()

    def summarise(state):
        if len(state["messages"]) < 4:
            return {}
        summary = HumanMessage("A SUMMARY", additional_kwargs={"lc_source": "summarization"})
        return {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), summary, *state["messages"][-2:]]}

    def before(state, config):
        update = summarise(state)
        shown = {"messages": update["messages"][1:]} if update else state
        return {**update, **hooks.pre_model_hook.invoke(shown, config)}

    agent = create_react_agent(
        looking_up("All shipped."),
        [lookup],
        pre_model_hook=before,
        post_model_hook=hooks.post_model_hook,
        store=store,
    )
    say(agent, "Where are my orders?")
    assert turns(store) == [("Where are my orders?", "All shipped.")]
    assert len(next(store.notes(AL)).steps) == 3
