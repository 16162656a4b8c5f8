"""The messages that the model is given: trimmed history, and memory on the latest request."""

import json
from collections.abc import Sequence

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage

from ..recall.result import TokenCounter
from .turn import is_from_user, latest_request

_MESSAGE_OVERHEAD = 4  # tokens for a message's role and separators


def trimmed(messages: Sequence[BaseMessage], limit: int, count: TokenCounter) -> list[BaseMessage]:
    """The latest whole turns that fit, so no tool call loses its result.

    The current turn is kept whatever its size, and so are leading system messages.
    """
    lead = next((n for n, m in enumerate(messages) if not isinstance(m, SystemMessage)), 0)
    start = max(lead, latest_request(messages).start)
    used = sum(_size(message, count) for message in (*messages[:lead], *messages[start:]))
    for position in reversed(range(lead, start)):
        used += _size(messages[position], count)
        if used > limit:
            break
        opens_turn = position == lead or not is_from_user(messages[position - 1])
        if isinstance(messages[position], HumanMessage) and opens_turn:
            start = position
    return [*messages[:lead], *messages[start:]]


def _size(message: BaseMessage, count: TokenCounter) -> int:
    calls = message.tool_calls if isinstance(message, AIMessage) else []
    called = "".join(call["name"] + json.dumps(call["args"], default=str) for call in calls)
    return _MESSAGE_OVERHEAD + count(message.text + called)


def with_memory(messages: Sequence[BaseMessage], block: str) -> list[BaseMessage]:
    """Put the block in a same-id copy of the latest user message.

    Some providers refuse or drop a late system message, and changing the first one would
    defeat prompt caching.
    """
    result = list(messages)
    humans = [n for n, message in enumerate(messages) if isinstance(message, HumanMessage)]
    if block and humans:
        position = (latest_request(messages) or humans)[-1]  # or the summary that replaced it
        content = messages[position].content
        if isinstance(content, str):
            content = f"{block}\n\n{content}"
        else:
            content = [{"type": "text", "text": f"{block}\n\n"}, *content]
        result[position] = messages[position].model_copy(update={"content": content})
    return result
