"""The background call through real clients: its form, its tokens, and whose fault an error is."""

import contextvars
import email.utils
import json
import re
import time

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

from langgraph_amem.evolution import hosts
from langgraph_amem.evolution.advisor import Advisor
from langgraph_amem.evolution.prompts import Proposal
from langgraph_amem.model.status import Tally
from langgraph_amem.testing import InstantEmbeddings, ScriptedChatModel
from tests.support.provider_errors import (
    TOKENS_IN,
    TOKENS_OUT,
    Anthropic,
    Bedrock,
    Gemini,
    Mock,
    Ollama,
    OpenAI,
)
from tests.support.workload import wait_until

AL, BO = ("memories", "al"), ("memories", "bo")
PROMPT = [("system", "Answer in JSON."), ("user", "My door code is 4711")]
GOOD = json.dumps({"notes": [{"id": "n1", "tags": ["gym"], "facts": "[]"}]})


@pytest.fixture
def mock(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server = Mock()
    yield server
    server.stop()


@pytest.fixture(params=[OpenAI, Anthropic, Gemini, Bedrock])
def provider(request):
    return request.param()


def advisor_of(llm, tally=None, callbacks=(), timeout=60):
    return Advisor(llm, timeout=timeout, guidance=None, callbacks=callbacks, tally=tally or Tally())


def objects_in(schema):
    if isinstance(schema, dict):
        yield from [schema] if schema.get("type") == "object" else []
        for part in schema.values():
            yield from objects_in(part)


def test_the_schema_is_enforced_and_every_answers_tokens_count(mock, provider):
    tally = Tally()
    advisor = advisor_of(provider.client(mock.url), tally)
    mock.answer = lambda request: provider.says(GOOD)
    assert advisor.ask(PROMPT, Proposal).notes[0].tags == ["gym"]
    objects = list(objects_in(provider.enforced_schema(mock.requests[0])))
    assert len(objects) > 3
    assert not re.search("(max|min)(Items|Length)", str(mock.requests[0]))
    for each in objects:
        assert (each["required"], each["additionalProperties"]) == ([*each["properties"]], False)

    mock.answer = lambda request: provider.says(GOOD[:-8], cut_off=True)
    with pytest.raises(hosts.BadAnswerError, match="cut off"):
        advisor.ask(PROMPT, Proposal)
    mock.answer = lambda request: provider.says("I would rather not.")
    with pytest.raises(hosts.BadAnswerError, match="no complete JSON"):
        advisor.ask(PROMPT, Proposal)
    status = tally.status(pending=0, failed=0)
    assert (status.llm_calls, len(mock.requests)) == (3, 3)
    assert (status.input_tokens, status.output_tokens) == (3 * TOKENS_IN, 3 * TOKENS_OUT)


def test_errors_are_told_apart(mock, provider):
    advisor = advisor_of(provider.client(mock.url))

    def error_for(reply, only_for=""):
        mock.answer = lambda asked: reply if only_for in str(asked) else provider.says("OK")
        with pytest.raises(hosts.LLMError) as raised:
            advisor.ask(PROMPT, Proposal)
        return raised.value

    # A request that is invalid whatever it holds is the fault of the model's settings.
    for reply in (*provider.bad_accounts, provider.invalid):
        error = error_for(reply)
        assert isinstance(error, hosts.AccountError), reply
        assert reply.body.get("error", reply.body)["message"] in str(error)
    for reply in (provider.too_long, provider.invalid, provider.invalid._replace(status=403)):
        error = error_for(reply, only_for="4711")
        assert isinstance(error, hosts.BadAnswerError), reply
        assert reply.body.get("error", reply.body)["message"] not in str(error)
    wait = (*provider.rate_limited.headers, ("retry-after", "7"))
    error = error_for(provider.rate_limited._replace(headers=wait))
    assert (type(error), error.retry_after) == (hosts.RateLimitedError, 7)
    assert type(error_for(provider.down)) is hosts.OutageError
    mock.answer = lambda request: mock.shutdown_request  # The handler fails, and hangs up.
    mock.handle_error = lambda *arguments: None
    with pytest.raises(hosts.OutageError):
        advisor.ask(PROMPT, Proposal)


def test_a_server_that_refuses_schemas_is_asked_plainly_from_then_on(mock, provider):
    def answer(request):
        has_schema = "additionalProperties" in str(request) or "situations" in str(request)
        return provider.invalid if has_schema else provider.says(f"```json\n{GOOD}\n```")

    advisor, mock.answer = advisor_of(provider.client(mock.url)), answer
    for _ in range(3):
        mock.requests.clear()
        assert advisor.ask(PROMPT, Proposal).notes[0].tags == ["gym"]
    assert len(mock.requests) == 1


@pytest.mark.filterwarnings("ignore:You are attempting to use structured output")
def test_claude_with_thinking_may_answer_in_text_where_a_tool_was_offered(mock):
    thinking = {"type": "enabled", "budget_tokens": 1024}
    llm = Anthropic().client(mock.url, thinking=thinking, profile={"structured_output": False})
    mock.answer = lambda request: Anthropic().says(GOOD)
    assert advisor_of(llm).ask(PROMPT, Proposal).notes[0].tags == ["gym"]
    [request] = mock.requests
    assert request["tools"]


def retry_info(delay):
    details = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay}]
    error = {**Gemini.rate_limited.body["error"], "details": details}
    return Gemini.rate_limited._replace(body={"error": error})


