"""Checking and redacting what callers give, and building records and requests from it."""

import dataclasses
import json
import uuid
from collections.abc import Collection, Mapping, Sequence, Set
from datetime import UTC, datetime
from typing import Any, Literal

from langgraph.store.base import PutOp
from msgspec.structs import replace

from .. import tracing
from ..model import clock, filters, limits
from ..model.note import Note, Step, note_of
from ..model.record import AGENT, Job, Namespace, Record, Ref, Stage, ToolUse, new_stamp
from ..provenance.walls import Walls
from ..recall.result import Request, TokenCounter
from ..recall.tokens import count_tokens
from ..storage.vectors import texts_at
from ..text.wishes import wishes_in
from ..text.words import clip
from .engine import Engine
from .options import Options


@dataclasses.dataclass(frozen=True, kw_only=True)
class Utterance:
    """The arguments of `remember`."""

    namespace: Namespace
    text: str
    reply: str | None = None
    speaker: str | None = None
    thread_id: str | None = None
    at: datetime | None = None
    key: str | None = None
    kind: Literal["episode", "fact"] = "episode"
    supersedes: Sequence[str] = ()
    ttl: float | None = None
    metadata: Mapping[str, Any] | None = None
    steps: Sequence[Step] = ()
    filter: Mapping[str, Any] | None = None
    own_metadata: Mapping[str, str] | None = None  # Memory's own ids, which `redact` would spoil.


def redacted(text: object, name: str, options: Options) -> str:
    checked = limits.check_text(text, name)
    if options.redact is None:
        return checked
    return limits.check_text(options.redact(checked), "What redact returns")


def write_note(engine: Engine, said: Utterance, *, draft: bool = False) -> Note:
    """Write one note. A draft belongs to a turn that is still running, and waits for it."""
    with tracing.span("remember", limits.check_namespace(said.namespace)) as span:
        record = note_record(engine, said, stage="draft" if draft else "index")
        if said.own_metadata:
            metadata = {**json.loads(record.metadata or "{}"), **said.own_metadata}
            record = replace(record, metadata=limits.dump_json(metadata, "metadata"))
        [record] = engine.intake.write([record])
        if said.supersedes:  # The new fact may have lost to one that was said later.
            record = engine.records.get(record.namespace, record.key) or record
        note = note_of(record)
        tracing.describe_note(span, note, with_text=engine.options.trace_text)
        return note


def note_record(
    engine: Engine, said: Utterance, *, stage: Stage = "index", use_llm: bool = True
) -> Record:
    options, now = engine.options, clock.now()
    namespace = limits.check_namespace(said.namespace)
    if said.kind not in ("episode", "fact"):
        raise ValueError(f'kind must be "episode" or "fact", not {said.kind!r}.')
    if said.at is not None and not isinstance(said.at, datetime):
        raise TypeError(f"at must be a datetime, not {type(said.at).__name__}.")
    if not limits.check_text(said.text, "text").strip():
        raise ValueError("text is empty, so there is nothing to remember.")
    offset = said.at and said.at.utcoffset()
    ttl = limits.check_ttl(options.default_ttl if said.ttl is None else said.ttl)
    speaker = said.speaker and limits.check_key(
        redacted(said.speaker, "speaker", options), "speaker"
    )
    metadata = said.metadata and limits.dump_json(said.metadata, "metadata", options.redact)
    text = redacted(said.text, "text", options)
    # Between two people, "never give up" is no wish for the assistant to heed.
    is_to_assistant = speaker in (None, "", "user") or (speaker != AGENT and bool(said.reply))
    note = Record(
        namespace,
        uuid.uuid4().hex if said.key is None else limits.check_key(said.key),
        new_stamp(),
        said.kind,
        created=now,
        updated=now,
        at=now if said.at is None else clock.to_micros(said.at),
        utc_offset=int(offset.total_seconds()) if offset else 0,
        ttl=ttl,
        expires=expiry(ttl),
        metadata=metadata or None,
        text=text,
        reply=None if said.reply is None else redacted(said.reply, "reply", options),
        speaker=speaker or None,
        thread_id=None if said.thread_id is None else limits.check_key(said.thread_id, "thread_id"),
        steps=_tool_uses(said.steps, options),
        standing=said.kind == "fact" or (is_to_assistant and bool(wishes_in(text))),
        filter=filters.canonical(said.filter, options.redact),
    )
    supersedes = _superseded(engine, note, said)
    return replace(note, job=Job(stage, now, use_llm=use_llm, supersedes=supersedes))


