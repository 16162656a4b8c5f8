"""Pure functions from a thread's messages to a turn."""

import dataclasses
import hashlib
import itertools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    ToolMessage,
    convert_to_messages,
)
from langgraph.types import Command
from msgspec import Struct
from msgspec.structs import asdict, replace
from pydantic import BaseModel

from ..model.limits import MAX_STEP_CHARS
from ..model.note import Step
from ..model.record import AGENT
from ..recall.block import without_blocks
from ..store.lineage import KEY_PREFIX, MAX_TURNS, Said
from ..text.words import clip

FORGET_TOOL = "forget_memory"
MEMORY_TOOLS = ("search_memory", "save_memory", FORGET_TOOL)
NO_TEXT = "(a message with no text)"
# This leaves room for `redact` to see a secret whole, before the store makes the final cut.
_STEP_CHARS = 8 * MAX_STEP_CHARS
_SPEAKER_CHARS = 200
_MAX_RETRIES = 10  # How many messages in a row are searched for a turn that failed.
_INPUT_DEPTH = 4  # How deep in a graph's input the user's words are looked for.
_TAG = r"(?:think|thinking|thought|reasoning)[>\]]"
_THINKING_END = re.compile(rf"[<\[]/{_TAG}", re.IGNORECASE)
# Code is matched too, so that a tag inside it is passed over.
_TAG_OR_CODE = re.compile(
    rf"```.*?(?:```|\Z)|`[^`\n]*`|(?P<tag>[<\[](?P<end>/)?{_TAG})", re.DOTALL | re.IGNORECASE
)
Messages = Sequence[BaseMessage]
Calls = dict[str, tuple[str, str, str, bool]]  # A `Step`'s fields, by tool call id.


class Remark(Struct, frozen=True, kw_only=True):
    """What one speaker said, in one message or in several in a row."""

    key: str
    message_id: str | None
    text: str
    speaker: str | None = None


class Turn(Remark, frozen=True, kw_only=True):
    """A request and what came of it. It is checkpointed, so it holds no recalled text."""

    at: int
    steps: Calls = {}
    answer_id: str | None = None  # The id of the model's latest message.
    others: list[Remark] = []  # What other speakers said just before, in a group chat.
    follows: str | None = None  # The key of the turn before this one on its branch.
    is_old: bool = False  # The request is an earlier run's, which wrote its note.
    forgets: bool = False  # It has called `forget_memory`, so it gets no note.


def messages_of(state: Any) -> list[BaseMessage]:
    found = _field(state, "messages")
    if found is None:
        raise ValueError('Memory reads the state\'s "messages", and this state has none.')
    return convert_to_messages(found)


def as_messages(value: Any) -> list[BaseMessage]:
    """Read the `messages` of some other graph or input, which may hold anything."""
    with suppress(ValueError, TypeError, NotImplementedError):
        return convert_to_messages(value if isinstance(value, list) else [value])
    return []


def messages_in(given: object) -> list[BaseMessage]:
    """Return the messages that a graph was invoked with, also in a `Command`."""
    update = given.update if isinstance(given, Command) else given
    return as_messages(_field(update, "messages") or [])


def texts_in(given: object, depth: int = _INPUT_DEPTH) -> Iterator[str]:
    """Yield each string in a graph's input, whatever its schema."""
    if isinstance(given, BaseMessage):
        yield text_of(given)
    elif isinstance(given, str):
        yield without_blocks(given).strip()
    elif isinstance(given, BaseModel):
        yield from texts_in(dict(given), depth)
    elif dataclasses.is_dataclass(given):
        yield from texts_in([getattr(given, f.name) for f in dataclasses.fields(given)], depth)
    elif depth and isinstance(given, Mapping | list | tuple):
        for part in given.values() if isinstance(given, Mapping) else given:
            yield from texts_in(part, depth - 1)


def _field(holder: object, name: str) -> Any:
    return holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)


def is_from_user(message: BaseMessage) -> bool:
    """Summaries and notifications are human messages too, but they carry a source."""
    return isinstance(message, HumanMessage) and "lc_source" not in message.additional_kwargs


def text_of(message: BaseMessage) -> str:
    text = without_thinking(message.text) if isinstance(message, AIMessage) else message.text
    return without_blocks(text).strip()


