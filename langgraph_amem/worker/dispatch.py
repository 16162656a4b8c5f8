"""Serving a namespace: finding its next job, holding the lease, and running it."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

from ..evolution import lessons
from ..evolution.llm.call import Usage
from ..evolution.stretch import estimate
from ..model import clock
from ..model.errors import BackendError
from ..model.record import Namespace, Record, Stage
from ..model.status import Tally
from ..storage.records import Records
from . import tuning
from .budget import Budget
from .crew import Crew, Serve
from .embedding import Backlog
from .jobs import Jobs
from .lane import Lane
from .queue import Queue, job_of
from .retries import Retries
from .stretches import Stretch, Stretches, needs_call

# Each has its own threads, so that an outage of the LLM or the embedder holds up nothing else.
LaneName = Literal["index", "embed", "evolve"]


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
        self._held: dict[int, Sequence[Record]] = {}

    @contextmanager
    def claim(self, wanted: Sequence[Record], stage: Stage) -> Iterator[list[Record]]:
        """Hold the leases of these jobs. The list is empty if another process has any of them."""
        claimed = self.queue.claim(wanted, stage)
        self._held[id(claimed)] = claimed
        try:
            yield claimed
        finally:
            del self._held[id(claimed)]
            self.queue.release(claimed)

    def renew_leases(self) -> None:
        for claimed in list(self._held.values()):
            self.queue.renew(claimed)

    def _index(self, namespace: Namespace) -> float | None:
        head = self.queue.oldest("index", namespace=namespace)
        if head is None:
            return None
        if (wait := _seconds_until(job_of(head).due)) > 0:
            return min(wait, tuning.TICK_SECONDS)
        with self.claim([head], "index") as claimed:
            if claimed:
                self._attempt("index", claimed, self._jobs.run)
        self.lanes["evolve"].offer(namespace)
        return 0.0

    def _embed(self, namespace: Namespace) -> float | None:
        delay = self.backlog.embed_some(namespace)
        if delay is None:
            self.lanes["evolve"].offer(namespace)
        return delay

    def _evolve(self, namespace: Namespace) -> float | None:
        if self.backlog.waiting(namespace):  # The LLM is shown notes that are found by vector.
            self.lanes["embed"].offer_if_new(namespace)
            return tuning.POLL_SECONDS
        head = self.queue.oldest("evolve", namespace=namespace)
        if head is None:
            return None
        if (wait := _seconds_until(job_of(head).due)) > 0:
            return min(wait, tuning.TICK_SECONDS)
        notes, due = self.stretches.next(head) if self._jobs.has_llm else Stretch([head], 0)
        if (wait := _seconds_until(due)) > 0:
            # Another process's flush, and another thread that goes idle, wake nobody here.
            return min(wait, tuning.RECHECK_SECONDS if self._is_shared else tuning.POLL_SECONDS)
        calls = needs_call(notes[0]) or lessons.job_calls(notes[0])
        budget = self._budget if self._jobs.has_llm and calls else None
        if budget and budget.is_spent():
            return tuning.POLL_SECONDS
        overtaken = [] if notes[0].ref == head.ref else [head]
        with self.claim([*overtaken, *notes], "evolve") as claimed:
            if not claimed:
                return tuning.RETRY_SECONDS[0]
            if not self._within_budget(claimed[len(overtaken) :], budget):
                return tuning.TICK_SECONDS  # Other stretches have reserved what is left.
        if into := notes[0].into:
            self.lanes["evolve"].offer(into)
        self.lanes["index"].offer(namespace)  # New facts and digests have jobs of their own.
        return 0.0

    def _within_budget(self, notes: list[Record], budget: Budget | None) -> bool:
        """Evolve the notes, unless there are no tokens for it."""
        usage, reservation = Usage(self._tally), None
        if budget:
            cost = estimate(notes)
            tokens = lessons.TOKENS.get(notes[0].kind, cost.input_tokens + cost.output_tokens)
            if not (reservation := budget.reserve(tokens)):
                return False
        try:
            self._attempt("evolve", notes, functools.partial(self._jobs.run, usage=usage))
        finally:
            if budget and reservation:
                budget.settle(reservation, usage.total)
        return True

    def _attempt(
        self, name: LaneName, claimed: list[Record], run: Callable[[list[Record]], None]
    ) -> None:
        first, lane = claimed[0], self.lanes[name]
        try:
            run(claimed)
        except BackendError:
            raise
        except Exception as error:  # A chat model may raise anything.
            if not self._crew.stopping.is_set():
                more = f" and {len(claimed) - 1} more" if len(claimed) > 1 else ""
                what = f"Background work on note {first.key!r}{more} failed"
                self._retries.after(error, self._crew.report(error, what), claimed, lane)
        else:
            if first.is_note:
                lane.service_answered()


def _seconds_until(time: int) -> float:
    return (time - clock.now()) / clock.SECOND
