"""LangGraph's store operations.

Every operation of a batch is checked before any runs. Reads see the state from before the batch,
and the last put to a key wins.
"""

import bisect
import dataclasses
import heapq
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from langgraph.store.base import (
    GetOp,
    Item,
    ListNamespacesOp,
    MatchCondition,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
)
from msgspec.structs import replace

from ..model import clock, filters, limits
from ..model.clock import to_datetime
from ..model.errors import EmbedderDownError, NoRoomError
from ..model.note import value_of
from ..model.record import Namespace, Record
from ..recall.rank import rank
from ..storage.backend import Order, Search, Where
from ..storage.marks import required_marks
from ..storage.reader import NOTE_KINDS, PAGE, VISIBLE_KINDS
from ..storage.records import Records
from ..text.terms import Terms, query_terms
from ..text.words import clip
from .arguments import expiry, item_record, redacted
from .engine import Engine


def run(engine: Engine, ops: Iterable[Op]) -> list[Result]:
    given = list(itertools.islice(ops, limits.MAX_BATCH_OPS + 1))
    if len(given) > limits.MAX_BATCH_OPS:
        raise ValueError(f"A batch is limited to {limits.MAX_BATCH_OPS:,} operations. Split it.")
    checked = [_checked(op) for op in given]
    puts: dict[tuple[Namespace, str], Record | None] = {
        (op.namespace, op.key): None if op.value is None else item_record(op, engine.options)
        for op in checked
        if isinstance(op, PutOp)
    }
    results = [_read(engine, op) for op in checked]
    engine.intake.write([record for record in puts.values() if record])
    engine.eraser.erase([place for place, record in puts.items() if record is None])
    return results


def _checked(op: Op) -> Op:
    if isinstance(op, GetOp | PutOp):
        return op._replace(
            namespace=limits.check_prefix(op.namespace), key=limits.check_key(op.key)
        )
    if not isinstance(op, SearchOp | ListNamespacesOp):
        raise TypeError(f"A batch takes LangGraph's store operations, not {type(op).__name__}.")
    limits.check_count(op.limit, "limit")
    limits.check_count(op.offset, "offset")
    if isinstance(op, SearchOp):
        filters.check(op.filter or {})
        query = op.query and limits.check_text(op.query, "query")
        return op._replace(namespace_prefix=limits.check_prefix(op.namespace_prefix), query=query)
    if op.max_depth is not None:
        limits.check_count(op.max_depth, "max_depth")
    for condition in op.match_conditions or ():
        limits.check_prefix(condition.path)
        if condition.match_type not in ("prefix", "suffix"):
            raise ValueError(f'match_type is "prefix" or "suffix", not {condition.match_type!r}.')
    return op


def _read(engine: Engine, op: Op) -> Result:
    if isinstance(op, GetOp):
        record = engine.records.get(op.namespace, op.key)
        if record and op.refresh_ttl:
            _refresh(engine, record)
        return Item(**_fields(record)) if record else None
    if isinstance(op, SearchOp):
        if op.query:
            op = op._replace(query=redacted(op.query, "query", engine.options))
        found = search(engine.records, op)
        for record, _ in found if op.refresh_ttl else ():
            _refresh(engine, record)
        return [SearchItem(**_fields(record), score=score) for record, score in found]
    if isinstance(op, ListNamespacesOp):
        return list_namespaces(engine.records, op)
    return None


def _refresh(engine: Engine, record: Record) -> None:
    if record.ttl is not None:
        with suppress(NoRoomError):  # The read goes on, and the item keeps its earlier expiry.
            engine.records.update(
                record.namespace, record.ref, lambda old: replace(old, expires=expiry(old.ttl))
            )


def _fields(record: Record) -> dict[str, Any]:
    return {
        "namespace": record.namespace,
        "key": record.key,
        "value": value_of(record),
        "created_at": to_datetime(record.created),
        "updated_at": to_datetime(record.updated),
    }


Scored = tuple[Record, float | None]
_MAX_QUERY_CHARS = 2_000
_FIRST_DEPTH = 64
_FEWEST_CHECKED, _MOST_CHECKED = 8, 256  # One request asks about this many namespaces.


def search(records: Records, op: SearchOp) -> list[Scored]:
    narrowing, end = required_marks(op.filter or {}), op.offset + op.limit
    where = Where(prefix=op.namespace_prefix, kinds=VISIBLE_KINDS, marks=narrowing)
    found: Iterator[Scored]
    if op.query and op.query.strip():
        found = _by_relevance(records, where, clip(op.query, _MAX_QUERY_CHARS))
    else:
        latest = records.ordered(where, Order("updated", descending=True), min(end + 1, PAGE))
        found = ((record, None) for record in latest if record.is_live(clock.now()))
    if op.filter:
        found = (pair for pair in found if filters.matches(value_of(pair[0]), op.filter))
    return list(itertools.islice(found, op.offset, end))


