"""Serving a namespace: finding its next jobs, holding their lease, and what follows a failure."""

import functools
import itertools
import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

from msgspec.structs import replace

from ..evolution import lessons
from ..evolution.advisor import Usage
from ..evolution.hosts import (
    AccountError,
    BadAnswerError,
    NoAnswerError,
    OutageError,
    RateLimitedError,
)
from ..evolution.stretch import estimate
from ..model import clock
from ..model.errors import BackendError, EmbedderDownError
from ..model.record import Job, Namespace, Record, Ref, Stage, new_stamp
from ..model.status import Tally
from ..storage.backend import Order
from ..storage.records import Records
from . import tuning
from .crew import Crew, Lane, Serve
from .jobs import Jobs, indexed_together
from .ledger import Budget
from .queue import Queue, job_of, unembedded
from .stretches import Stretch, Stretches, needs_call

# Each has its own threads, so that an outage of the LLM or the embedder holds up nothing else.
LaneName = Literal["index", "embed", "evolve"]
_Step = Literal["wait", "retry", "split", "fail"]
log = logging.getLogger("langgraph_amem")
_ATTEMPTS_ALONE = 2  # A note that was split off gets this many, as its neighbours may be to blame.
_PROBE = "Is the embedder back?"


class Dispatcher:
    def __init__(
        self,
        records: Records,
        jobs: Jobs,
        crew: Crew,
        tally: Tally,
        budget: Budget | None,
        evolve_after: float,
    ) -> None:
        self._jobs, self._crew, self._tally, self._budget = jobs, crew, tally, budget
        self._is_shared = not records.backend.exclusive
        self.queue = Queue(records)
        self.stretches = Stretches(records, self.queue, evolve_after)
        self.lanes: dict[LaneName, Lane] = {"index": Lane(), "embed": Lane(), "evolve": Lane()}
        self.backlog = Backlog(records, self.lanes["embed"], crew)
        self.servers: dict[LaneName, Serve] = {
            "index": self._index,
            "embed": self._embed,
            "evolve": self._evolve,
        }
        self._retries = Retries(self.queue, jobs)
        self.is_over_budget = False  # As of the last stretch that was due.
        self._held: dict[int, Sequence[Record]] = {}

    @contextmanager
    def claim(self, wanted: Sequence[Record], stage: Stage) -> Iterator[list[Record]]:
        """Hold the leases of these jobs. The list has those that were won and are not done."""
        claimed = self.queue.claim(wanted, stage)
        self._held[id(claimed)] = claimed
        try:
            yield claimed
        finally:
            del self._held[id(claimed)]
            self.queue.release(claimed)

    def renew_leases(self) -> None:
        for claimed in list(self._held.values()):
            self.queue.renew(list(claimed))

    def _index(self, namespace: Namespace) -> float | None:
        waiting = self.queue.first("index", namespace, tuning.INDEX_BATCH + 1)
        if not waiting:
            return None
        if (wait := _seconds_until(job_of(waiting[0]).due)) > 0:
            return min(wait, tuning.LEASE_SECONDS / 3)
        with self.claim(indexed_together(waiting), "index") as claimed:
            done = self._attempt("index", claimed, self._jobs.run) if claimed else set()
            claimed[:] = [record for record in claimed if record.ref not in done]
        if self._jobs.has_llm:
            self.lanes["evolve"].offer(namespace)
        return None if len(done) == len(waiting) else 0.0

    def _embed(self, namespace: Namespace) -> float | None:
        delay = self.backlog.embed_some(namespace)
        if delay is None:
            self.lanes["evolve"].offer(namespace)
        return delay

    def _evolve(self, namespace: Namespace) -> float | None:
        head, window, lacking = self.queue.line(namespace)
        if lacking and self.backlog.has_set_aside:
            lacking = self.backlog.waiting(namespace)
        if lacking:  # The LLM is shown notes that are found by vector.
            if not all(map(_is_to_be_indexed, lacking)):
                self.lanes["embed"].offer_if_new(namespace)
            return tuning.POLL_SECONDS if head else None
        if head is None:
            return None
        if (wait := _seconds_until(job_of(head).due)) > 0:
            return min(wait, tuning.LEASE_SECONDS / 3)
        notes, due = self.stretches.next(head, window) if self._jobs.has_llm else Stretch([head], 0)
        if (wait := _seconds_until(due)) > 0:
            return min(wait, tuning.RECHECK_SECONDS if self._is_shared else tuning.POLL_SECONDS)
        calls = needs_call(notes[0]) or lessons.job_calls(notes[0])
        budget = self._budget if self._jobs.has_llm and calls else None
        if budget:
            self.is_over_budget = budget.is_spent()
            if self.is_over_budget:
                return tuning.POLL_SECONDS
        overtaken = [] if notes[0].ref == head.ref else [head]
        with self.claim([*overtaken, *notes], "evolve") as claimed:
            if not claimed:
                return tuning.RETRY_SECONDS[0]
            if (done := self._within_budget(claimed[len(overtaken) :], budget)) is None:
                return tuning.TICK_SECONDS  # Other stretches have reserved what is left.
            claimed[:] = [record for record in claimed if record.ref not in done]
        if into := notes[0].into:
            self.lanes["evolve"].offer(into)
        self.lanes["index"].offer(namespace)  # New facts and digests have jobs of their own.
        return 0.0

    def _within_budget(self, notes: list[Record], budget: Budget | None) -> set[Ref] | None:
        """Evolve the notes, unless there are no tokens for it."""
        usage, reservation = Usage(self._tally), None
        if budget:
            cost = estimate(notes)
            tokens = lessons.TOKENS.get(notes[0].kind, cost.input_tokens + cost.output_tokens)
            if not (reservation := budget.reserve(tokens)):
                return None
        try:
            return self._attempt("evolve", notes, functools.partial(self._jobs.run, usage=usage))
        finally:
            if budget and reservation:
                budget.settle(reservation, usage.total)

    def _attempt(
        self, name: LaneName, claimed: list[Record], run: Callable[[list[Record]], set[Ref]]
    ) -> set[Ref]:
        first, lane = claimed[0], self.lanes[name]
        try:
            done = run(list(claimed))
        except BackendError:
            raise
        except Exception as error:  # A chat model may raise anything.
            if not self._crew.stopping.is_set():
                more = f" and {len(claimed) - 1} more" if len(claimed) > 1 else ""
                what = f"Background work on note {first.key!r}{more} failed"
                self._retries.after(error, self._crew.report(error, what), claimed, lane)
            return set()
        if first.is_note:
            lane.service_answered()
        return done


