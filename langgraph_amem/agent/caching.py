"""Cache breakpoints ahead of the memory block.

Anthropic, and OpenAI from GPT-5.6 on, write their prompt cache only at a breakpoint, which is
normally at the end of the request. That prefix holds the block, and the next turn no longer
shows the block, so it would never match again. Older OpenAI models need no breakpoint.
"""

import itertools
import weakref
from collections.abc import Iterable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage
from langchain_core.tracers.context import register_configure_hook

from .messages import latest_request
from .prompt import Prompt, text_part, with_content

_ANTHROPIC_MARK = "cache_control"
_OPENAI_MARK = "prompt_cache_breakpoint"
_MAX_BREAKPOINTS = 4  # Anthropic refuses a request with more.
_LOOKBACK = 20  # Anthropic looks for an earlier entry within this many blocks of a breakpoint.


class _Marker(BaseCallbackHandler):
    """Sets the breakpoint as a model starts, as only then are the model and its marks known.

    The hooks cannot wrap the model's call, so this hears every call, and acts on those that have
    messages from `watch`.
    """

    run_inline = True
    ignore_llm = ignore_chain = ignore_agent = ignore_retriever = True
    ignore_retry = ignore_custom_event = True

    def __init__(self) -> None:
        # By the id of the message that carries the block, for as long as that message lives.
        self._watched: dict[int, tuple[Prompt, list[weakref.ref[BaseMessage]]]] = {}

    def watch(self, prompt: Prompt, copies: Sequence[BaseMessage]) -> None:
        """Give these copies of the prompt's messages a breakpoint, if their model allows one."""
        if prompt.carrier is not None and prompt.history:
            carrier = copies[prompt.carrier]
            self._watched[id(carrier)] = prompt, list(map(weakref.ref, copies))
            weakref.finalize(carrier, self._watched.pop, id(carrier), None)

    def on_chat_model_start(
        self, serialized: dict[str, Any], messages: list[list[BaseMessage]], **kwargs: Any
    ) -> None:
        found = next(filter(None, (self._watched.get(id(each)) for each in messages[0])), None)
        if found is None:
            return
        prompt, copies = found
        system = [message for message in messages[0] if isinstance(message, SystemMessage)]
        marked = _marked_by_request(prompt, kwargs.get("invocation_params") or {}, system)
        for position, (reference, wanted) in enumerate(zip(copies, marked, strict=True)):
            if copy := reference():
                copy.content = wanted.content
                if position < (prompt.carrier or 0):
                    copy.response_metadata = wanted.response_metadata


marker = _Marker()
register_configure_hook(ContextVar("amem_cache_marker", default=marker), inheritable=False)


def _marked_by_request(
    prompt: Prompt, parameters: Mapping[str, Any], system: Sequence[BaseMessage]
) -> list[BaseMessage]:
    if not str(parameters.get("_type")).startswith("anthropic"):
        return _for_openai(prompt, parameters.get("model") or "")
    automatic = _marks_in([{**(parameters.get("model_kwargs") or {}), **parameters}])
    leading = _marks_in([*(parameters.get("tools") or ()), *(p for m in system for p in _parts(m))])
    if not automatic or len(leading) + 1 >= _MAX_BREAKPOINTS:
        return prompt.with_memory()
    return _for_anthropic(prompt, automatic[0])


def _for_anthropic(prompt: Prompt, mark: Mapping[str, Any]) -> list[BaseMessage]:
    messages = prompt.with_memory()
    conversation = (m for m in messages if not isinstance(m, SystemMessage))
    placed_by_hand = _marks_in(part for message in conversation for part in _parts(message))
    if not placed_by_hand and (position := _breakpoint_position(prompt)) is not None:
        marked = _with_mark(messages[position], _ANTHROPIC_MARK, mark)
        # The client drops the mark from LangChain's own format, whose plain text is the same.
        kept = {k: v for k, v in marked.response_metadata.items() if k != "output_version"}
        messages[position] = marked.model_copy(update={"response_metadata": kept})
    return messages


