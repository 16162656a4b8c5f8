"""Which notes of a namespace the LLM reads next, and when.

Waiting notes are cut into stretches from the oldest on. A stretch is due when it is full, when all
its threads are idle, or at `flush`. Where it is cut therefore depends on the notes, and not on how
fast they were written or indexed.
"""

import dataclasses
import heapq
import itertools
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from msgspec.structs import replace

from ..evolution.stretch import STRETCH_NOTES, Estimate, estimate, next_stretch, strand, wants_llm
from ..model import clock
from ..model.record import Namespace, Record
from ..storage import marks
from ..storage.backend import Between, Order
from ..storage.marks import in_stage
from ..storage.reader import PAGE
from ..storage.records import Records
from . import tuning
from .queue import WINDOW, Queue, job_of

_WRITE_MICROS = 30 * clock.SECOND  # A write in progress has a time up to this much earlier.
_OLDEST_FIRST = Order("queued")
_MAX_SCANNED = 4 * PAGE  # Notes with no thread have no mark, so they are looked for one by one.


class Stretch(NamedTuple):
    notes: list[Record]
    due: int


def needs_call(record: Record) -> bool:
    """Whether a job still has to ask the LLM. The others run alone, and wait for nothing."""
    job = job_of(record)
    return job.use_llm and job.plan is None and record.is_live(clock.now()) and wants_llm(record)


