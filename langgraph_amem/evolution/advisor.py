"""Asking the LLM for an answer of a given shape, within a time limit, and reading that answer."""

import contextvars
import functools
import inspect
import json
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage
from langchain_core.outputs import LLMResult
from langchain_core.utils.json_schema import dereference_refs
from opentelemetry import trace
from pydantic import BaseModel, ValidationError

from .. import calls
from ..calls import run_async
from ..model.errors import closed_error
from ..model.limits import as_unicode
from ..model.status import Tally
from .hosts import (
    CUT_OFF,
    OUTPUT_TOKENS,
    AccountError,
    BadAnswerError,
    MalformedAnswerError,
    NoAnswerError,
    RefusedNotesError,
    RefusedRequestError,
    SuspectAccountError,
    check_read_whole,
    classified,
    context_for,
    with_room,
)

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel
    from langchain_core.runnables import Runnable, RunnableConfig

Messages = list[tuple[str, str]]
# How the shape is asked for: enforced by the provider, or in the client's default way. The model
# behind a client may refuse both, and is then asked plainly, as the prompt gives the shape too.
Form = Literal["strict", "structured"]

_STRIKES = 2  # A form is given up once it has failed this often where a plainer one worked.
_CHARS_PER_TOKEN = 4
_HARMLESS: Messages = [("system", "Answer in one word."), ("user", "Say OK.")]
Answer = TypeVar("Answer", bound=BaseModel)

_MAX_REPLY_CHARS = 200_000
_MAX_JSON_STARTS = 20
_ENDING_FIELDS = ("finish_reason", "stop_reason", "stopReason", "done_reason")
_CUT_OFF_ENDINGS = {"length", "max_tokens", "model_context_window_exceeded"}
_REFUSED_ENDINGS = {
    *("refusal", "content_filter", "content_filtered", "guardrail_intervened"),
    *("safety", "prohibited_content", "recitation"),
}


class Usage:
    """Counts the tokens of some calls, including those whose answer is then thrown away."""

    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        self.input_tokens = self.output_tokens = 0
        self.unreported_tokens = 0  # An estimate, for calls that came back with no count.

    @property
    def total(self) -> int:
        return self.input_tokens + self.output_tokens + self.unreported_tokens

    def add(self, input_tokens: int, output_tokens: int) -> None:
        self.input_tokens += input_tokens
        self.output_tokens += output_tokens
        self._tally.add(input_tokens=input_tokens, output_tokens=output_tokens)

    def guess(self, chars: int) -> None:
        self.unreported_tokens += chars // _CHARS_PER_TOKEN


class _Listener(BaseCallbackHandler):
    """Catches the model's own message, which a structured-output chain parses and drops."""

    run_inline = True

    def __init__(self, usage: Usage, prompt: Messages) -> None:
        self._usage = usage
        self.prompt_chars = sum(len(text) for _, text in prompt)
        self.message: BaseMessage | None = None
        self.input_tokens = 0

    def on_llm_end(self, response: LLMResult, **kwargs: Any) -> None:
        for generation in response.generations[0][:1]:
            self.heard(getattr(generation, "message", None))

    def on_llm_error(self, error: BaseException, **kwargs: Any) -> None:
        # OpenAI's client raises for an answer that was cut off, which is billed all the same.
        if used := getattr(getattr(error, "completion", None), "usage", None):
            self._usage.add(used.prompt_tokens, used.completion_tokens)

    def heard(self, message: object) -> None:
        if self.message is not None or not isinstance(message, BaseMessage):
            return
        self.message = message
        if used := getattr(message, "usage_metadata", None):
            self.input_tokens = used["input_tokens"]
            self._usage.add(used["input_tokens"], used["output_tokens"])
        else:
            answer = f"{message.text}{getattr(message, 'tool_calls', '')}"
            self._usage.guess(self.prompt_chars + len(answer))


