"""Tokens in a point's one `marks` index, by which records are found again.

A single array serves every look-up, as Qdrant Cloud refuses filters on unindexed keys and
limits the number of indexes. User text is hashed, so it never reaches a filter. A mark
has at most 15 bytes, which Qdrant holds without a separate allocation.
"""

import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

from ..model.filters import OPERATORS
from ..model.note import value_of
from ..model.record import Namespace, Record, Stage
from .backend import Where

STANDING = "standing"  # The note is shown whatever the query.
PINNED = "pinned"
UNEMBEDDED = "unembedded"  # Some of its vectors are still to be made.
FLUSHED = "flushed"  # Another process waits for its job.
BEREFT = "bereft"  # It waits for the LLM to write again what an erasure took.
FILTERED = "filtered"  # It was said under a filter.
LARGE = "large"  # Reading it takes long enough to keep it out of a crowded call.
MANY_VALUES = "values"  # The item has too many values to list, so it passes every look-up.
PENDING: tuple[Stage, ...] = ("draft", "index", "evolve")
_MAX_NARROWING = 4
_MAX_CHOICES = 256
_MAX_VALUE_MARKS = 32
_MAX_MARKED_CHARS = 128
# Each distinct mark costs memory, and these differ in every note but are seldom filtered on.
_UNMARKED_PATHS = ("content", "reply", "at")


def stage(name: Stage) -> str:
    return f"stage:{name}"


def in_stage(*stages: Stage, namespace: Namespace | None = None) -> Where:
    return Where(namespace, marks=(tuple(map(stage, stages)),))


def mention(stamp: str) -> str:
    return f"m{stamp[:14]}"


def thread(thread_id: str) -> str:
    return f"t{_digest(thread_id)}"


def learning(stamp: str) -> str:
    """The learning record with this stamp, which a lesson names without its namespace."""
    return f"l{stamp[:14]}"


def unanswered(key: str) -> str:
    """A turn that called a tool and has no reply yet, which may be resumed."""
    return f"u{_digest(key)}"


def value(path: str, scalar: object) -> str | None:
    """The mark of "`path` equals `scalar`", where there is one."""
    if path in _UNMARKED_PATHS:
        return None
    if isinstance(scalar, float) and scalar.is_integer():
        scalar = int(scalar)
    if isinstance(scalar, str):
        return f"v{_digest(f'{path}=s{scalar}')}" if len(scalar) <= _MAX_MARKED_CHARS else None
    if scalar is None or isinstance(scalar, int | float):
        return f"v{_digest(f'{path}=n{scalar}')}"
    return None


def marks_of(record: Record) -> list[str]:
    marks = [mention(stamp) for stamp in record.mentions()]
    if record.bereft and record.job:
        marks.append(BEREFT)
    if record.filter:
        marks.append(FILTERED)
    if record.unembedded:
        marks.append(UNEMBEDDED)
    if record.kind == "learning":
        marks.append(learning(record.stamp))
    if record.job:
        marks.append(stage(record.job.stage))
    if record.job and record.job.flushed:
        marks.append(FLUSHED)
    if record.thread_id is not None and record.kind == "episode":
        marks.append(thread(record.thread_id))
        if record.reply is None and (record.steps or (record.job and record.job.stage == "draft")):
            marks.append(unanswered(record.key))
    if (record.pinned or record.standing) and not record.superseded_by:
        marks.append(PINNED if record.pinned else STANDING)
    if record.kind == "lesson":  # A filter on metadata, a thread or a speaker lets it through.
        marks.append(MANY_VALUES)
    elif record.kind != "erased":
        values = list(_value_marks(value_of(record), ""))
        marks += values if len(values) <= _MAX_VALUE_MARKS else [MANY_VALUES]
    return marks


def required_marks(wanted: Mapping[str, Any]) -> tuple[tuple[str, ...], ...]:
    """The part of a filter that the index can apply. A match has one mark from each group."""
    return tuple((*group, MANY_VALUES) for group in _choices(wanted, ""))[:_MAX_NARROWING]


def _choices(wanted: Mapping[str, Any], path: str) -> Iterator[list[str]]:
    for name, condition in wanted.items():
        if name == "$in":
            if len(condition) > _MAX_CHOICES or None in condition:  # A missing field has no mark.
                continue
            found = [value(path[:-1], each) for each in condition]
        elif name == "$eq":
            found = [value(path[:-1], condition)]
        elif name in OPERATORS:
            continue
        elif isinstance(condition, Mapping):
            yield from _choices(condition, f"{path}{name}.")
            continue
        else:
            found = [value(path + name, condition)]
        if all(found):
            yield list(filter(None, found))


def _value_marks(fields: Mapping[str, Any], prefix: str) -> Iterator[str]:
    for name, field in fields.items():
        if isinstance(field, dict):
            yield from _value_marks(field, f"{prefix}{name}.")
        elif mark := value(prefix + name, field):
            yield mark


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode("utf-8", "surrogatepass"), digest_size=7).hexdigest()
