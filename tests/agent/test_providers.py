"""Several turns with tools through the real Anthropic and OpenAI clients."""

import asyncio

import anthropic
import pytest
from anthropic.types import Message, RawMessageStreamEvent
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.agents.middleware import ModelFallbackMiddleware
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt
from openai.types.chat import ChatCompletion
from openai.types.responses import Response
from pydantic import TypeAdapter

from langgraph_amem import AMemMiddleware
from langgraph_amem.agent import prompt
from tests.support.agents import (
    AL,
    SYSTEM_PROMPT,
    another_process,
    run_as,
    say,
    with_hooks,
    with_middleware,
)
from tests.support.providers import NEW_GPT, OLD_GPT, Provider, anthropic_events, serving

pytest_plugins = ["tests.support.quick"]
CACHING = {"model_kwargs": {"cache_control": {"type": "ephemeral"}}}
MODELS = {
    "claude": lambda provider: provider.claude(**CACHING),
    "claude streaming": lambda provider: provider.claude(streaming=True, **CACHING),
    "claude in LangChain's format": lambda provider: provider.claude(
        output_version="v1", **CACHING
    ),
    "older gpt": lambda provider: provider.gpt(use_responses_api=False),
    "older gpt, responses": lambda provider: provider.gpt(use_responses_api=True),
    "gpt-5.6": lambda provider: provider.gpt(NEW_GPT, use_responses_api=False),
    "gpt-5.6, responses": lambda provider: provider.gpt(NEW_GPT, use_responses_api=True),
}
# Each request, and a word from the note that it must be given.
TURNS = [
    ("Which locker is mine?", "214"),
    ("Where is my parcel? Please use lookup 2 times", "Bergen"),
    ("What is my cat called?", "Miso"),
    ("Is my bicycle ready? Please use lookup", "Brompton"),
    ("Which locker was it?", "214"),
]


@tool
def lookup() -> str:
    """Look something up."""
    return "It has shipped."


@tool
def approve() -> str:
    """Ask a person."""
    return interrupt("Approve?")


@pytest.fixture
def provider():
    with serving() as provider:
        yield provider


@pytest.fixture
def store(quick_store):
    store = quick_store
    for text in (
        "My locker is 214",
        "Send each parcel to Bergen",
        "My cat is called Miso",
        "My bicycle is a Brompton",
    ):
        store.remember(AL, text, key=text.split()[-1])
    return store


@pytest.fixture(params=[with_middleware, with_hooks])
def build(request):
    return request.param


def converse(agent, provider):
    for text, remembered in TURNS:
        say(agent, text)
        assert remembered in provider.calls[-1].text
        assert provider.calls[-1].text.count("<memory>") == 1


def assert_history_is_cached(calls):
    later = [call for call in calls if len(call.turn_starts) > 2]
    assert later
    assert all(call.read >= call.turn_starts[-2] for call in later)


def beside(caching, model, store, *, memory_first):
    middleware = [AMemMiddleware(), caching][:: 1 if memory_first else -1]
    return create_agent(
        model,
        [lookup],
        system_prompt=SYSTEM_PROMPT,
        middleware=middleware,
        store=store,
        checkpointer=InMemorySaver(),
    )


@pytest.mark.parametrize("model", MODELS)
def test_turns_with_tools_are_accepted_cached_and_remembered(store, provider, build, model):
    agent = build(MODELS[model](provider), store, [lookup])
    converse(agent, provider)
    assert_history_is_cached(provider.calls)
    notes = [note for note in store.notes(AL) if note.thread_id]
    assert [(note.text, note.reply, len(note.steps)) for note in notes] == [
        (text, f"Answer {n + 1}.", steps)
        for n, ((text, _), steps) in enumerate(zip(TURNS, [0, 2, 0, 1, 0], strict=True))
    ]
    thread = repr(agent.get_state(run_as()["config"]).values["messages"])
    assert not any(trace in thread for trace in ("Miso", "cache_control", "breakpoint"))


def test_the_mock_refuses_thinking_whose_memory_is_gone(store, provider, build, monkeypatch):
    monkeypatch.setattr(prompt, "unbound", lambda messages, binding: messages)
    with pytest.raises(anthropic.BadRequestError, match="bound to a different conversation"):
        converse(build(provider.claude(), store, [lookup]), provider)