class Advisor:
    """The store's chat model. `ask` raises the errors of `failures` where the cause is known."""

    def __init__(
        self,
        llm: "BaseChatModel | str",
        *,
        timeout: float,
        guidance: str | None,
        callbacks: Sequence[BaseCallbackHandler],
        tally: Tally,
    ) -> None:
        self.guidance = guidance
        self._llm = _chat_model(llm)
        self._timeout, self._callbacks, self._tally = timeout, callbacks, tally
        self._strict_options = _strict_options(self._llm)
        self._context, self._output = 0, OUTPUT_TOKENS
        self._with_room = functools.cache(functools.partial(with_room, self._llm))
        self._strikes: Counter[Form] = Counter()
        self._proven: set[tuple[Form, type[BaseModel]]] = set()
        self._stopped: Future[Any] = Future()

    def ask(self, messages: Messages, shape: type[Answer], usage: Usage | None = None) -> Answer:
        """Ask in the strictest form that works, and add the tokens to `usage`."""
        usage = usage or Usage(self._tally)
        self._context = max(self._context, context_for("".join(text for _, text in messages)))
        try:
            return self._ask_in_some_form(messages, shape, usage)
        except (RefusedRequestError, RefusedNotesError) as error:
            if isinstance(error, RefusedRequestError):
                self._check_settings(usage)
            if not self._refuses_output_limit(usage):
                raise
            self._output = 0
            return self.ask(messages, shape, usage)
        except SuspectAccountError as error:
            self._check_settings(usage)
            kind = type(error.__cause__).__name__
            raise BadAnswerError(f"the LLM refused these notes ({kind})") from error

    def stop(self) -> None:
        self._stopped.set_result(None)

    def _ask_in_some_form(self, messages: Messages, shape: type[Answer], usage: Usage) -> Answer:
        llm = self._with_room(context=self._context, output=self._output)
        failed: list[Form] = []
        forms: tuple[Form, ...] = ("strict", "structured")
        for form in forms:
            if self._strikes[form] >= _STRIKES or not (model := self._model(llm, form, shape)):
                continue
            try:
                answer = parse(self._call(model, messages, usage), shape)
            except (RefusedRequestError, MalformedAnswerError):
                if (form, shape) in self._proven:
                    raise
                failed.append(form)
            else:
                self._proven.add((form, shape))
                break
        else:
            answer = parse(self._call(llm, messages, usage), shape)
        self._strikes.update(failed)
        return answer

    def _check_settings(self, usage: Usage) -> None:
        """If a request with no notes in it is refused too, the notes were not the cause."""
        try:
            self._call(self._llm, _HARMLESS, usage)
        except (RefusedRequestError, SuspectAccountError) as error:
            cause = error.__cause__
            raise AccountError(f"{type(cause).__name__}: {cause}") from cause

    def _refuses_output_limit(self, usage: Usage) -> bool:
        """Whether the model's maximum is below the limit that was set for it here."""
        roomy = self._with_room(context=0, output=self._output)
        if roomy is self._llm:
            return False
        try:
            self._call(roomy, _HARMLESS, usage)
        except (RefusedRequestError, RefusedNotesError):
            return True
        return False

    def _model(
        self, llm: "BaseChatModel", form: Form, shape: type[BaseModel]
    ) -> "Runnable[Any, Any] | None":
        options = self._strict_options if form == "strict" else {}
        if (form == "strict" and not options) or not hasattr(llm, "with_structured_output"):
            return None
        try:
            # `include_raw` would run the call on a pool thread, which holds up the process's exit.
            return llm.with_structured_output(schema_of(shape), **options)
        except (NotImplementedError, ValueError):
            return None

    def _call(self, model: "Runnable[Any, Any]", prompt: Messages, usage: Usage) -> object:
        """Call on a thread of its own, which is left behind if the call never returns."""
        listener = _Listener(usage, prompt)
        config: RunnableConfig = {
            "callbacks": [*self._callbacks, listener],
            "run_name": "amem.evolve",
        }
        self._tally.add(llm_calls=1)
        # The empty context keeps the call out of the stream and callbacks of a caller's run.
        call = contextvars.Context().run(calls.start, "llm", _invocation(model, prompt, config))
        wait([call, self._stopped], self._timeout, FIRST_COMPLETED)
        if not call.done():
            if self._stopped.done():
                raise closed_error()
            usage.guess(listener.prompt_chars)
            raise NoAnswerError(f"the LLM did not answer in {self._timeout:g} s (llm_timeout)")
        try:
            result = call.result()
        except Exception as error:
            result = listener.message  # If only the chain's parser failed, ours may not.
            if result is None:
                if known := classified(error):
                    raise known from error
                raise
        listener.heard(result)
        check_read_whole(listener.prompt_chars, listener.input_tokens)
        return listener.message or result