def _breakpoint_position(prompt: Prompt) -> int | None:
    """Return the end of the history, or the furthest point that still finds the last entry.

    The breakpoint of each earlier model call is worked out again, so no state is needed. After a
    very long turn, the breakpoint catches up over the following calls.
    """
    messages, end = prompt.messages, len(prompt.history)
    blocks = list(itertools.accumulate(map(_block_count, messages)))
    position, turn_start = None, 0
    for call, message in enumerate([*messages, None]):
        if isinstance(message, HumanMessage) and not isinstance(messages[call - 1], HumanMessage):
            turn_start = min(call, end)
        if message is None or isinstance(message, AIMessage):
            first = 0 if position is None else position + 1
            ahead = [n for n in range(first, turn_start) if _takes_mark(messages[n])]
            reach = blocks[-1] + 1 if position is None else blocks[position] + _LOOKBACK
            position = max([n for n in ahead if blocks[n] < reach] or ahead, default=position)
    return position


def _block_count(message: BaseMessage) -> int:
    calls = message.tool_calls if isinstance(message, AIMessage) else []
    kinds = [part.get("type") for part in _parts(message)]
    return len(calls) + sum(kind not in ("tool_use", "tool_call") for kind in kinds)


def _takes_mark(message: BaseMessage) -> bool:
    if isinstance(message, SystemMessage) or getattr(message, "tool_calls", None):
        return False
    parts = _parts(message)
    if message.response_metadata.get("output_version") == "v1" and not all(
        _is_text(part) and "annotations" not in part for part in parts
    ):
        return False
    return bool(parts) and _is_text(parts[-1])


def _for_openai(prompt: Prompt, model: str) -> list[BaseMessage]:
    """Only models that report cache writes take a breakpoint, and the others refuse one.

    An assistant's message cannot hold a breakpoint, so here the block follows the user's words.
    """
    writes = (
        count
        for answer in prompt.history
        if isinstance(answer, AIMessage)
        and answer.response_metadata.get("model_provider") == "openai"
        and _is_model(answer.response_metadata.get("model_name") or "", model)
        for name, count in _cache_usage(answer).items()
        if name.endswith("cache_creation")
    )
    carrier, messages = prompt.carrier, list(prompt.messages)
    if not any(writes) or carrier is None or not _takes_mark(messages[carrier]):
        return prompt.with_memory()
    for position in (*latest_request(prompt.history)[-1:], carrier):
        if _takes_mark(messages[position]):
            messages[position] = _with_mark(messages[position], _OPENAI_MARK, {"mode": "explicit"})
    memory = [text_part(f"\n\n{prompt.block}")] if prompt.block else []
    messages[carrier] = with_content(messages[carrier], [*_parts(messages[carrier]), *memory])
    return messages


def _is_model(reported: str, requested: str) -> bool:
    """An answer may name a snapshot of the model, such as `name-2026-01-31`."""
    return reported == requested or reported.startswith(f"{requested}-")


def _cache_usage(answer: AIMessage) -> dict[str, Any]:
    details = answer.usage_metadata.get("input_token_details", {}) if answer.usage_metadata else {}
    return {name: count for name, count in details.items() if name != "audio"}


def _parts(message: BaseMessage) -> list[dict[str, Any]]:
    content = [message.content] if isinstance(message.content, str) else message.content
    return [text_part(part) if isinstance(part, str) else part for part in content]


def _is_text(part: Mapping[str, Any]) -> bool:
    return part.get("type") == "text" and bool(part["text"].strip())


def _with_mark(message: BaseMessage, name: str, mark: Mapping[str, Any]) -> BaseMessage:
    *rest, last = _parts(message)
    return with_content(message, [*rest, {**last, name: dict(mark)}])


def _marks_in(parts: Iterable[object]) -> list[Mapping[str, Any]]:
    return [p[_ANTHROPIC_MARK] for p in parts if isinstance(p, Mapping) and p.get(_ANTHROPIC_MARK)]
