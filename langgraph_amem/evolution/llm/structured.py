"""The schema that an LLM is asked to follow, and reading its answer into a pydantic model."""

import json
from typing import Any, TypeVar

from langchain_core.messages import BaseMessage
from langchain_core.utils.json_schema import dereference_refs
from pydantic import BaseModel, ValidationError

from ...model.limits import as_unicode
from .failures import CUT_OFF, BadAnswerError, MalformedAnswerError

Answer = TypeVar("Answer", bound=BaseModel)

_MAX_REPLY_CHARS = 200_000
_MAX_JSON_STARTS = 20
_ENDING_FIELDS = ("finish_reason", "stop_reason", "stopReason", "done_reason")
_CUT_OFF_ENDINGS = {"length", "max_tokens", "model_context_window_exceeded"}
_REFUSED_ENDINGS = {
    *("refusal", "content_filter", "content_filtered", "guardrail_intervened"),
    *("safety", "prohibited_content", "recitation"),
}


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
