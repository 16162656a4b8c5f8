"""LangGraph's `batch`.

Every operation is checked before any runs. Reads see the state from before the batch, and the
last put to a key wins.
"""

import itertools
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from langgraph.store.base import (
    GetOp,
    Item,
    ListNamespacesOp,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
)
from msgspec.structs import replace

from ..model import filters, limits
from ..model.clock import to_datetime
from ..model.errors import NoRoomError
from ..model.note import value_of
from ..model.record import Namespace, Record
from . import searching
from .building import expiry, item_record, redacted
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
        found = searching.search(engine.records, op)
        for record, _ in found if op.refresh_ttl else ():
            _refresh(engine, record)
        return [SearchItem(**_fields(record), score=score) for record, score in found]
    if isinstance(op, ListNamespacesOp):
        return searching.list_namespaces(engine.records, op)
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