@pytest.mark.parametrize(
    ("provider", "reply", "seconds"),
    [
        (Gemini(), retry_info("58s"), 58),
        (Gemini(), retry_info("1.5s"), 1.5),
        (Gemini(), retry_info("86400s"), 300),
        (OpenAI(), OpenAI.rate_limited._replace(headers=[("retry-after-ms", "2500")]), 2.5),
        (OpenAI(), OpenAI.rate_limited._replace(headers=[("retry-after", "soon")]), 0),
        (
            OpenAI(),
            OpenAI.down._replace(
                headers=[("retry-after", email.utils.formatdate(time.time() + 86_400, usegmt=True))]
            ),
            300,
        ),
    ],
)
def test_the_wait_that_a_provider_asks_for_is_read(mock, provider, reply, seconds):
    mock.answer = lambda request: reply
    with pytest.raises(hosts.OutageError) as raised:
        advisor_of(provider.client(mock.url)).ask(PROMPT, Proposal)
    assert raised.value.retry_after == seconds


LONG = [PROMPT[0], ("user", "A long stretch. " * 3_000)]


@pytest.mark.parametrize(
    ("options", "contexts"),
    [({}, [8_192, 32_768, 32_768]), ({"num_ctx": 16_384}, [16_384, 32_768, 32_768])],
)
def test_ollama_gets_a_context_that_holds_the_request_and_never_shrinks(mock, options, contexts):
    mock.answer = lambda request: Ollama().says(GOOD, request)
    llm = Ollama().client(mock.url, temperature=0.5, **options)
    advisor = advisor_of(llm.with_config(tags=["memory"]))
    for prompt in (PROMPT, LONG, PROMPT):
        assert advisor.ask(prompt, Proposal).notes
    llm.invoke("The agent's own call")
    *ours, agents = (request["options"] for request in mock.requests)
    assert ours == [{"temperature": 0.5, "num_ctx": context} for context in contexts]
    assert agents == {"temperature": 0.5, **options}


def test_an_answer_to_a_prompt_that_lost_its_start_is_not_used(mock):
    mock.answer = lambda request: Ollama(longest_context=8_192).says(GOOD, request)
    with pytest.raises(hosts.BadAnswerError, match="only 8,192 tokens"):
        advisor_of(Ollama().client(mock.url)).ask(LONG, Proposal)


def output_limits(mock):
    found = (re.search(r"(?i)'max\w*tokens': (\d+)", str(request)) for request in mock.requests)
    return [limit and int(limit[1]) for limit in found]


@pytest.mark.parametrize(
    ("provider", "options", "reply", "limits"),
    [
        (Bedrock(), {"converse": False}, Anthropic().says(GOOD), [8_192, 1_024]),
        (Bedrock(), {}, Bedrock().says(GOOD), [8_192, None]),
        (OpenAI(), {}, OpenAI().says(GOOD), [None, None]),
        (OpenAI(), {"max_tokens": 300}, OpenAI().says(GOOD), [4_096, 300]),  # no known maximum
        (OpenAI(), {"max_tokens": 20_000}, OpenAI().says(GOOD), [20_000, 20_000]),
        (Gemini(), {"max_output_tokens": 300}, Gemini().says(GOOD), [8_192, 300]),
    ],
)
def test_a_low_output_limit_is_raised_for_the_store_alone(mock, provider, options, reply, limits):
    llm, mock.answer = provider.client(mock.url, **options), lambda request: reply
    assert advisor_of(llm).ask(PROMPT, Proposal).notes
    llm.invoke("The agent's own call")
    assert output_limits(mock) == limits


