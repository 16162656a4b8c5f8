"""The threads in a LangGraph checkpointer."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage, HumanMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.pregel import Pregel

from ...agent import messages as turns
from ..content import Found, Message, Setting
from ..files import InputError, blamed_on
from .messages import messages_in

Threads = BaseCheckpointSaver[Any] | Pregel[Any, Any, Any, Any]


class _State(NamedTuple):
    messages: list[BaseMessage]
    time: str | None
    user_id: object


def read_threads(source: Threads, thread_ids: Iterable[object] | None) -> Iterator[Found]:
    for thread_id in _all_threads(source) if thread_ids is None else map(str, thread_ids):
        place = f"thread {thread_id!r}"
        with blamed_on(place):
            messages, times, user_id = _replay(_states(source, thread_id))
        if not messages and thread_ids is not None:
            raise InputError(place, 'it has no "messages". Check the id, or pass the graph.')
        for position, message in enumerate(messages):
            setting = Setting(place, thread_id, user_id, times[_identity(message, position)])
            yield from _message(messages, position, f"{place}, message {position + 1}", setting)


def _all_threads(source: Threads) -> list[str]:
    saver = source.checkpointer if isinstance(source, Pregel) else source
    if not isinstance(saver, BaseCheckpointSaver):
        raise ValueError("The graph has no checkpointer, so it has no threads to import.")
    return sorted({str(saved.config["configurable"]["thread_id"]) for saved in saver.list(None)})


def _states(source: Threads, thread_id: str) -> Iterator[_State]:
    """The states from the latest back to the first, without branches left by time travel."""
    config: RunnableConfig | None = {"configurable": {"thread_id": thread_id, "checkpoint_ns": ""}}
    while config:
        if isinstance(source, Pregel):  # A graph can rebuild a channel that is stored as deltas.
            state = source.get_state(config)
            values, time, metadata = state.values, state.created_at, state.metadata
            config = state.parent_config
        elif saved := source.get_tuple(config):
            values, time = saved.checkpoint["channel_values"], saved.checkpoint["ts"]
            metadata, config = saved.metadata, saved.parent_config
        else:
            return
        messages = values.get("messages") if isinstance(values, dict) else None
        found = convert_to_messages(messages) if isinstance(messages, list) else []
        yield _State(found, time, (metadata or {}).get("user_id"))


def _replay(
    states: Iterable[_State],
) -> tuple[list[BaseMessage], dict[object, str | None], str | None]:
    """The messages as they last stood, when each first appeared, and whose they are."""
    messages: list[BaseMessage] = []
    times: dict[object, str | None] = {}
    user_id, summarised = None, False
    for number, state in enumerate(states):
        if number == 0:
            messages = state.messages
        elif summarised:
            messages = [*_before(state.messages, messages), *messages]
        summarised = any(map(_is_summary, state.messages))
        times.update((_identity(each, n), state.time) for n, each in enumerate(state.messages))
        user_id = state.user_id if user_id is None else user_id
    return messages, times, None if user_id is None else str(user_id)


def _before(older: list[BaseMessage], known: list[BaseMessage]) -> list[BaseMessage]:
    """The older messages that a summary replaced."""
    ids = {message.id for message in known}
    return older[: next((n for n, each in enumerate(older) if each.id in ids), len(older))]


def _is_summary(message: BaseMessage) -> bool:
    return isinstance(message, HumanMessage) and not turns.is_from_user(message)


def _identity(message: BaseMessage, position: int) -> object:
    return message.id or position


def _message(
    messages: Sequence[BaseMessage], position: int, place: str, setting: Setting
) -> Iterator[Found]:
    """A run of user messages is one request, under the key that the middleware gives it."""
    found = messages_in(messages[position], place, setting)
    if not turns.is_from_user(messages[position]):
        yield from found
    elif not any(map(turns.is_from_user, messages[position + 1 : position + 2])):
        text = turns.request_text(messages, turns.latest_request(messages[: position + 1]))
        key = turns.key_of(setting.thread_id, messages, position)
        for each in found:
            if isinstance(each, Message):
                each = dataclasses.replace(each, text=text, key=key, first_read_as=None)
            yield each