def _superseded(engine: Engine, note: Record, said: Utterance) -> tuple[Ref, ...]:
    namespace = note.namespace
    keys = [said.supersedes] if isinstance(said.supersedes, str) else list(said.supersedes)
    if keys and said.kind != "fact":
        raise ValueError('Only a fact can supersede another. Pass kind="fact".')
    refs = []
    for key in keys:
        old = engine.records.get(namespace, limits.check_key(key))
        if old is None or old.kind != "fact":
            raise ValueError(f"supersedes names {key!r}, which is not a fact in {namespace}.")
        if note.filter and not Walls().together(note, old):
            raise ValueError(
                f"supersedes names {key!r}, which the filter keeps apart from this fact. Give the "
                "new fact the metadata of the old one, or leave out filter= to replace it anyway."
            )
        refs += [old.ref] if key != said.key else []
    return tuple(refs)


def _tool_uses(steps: Sequence[Step], options: Options) -> tuple[ToolUse, ...]:
    def bounded(text: str) -> str:
        # Redact before the cut, which could leave half a secret that no pattern finds.
        whole = redacted(text[: limits.MAX_TEXT_CHARS], "A step's field", options)
        return clip(whole, limits.MAX_STEP_CHARS)

    if not all(isinstance(step, Step) for step in steps):
        raise TypeError("steps must be langgraph_amem.Step objects.")
    half = limits.MAX_STEPS // 2  # The first and last calls show how it began and ended.
    kept = steps if len(steps) <= limits.MAX_STEPS else [*steps[:half], *steps[-half:]]
    return tuple(
        ToolUse(bounded(s.tool), bounded(s.arguments), bounded(s.result), bool(s.failed))
        for s in kept
    )


def item_record(op: PutOp, options: Options) -> Record:
    """An item under the note label becomes a note, if it has text to index."""
    namespace, now = limits.check_namespace(op.namespace), clock.now()
    value = limits.dump_json(op.value, "The value", options.redact)
    is_note = options.note_label in namespace
    paths = _paths(op, options, is_note)
    texts = texts_at(value, paths)
    if len(texts) > limits.MAX_INDEXED_TEXTS:
        raise ValueError(
            f"index matches {len(texts)} parts of the value; the limit is "
            f"{limits.MAX_INDEXED_TEXTS}. Index the list as a whole, or split the item."
        )
    ttl = limits.check_ttl(op.ttl)
    item = Record(namespace, limits.check_key(op.key), new_stamp(), "item", now, now, now)
    item = replace(item, value=value, paths=paths, ttl=ttl, expires=expiry(ttl))
    if not (is_note and texts):
        return item
    text = limits.check_text("\n".join(texts), "A note's text")
    return replace(item, kind="episode", text=text, job=Job("index", now))


def _paths(op: PutOp, options: Options, is_note: bool) -> tuple[str, ...]:
    if op.index is False:
        return ()
    paths = options.fields if op.index is None else op.index
    if paths is None:
        return ("content",) if is_note and (op.value or {}).get("content") else ("$",)
    if not isinstance(paths, list | tuple) or not all(isinstance(path, str) for path in paths):
        raise TypeError(f"index must be a list of paths, False or None, not {paths!r:.80}.")
    return tuple(paths)


def expiry(ttl: float | None) -> int | None:
    return None if ttl is None else clock.after(ttl * 60)


DEFAULT_MAX_TOKENS = 1_500


def recall_request(
    options: Options,
    namespace: Namespace,
    query: str,
    *,
    max_tokens: int = DEFAULT_MAX_TOKENS,
    token_counter: TokenCounter | None = None,
    recent: Sequence[str] = (),
    exclude: Collection[str] = (),
    shared: Sequence[Namespace] = (),
    now: datetime | None = None,
    filter: Mapping[str, Any] | None = None,
) -> Request:
    if isinstance(recent, str) or isinstance(exclude, str):
        raise TypeError("recent and exclude each take a list of strings, not one string.")
    if now is not None and not isinstance(now, datetime):
        raise TypeError(f"now must be a datetime, not {type(now).__name__}.")
    if filter is not None:
        filters.check(filter)
    own = limits.check_namespace(namespace)
    return Request(
        namespace=own,
        query=redacted(query, "query", options),
        max_tokens=limits.check_count(max_tokens, "max_tokens"),
        count=token_counter or count_tokens,
        now=now if now and now.tzinfo else (now or datetime.now(UTC)).replace(tzinfo=UTC),
        recent=[redacted(message, "A recent message", options) for message in recent],
        exclude=exclude if isinstance(exclude, Set) else frozenset(exclude),
        opens_thread=not (recent or exclude),
        shared=[n for n in dict.fromkeys(map(limits.check_namespace, shared)) if n != own],
        filter=filter,
    )