def _invocation(
    model: "Runnable[Any, Any]", prompt: Messages, config: "RunnableConfig"
) -> Callable[[], object]:
    span = trace.get_current_span()

    async def ainvoke() -> object:
        with trace.use_span(span, record_exception=False, set_status_on_exception=False):
            return await model.ainvoke(prompt, config)

    def invoke() -> object:
        try:
            with trace.use_span(span, record_exception=False, set_status_on_exception=False):
                return model.invoke(prompt, config)
        except NotImplementedError:  # The model is async only.
            return run_async(ainvoke)

    return invoke


def _strict_options(llm: "BaseChatModel") -> dict[str, Any]:
    """The arguments with which this client has the provider enforce a schema, if it has any."""
    structured = getattr(llm, "with_structured_output", None)
    if not structured or (getattr(llm, "profile", None) or {}).get("structured_output") is False:
        return {}
    if getattr(llm, "beta_use_converse_api", None) is False:  # It would only warn about `strict`.
        return {}
    parameters = inspect.signature(structured).parameters
    method = parameters.get("method")
    if method and method.default != "json_schema" and "json_schema" in str(method.annotation):
        return {"method": "json_schema"}
    return {"strict": True} if "strict" in parameters else {}


def _chat_model(llm: "BaseChatModel | str") -> "BaseChatModel":
    if isinstance(llm, str):
        from langchain.chat_models import init_chat_model

        return init_chat_model(llm)
    if not callable(getattr(llm, "invoke", None)):
        raise TypeError(
            f'llm must be a chat model or a "provider:name" string, not {type(llm).__name__}.'
        )
    return llm


def schema_of(shape: type[BaseModel]) -> dict[str, Any]:
    """The schema as strict modes want it: inline, closed, and with every field required."""
    schema = _strict(dereference_refs(shape.model_json_schema()))
    return {"description": "The answer.", **schema, "title": shape.__name__}


def _strict(schema: dict[str, Any]) -> dict[str, Any]:
    strict = {k: v for k, v in schema.items() if k not in ("$defs", "default", "title")}
    if "items" in schema:
        strict["items"] = _strict(schema["items"])
    if "anyOf" in schema:
        strict["anyOf"] = [_strict(option) for option in schema["anyOf"]]
    if fields := schema.get("properties"):
        strict["properties"] = {name: _strict(field) for name, field in fields.items()}
        strict |= {"required": list(fields), "additionalProperties": False}
    return strict


def parse(answer: object, shape: type[Answer]) -> Answer:
    """Read a model's own message, or else whatever its structured output returned."""
    if isinstance(answer, BaseMessage):
        _check_ending(answer)
        calls = getattr(answer, "tool_calls", None)
        answer = calls[0]["args"] if calls else str(answer.text)
    if isinstance(answer, str):
        answer = _first_object(answer)
    if not isinstance(answer, dict) or answer.keys().isdisjoint(shape.model_fields):
        raise MalformedAnswerError("the LLM's answer holds no complete JSON object")
    try:
        return shape.model_validate(as_storable(answer))
    except ValidationError as error:
        path = [part for part in error.errors()[0]["loc"] if isinstance(part, str)]
        field = path[-1] if path else shape.__name__
        raise MalformedAnswerError(f"the LLM's answer has a malformed {field!r}") from None


def as_storable(answer: object) -> Any:
    """JSON can spell half a surrogate pair, which no store can hold."""
    return json.loads(as_unicode(json.dumps(answer, ensure_ascii=False, default=str)))


def _check_ending(message: BaseMessage) -> None:
    """LangChain's parsers complete JSON that was cut off, which would pass for a whole answer."""
    endings = {str(message.response_metadata.get(name)).lower() for name in _ENDING_FIELDS}
    if endings & _CUT_OFF_ENDINGS or message.response_metadata.get("status") == "incomplete":
        raise BadAnswerError(CUT_OFF)
    if endings & _REFUSED_ENDINGS or message.additional_kwargs.get("refusal"):
        raise BadAnswerError("the LLM declined to answer about these notes")


def _first_object(text: str) -> object:
    """The JSON object in the text, whatever prose, fence or reasoning is around it."""
    text = text[:_MAX_REPLY_CHARS].rpartition("</think>")[2]
    start = -1
    for _ in range(_MAX_JSON_STARTS):
        if (start := text.find("{", start + 1)) < 0:
            break
        if text[start + 1 :].lstrip().startswith('"'):
            try:
                return json.JSONDecoder().raw_decode(text, start)[0]
            except (ValueError, RecursionError):
                break  # A later brace would only open a piece of this object.
    return None
