"""Role and content messages, in the shapes that chat APIs and LangChain write them."""

import dataclasses
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pydantic import BaseModel

from .. import content
from ..content import (
    Fields,
    Found,
    LeftOut,
    Message,
    Role,
    Setting,
    Words,
    first,
    label,
    listed,
    plain_names,
)
from ..files import InputError, blamed_on
from . import assistants

_ROLES: dict[str, Role | None] = {
    **dict.fromkeys(("user", "human", "customer"), "user"),
    **dict.fromkeys(("assistant", "ai", "aimessagechunk", "bot", "model", "gpt"), "assistant"),
    **dict.fromkeys(("agent", "chatbot"), "assistant"),
    **dict.fromkeys(("tool", "function"), "tool"),
    **dict.fromkeys(("system", "developer"), None),  # Instructions are not memories.
}
# These field names are in lower case and without punctuation, as `plain_names` gives them.
_CONTENT = ("content", "text", "message", "parts", "value", "body")
_SPEAKER = ("speaker", "name", "sender", "author", "from")
_TIME = ("at", "timestamp", "createdat", "createtime", "created", "datetime", "sentat", "ts")
_LOADER_TIME = ("messagetimeasdatetime", "messagetime")
_THREAD = ("threadid", "conversationid", "sessionid", "chatid", "thread", "session")
_MESSAGES = ("messages", "conversations", "conversation", "chatmessages", "history", "data")
_WRAPPERS = ("data", "kwargs", "additionalkwargs", "metadata")

_ITEM_TYPE = re.compile(
    r"\w+_(call|output|call_result)|reasoning\w*|compaction\w*|mcp_\w+|item_reference"
    r"|additional_tools|program"
)
_ARGUMENTS = ("arguments", "input", "action", "actions", "queries", "code", "operation")
_OUTPUT = ("error", "output", "outputs", "results")


class NotAMessageError(InputError):
    """A value that has nothing of a message, so the file may be in another format."""


def messages_in(value: object, place: str, setting: Setting) -> Iterator[Found]:
    """Read a message, a conversation, or a list of either."""
    if isinstance(value, list | tuple):
        yield from _listed(assistants.with_owners(value), place, Setting(place))
        return
    fields = _fields(value, place)
    name = next((name for name in _MESSAGES if isinstance(fields.get(name), list)), None)
    if name:
        inner = fields[name]
        if assistants.is_claude(fields):
            with blamed_on(place):
                inner = assistants.claude_messages(fields)
        yield from _listed(inner, place, _setting(fields, place, setting, "id", "uuid"))
    elif assistants.is_chatgpt(fields):
        yield from assistants.read_chatgpt(fields, place)
    elif _is_item(fields):
        yield from _item(fields, _blank(fields, place, setting))
    elif (items := _items_in(fields)) is not None:
        # A response's id names one exchange, and not its conversation.
        around = _setting(fields, setting.conversation, setting, "conversation")
        yield from _listed(items, place, around)
    else:
        yield from _message(fields, place, setting)


def _listed(values: Iterable[Any], place: str, setting: Setting) -> Iterator[Found]:
    for number, value in enumerate(values, 1):
        if isinstance(value, LeftOut):
            yield value
        else:
            yield from messages_in(value, f"{place}, item {number}", setting)


def _setting(fields: Fields, conversation: str, outer: Setting, *id_names: str) -> Setting:
    user_id = label(fields, "userid") or outer.user_id
    return Setting(conversation, label(fields, *_THREAD, *id_names), user_id, _time(fields))


def _fields(value: object, place: str) -> Fields:
    if isinstance(value, BaseModel):
        value = value.model_dump()
    if not isinstance(value, Mapping):
        cause = f"expected a message with role and content, not {value!r:.60}."
        raise NotAMessageError(place, cause)
    fields = plain_names(value)
    for wrapper in _WRAPPERS:
        if isinstance(inner := fields.get(wrapper), Mapping):
            own = {name: field for name, field in fields.items() if field is not None}
            fields = {**fields, **plain_names(inner), **own}
            if "lc" in fields and wrapper == "kwargs":  # The outer type is "constructor".
                fields["type"] = inner.get("type")
    return fields


def _time(fields: Fields) -> object:
    events = fields.get("events")
    if isinstance(events, list) and events:
        fields = {**plain_names(events[0]), **fields}
    apart = " ".join(filter(None, (label(fields, "date"), label(fields, "time"))))
    return first(fields, *_TIME, *_LOADER_TIME) or apart or None


def _role_and_speaker(fields: Fields, place: str) -> tuple[Role | None, str | None]:
    stated, speaker = label(fields, "role"), label(fields, *_SPEAKER)
    kind = (label(fields, "type") or "").lower()
    for name in ((stated or "").lower(), kind):
        if name in _ROLES:
            return _ROLES[name], speaker
    if stated and kind == "chat":  # LangChain's ChatMessage takes any role.
        return "user", stated
    if speaker and not stated:
        return (_ROLES[speaker.lower()], None) if speaker.lower() in _ROLES else ("user", speaker)
    fix = 'Use "user", "assistant", "tool" or "system", or name a person as "speaker".'
    if stated:
        raise InputError(place, f"the role {stated!r:.60} is unknown. {fix}")
    raise NotAMessageError(place, f"the message has no role. {fix}")