def without_thinking(answer: str) -> str:
    """Cut the reasoning that some models write into their answer, between `<think>` tags.

    The chat template may have opened the first tag, and a length limit may have cut the last. An
    answer that only speaks of the tags has them in code, or between words.
    """
    kept, start, at = list[str](), 0, 0
    while found := _TAG_OR_CODE.search(answer, at):
        at = found.end()
        before, after = answer[found.start() - 1 : found.start()], answer[at : at + 1]
        if found["end"]:
            if not start and (not before or before not in " \"'("):
                start = at
        elif found["tag"] and (before, after) != (" ", " "):
            end = _THINKING_END.search(answer, at)
            if end is None:
                is_cut_off = found[0][0] == "<" and not answer[start : found.start()].strip()
                return "".join([*kept, "" if is_cut_off else answer[start:]])
            kept.append(answer[start : found.start()])
            start = at = end.end()
    return "".join([*kept, answer[start:]])


def user_positions(messages: Messages) -> list[int]:
    return [position for position, message in enumerate(messages) if is_from_user(message)]


def latest_request(messages: Messages) -> range:
    """Return the positions of the latest user messages in a row. It is empty if there are none."""
    end = next((n + 1 for n in reversed(range(len(messages))) if is_from_user(messages[n])), 0)
    start = end
    while start and is_from_user(messages[start - 1]):
        start -= 1
    return range(start, end)


def key_of(thread_id: str | None, messages: Messages, position: int) -> str:
    """Clients reuse message ids across threads, and some graphs give messages none."""
    message = messages[position]
    parts = [thread_id, message.id or position]
    if thread_id is None or message.id is None:
        parts.append(text_of(message))
    return KEY_PREFIX + hashlib.blake2b(json.dumps(parts).encode(), digest_size=12).hexdigest()


def latest_key(thread_id: str | None, messages: Messages) -> str | None:
    """Return the key of the latest user message."""
    request = latest_request(messages)
    return key_of(thread_id, messages, request[-1]) if request else None


def latest_keys(thread_id: str | None, messages: Messages) -> list[str]:
    """Return the keys of the latest user messages in a row."""
    return [key_of(thread_id, messages, position) for position in latest_request(messages)]


def request_text(messages: Messages, request: Sequence[int]) -> str:
    texts = dict.fromkeys(text_of(messages[position]) for position in request)
    return "\n".join(filter(None, texts))


def remarks_in(thread_id: str | None, messages: Messages, request: range) -> list[Remark]:
    """Split user messages in a row wherever the speaker changes."""
    groups = [list(g) for _, g in itertools.groupby(request, lambda n: _speaker_of(messages[n]))]
    return [
        Remark(
            key=key_of(thread_id, messages, group[-1]),
            message_id=messages[group[-1]].id,
            text=request_text(messages, group),
            speaker=_speaker_of(messages[group[-1]]),
        )
        for group in groups
    ]


def _speaker_of(message: BaseMessage) -> str | None:
    name = clip((message.name or "").strip(), _SPEAKER_CHARS)
    return f"{name} (user)" if name == AGENT else name or None


def is_among(message: BaseMessage, others: Messages) -> bool:
    """Whether a user's message is one of these, or a copy of one."""
    text = text_of(message)
    said = filter(is_from_user, reversed(others))
    return any((each.id and each.id == message.id) or text_of(each) == text for each in said)


def position_given(messages: Messages, given: Messages) -> int | None:
    """Find the user's message that an input ends with. Later human messages come from code."""
    if not (given and is_from_user(given[-1]) and (text := text_of(given[-1]))):
        return None
    last, said = given[-1], user_positions(messages)
    if last.id and (same := [n for n in said if messages[n].id == last.id]):
        return same[-1]
    same = [n for n in said if text_of(messages[n]) == text]
    # With fewer, a node has rewritten the message, and these are its earlier twins.
    is_there = len(same) >= sum(is_from_user(m) and text_of(m) == text for m in given)
    return same[-1] if is_there else None


def new_turn(
    thread_id: str | None, messages: Messages, *, after: str | None, given: Messages, at: int
) -> Turn | None:
    """Read the turn. The user's messages up to the key `after` belong to earlier runs."""
    last = position_given(messages, given)
    is_brought = last is not None and key_of(thread_id, messages, last) != after
    request = latest_request(messages[: last + 1] if last is not None and is_brought else messages)
    if not request:
        return None
    taken = [n for n in request if key_of(thread_id, messages, n) == after]
    exchange = messages[request.stop :]
    # A run that brings no words from the user must leave the last turn's note as it is.
    is_old = bool(exchange) and not is_brought and (request[-1] in taken or _was_answered(exchange))
    if taken and taken[0] < request[-1]:
        request = range(taken[0] + 1, request.stop)
    *others, remark = remarks_in(thread_id, messages, request)
    return Turn(**asdict(remark), at=at, others=others, follows=after, is_old=is_old)


def _was_answered(exchange: Messages) -> bool:
    """Whether a system message or a notification came after the model had finished its turn."""
    return any(
        isinstance(before, AIMessage | ToolMessage) and not isinstance(m, AIMessage | ToolMessage)
        for before, m in itertools.pairwise(exchange)
    )