@pytest.mark.parametrize("model", ["claude", "gpt-5.6"])
def test_without_a_breakpoint_no_history_is_cached(store, provider, build, model):
    converse(build(MODELS[model](provider), store, [lookup], cache_breakpoints=False), provider)
    assert provider.calls[-1].messages_read == 0


def test_a_turn_keeps_its_own_thinking(store, provider, build):
    converse(build(provider.claude(), store, [lookup]), provider)
    assert [call.thinking for call in provider.calls] == [0, 0, 1, 2, 0, 0, 1, 0]
    assert not any(block.mark for call in provider.calls for block in call.blocks)


@pytest.mark.parametrize("ttl", ["5m", "1h"])
@pytest.mark.parametrize("memory_first", [True, False])
def test_beside_anthropics_caching_middleware(store, provider, memory_first, ttl):
    caching = AnthropicPromptCachingMiddleware(ttl=ttl)
    agent = beside(caching, provider.claude(), store, memory_first=memory_first)
    for text, _ in TURNS:
        asyncio.run(agent.ainvoke({"messages": text}, **run_as()))
    assert_history_is_cached(provider.calls)
    assert "locker is 214" not in repr(list(agent.checkpointer.list(None)))


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("ttl", ["5m", "1h"])
def test_the_hooks_follow_the_caches_lifetime(store, provider, ttl, streaming):
    mark = {"type": "ephemeral", "ttl": ttl}
    model = provider.claude(streaming=streaming, model_kwargs={"cache_control": mark})
    converse(with_hooks(model, store, [lookup]), provider)
    assert_history_is_cached(provider.calls)
    assert [block.mark for block in provider.calls[-1].blocks if block.mark] == [mark]


def test_a_model_call_that_is_not_a_turns_gets_no_breakpoint(store, provider):
    model = provider.claude(**CACHING)
    agent = with_hooks(model, store)
    say(agent, "Which locker is mine?")
    model.invoke([*say(agent, "And my cat?")["messages"][::2]])
    assert [any(block.mark for block in call.blocks) for call in provider.calls] == [0, 1, 0]


GATEWAYS = {
    "openrouter": lambda provider: provider.open_router(),
    "converse": lambda provider: provider.converse(),
    "converse in LangChain's format": lambda provider: provider.converse(output_version="v1"),
}


@pytest.mark.parametrize("gateway", GATEWAYS)
def test_claude_behind_a_gateway_gets_only_this_turns_thinking(store, provider, build, gateway):
    converse(build(GATEWAYS[gateway](provider), store, [lookup]), provider)
    assert [call.thinking for call in provider.calls] == [0, 0, 1, 2, 0, 0, 1, 0]


def test_other_providers_keep_their_reasoning_but_not_their_chain():
    details = [{"type": "reasoning.text", "signature": "s", "format": "google-gemini-v1"}]
    routed = AIMessage("Hi", additional_kwargs={"reasoning_details": details})
    gemini = AIMessage(
        [{"type": "thinking", "thinking": "Hm", "signature": "s"}],
        response_metadata={"model_provider": "google_genai", "id": "v1_a", "stored": True},
    )
    first, second = prompt.unbound([routed, gemini], prompt.Binding("", 2))
    assert (first, second.content) == (routed, gemini.content)
    assert "stored" not in second.response_metadata


def test_no_block_stays_in_openais_chain_of_responses(store, provider, build):
    agent = build(provider.gpt(use_previous_response_id=True), store, [lookup])
    converse(agent, provider)
    assert provider.chained == [False, False, True, True, False, False, True, False]
    say(agent, "What do you know about me?", user="bo")
    assert "Which locker was it?" in provider.calls[-1].text
    assert "214" not in provider.calls[-1].text