def _blank(fields: Fields, place: str, setting: Setting) -> Message:
    """A message that has its time, thread and user, but no content yet."""
    return Message(
        place=place,
        text="",
        time=_time(fields) or setting.time,
        thread_id=label(fields, *_THREAD) or setting.thread_id,
        user_id=label(fields, "userid") or setting.user_id,
        conversation=setting.conversation,
    )


def _message(fields: Fields, place: str, setting: Setting) -> Iterator[Found]:
    role, speaker = _role_and_speaker(fields, place)
    if role is None or "lcsource" in fields:
        yield LeftOut.SYSTEM if role is None else LeftOut.SUMMARY
        return
    if not fields.keys() & {*_CONTENT, "toolcalls", "functioncall"}:
        error = InputError if "role" in fields else NotAMessageError
        raise error(place, 'the message has no "content". Add it, or remove the message.')
    blank, body = _blank(fields, place, setting), first(fields, *_CONTENT)
    blocks = content.blocks_of(body)
    calls = content.blocks_of(fields.get("toolcalls")) or list(filter(content.is_call, blocks))
    if isinstance(fields.get("functioncall"), Mapping) and not calls:
        calls = [fields["functioncall"]]
    if calls:  # They come first, as Claude puts a call and its result in one message.
        made = tuple(content.call_of(call, place) for call in calls)
        yield dataclasses.replace(blank, role="assistant", calls=made)
    results = list(filter(content.is_result, blocks))
    for result in map(plain_names, results):
        yield _result(blank, result, first(result, "content", "output"))
    if role == "tool" and not results:
        yield _result(blank, fields, body)
        return
    said = _said(dataclasses.replace(blank, role=role, speaker=speaker), fields, blocks)
    if said.text or not (calls or results):
        yield said
    else:
        yield from said.left_out


def _said(blank: Message, fields: Fields, blocks: list[Fields]) -> Message:
    beside = {name: fields[name] for name in ("text", "refusal") if type(fields.get(name)) is str}
    author = label(fields, "forwardedfrom")
    return dataclasses.replace(
        blank,
        text=content.text_of(blocks) or content.text_of([beside]),
        speaker=author or blank.speaker,
        forwarded_by=author and blank.speaker,
        left_out=tuple(content.left_out_of(blocks)),
        first_read_as=Words(blank.speaker, content.text_blocks_only(blocks)),
    )


def _result(blank: Message, fields: Fields, output: object) -> Message:
    return dataclasses.replace(
        blank,
        role="tool",
        text=content.result_text(output),
        answers_call=label(fields, "toolcallid", "tooluseid") or "",
        failed=fields.get("status") == "error" or fields.get("iserror") is True,
    )


def _type(fields: Fields) -> str:
    return (label(fields, "type") or "").lower()


def _is_item(fields: Fields) -> bool:
    """Whether this is a tool call, a result or reasoning from OpenAI's Responses API."""
    return not fields.get("role") and bool(_ITEM_TYPE.fullmatch(_type(fields)))


def _items_in(fields: Fields) -> list[Any] | None:
    """The items of a request, a response or a saved conversation. None for anything else."""
    parts = [fields.get(name) for name in ("input", "items", "output")]
    if fields.keys() & {"role", "content", "speaker", "sender"} or list not in map(type, parts):
        return None
    asked = [{"role": "user", "content": parts[0]}] if isinstance(parts[0], str) else []
    return [*asked, *(item for part in parts for item in listed(part))]


def _item(item: Fields, blank: Message) -> Iterator[Found]:
    kind, call_id = _type(item), label(item, "callid", "id") or ""
    is_result = kind.endswith(("_output", "_result"))
    if kind.endswith("_call"):
        name = label(item, "name") or kind.removesuffix("_call")
        call = content.tool_call(name, first(item, *_ARGUMENTS), call_id)
        yield dataclasses.replace(blank, role="assistant", calls=(call,))
    elif not is_result:
        reasons = {"reasoning": LeftOut.REASONING, "compaction": LeftOut.SUMMARY}
        yield reasons.get(kind, LeftOut.UNKNOWN)
        return
    # A tool that OpenAI runs has its result in the same item as the call.
    output, failed = first(item, *_OUTPUT), item.get("status") == "failed" or item.get("error")
    if is_result or output or failed:
        text = content.result_text(output)
        yield dataclasses.replace(
            blank, role="tool", text=text, answers_call=call_id, failed=bool(failed)
        )
    if kind == "image_generation_call":
        yield LeftOut.MEDIA
