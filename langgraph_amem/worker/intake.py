"""Storing new records, and starting the work that each one needs."""

import itertools
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from ..evolution.stretch import is_unseen, wants_llm
from ..model import clock
from ..model.record import Job, Namespace, Record
from ..provenance.erasure import Eraser
from ..provenance.revisions import stale_stamps
from ..provenance.walls import Walls
from ..storage.backend import Order, Where
from ..storage.reader import NOTE_KINDS, PAGE, Reader
from ..storage.records import Records, RecordUpdate
from .jobs import Jobs
from .queue import job_of, restarted
from .worker import Worker

_MAX_STALE = 4


class Intake:
    def __init__(self, records: Records, eraser: Eraser, jobs: Jobs, worker: Worker) -> None:
        self._records, self._eraser, self._jobs, self._worker = records, eraser, jobs, worker

    def write(self, new: Sequence[Record]) -> list[Record]:
        """Store records with distinct keys, and clear what was derived from those they replace."""
        written: list[Record] = []
        finished: set[str] = set()
        for start in range(0, len(new), PAGE):
            page = new[start : start + PAGE]
            with self._worker.filling(record.namespace for record in page if len(new) > 1):
                updates = [_overwrite(each, finished, is_alone=len(new) == 1) for each in page]
                stored = self._records.change(updates)
            written += [result or record for result, record in zip(stored, page, strict=True)]
        for record in written:
            if record.job:
                self._worker.notify(record.namespace, record.job.stage)
                if record.stamp not in finished:
                    self._eraser.clear_replaced(record)
                self._jobs.settle_stated(record)
                if len(record.job.stale) > _MAX_STALE:
                    self._drop_stale(record, record.job.stale[:-1])
        return written

    def queue_unseen(self, prefix: Namespace, *, redo: bool = False) -> int:
        """Queue the notes that no LLM has seen, and return how many were not queued already."""
        count = 0
        for namespace in self._records.namespaces(Where(prefix=prefix, kinds=NOTE_KINDS)):
            notes = unseen(self._records, namespace, redo=redo)
            idle = (note for note in notes if not _awaits_llm(note))
            with self._worker.filling([namespace]):
                while page := [(note.ref, _for_llm) for note in itertools.islice(idle, PAGE)]:
                    count += sum(map(bool, self._records.update_many(namespace, page)))
            self._worker.notify(namespace, "index")
            self._worker.notify(namespace, "evolve")
        return count

    def _drop_stale(self, record: Record, stamps: tuple[str, ...]) -> None:
        """Shorten the list of replaced notes, which grows if a key is rewritten very often."""

        def drop(old: Record) -> Record:
            if old.job is None or old.job.owner:  # Another process may yet write their traces.
                return old
            stale = tuple(stamp for stamp in old.job.stale if stamp not in stamps)
            return replace(old, job=replace(old.job, stale=stale))

        self._eraser.gate.wait(record.namespace)
        self._eraser.clear_replaced(record)
        self._records.update(record.namespace, record.ref, drop)


def unseen(reader: Reader, namespace: Namespace, *, redo: bool = False) -> Iterator[Record]:
    """The notes that an LLM would read and, unless `redo`, none has, in the order written."""
    wanted = wants_llm if redo else is_unseen
    notes = reader.ordered(Where(namespace, kinds=NOTE_KINDS), Order("created"))
    return (note for note in notes if note.is_live(clock.now()) and wanted(note))


def _awaits_llm(note: Record) -> bool:
    return note.job is not None and note.job.use_llm and note.job.stage != "failed"


def _for_llm(note: Record) -> Record:
    """The note takes the place in the line that it had when it was written."""
    if note.job is None:
        return replace(note, job=Job("evolve", note.created))
    job = job_of(restarted(note) if note.job.stage == "failed" else note)
    return replace(note, job=replace(job, use_llm=True))


def _overwrite(new: Record, finished: set[str], *, is_alone: bool) -> RecordUpdate:
    """`finished` gets the stamp of a note that only completes a draft, and so erases no words."""

    def apply(old: Record | None) -> Record:
        finished.discard(new.stamp)
        if old is None:
            return new
        if old.stamp == new.stamp:
            return old
        live = old.is_live(clock.now())
        is_same = _content(old) == _content(new) and Walls().together(old, new)
        if live and is_same and not (new.job and new.job.supersedes):
            return _refreshed(old, new)
        if live and old.job and old.job.stage == "draft" and _completes(new, old):
            finished.add(new.stamp)
        job = new.job
        if stale := stale_stamps(old):
            job = replace(job or Job("index", new.updated), stale=stale)
            if old.job and old.job.owner:  # The lease stays, as its worker may yet write a trace.
                job = replace(job, owner=old.job.owner, due=old.job.due)
        if not live:
            return replace(new, job=job)
        return replace(new, job=job, created=old.created, pinned=old.pinned and new.is_note)

    return RecordUpdate(new.namespace, new.key, apply, is_new=is_alone and new.value is None)


def _completes(new: Record, draft: Record) -> bool:
    keeps_steps = new.steps[: len(draft.steps)] == draft.steps
    return new.text == draft.text and draft.reply is None and keeps_steps


def _content(record: Record) -> object:
    return record.kind, record.text, record.reply, record.speaker, record.thread_id, record.steps


def _refreshed(old: Record, new: Record) -> Record:
    """Writing the same text again keeps the note's links, revisions and facts."""
    job = old.job
    if job and job.stage == "draft" and new.job:
        job = replace(new.job, stale=job.stale)
    return replace(
        old,
        at=old.at if new.at == new.created else new.at,
        utc_offset=old.utc_offset if new.at == new.created else new.utc_offset,
        updated=new.updated,
        value=new.value,
        paths=new.paths,
        metadata=new.metadata,
        filter=new.filter,
        ttl=new.ttl,
        expires=new.expires,
        job=job,
    )
