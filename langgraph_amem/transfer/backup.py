"""Exports: JSON Lines with a header, the records as stored, and a closing count.

An export that is restored may have been edited, cut off or written by anyone.
"""

import functools
import json
import logging
import os
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import msgspec
from msgspec.structs import replace

from ..calls import in_thread
from ..model import clock, filters, limits
from ..model.record import FORMAT, Job, Namespace, Record
from ..provenance.revisions import stale_stamps, with_edit, with_link, with_support, with_tickets
from ..storage.backend import Where, check_format
from ..storage.reader import point_id
from ..storage.records import RecordUpdate
from ..storage.vectors import texts_at
from ..store.amem_store import AMemStore, internals_of
from ..store.internals import Internals
from ..worker.moves import unparked
from .files import Document, InputError, blamed_on
from .staging import ImportReport, Progress, Spool, Verdict, pages

_HEADER = "langgraph_amem_export"
_EMBEDDER = "embedder"
_FOOTER = "exported_records"
# These characters are legal in JSON, but terminals obey them and some tools split lines at them.
_UNSAFE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
Target = str | os.PathLike[str] | IO[bytes]

_decode = msgspec.json.Decoder(Record).decode
_MAX_RECORD_BYTES = 6 * limits.MAX_VALUE_BYTES  # This fits a server's limit of 32 MB a request.

log = logging.getLogger("langgraph_amem")


def export_store(
    store: AMemStore, file: Target, *, namespace: Namespace = (), progress: Progress | None = None
) -> int:
    """Write the store as UTF-8 JSON Lines, which `import_history` restores. Returns the count.

    Args:
        store: The store to export.
        file: A binary file, or a path, which is replaced only once the export is whole.
        namespace: Export only what is under this prefix, such as one user.
        progress: Called with the number of records done and their total.
    """
    internals, prefix = internals_of(store), limits.check_prefix(namespace)
    total, done = internals.reader.count(Where(prefix=prefix)), 0
    with _writing(file) as target:

        def write(record: Record) -> None:
            nonlocal done
            target.write(_line(record))
            done += 1
            if progress:
                progress(done, max(done, total))

        target.write(_line({_HEADER: FORMAT, _EMBEDDER: internals.reader.backend.profile.name}))
        visit_portable(store, prefix, write)
        if progress and done < total:
            progress(done, done)
        target.write(_line({_FOOTER: done}))
    return done


aexport_store = in_thread(export_store)


def visit_portable(store: AMemStore, prefix: Namespace, visit: Callable[[Record], object]) -> None:
    """Show `visit` each record that can move to another store. The worker's ledger cannot."""

    def visit_if_portable(record: Record) -> None:
        if record.kind != "ledger":
            visit(_without_lease(record))

    internals_of(store).visit(prefix, visit_if_portable)


def _without_lease(record: Record) -> Record:
    """The record without the claim of a worker or a move, which another store does not know."""
    record = unparked(record)
    job = record.job
    return replace(record, job=replace(job, owner="", due=0)) if job and job.owner else record


def _line(value: object) -> bytes:
    text = msgspec.json.encode(value).decode()
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text).encode() + b"\n"


@contextmanager
def _writing(file: Target) -> Iterator[IO[bytes]]:
    if not isinstance(file, str | os.PathLike):
        yield file
        return
    path = Path(file).expanduser()
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".amem-") as folder:
        draft = Path(folder) / path.name
        draft.touch(mode=0o600)
        with draft.open("wb") as target:
            yield target
            target.flush()
            os.fsync(target.fileno())
        draft.replace(path)


def is_export(value: object) -> bool:
    return isinstance(value, dict) and (_HEADER in value or {"namespace", "stamp"} <= value.keys())


def read_export(document: Document, embedders: set[str]) -> Iterator[tuple[str, Record]]:
    """Each record with its place. Exports that were joined end to end count as one.

    The name of the embedder is added to `embedders`. A format 1 export has none.
    """
    place, count = document.name, None
    for place, value in document.json_items():
        if count is None:
            _check_header(value, place)
            if isinstance(value.get(_EMBEDDER), str):
                embedders.add(value[_EMBEDDER])
            count = 0
        elif isinstance(value, dict) and _FOOTER in value:
            if value[_FOOTER] != count:
                cause = f"the export had {value[_FOOTER]!r:.20} records, and {count} are here."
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
    version = value.get(_HEADER) if isinstance(value, dict) else None
    if not isinstance(version, int):
        raise InputError(place, f'an export begins with the line {{"{_HEADER}":1}}. Export again.')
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
    return _without_lease(record)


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
    if record.kind == "learning":
        limits.check_namespace(record.into)
    if record.kind == "lesson" and not record.tickets:
        raise ValueError("the lesson has no tickets, so nothing would ever erase it.")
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
    times += [source.at for source in record.supports] + [each.at for each in record.tickets]
    times += [record.job.queued, record.job.due] if record.job else []
    for time in times:
        try:
            clock.to_datetime(time, record.utc_offset)
        except (OverflowError, ValueError) as error:
            cause = f"the time {time} with utc_offset {record.utc_offset} is out of range."
            raise ValueError(cause) from error