class Backlog:
    """The records that were stored without their vectors, however long the outage.

    A text that the embedder keeps refusing is set aside, so that it holds up nothing else.
    """

    def __init__(self, records: Records, lane: Lane, crew: Crew) -> None:
        self._records, self._lane, self._crew = records, lane, crew
        self._batch_sizes: dict[Namespace, int] = {}  # One after a failure, and then doubling.
        self._strikes: Counter[str] = Counter()
        self._resting: dict[str, int] = {}  # By stamp, until when.

    def waiting(self, namespace: Namespace | None = None, limit: int = 1) -> list[Record]:
        return list(itertools.islice(self._waiting(namespace, limit), limit))

    def _waiting(self, namespace: Namespace | None, page: int) -> Iterator[Record]:
        now = clock.now()
        found = self._records.ordered(unembedded(namespace), Order("created"), page + 1)
        return (record for record in found if self._resting.get(record.stamp, 0) <= now)

    @property
    def has_set_aside(self) -> bool:
        return bool(self._resting)

    def retry_all(self) -> None:
        self._resting.clear()

    def embed_some(self, namespace: Namespace) -> float | None:
        """Embed the namespace's oldest few. Returns when to come back, or None if it is done."""
        size = self._batch_sizes.get(namespace, tuning.EMBED_BATCH)
        own = (r for r in self._waiting(namespace, size) if not _is_to_be_indexed(r))
        batch, is_suspect = list(itertools.islice(own, size)), size == 1
        if not batch:
            self._batch_sizes.pop(namespace, None)
            return None
        if is_suspect and not self._embedder_is_up():
            self._lane.service_failed()
            return tuning.RETRY_SECONDS[0]
        try:
            self._records.embed(batch)
        except (EmbedderDownError, ValueError) as error:  # A ValueError is a vector of no use.
            if isinstance(error, ValueError):
                self._crew.report(error, "The embedder failed")
            self._batch_sizes[namespace] = 1
            if is_suspect:
                self._strike(batch[0].stamp)
            return tuning.RETRY_SECONDS[0]
        self._lane.service_answered()
        self._batch_sizes[namespace] = min(2 * size, tuning.EMBED_BATCH)
        for record in batch:
            self._strikes.pop(record.stamp, None)
            self._resting.pop(record.stamp, None)
        if len(batch) == size:
            return 0.0
        del self._batch_sizes[namespace]
        return None

    def _embedder_is_up(self) -> bool:
        try:
            self._records.embedder.documents([_PROBE])
        except EmbedderDownError:
            return False
        self._lane.service_answered()
        return True

    def _strike(self, stamp: str) -> None:
        self._strikes[stamp] += 1
        if self._strikes[stamp] >= tuning.EMBED_ATTEMPTS:
            self._resting[stamp] = clock.after(tuning.EMBED_REST_SECONDS)


