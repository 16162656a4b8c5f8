"""Notes as applications see them."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from . import limits
from .clock import to_datetime
from .record import Change, Descriptors, Namespace, Outcome, Record


@dataclass(frozen=True, slots=True)
class Step:
    """One tool call of an episode. With `failed`, `result` is the error."""

    tool: str
    arguments: str = ""
    result: str = ""
    failed: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Source:
    """An episode that a fact came from, and the user's words in it.

    For a lesson it is a ticket: a random key that leads nowhere, and the lesson in that ticket.
    """

    key: str
    quote: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Note:
    """An episode (what happened), a fact (what is true), a thread's digest, or a shared lesson.

    Attributes:
        text: What the speaker said, or the fact or digest as it was written.
        at: When it was said. For a fact that was repeated, the latest time.
        links: The keys of the notes that it is linked to.
        facts: For an episode, the keys of the facts that it states.
        sources: For an inferred fact or a digest, the episodes that it rests on. For a lesson,
            its tickets.
        superseded_by: For a fact that no longer holds, the key of the one that replaced it.
        standing: Whether this fact is shown whatever the query.
        valid_until: When a fact that was meant for a limited time stops holding.
        summary: The LLM's short restatement of the note.
        situations: Later requests for which the LLM expects the note to matter.
    """

    key: str
    namespace: Namespace
    kind: Literal["episode", "fact", "digest", "lesson"]
    text: str
    reply: str | None
    speaker: str | None
    thread_id: str | None
    at: datetime
    expires_at: datetime | None
    metadata: dict[str, Any]
    keywords: tuple[str, ...]
    tags: tuple[str, ...]
    context: str
    links: tuple[str, ...]
    steps: tuple[Step, ...]
    outcome: Outcome | None
    comment: str | None
    pinned: bool
    facts: tuple[str, ...]
    subject: str | None
    sources: tuple[Source, ...]
    superseded_by: str | None
    standing: bool = False
    valid_until: datetime | None = None
    summary: str = ""
    situations: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Revision:
    """One change to a note, with the descriptors as they stood after it.

    A note keeps 12 revisions. A gap in the numbers shows where others were dropped or erased.
    """

    number: int
    at: datetime
    change: Change
    caused_by: str | None
    keywords: tuple[str, ...]
    tags: tuple[str, ...]
    context: str
    superseded_by: str | None
    undone_at: datetime | None


def note_of(record: Record) -> Note:
    descriptors, winner, end = record.descriptors, record.superseded_by, record.valid_until
    return Note(
        key=record.key,
        namespace=record.namespace,
        kind=record.kind if record.kind in ("fact", "digest", "lesson") else "episode",
        text=record.text,
        reply=record.reply,
        speaker=record.speaker,
        thread_id=record.thread_id,
        at=to_datetime(record.said_at, record.utc_offset),
        expires_at=None if record.expires is None else to_datetime(record.expires),
        metadata=limits.load_json(record.metadata) if record.metadata else {},
        keywords=descriptors.keywords,
        tags=descriptors.tags,
        context=descriptors.context,
        links=tuple([link.to.key for link in record.links]),
        steps=tuple([Step(s.tool, s.arguments, s.result, s.failed) for s in record.steps]),
        outcome=record.outcome,
        comment=record.comment,
        pinned=record.pinned,
        facts=tuple([fact.key for fact in record.facts]),
        subject=record.subject or None,
        sources=(
            *[Source(key=s.episode.key, quote=s.quote) for s in record.supports],
            *[Source(key=ticket.stamp, quote=ticket.text) for ticket in record.tickets],
        ),
        superseded_by=winner.key if winner else None,
        standing=record.standing,
        valid_until=None if end is None else to_datetime(end, record.utc_offset),
        summary=descriptors.summary,
        situations=descriptors.situations,
    )


def revisions_of(record: Record) -> list[Revision]:
    revisions, descriptors = [], Descriptors()
    for edit in record.edits:
        shown = edit.descriptors or descriptors
        if edit.undone_at is None:
            descriptors = shown
        revisions.append(
            Revision(
                number=edit.number,
                at=to_datetime(edit.at),
                change=edit.change,
                caused_by=edit.cause.key if edit.cause else None,
                keywords=shown.keywords,
                tags=shown.tags,
                context=shown.context,
                superseded_by=edit.winner.key if edit.winner else None,
                undone_at=None if edit.undone_at is None else to_datetime(edit.undone_at),
            )
        )
    return revisions


def value_of(record: Record) -> dict[str, Any]:
    """What `get` and `search` return: the value as it was put, or a view of a remembered note."""
    if record.value is not None:
        value: dict[str, Any] = limits.load_json(record.value)
        return value
    winner = record.superseded_by
    optional = {
        "reply": record.reply,
        "speaker": record.speaker,
        "thread_id": record.thread_id,
        "metadata": limits.load_json(record.metadata) if record.metadata else None,
        "superseded_by": winner.key if winner else None,
    }
    return {
        "content": record.text,
        "kind": record.kind,
        "at": to_datetime(record.at, record.utc_offset).isoformat(),
        **{name: field for name, field in optional.items() if field is not None},
    }
