"""What is asked of recall, and what it returns."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from ..model.note import Note
from ..model.record import Namespace

TokenCounter = Callable[[str], int]
Reason = Literal["matched", "linked", "standing", "correction", "recent"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Request:
    namespace: Namespace
    query: str
    max_tokens: int
    count: TokenCounter
    now: datetime  # what "last week" counts from
    recent: Sequence[str] = ()  # the user's earlier messages that the model sees, oldest first
    exclude: Collection[str] = ()  # keys in `namespace` of notes that the model sees
    opens_thread: bool = False  # the query is a thread's first message
    shared: Sequence[Namespace] = ()
    filter: Mapping[str, Any] | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Hit:
    """A note in the block, and why. `via` is the key of the note that led to it."""

    note: Note
    score: float
    reason: Reason
    via: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Recall:
    """The block for the prompt, its size, and its notes, best first. Empty if none is relevant."""

    text: str = ""
    tokens: int = 0
    hits: tuple[Hit, ...] = ()