def test_a_model_that_refuses_the_raised_limit_keeps_its_own(mock):
    mock.answer = lambda asked: (
        Bedrock.invalid if "maxTokens" in str(asked) else Bedrock().says(GOOD)
    )
    advisor = advisor_of(Bedrock().client(mock.url))
    assert advisor.ask(PROMPT, Proposal).notes
    mock.requests.clear()
    assert advisor.ask(PROMPT, Proposal).notes
    [request] = mock.requests
    assert Bedrock().enforced_schema(request)


@pytest.fixture
def open_with(open_store, mock, quick_retries):
    return lambda provider: open_store(
        llm=provider.client(mock.url), embeddings=InstantEmbeddings(32)
    )


def test_half_a_surrogate_pair_in_any_field_fails_no_note(open_with, mock):
    half = "locker \ud83d"
    fact = {"quote": half, "fact": f"Has {half}", "subject": half, "replaces": [half]}
    card = {"id": "n1", "summary": half, "tags": [half], "links": [half], "facts": [fact]}
    stringed = {**card, "id": "n2", "tags": json.dumps([half]), "facts": json.dumps([fact])}
    verdicts = [{"id": id_, "supported": True} for id_ in ("c1", "c2")]
    answer = {
        "notes": [card, stringed],
        "digests": [{"id": "t1", "text": half}],
        "claims": verdicts,
    }
    mock.answer = lambda request: OpenAI().says(json.dumps(answer))
    store = open_with(OpenAI())
    keys = [store.remember(AL, f"My locker is {n}", thread_id="t").key for n in (214, 215)]
    assert store.flush()
    assert (store.status().errors, len(store.facts(AL))) == (0, 1)
    assert {store.get_note(AL, key).tags for key in keys} == {("locker \ufffd",)}


def test_a_wrong_key_fails_no_note_and_shows_its_reason(open_with, mock):
    mock.answer = lambda request: Gemini.bad_accounts[0]
    store = open_with(Gemini())
    for thread in "abc":
        store.remember(AL, "My locker is 214", thread_id=thread)
    assert not store.flush()
    status = store.status()
    assert (status.pending, status.failed) == (3, 0)
    assert "API key not valid" in status.last_error
    mock.answer = lambda request: Gemini().says(GOOD)
    assert store.flush(120)
    assert store.status().failed == 0


def test_one_bad_request_fails_one_note_and_pauses_nobody(open_with, mock):
    mock.answer = lambda asked: Bedrock.invalid if "4711" in str(asked) else Bedrock().says(GOOD)
    store = open_with(Bedrock())
    store.remember(AL, "My door code is 4711")
    store.remember(BO, "My locker is 214")
    assert store.flush()
    assert (store.status().pending, store.status().failed) == (0, 1)


def test_a_long_burst_of_429s_fails_not_even_a_lone_note(open_with, mock, monkeypatch):
    monkeypatch.setattr("langgraph_amem.worker.tuning.OUTAGE_ATTEMPTS", 5)
    mock.answer = lambda request: OpenAI.rate_limited
    store = open_with(OpenAI())
    store.remember(AL, "My locker is 214")
    store.flush(0)
    wait_until(lambda: len(mock.requests) > 8)
    mock.answer = lambda request: OpenAI().says(GOOD)
    assert store.flush(120)
    assert store.status().failed == 0


class AsyncOnly(ScriptedChatModel):
    def _generate(self, *arguments, **keywords):
        raise NotImplementedError

    async def _agenerate(self, messages, stop=None, run_manager=None, **keywords):
        return ScriptedChatModel._generate(self, messages)


@pytest.mark.parametrize("model", [ScriptedChatModel, AsyncOnly])
def test_the_call_inherits_the_span_and_nothing_else(model):
    secret, seen = contextvars.ContextVar("secret", default=None), []

    def look():
        seen.append((trace.get_current_span(), secret.get()))

    class Instrumentation(BaseCallbackHandler):
        def on_chat_model_start(self, *arguments, **keywords):
            look()

    advisor = advisor_of(model(script=lambda m: look() or GOOD), callbacks=[Instrumentation()])
    secret.set("a run's stream")
    with TracerProvider().get_tracer("test").start_as_current_span("amem.evolve") as span:
        advisor.ask(PROMPT, Proposal)
    assert set(seen) == {(span, None)}


def test_a_copy_with_more_room_does_not_close_the_client_that_the_agent_uses():
    closed = []

    class Closing(ScriptedChatModel):
        max_tokens: int = 300

        def __del__(self):
            closed.append(self.max_tokens)

    llm = Closing()
    assert hosts.with_room(llm, context=0, output=4_096).max_tokens == 4_096
    assert closed == []
    del llm
    assert sorted(closed) == [300, 4_096]
