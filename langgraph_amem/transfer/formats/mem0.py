"""What mem0's `get_all` returns, from its library or its platform, saved as JSON."""

import unicodedata
from collections.abc import Iterator, Mapping, Sequence

from ...model.record import AGENT
from ..content import Fact, Fields, Found, LeftOut, first, label, listed, plain_names
from ..files import Document, InputError

_LISTS = ("results", "memories", "data")
_TEXT = ("memory", "text", "data", "content")
_KEPT = {"categories": "categories", "agentid": "agent_id", "appid": "app_id", "runid": "run_id"}
_OF_A_CHAT = {
    *("content", "message", "parts", "body", "speaker", "sender", "from"),
    *("messages", "chatmessages", "mapping", "history", "conversation", "conversations"),
}
_MAX_DEPTH = 6  # Enough for a list of pages for each user.


def is_dump(value: object, depth: int = 0) -> bool:
    """Whether the first thing in these lists and objects is one of mem0's memories."""
    fields = plain_names(value)
    if depth > _MAX_DEPTH or fields.keys() & _OF_A_CHAT:
        return False
    if "memory" in fields and not isinstance(fields["memory"], list | Mapping):
        return "text" not in fields or "hash" in fields
    if fields.get("results") == []:  # The first page, or the first user, may have no memories.
        return not _is_memory(fields)
    if fields.keys() & {"role", "type", "name"}:
        return False
    if _is_memory(fields):  # Early versions called the field "text".
        payload = {**plain_names(fields.get("metadata")), **fields}
        return "id" in fields and bool(payload.keys() & {"hash", "data"})
    inner = value.values() if isinstance(value, Mapping) else listed(value)[:_MAX_DEPTH]
    return any(is_dump(each, depth + 1) for each in inner if isinstance(each, list | Mapping))


def read_files(documents: Sequence[Document]) -> Iterator[Found]:
    for document in documents:
        for place, value in document.json_values():
            yield from read(value, place)


def read(value: object, place: str, user_id: str | None = None) -> Iterator[Found]:
    """Read a memory, a list or page of them, or an object that holds those under user ids."""
    fields = plain_names(value)
    name = next((name for name in _LISTS if isinstance(fields.get(name), list | Mapping)), None)
    if isinstance(value, list):
        for number, each in enumerate(value, 1):
            yield from read(each, f"{place}, item {number}", user_id)
    elif name and "memory" not in fields:
        yield from read(fields[name], place, label(fields, "userid") or user_id)
        yield from (LeftOut.RELATION for _ in listed(fields.get("relations")))
    elif "memory" in fields or _is_memory(fields):
        yield _fact(fields, place, user_id)
    elif isinstance(value, Mapping) and all(isinstance(v, list | Mapping) for v in value.values()):
        for owner, each in value.items():
            yield from read(each, f"{place}, {owner!r:.60}", str(owner))
    else:
        raise InputError(place, f'expected a mem0 object with "memory", not {value!r:.60}.')


def _is_memory(fields: Fields) -> bool:
    return any(isinstance(fields.get(name), str) for name in _TEXT)


def _fact(own: Fields, place: str, user_id: str | None) -> Found:
    metadata = own["metadata"] if isinstance(own.get("metadata"), Mapping) else {}
    fields = {**plain_names(metadata), **{name: v for name, v in own.items() if v is not None}}
    if not (text := label(own, *_TEXT)):
        return LeftOut.EMPTY
    id_, author = label(own, "id"), label(own, "attributedto", "role") or ""
    owner, actor = label(fields, "userid") or user_id, label(own, "actorid")
    # The platform keeps memories that it has superseded or merged, and returns them with the rest.
    successor, state = label(own, "replacedby"), label(own, "lifecyclestate") or "active"
    is_outdated = bool(successor) or state.lower() != "active"
    # The last update of such a memory is its replacement, which is not when it was said.
    times = ("createdat", "updatedat") if is_outdated else ("updatedat", "createdat")
    return Fact(
        place=place,
        text=unicodedata.normalize("NFC", text),
        key=id_ and f"mem0-{id_}",
        user_id=owner,
        speaker=AGENT if author.lower() == "assistant" else None if actor == owner else actor,
        time=first(fields, *times),
        valid_until=first(fields, "expirationdate"),
        replaced_by=successor and f"mem0-{successor}",
        is_outdated=is_outdated,
        metadata={**{kept: own[n] for n, kept in _KEPT.items() if own.get(n)}, **metadata},
    )