class Stretches:
    def __init__(self, records: Records, queue: Queue, evolve_after: float) -> None:
        self._records, self._queue = records, queue
        self._idle = int(evolve_after * clock.SECOND)
        self._lock = threading.Lock()
        self._flushes = 0
        self._flushed_until = 0
        self._announced_until = 0
        self._fillers: Counter[Namespace] = Counter()
        self._filled_at: dict[Namespace, int] = {}

    def next(self, head: Record, window: list[Record]) -> Stretch:
        """The stretch to evolve next in the namespace whose oldest job is `head`.

        While the head's threads are still talking, others that have gone idle may go first.
        """
        if not needs_call(head):
            return Stretch([head], job_of(head).due)
        waiting = [head, *(note for note in window if note.ref != head.ref and needs_call(note))]
        stretches: list[Stretch] = []
        while waiting:
            stretch = self._first_of(waiting, is_head=not stretches, is_all=len(window) < WINDOW)
            if any(job_of(note).stage == "index" for note in stretch.notes):
                return stretch._replace(due=clock.after(tuning.POLL_SECONDS))  # Indexing wakes it.
            if stretch.due <= clock.now():
                return stretch
            stretches.append(stretch)
            passed = set(map(strand, stretch.notes))
            waiting = [note for note in waiting if strand(note) not in passed]
        return min(stretches, key=lambda stretch: stretch.due)

    @contextmanager
    def flushing(self) -> Iterator[None]:
        """Nothing that is queued before this block ends waits for its thread to be idle."""
        with self._lock:
            self._flushes += 1
        try:
            yield
        finally:
            with self._lock:
                self._flushed_until = clock.now()
                self._flushes -= 1

    def announce_flush(self) -> None:
        """Tell the workers of other processes, by flagging the last note of each thread."""
        now, since = clock.now(), Between("queued", low=self._announced_until)
        where = dataclasses.replace(in_stage("index", "evolve"), times=(since,))
        waiting = filter(needs_call, self._records.ordered(where, _OLDEST_FIRST))
        last: dict[Namespace, dict[object, Record]] = {}
        for note in waiting:
            last.setdefault(note.namespace, {})[strand(note)] = note
        for notes in last.values():
            unflagged = [note for note in notes.values() if not job_of(note).flushed]
            self._queue.edit(unflagged, lambda job: replace(job, flushed=True))
        self._announced_until = now - _WRITE_MICROS

    @contextmanager
    def filling(self, namespaces: Iterable[Namespace]) -> Iterator[None]:
        """Keep threads from looking idle while a slow import writes one page after another."""
        filled = Counter(set(namespaces))
        with self._lock:
            self._fillers += filled
        try:
            yield
        finally:
            with self._lock:
                now = clock.now()
                recent = {name: at for name, at in self._filled_at.items() if at > now - self._idle}
                self._filled_at = recent | dict.fromkeys(filled, now)
                self._fillers -= filled

    def _first_of(self, waiting: list[Record], *, is_head: bool, is_all: bool) -> Stretch:
        first, job = waiting[0], job_of(waiting[0])
        own = [note for note in waiting if strand(note) == strand(first)]
        if not is_all and len(own) < STRETCH_NOTES:
            own = list(itertools.islice(self._thread_from(first), STRETCH_NOTES)) or own
        # A stretch that has been split keeps to its part.
        same_part = list(itertools.takewhile(lambda note: job_of(note).part == job.part, own))
        others = (n for n in waiting if strand(n) != strand(first) and job_of(n).part == job.part)
        notes = next_stretch([*(same_part or [first]), *others])
        notes.sort(key=lambda note: (note.ref != first.ref, job_of(note).queued))
        jobs = [job_of(note) for note in notes]
        is_full = len(notes) < len(own) or len(notes) == STRETCH_NOTES
        is_flushed = self._flushes or jobs[-1].queued <= self._flushed_until
        asked_for = job.part or job.attempts or is_flushed or any(each.flushed for each in jobs)
        # Only the head goes as soon as it is full, which keeps the threads of an import in order.
        due = 0 if asked_for or (is_full and is_head) else self._idle_at(notes[-1])
        return Stretch(notes, max(due, *(each.due for each in jobs)))

    def _idle_at(self, last: Record) -> int:
        if self._fillers[last.namespace]:
            return clock.after(tuning.TICK_SECONDS)
        return max(job_of(last).queued, self._filled_at.get(last.namespace, 0)) + self._idle

    def _thread_from(self, first: Record) -> Iterator[Record]:
        """The notes of a thread that wait for the LLM or soon will, oldest first."""
        pending = dataclasses.replace(
            in_stage("index", "evolve", namespace=first.namespace),
            times=(Between("queued", low=job_of(first).queued),),
        )
        sources = [pending]
        if first.thread_id is not None:  # Only episodes carry the thread's mark.
            marked = (*pending.marks, (marks.thread(first.thread_id),))
            sources = [
                dataclasses.replace(pending, kinds=("episode",), marks=marked),
                dataclasses.replace(pending, kinds=("fact",)),
            ]
        ordered = (
            self._records.ordered(where, _OLDEST_FIRST, 2 * STRETCH_NOTES) for where in sources
        )
        merged = heapq.merge(*ordered, key=lambda record: job_of(record).queued)
        for record in itertools.islice(merged, _MAX_SCANNED):
            if strand(record) == strand(first) and needs_call(record):
                yield record


class Forecast:
    """What the LLM's work on some notes will cost, before any of it is done.

    It cuts them into stretches as the worker will, and holds at most a page of each namespace.
    """

    def __init__(self) -> None:
        self.notes = 0
        self._open: dict[Namespace, list[Record]] = {}
        self._closed = Estimate(0, 0, 0)

    def add(self, note: Record) -> None:
        """Add the next note, in the order of writing. One that no LLM would read is ignored."""
        if not wants_llm(note):
            return
        self.notes += 1
        waiting = self._open.setdefault(note.namespace, [])
        waiting.append(note)
        if len(waiting) == PAGE:
            self._closed, self._open[note.namespace] = _cut(self._closed, waiting)

    def total(self) -> Estimate:
        """The calls are an upper bound, as they assume a second look at every stretch."""
        total = self._closed
        for waiting in self._open.values():
            rest = waiting
            while rest:
                total, rest = _cut(total, rest)
        return total


def _cut(total: Estimate, waiting: list[Record]) -> tuple[Estimate, list[Record]]:
    """The total with the next stretch, and the notes that are left."""
    stretch = next_stretch(waiting)
    taken = {id(note) for note in stretch}
    total = Estimate(*map(sum, zip(total, estimate(stretch), strict=True)))
    return total, [note for note in waiting if id(note) not in taken]