def _by_relevance(records: Records, where: Where, query: str) -> Iterator[Scored]:
    """Notes as recall ranks them, merged with all else by cosine. No part depends on the page.

    While the embedder is down, notes are found by their keywords, and have no score.
    """
    notes = dataclasses.replace(where, kinds=NOTE_KINDS)
    try:
        vector = records.embedder.query(query).tolist()
    except EmbedderDownError:
        if records.backend.first(dataclasses.replace(where, kinds=("item",)), Order("updated"), 1):
            raise  # A plain item has no keywords, so it would be missed in silence.
        return ((note, None) for note in _by_keywords(records, notes, query))
    ranked = _ranked_notes(records, notes, query, vector)
    taken = {record.ref for record, _ in ranked}
    by_cosine = _by_score(records, "dense", vector, where)
    rest = (pair for pair in by_cosine if pair[0].ref not in taken)
    return heapq.merge(ranked, rest, key=lambda pair: -pair[1])


def _by_keywords(records: Records, where: Where, query: str) -> Iterator[Record]:
    ranked = {each.record.ref: each.record for each in rank(records, where, query, None)}
    yield from ranked.values()
    rest = _by_score(records, "terms", query_terms(query), where)
    yield from (note for note, _ in rest if note.ref not in ranked)


def _ranked_notes(
    records: Records, where: Where, query: str, vector: list[float]
) -> list[tuple[Record, float]]:
    """Notes in recall's order. The nth gets the nth best cosine, to merge with plain items."""
    candidates = rank(records, where, query, vector)
    if not candidates:
        return []
    [cosines] = records.backend.search([Search("dense", vector, where, len(candidates))])
    scores = list(cosines.values()) or [0.0]
    return [(c.record, scores[min(n, len(scores) - 1)]) for n, c in enumerate(candidates)]


def _by_score(
    records: Records, vector: str, query: list[float] | Terms, where: Where
) -> Iterator[tuple[Record, float]]:
    given: set[str] = set()
    depth, exhausted = _FIRST_DEPTH, not query
    while not exhausted:
        [scores] = records.backend.search([Search(vector, query, where, depth)])
        exhausted = len(scores) < depth
        # Ties at the edge wait for the next round, where all of them can be put in order.
        edge = -math.inf if exhausted else min(scores.values())
        fresh = [id_ for id_, score in scores.items() if score > edge and id_ not in given]
        fresh.sort(key=lambda id_: (-scores[id_], id_))
        given.update(fresh)
        for start in range(0, len(fresh), _FIRST_DEPTH):
            ids = fresh[start : start + _FIRST_DEPTH]
            found = records.read(ids)
            yield from ((found[id_], scores[id_]) for id_ in ids if id_ in found)
        depth *= 4


def list_namespaces(records: Records, op: ListNamespacesOp) -> list[Namespace]:
    """Walk the sorted names, and ask only about as many as the page needs whether they are live."""
    conditions, end = op.match_conditions or (), op.offset + op.limit
    prefix = next((c.path for c in conditions if c.match_type == "prefix"), ())
    literal = tuple(itertools.takewhile(lambda label: label != "*", prefix))
    names = records.backend.directory()
    at, stop = bisect.bisect_left(names, literal), _after(names, literal)
    listed: dict[Namespace, None] = {}
    while at < stop and len(listed) < end:
        size = min(max(end - len(listed), _FEWEST_CHECKED), _MOST_CHECKED)
        asked: list[Namespace] = []
        while at < stop and len(asked) < size:
            if names[at][: op.max_depth] in listed:
                at = _after(names, names[at][: op.max_depth])
                continue
            if all(_matches(names[at], condition) for condition in conditions):
                asked.append(names[at])
            at += 1
        live = Where(kinds=VISIBLE_KINDS, among=asked, live_at=clock.now())
        found = records.namespaces(live) if asked else []
        listed |= dict.fromkeys(name[: op.max_depth] for name in found)
    return list(listed)[op.offset : end]


def _after(names: Sequence[Namespace], prefix: Namespace) -> int:
    """The place that follows all the sorted names under a prefix."""
    return bisect.bisect_right(names, prefix, key=lambda name: name[: len(prefix)])


def _matches(namespace: Namespace, condition: MatchCondition) -> bool:
    size = len(condition.path)
    if size > len(namespace):
        return False
    labels = namespace[:size] if condition.match_type == "prefix" else namespace[-size:]
    return all(want in ("*", label) for want, label in zip(condition.path, labels, strict=False))