class Restoration:
    """The records of an export or of another store, checked and ready to put back."""

    def __init__(self) -> None:
        self._records: Spool[Record] = Spool()
        self.embedders: set[str] = set()

    def add(self, record: Record) -> None:
        if self._records.count((record.namespace, record.key)):
            raise ValueError(f"the key {record.key!r:.80} comes twice in its namespace.")
        # Pending work goes last, as a running worker must find the notes that it refers to.
        self._records.add(record, rank=record.job.queued + 1 if record.job else 0)

    def run(
        self,
        internals: Internals | None,
        *,
        dry_run: bool,
        use_llm: bool,
        progress: Progress | None,
    ) -> ImportReport:
        if internals:
            self._warn_of_another_embedder(internals.reader.backend.profile.name)
        counts: Counter[str] = Counter()
        for page in pages(self._records.read(), self._records.size, progress):
            counts.update(map(_verdict, _stored(internals, page), page))
            if internals and not dry_run:
                internals.restore(
                    [
                        RecordUpdate(r.namespace, r.key, functools.partial(_merged, new=r))
                        for r in page
                    ]
                )
        if internals and not dry_run:
            for page in pages(self._records.read(), self._records.size, None):
                internals.settle(page)
        return ImportReport(**counts, left_out={})

    def close(self) -> None:
        self._records.close()

    def _warn_of_another_embedder(self, own: str) -> None:
        # The name is never loaded: a file must not choose which service gets the users' text.
        for name in sorted(self.embedders - {own}):
            log.warning(
                "The export's store used the embedder %.200r, and this store uses %r, so recall "
                "may differ. To change it, run `langgraph-amem reindex --embeddings NAME`.",
                name,
                own,
            )


def _stored(internals: Internals | None, page: list[Record]) -> list[Record | None]:
    ids = [point_id(record.namespace, record.key) for record in page]
    found = internals.reader.stored(ids) if internals else {}
    return [found.get(id_) for id_ in ids]


def _verdict(old: Record | None, new: Record) -> Verdict:
    if old is None:
        return "added"
    if _merged(old, new) != old:
        return "updated"
    return "unchanged" if (old.stamp, old.value) == (new.stamp, new.value) else "conflicts"


def _merged(old: Record | None, new: Record) -> Record:
    """Of two memories under one key, the one written later stays."""
    if old is None:
        return new
    if old.stamp == new.stamp:
        return _united(old, new)
    if old.updated >= new.updated:
        return old
    if not (stale := stale_stamps(old)):
        return new
    job = new.job or Job("index", new.updated, use_llm=False)
    return replace(new, job=replace(job, stale=(*job.stale, *stale)))


def _united(old: Record, new: Record) -> Record:
    """Merge two states of one note. The later value stays, with the links and facts of both."""
    if old.kind == "lesson":  # Its tickets decide its words.
        held = {ticket.stamp for ticket in old.tickets}
        return with_tickets(old, [*old.tickets, *(t for t in new.tickets if t.stamp not in held)])
    record = replace(
        new if new.updated > old.updated else old,
        links=old.links,
        edits=old.edits,
        supports=old.supports,
        facts=tuple(dict.fromkeys((*old.facts, *new.facts))),
        outcome=old.outcome or new.outcome,
        comment=old.comment if old.outcome else new.comment,
        pinned=old.pinned,
        deep=old.deep or new.deep,
        evolved=old.evolved or new.evolved,
        job=old.job,
    )
    latest = max((edit.at for edit in old.edits), default=0)
    later = (edit for edit in new.edits if edit.at > latest or edit.winner)
    record = functools.reduce(with_edit, later, record)
    record = functools.reduce(with_support, new.supports, record)
    return functools.reduce(with_link, new.links, record)