def position_of(turn: Turn, messages: Messages) -> int | None:
    """Find the turn's own user message. A summary may have replaced it."""
    for position in reversed(user_positions(messages)):
        if turn.message_id is None:
            if request_text(messages, [position]) in turn.text:
                return position
        elif messages[position].id == turn.message_id:
            return position
    return None


def request_of(turn: Turn, messages: Messages) -> range:
    """Return the positions of the user's messages in a row that end in the turn's own."""
    position = position_of(turn, messages)
    return latest_request(messages[: 0 if position is None else position + 1])


def since_request(turn: Turn, messages: Messages) -> Messages:
    """Return the turn's messages after the user's, or after the summary that replaced it."""
    return messages[(request_of(turn, messages) or latest_request(messages)).stop :]


def last_answer(messages: Messages) -> AIMessage | None:
    """Return what the model said last since the user spoke."""
    exchange = messages[latest_request(messages).stop :]
    return next((m for m in reversed(exchange) if isinstance(m, AIMessage)), None)


def awaits_tools(messages: Messages) -> bool:
    answer = last_answer(messages)
    return bool(answer and answer.tool_calls)


def earlier_turns(thread_id: str | None, messages: Messages, shown: Messages) -> list[Said]:
    """Return what was said in each turn, and its reply. The model is given those in `shown`."""
    said, visible, turns = user_positions(messages), set(map(id, shown)), []
    starts = [n for n in said if n == 0 or not is_from_user(messages[n - 1])][-MAX_TURNS:]
    for start, end in zip(starts, [*starts[1:], len(messages)], strict=False):
        stop = next((n for n in range(start, end) if not is_from_user(messages[n])), end)
        answers = [m for m in messages[stop:end] if isinstance(m, AIMessage)]
        reply, is_shown = (
            text_of(answers[-1]) if answers else None,
            id(messages[stop - 1]) in visible,
        )
        remarks = remarks_in(thread_id, messages, range(start, stop))
        turns += [Said(each.key, each.text, each.speaker, reply, is_shown) for each in remarks]
    return turns


def openings(thread_id: str | None, messages: Messages, request: range, turn: Turn) -> list[Said]:
    """Return each start of the turn's messages, which an earlier run may have failed to answer."""
    starts = request[-_MAX_RETRIES:]
    own = (n for n in starts if request_text(messages, range(n, request.stop)) == turn.text)
    first = next(own, request.stop)
    return [
        Said(
            key_of(thread_id, messages, n),
            request_text(messages, range(first, n + 1)),
            turn.speaker,
        )
        for n in range(first, request.stop - 1)
    ]


def with_steps(turn: Turn, messages: Messages) -> Turn:
    """Add the tool calls in view. They are gathered as the turn goes, as a summary drops them."""
    exchange = since_request(turn, messages)
    calls = (call for m in exchange if isinstance(m, AIMessage) for call in m.tool_calls)
    # A request to forget something repeats that thing, in whatever language it is made.
    forgets = turn.forgets or any(call["name"] == FORGET_TOOL for call in calls)
    return replace(turn, steps=gather_calls(turn.steps, exchange), forgets=forgets)


def may_not_return(answer: AIMessage) -> bool:
    """Whether the answer calls a tool that could end the turn, as a handoff does."""
    return any(call["name"] not in MEMORY_TOOLS for call in answer.tool_calls)


def reply_in(turn: Turn, messages: Messages) -> str | None:
    """Return the answer as the thread has it, if it came from the model or straight from a tool."""
    last = next(reversed(since_request(turn, messages)), None)
    if isinstance(last, ToolMessage):
        usable = last.status != "error" and last.name not in MEMORY_TOOLS
    else:
        usable = last is not None and last.id == turn.answer_id
    return text_of(last) if last and usable else None


def gather_calls(known: Calls, messages: Messages) -> Calls:
    steps = dict(known)
    for message in messages:
        for call in message.tool_calls if isinstance(message, AIMessage) else ():
            if call["name"] not in MEMORY_TOOLS:  # Their results are memory already.
                arguments = json.dumps(call["args"], ensure_ascii=False, default=str)
                steps[call["id"] or ""] = call["name"], clip(arguments, _STEP_CHARS), "", False
        if isinstance(message, ToolMessage) and message.tool_call_id in steps:
            name, arguments, *_ = steps[message.tool_call_id]
            result = clip(text_of(message), _STEP_CHARS)
            steps[message.tool_call_id] = name, arguments, result, message.status == "error"
    return steps


def steps_of(calls: Calls) -> list[Step]:
    return [Step(*step) for step in calls.values()]
