"""Reading an export, which may have been edited, cut off or written by anyone."""

import json
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from ...model import clock, filters, limits
from ...model.record import Record
from ...storage.backend import check_format
from ...storage.vectors import texts_at
from ..files import Document, InputError, blamed_on
from .exporting import EMBEDDER, FOOTER, HEADER, without_lease

_decode = msgspec.json.Decoder(Record).decode
_MAX_RECORD_BYTES = 6 * limits.MAX_VALUE_BYTES  # This fits a server's limit of 32 MB a request.


def is_export(value: object) -> bool:
    return isinstance(value, dict) and (HEADER in value or {"namespace", "stamp"} <= value.keys())


def read(document: Document, embedders: set[str]) -> Iterator[tuple[str, Record]]:
    """Each record with its place. Exports that were joined end to end count as one.

    The name of the embedder is added to `embedders`. A format 1 export has none.
    """
    place, count = document.name, None
    for place, value in document.json_items():
        if count is None:
            _check_header(value, place)
            if isinstance(value.get(EMBEDDER), str):
                embedders.add(value[EMBEDDER])
            count = 0
        elif isinstance(value, dict) and FOOTER in value:
            if value[FOOTER] != count:
                cause = f"the export had {value[FOOTER]!r:.20} records, and {count} are here."
                raise InputError(place, f"{cause} If that is meant, correct the number.")
            count = None
        else:
            with blamed_on(place):
                record = _record(value)
            count += 1
            yield place, record
    if count is not None or place == document.name:
        raise InputError(place, "the export is cut off, as its last line is missing. Export again.")


def _check_header(value: object, place: str) -> None:
    version = value.get(HEADER) if isinstance(value, dict) else None
    if not isinstance(version, int):
        raise InputError(place, f'an export begins with the line {{"{HEADER}":1}}. Export again.')
    check_format(version, place)


def _record(value: object) -> Record:
    text = json.dumps(value, ensure_ascii=False).encode()
    if len(text) > _MAX_RECORD_BYTES:
        raise ValueError(f"the record is over the limit of {_MAX_RECORD_BYTES:,} bytes.")
    try:
        record = _decode(text)
    except msgspec.DecodeError as error:
        raise ValueError(f"this is not a record of an export ({error}).") from error
    _check_texts(record)
    _check_json(record)
    _check_times(record)
    return without_lease(record)


def _check_texts(record: Record) -> None:
    limits.check_namespace(record.namespace)
    for name in ("key", "stamp", "speaker", "thread_id"):
        limits.check_key(getattr(record, name), name)
    for name in ("text", "reply", "comment"):
        limits.check_text(getattr(record, name) or "", name)
    if record.is_note and not record.text.strip():
        raise ValueError("the note has no text.")
    if record.kind == "ledger":
        raise ValueError("a ledger belongs to one store, and is not part of an export.")
    if record.kind == "erased" and record.job is None:
        raise ValueError("the erased record has no job, so nothing would ever remove it.")


def _check_json(record: Record) -> None:
    if record.kind == "item" and record.value is None:
        raise ValueError("the item has no value.")
    checks: dict[str, Callable[[Any], object]] = {
        "value": lambda value: limits.dump_json(value, "value"),
        "metadata": lambda value: limits.dump_json(value, "metadata"),
        "filter": filters.check,
    }
    for name, check in checks.items():
        if (text := getattr(record, name)) is not None:
            try:
                check(json.loads(text))
            except json.JSONDecodeError as error:
                raise ValueError(f"{name} does not hold JSON ({error.msg}).") from error
    if record.value and len(texts_at(record.value, record.paths)) > limits.MAX_INDEXED_TEXTS:
        raise ValueError(f"paths match more than {limits.MAX_INDEXED_TEXTS} parts of the value.")


def _check_times(record: Record) -> None:
    limits.check_ttl(record.ttl)
    times = [record.created, record.updated, record.at, record.expires or 0]
    times.append(record.valid_until or 0)
    times += [time for edit in record.edits for time in (edit.at, edit.undone_at or 0)]
    times += [support.at for support in record.supports]
    times += [record.job.queued, record.job.due] if record.job else []
    for time in times:
        try:
            clock.to_datetime(time, record.utc_offset)
        except (OverflowError, ValueError) as error:
            cause = f"the time {time} with utc_offset {record.utc_offset} is out of range."
            raise ValueError(cause) from error
