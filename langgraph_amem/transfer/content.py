"""What the readers of all formats share: messages and facts, JSON fields, and content blocks."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any, Literal, NamedTuple

from langchain_core.messages import ToolCall

from .files import InputError

Role = Literal["user", "assistant", "tool"]

Fields = Mapping[str, Any]

_BLOCK_FIELDS = {"type", "text", "function", "args", "inlinedata", "inline_data", "content_type"}
_REASONING = ("thinking", "reasoning", "thought")
_MEDIA = ("image", "audio", "video", "file", "document", "asset", "media")


class LeftOut(StrEnum):
    """Why one thing in the source was not imported. The report counts each reason."""

    SYSTEM = "system messages and instructions"
    HIDDEN = "hidden messages"
    SUMMARY = "summaries of other messages"
    REASONING = "model reasoning"
    BRANCH = "messages on discarded branches"
    MEDIA = "media and attached files"
    PREVIEW = "link previews"
    NOTICE = "notices from the app"
    EMPTY = "messages with no text"
    UNKNOWN = "content of an unknown type"
    STRAY_TOOL = "tool calls and results that belong to no turn"
    MEMORY_TOOL = "calls to memory tools"
    EXTRA_STEP = "tool calls over the limit for one note"
    REPEAT = "second copies of a message"
    HEADING = "lines above the first message"
    OTHER_FILE = "other files in the folder or zip"
    MISSING_PART = "zips of conversations that the manifest lists and the folder lacks"
    OTHER_USER = "memories of other users"
    NO_USER = "memories that belong to no user"
    RELATION = "graph relations"


class Words(NamedTuple):
    speaker: str | None
    text: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Message:
    place: str
    text: str
    role: Role = "user"
    speaker: str | None = None
    time: object = None  # As it was written.
    thread_id: str | None = None
    conversation: str = ""  # Tells apart conversations that have no thread id.
    in_order: bool = False  # The source's order is right, whatever the times say.
    user_id: str | None = None
    key: str | None = None
    calls: tuple[ToolCall, ...] = ()
    answers_call: str = ""
    failed: bool = False
    forwarded_by: str | None = None
    left_out: tuple[LeftOut, ...] = ()  # The parts of the message that `text` does not hold.
    # What release 0.1 read here. Keys still come from these, so that no note is imported twice.
    first_read_as: Words | None = None
    keyed_time: datetime | None = None

    @property
    def keyed_words(self) -> Words:
        return self.first_read_as or Words(self.speaker, self.text)


@dataclass(frozen=True, slots=True, kw_only=True)
class Fact:
    """A memory that another system drew from a conversation."""

    place: str
    text: str
    key: str | None
    user_id: str | None
    speaker: str | None
    time: object
    valid_until: object
    replaced_by: str | None = None  # The key of the memory that took its place.
    is_outdated: bool = False
    metadata: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Setting:
    """What a message takes from the conversation around it."""

    conversation: str
    thread_id: str | None = None
    user_id: str | None = None
    time: object = None


Found = Message | Fact | LeftOut
UNKNOWN_AUTHOR = "Unknown author"  # The speaker of a forwarded message that names none.


def plain_names(value: object) -> dict[str, Any]:
    """The fields under names in lower case and without punctuation. Empty for a non-object."""
    if not isinstance(value, Mapping):
        return {}
    return {re.sub(r"[\W_]", "", str(name)).lower(): field for name, field in value.items()}


def first(fields: Fields, *names: str) -> Any:
    return next((fields[name] for name in names if fields.get(name) not in (None, "")), None)


def label(fields: Fields, *names: str) -> str | None:
    """The first of these fields as a short text. An object gives its name, role or id."""
    found = first(fields, *names)
    if isinstance(found, Mapping):
        return label(plain_names(found), "name", "role", "id")
    return None if found is None else str(found).strip() or None


def listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def blocks_of(content: object) -> list[Fields]:
    """Content of any shape as a flat list of blocks. Plain data becomes a block of JSON text."""
    if isinstance(content, list):
        return [block for part in content for block in blocks_of(part)]
    if not isinstance(content, Mapping):
        return [] if content is None else [{"text": str(content)}]
    block = {str(name).lower(): field for name, field in content.items()}
    if "parts" in block:
        return blocks_of(block["parts"])
    if block.keys() & _BLOCK_FIELDS:
        return [block]
    return [{"text": json.dumps(content, ensure_ascii=False, default=str)}]


def kind_of(block: Fields) -> str:
    return str(first(block, "type", "content_type") or "text").strip().lower()


def is_call(block: Fields) -> bool:
    return kind_of(block).endswith(("tool_use", "tool_call", "function_call"))


def is_result(block: Fields) -> bool:
    return kind_of(block).endswith("tool_result")


def is_reasoning(block: Fields) -> bool:
    return block.get("thought") is True or any(word in kind_of(block) for word in _REASONING)


def text_of(blocks: list[Fields]) -> str:
    """The words in blocks of any type, such as voice notes, but not the model's reasoning."""
    return "\n".join(filter(None, map(_words, blocks))).strip()


def text_blocks_only(blocks: list[Fields]) -> str:
    """The part of the content that a note's key comes from. This must not change."""
    typed = (b for b in blocks if str(b.get("type", "text")).lower().endswith("text"))
    return "\n".join(str(block["text"]) for block in typed if block.get("text")).strip()


def result_text(content: object) -> str:
    """A tool's output. Blocks without words, such as search hits, are given as JSON."""
    blocks = blocks_of(content)
    data = [block for block in blocks if _why_wordless(block) is LeftOut.UNKNOWN]
    return text_of(blocks) or (json.dumps(data, ensure_ascii=False, default=str) if data else "")


def left_out_of(blocks: list[Fields]) -> Iterator[LeftOut]:
    for block in blocks:
        if not (_words(block) or is_call(block) or is_result(block)):
            yield from filter(None, [_why_wordless(block)])


def _words(block: Fields) -> str:
    if is_reasoning(block) or is_call(block) or is_result(block):
        return ""
    words = first(block, "text", "transcript", "refusal")
    if isinstance(words, Mapping):  # OpenAI's Assistants API wraps the text.
        words = words.get("value", words)
    return str(words or "")


def _why_wordless(block: Fields) -> LeftOut | None:
    kind = kind_of(block)
    if is_reasoning(block):
        return LeftOut.REASONING
    if any(word in kind for word in _MEDIA) or "inlinedata" in plain_names(block):
        return LeftOut.MEDIA
    return None if "text" in block else LeftOut.UNKNOWN


def call_of(call: Fields, place: str) -> ToolCall:
    fields = {**call, **plain_names(call.get("function"))}
    if not (name := label(fields, "name")):
        raise InputError(place, 'a tool call has no "name". Add it, or remove the call.')
    arguments = first(fields, "args", "arguments", "input")
    return tool_call(name, arguments, label(fields, "call_id", "id"))


def tool_call(name: str, arguments: object, call_id: str | None) -> ToolCall:
    if arguments and isinstance(arguments, str):
        try:
            arguments = json.loads(arguments)
        except (ValueError, RecursionError):
            arguments = {"input": arguments}  # Code, or broken JSON, is still what the model sent.
    args = arguments if isinstance(arguments, dict) else {"input": arguments} if arguments else {}
    return ToolCall(name=name, args=args, id=call_id or "")
