"""The messages that the model is given: trimmed history, and memory on the user's request.

A block is shown for one turn only, so nothing that is bound to an earlier block may be sent.
Claude binds a thinking block to everything before it, and lets a request leave out thinking from
the start of the history only. OpenAI and Gemini can keep a request, block and all, and continue
from its id.
"""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage
from msgspec import Struct

from ..recall.quoting import inert
from ..recall.result import TokenCounter
from .messages import is_from_user, latest_request

Part = str | dict[Any, Any]
_TAG_REACH = 1_000  # How far into the following parts a tag is looked for.
_MESSAGE_OVERHEAD = 4  # The tokens of a message's role and separators.


class Binding(Struct, frozen=True):
    """The prompt that the current turn's answers were made under."""

    digest: str  # It covers the memory block, and where the trimmed history starts.
    since: int  # Messages from this position on were made under that prompt.


@dataclass(frozen=True, slots=True)
class Prompt:
    """The messages for one model call, and the memory that goes into one of them."""

    messages: Sequence[BaseMessage]
    block: str
    carrier: int | None  # The position of the user's request, or of the summary that replaced it.

    @property
    def history(self) -> Sequence[BaseMessage]:
        """The messages before the current turn."""
        if self.carrier is None:
            return []
        request = latest_request(self.messages[: self.carrier + 1])
        return self.messages[: request.start if self.carrier in request else self.carrier]

    def with_memory(self) -> list[BaseMessage]:
        """Put the block in front of the user's words, in a copy that has the same id.

        Some providers refuse or drop a late system message, and changing the first one would
        defeat prompt caching.
        """
        result = list(self.messages)
        if not self.block or self.carrier is None:
            return result
        content = result[self.carrier].content
        if isinstance(content, str):
            content = f"{self.block}\n\n{content}"
        else:  # Anthropic refuses anything ahead of a tool result.
            at = max((n + 1 for n, part in enumerate(content) if _is_tool_result(part)), default=0)
            content = [*content[:at], text_part(f"{self.block}\n\n"), *content[at:]]
        result[self.carrier] = with_content(result[self.carrier], content)
        return result


def text_part(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}


def with_content(message: BaseMessage, content: str | list[Part]) -> BaseMessage:
    return message.model_copy(update={"content": content})


def _is_tool_result(part: Part) -> bool:
    return isinstance(part, dict) and part.get("value", part).get("type") == "tool_result"


def without_fake_blocks(message: BaseMessage) -> BaseMessage:
    """Escape whatever could pass for a memory block in a user's message."""
    if not isinstance(message, HumanMessage):
        return message
    content = message.content
    escaped = inert(content) if isinstance(content, str) else _inert_parts(content)
    return message if escaped == content else with_content(message, escaped)


def _inert_parts(parts: Sequence[Part]) -> list[Part]:
    """A tag could be split over two parts, so each part is read with the text that follows it."""
    result: list[Part] = []
    following = ""
    for part in reversed(parts):
        text = part if isinstance(part, str) else part.get("text")
        if isinstance(text, str):
            whole = inert(text + following)
            text, following = whole[: len(whole) - len(following)], whole[:_TAG_REACH]
            part = text if isinstance(part, str) else {**part, "text": text}
        result.append(part)
    return result[::-1]


def trimmed(
    messages: Sequence[BaseMessage], request: int | None, limit: int, count: TokenCounter
) -> list[BaseMessage]:
    """Return the latest whole turns that fit, so that no tool call loses its result.

    The turn of the message at `request` is kept whatever its size, as are leading system messages.
    """
    lead = next((n for n, m in enumerate(messages) if not isinstance(m, SystemMessage)), 0)
    start = max(
        lead, latest_request(messages if request is None else messages[: request + 1]).start
    )
    while start > lead and _answers_a_call(messages[start]):
        start = max(lead, latest_request(messages[:start]).start)
    used = sum(_size(message, count) for message in (*messages[:lead], *messages[start:]))
    for position in reversed(range(lead, start)):
        message = messages[position]
        used += _size(message, count)
        if used > limit:
            break
        opens_turn = position == lead or not is_from_user(messages[position - 1])
        if isinstance(message, HumanMessage) and opens_turn and not _answers_a_call(message):
            start = position
    return [*messages[:lead], *messages[start:]]


def _answers_a_call(message: BaseMessage) -> bool:
    return isinstance(message.content, list) and any(map(_is_tool_result, message.content))


def _size(message: BaseMessage, count: TokenCounter) -> int:
    calls = message.tool_calls if isinstance(message, AIMessage) else []
    called = "".join(call["name"] + json.dumps(call["args"], default=str) for call in calls)
    return _MESSAGE_OVERHEAD + count(message.text + called)


def binding_for(messages: Sequence[BaseMessage], block: str, earlier: Binding | None) -> Binding:
    """Keep the earlier binding while the prompt is unchanged. Otherwise start a new one."""
    start = next((m for m in messages if not isinstance(m, SystemMessage)), None)
    setting = json.dumps([block, start and (start.id, start.text)])
    digest = hashlib.blake2b(setting.encode(), digest_size=12).hexdigest()
    return earlier if earlier and earlier.digest == digest else Binding(digest, len(messages))


def unbound(messages: Sequence[BaseMessage], binding: Binding) -> list[BaseMessage]:
    """Take out of the answers to other prompts whatever ties them to those prompts."""
    return [*map(_unbound, messages[: binding.since]), *messages[binding.since :]]


def _unbound(message: BaseMessage) -> BaseMessage:
    if not isinstance(message, AIMessage):
        return message
    content, extras = message.content, dict(message.additional_kwargs)
    metadata = dict(message.response_metadata)
    if str(metadata.get("id")).startswith("resp_"):
        del metadata["id"]  # Without it, `use_previous_response_id` sends the whole history.
    if metadata.get("model_provider") == "google_genai":
        # This does the same for `use_previous_interaction_id`. Gemini signs its thinking too,
        # but does not bind it, and wants it back.
        metadata.pop("stored", None)
    elif not isinstance(content, str):
        content = [part for part in content if not _is_signed_thinking(part)]
    if any(map(_is_claudes, extras.get("reasoning_details") or ())):
        extras = {k: v for k, v in extras.items() if not k.startswith("reasoning_")}
    changes = {"content": content, "additional_kwargs": extras, "response_metadata": metadata}
    return message.model_copy(update=changes)


def _is_signed_thinking(part: Any) -> bool:
    """Know Anthropic's own form, Bedrock's and LangChain's. OpenAI's reasoning has no signature."""
    if not isinstance(part, dict):
        return False
    match part.get("type"):
        case "redacted_thinking" | "reasoning_content":
            return True
        case "thinking" | "reasoning":
            return bool({"signature", "redacted_content"} & {*part, *part.get("extras", {})})
        case "non_standard":
            return _is_signed_thinking(part.get("value"))
    return False


def _is_claudes(detail: dict[str, Any]) -> bool:
    """OpenRouter keeps every provider's thinking beside the content, and names its format."""
    form = detail.get("format")
    return "signature" in detail if form in (None, "unknown") else form.startswith("anthropic")