@pytest.mark.parametrize("text", ["Hello", "Please use lookup"])
def test_the_mock_sends_only_what_the_sdks_types_have(text):
    def check(kind, sent):
        def has_extras(part):
            if isinstance(part, list):
                return any(map(has_extras, part))
            fields = vars(part).values() if hasattr(part, "model_extra") else ()
            return bool(getattr(part, "model_extra", None)) or any(map(has_extras, fields))

        assert not has_extras(TypeAdapter(kind).validate_python(sent)), sent

    said, provider = [{"role": "user", "content": text}], Provider()
    body = {"model": NEW_GPT, "messages": said, "input": said}
    check(ChatCompletion, provider.answer("/chat/completions", body))
    check(Response, provider.answer("/responses", body))
    message = provider.answer("/v1/messages", body)
    check(Message, message)
    for name, event in anthropic_events(message):
        check(RawMessageStreamEvent, {"type": name, **event})


@pytest.mark.parametrize("memory", [None, ["/AGENTS.md"]], ids=["three marks", "four marks"])
def test_a_deep_agent_stays_within_four_breakpoints(store, provider, memory):
    agent = create_deep_agent(
        provider.claude(),
        [lookup],
        system_prompt=SYSTEM_PROMPT,
        middleware=[AMemMiddleware()],
        memory=memory,
        store=store,
        checkpointer=InMemorySaver(),
    )
    converse(agent, provider)
    if memory is None:
        assert_history_is_cached(provider.calls)


def test_the_cache_is_found_again_after_a_very_long_turn(store, provider, build):
    agent = build(provider.claude(**CACHING), store, [lookup])
    for text in ("My locker?", "My cat?", "My parcel? use lookup 12 times", "My cat? use lookup"):
        say(agent, text)
    say(agent, "My locker?")
    assert_history_is_cached(provider.calls)


def test_a_fallback_model_gets_no_breakpoint_that_it_would_refuse(store, provider):
    fallback = ModelFallbackMiddleware(provider.gpt(OLD_GPT, use_responses_api=False))
    model = provider.gpt(NEW_GPT, use_responses_api=False)
    agent = beside(fallback, model, store, memory_first=True)
    say(agent, "Which locker is mine?")
    provider.retired.add(NEW_GPT)
    result = say(agent, "What is my cat called?")
    assert result["messages"][-1].response_metadata["model_name"] == OLD_GPT
    assert "Miso" in provider.calls[-1].text


@pytest.mark.parametrize("limit", [1, 60, 90])
def test_trimming_is_accepted(store, provider, build, limit):
    agent = build(provider.claude(**CACHING), store, [lookup], max_history_tokens=limit)
    converse(agent, provider)
    assert len(provider.calls[-1].turn_starts) < len(TURNS)


@pytest.mark.parametrize("change", ["none", "new note", "note deleted", "user erased"])
def test_another_process_resumes_after_memory_changed(store, provider, build, change):
    store.pin(AL, "Bergen")
    first = build(provider.claude(**CACHING), store, [lookup, approve])
    say(first, "Which locker is mine?")
    say(first, "Where is my parcel? use lookup, use approve, use lookup")
    {
        "none": lambda: None,
        "new note": lambda: store.remember(AL, "Leave my parcel at the door", kind="fact"),
        "note deleted": lambda: store.delete(AL, "Bergen"),
        "user erased": lambda: store.forget(AL),
    }[change]()
    another_process(store)
    model = provider.claude(**CACHING)
    second = build(model, store, [lookup, approve], checkpointer=first.checkpointer)
    second.invoke(Command(resume="yes"), run_as()["config"])
    assert [call.thinking for call in provider.calls[-2:]] == (
        [2, 3] if change == "none" else [0, 1]
    )
    assert ("Bergen" in provider.calls[-1].text) is (change in ("none", "new note"))
    assert say(second, "What is my cat called?")["messages"][-1].text == "Answer 3."


def test_the_block_follows_a_tool_result_in_a_users_message(store, provider, build):
    call = {"type": "tool_use", "id": "toolu_1", "name": "lookup", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "toolu_1", "content": "It has shipped."}
    request = HumanMessage([result, {"type": "text", "text": "Which locker is mine?"}])
    messages = [HumanMessage("Look it up"), AIMessage([call]), request]
    agent = build(provider.claude(), store, [lookup], max_history_tokens=1)
    agent.invoke({"messages": messages}, **run_as())
    assert "214" in provider.calls[-1].text