class Retries:
    """What follows a failed attempt: a pause, a shorter stretch, or a job that has failed.

    | The error                 | The lane             | The notes                              |
    |---------------------------|----------------------|----------------------------------------|
    | a bad answer or a refusal | goes on              | are halved, until one note fails alone |
    | the account, a rate limit | pauses and probes    | wait for as long as it takes           |
    | an outage or a timeout    | pauses and probes    | wait, and are halved if it goes on     |
    | of no known kind          | pauses if it repeats | as for a bad answer, or else an outage |
    """

    def __init__(self, queue: Queue, jobs: Jobs) -> None:
        self._queue, self._jobs = queue, jobs

    def after(self, error: Exception, text: str, claimed: Sequence[Record], lane: Lane) -> None:
        job, pauses = job_of(claimed[0]), tuning.RETRY_SECONDS
        step = _next_step(error, job.attempts + 1, len(claimed), lane)
        attempts = job.attempts + (step != "wait")
        due = clock.after(pauses[min(job.attempts, len(pauses) - 1)])

        def put_back(notes: Sequence[Record], **changes: object) -> None:
            def edit(old: Job) -> Job:
                if (old.stage, old.owner) != (job.stage, job.owner):
                    return old
                return replace(old, owner="", error=text, **changes)

            self._queue.edit(notes, edit)

        if step == "split":
            middle, spent = len(claimed) // 2, len(pauses) + 1 - _ATTEMPTS_ALONE
            for half in (claimed[middle:], claimed[:middle]):
                put_back(half, due=0, attempts=min(attempts, spent), part=new_stamp())
        elif step == "fail":
            log.error("Gave up on note %r. It is kept; retry_failed() tries again.", claimed[0].key)
            if job.stage == "evolve":
                self._jobs.link_by_similarity(claimed[0])
            put_back(claimed, stage="failed", queued=clock.now(), due=0, attempts=attempts)
        else:
            put_back(claimed, due=due, attempts=attempts)


def _next_step(error: Exception, attempts: int, size: int, lane: Lane) -> _Step:
    """Tell the lane what the error says about its service, and decide about the notes."""
    if isinstance(error, AccountError):
        lane.service_unusable()
        return "wait"
    if isinstance(error, RateLimitedError):
        patience = len(tuning.OUTAGE_PAUSE_SECONDS)  # A provider's limits are by the minute.
        lane.service_failed(retry_after=error.retry_after, patience=patience)
        return "wait"
    if isinstance(error, BadAnswerError):
        lane.service_answered()
    elif isinstance(error, OutageError) or lane.in_outage:
        lane.service_failed(retry_after=getattr(error, "retry_after", 0.0))
        if size == 1:
            return "fail" if attempts > tuning.OUTAGE_ATTEMPTS else "retry"
        too_slow = isinstance(error, NoAnswerError)
        return "split" if too_slow or attempts >= tuning.OUTAGE_SPLIT_ATTEMPTS else "retry"
    elif attempts == 1 or size == 1:  # Halving one stretch again and again is not an outage.
        lane.service_failed()
    if size > 1:
        return "split"
    return "fail" if attempts > len(tuning.RETRY_SECONDS) else "retry"


def _is_to_be_indexed(record: Record) -> bool:
    """Indexing makes all its vectors, so the backlog leaves it alone."""
    return record.job is not None and record.job.stage == "index"


def _seconds_until(time: int) -> float:
    return (time - clock.now()) / clock.SECOND
