"""The jobs that wait in the store, and the leases on them."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ..model import clock
from ..model.record import Job, Namespace, Record, Stage, new_stamp
from ..storage import marks
from ..storage.backend import Between, Listing, Order, Where
from ..storage.marks import in_stage
from ..storage.reader import PAGE
from ..storage.records import Records, RecordUpdate
from . import tuning

WINDOW = 96  # The oldest jobs, among which threads are put together. That is four stretches.
_SAMPLE = 24  # With fewer jobs of a kind, listing them saves a request for their namespaces.
_OLDEST_FIRST = Order("queued")


def unembedded(namespace: Namespace | None = None) -> Where:
    return Where(namespace, marks=((marks.UNEMBEDDED,),))


def drafts(queued_before: int) -> Where:
    return Where(marks=in_stage("draft").marks, times=(Between("queued", high=queued_before),))


class Line(NamedTuple):
    """What waits in one namespace."""

    head: Record | None  # The oldest job that is to be evolved.
    window: list[Record]  # The oldest jobs that are to be indexed or evolved.
    unembedded: list[Record]  # The first record that lacks vectors, if one does.


class Queue:
    """Every claim includes a namespace's oldest job, whose lease keeps other processes out."""

    def __init__(self, records: Records) -> None:
        self._records = records
        self._leases = not records.backend.exclusive

    def oldest(self, *stages: Stage, namespace: Namespace | None = None) -> Record | None:
        found = self._records.first(in_stage(*stages, namespace=namespace), _OLDEST_FIRST)
        return found[0] if found else None

    def first(self, stage: Stage, namespace: Namespace, limit: int) -> list[Record]:
        return self._records.first(in_stage(stage, namespace=namespace), _OLDEST_FIRST, limit)

    def line(self, namespace: Namespace) -> Line:
        fetched = self._records.fetch(
            [
                Listing(in_stage("evolve", namespace=namespace), 1, _OLDEST_FIRST),
                Listing(in_stage("index", "evolve", namespace=namespace), WINDOW, _OLDEST_FIRST),
                Listing(unembedded(namespace), 1, Order("created")),
            ]
        )
        # The listings are not of one instant, so a job may have ended between two of them.
        heads, window, lacking = (list(fetched.found(ids).values()) for ids in fetched.scores)
        head = next((r for r in heads if r.job and r.job.stage == "evolve"), None)
        return Line(head, [record for record in window if record.job], lacking)

    def survey(
        self, tested: Sequence[Where], located: Sequence[Where]
    ) -> tuple[list[bool], list[list[Namespace]]]:
        """Whether any record passes each test, and the namespaces of each kind to locate."""
        listings = [*(Listing(w, 1) for w in tested), *(Listing(w, _SAMPLE) for w in located)]
        fetched = self._records.fetch(listings)
        return list(map(bool, fetched.scores[: len(tested)])), [
            self._records.namespaces(where)
            if len(ids) == _SAMPLE
            else list({record.namespace for record in fetched.found(ids).values()})
            for where, ids in zip(located, fetched.scores[len(tested) :], strict=True)
        ]

    def newest(self, stage: Stage) -> Record | None:
        found = self._records.first(in_stage(stage), Order("queued", descending=True))
        return found[0] if found else None

    def count(self, *stages: Stage) -> int:
        return self._records.backend.count(in_stage(*stages))

    def claim(self, wanted: Sequence[Record], stage: Stage) -> list[Record]:
        """Lease the jobs of these records, of which the first is the oldest.

        A stretch is leased whole or not at all. Of jobs to index, the first few will do.
        """
        if not self._leases:
            return list(wanted)
        # The owner names the claim and not the process, which may also claim a note's next stage.
        owner = new_stamp()

        def take(job: Job) -> Job:
            free = job.stage == stage and job.due <= clock.now()
            return _extended(replace(job, owner=owner)) if free else job

        claimed: list[Record] = []
        if stage == "index":
            won = [r for r in self.edit(wanted, take) if r.job and r.job.owner == owner]
            claimed = [r for r, meant in zip(won, wanted, strict=False) if r.ref == meant.ref]
            self.release(won[len(claimed) :])
            return claimed
        for some in (wanted[:1], wanted[1:]):
            won = [r for r in self.edit(some, take) if r.job and r.job.owner == owner]
            claimed += won
            if len(won) < len(some):
                self.release(claimed)
                return []
        return claimed

    def renew(self, claimed: Sequence[Record]) -> None:
        self._edit_own(claimed, _extended)

    def release(self, claimed: Sequence[Record]) -> None:
        self._edit_own(claimed, lambda job: replace(job, owner="", due=0))

    def requeue(self, stage: Stage, where: Where | None = None) -> list[Namespace]:
        """Start the jobs of a stage afresh, or some of them, and return the namespace of each."""

        def restart(old: Record | None) -> Record | None:
            return restarted(old) if old and old.job and old.job.stage == stage else old

        waiting = self._records.scan(where or in_stage(stage))
        found = iter([(record.namespace, record.key) for record in waiting])
        namespaces: list[Namespace] = []
        while page := list(itertools.islice(found, PAGE)):
            changed = self._records.change([RecordUpdate(*place, restart) for place in page])
            namespaces += [record.namespace for record in changed if record]
        return namespaces

    def edit(self, records: Sequence[Record], edit: Callable[[Job], Job]) -> list[Record]:
        """Edit the jobs of records in one namespace, and return those that are still there."""
        if not records:
            return []
        edits = [(record.ref, functools.partial(_with_job, edit)) for record in records]
        return list(filter(None, self._records.update_many(records[0].namespace, edits)))

    def _edit_own(self, claimed: Sequence[Record], edit: Callable[[Job], Job]) -> None:
        """Records are found by key and not by stamp, as what replaces a note inherits its lease."""
        owner = claimed and claimed[0].job and claimed[0].job.owner

        def if_own(old: Record | None) -> Record | None:
            return _with_job(edit, old) if old and old.job and old.job.owner == owner else old

        if owner:
            self._records.change([RecordUpdate(r.namespace, r.key, if_own) for r in claimed])


def job_of(record: Record) -> Job:
    """The job of a record that was found by its stage."""
    assert record.job is not None
    return record.job


def restarted(record: Record) -> Record:
    """A draft or a failed job, back at the first stage and in its old place in the line."""
    job = job_of(record)
    queued = record.created if job.stage == "failed" else job.queued
    fresh = replace(job, stage="index", queued=queued, due=0, owner="", attempts=0, error="")
    return replace(record, job=replace(fresh, part=""))


def _extended(job: Job) -> Job:
    return replace(job, due=clock.after(tuning.LEASE_SECONDS))


def _with_job(edit: Callable[[Job], Job], record: Record) -> Record:
    return replace(record, job=edit(record.job)) if record.job else record
