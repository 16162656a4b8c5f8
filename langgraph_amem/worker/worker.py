"""Starting and stopping background work, waiting for it, and the upkeep that runs on a timer."""

import itertools
import math
import random
import time
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import NamedTuple

from ..model import clock
from ..model.record import Namespace, Record, Stage
from ..model.status import Status, Tally
from ..provenance.erasure import Eraser
from ..storage import marks
from ..storage.backend import Between, Order, Where
from ..storage.marks import PENDING, in_stage
from ..storage.records import Records
from . import tuning
from .crew import Chore, Crew
from .dispatch import Dispatcher, LaneName
from .jobs import Jobs, indexed_together
from .ledger import Budget, Forgotten
from .queue import drafts, job_of, unembedded

_FLUSH_POLL_SECONDS = 0.1  # The first wait for another process. Each is half as long again.
_FLUSHED = Where(marks=((marks.FLUSHED,), (marks.stage("evolve"),)))
_RUNNABLE = Where(marks=((marks.stage("index"), marks.stage("evolve"), marks.UNEMBEDDED),))
_UNFINISHED = Where(marks=((*map(marks.stage, PENDING), marks.UNEMBEDDED),))


class _Work(NamedTuple):
    exists: bool
    is_new: bool  # The lanes did not know of all of it.


class Worker:
    def __init__(
        self,
        records: Records,
        eraser: Eraser,
        jobs: Jobs,
        tally: Tally,
        budget: Budget | None,
        forgotten: Forgotten,
        evolve_after: float,
    ) -> None:
        self._records, self._eraser, self._jobs = records, eraser, jobs
        self._tally, self._budget, self._forgotten = tally, budget, forgotten
        self._crew = Crew(tally)
        self._dispatcher = Dispatcher(records, jobs, self._crew, tally, budget, evolve_after)
        self._queue, self._lanes = self._dispatcher.queue, self._dispatcher.lanes
        self._runs_jobs = False
        eraser.on_queued = lambda namespace: self.notify(namespace, "evolve")
        self._poll_seconds = self._next_poll = 0.0

    def start(self, evolve_threads: int, sweep_seconds: float) -> None:
        """With no threads, only the upkeep runs and jobs are left to other processes."""
        crew, tick, backend = self._crew, tuning.TICK_SECONDS, self._records.backend
        chores: list[Chore] = [(tick, self._sync)]
        if evolve_threads:
            self._runs_jobs = True
            self._look_for_work()
            evolvers: list[LaneName] = ["evolve"] * evolve_threads
            for name in ("index", "embed", *evolvers):
                crew.serve(name, self._lanes[name], self._dispatcher.servers[name])
            chores += [(tick, self._relieve), (tick, self._poll)]
            if not backend.exclusive:
                crew.repeat("leases", [(tuning.LEASE_SECONDS / 3, self._dispatcher.renew_leases)])
        slow: list[Chore] = [
            (sweep_seconds, self._sweep),
            (tuning.SWEEP_SECONDS, lambda: backend.reclaim(crew.stopping)),
            (tuning.PRUNE_SECONDS, self._forgotten.prune),
        ]
        crew.repeat("expiry", slow)
        crew.repeat("upkeep", chores)

    def stop(self) -> None:
        self._crew.stopping.set()
        for lane in self._lanes.values():
            lane.stop()

    def join(self) -> None:
        self._crew.join()

    def notify(self, namespace: Namespace, stage: Stage = "index") -> None:
        if self._runs_jobs and stage in ("index", "evolve"):
            self._lanes["index" if stage == "index" else "evolve"].offer(namespace)

    def filling(self, namespaces: Iterable[Namespace]) -> AbstractContextManager[None]:
        """Wraps one page of a larger write, so that no thread is cut short between two pages."""
        return self._dispatcher.stretches.filling(namespaces)

    def status(self) -> Status:
        failed, waiting = self._queue.newest("failed"), self._queue.oldest("evolve")
        return self._tally.status(
            pending=self._records.count(_UNFINISHED),
            failed=self._queue.count("failed"),
            unembedded=self._records.count(unembedded()),
            over_budget=bool(self._budget and self._budget.is_spent()),
            last_failure=(job_of(failed).queued, job_of(failed).error) if failed else None,
            waiting_on=job_of(waiting).error if waiting else "",
        )

    def retry_failed(self) -> int:
        self._dispatcher.backlog.retry_all()
        for lane in self._lanes.values():
            lane.service_answered()  # The caller knows better than the back-off.
        return self._requeue("failed")

    def probe_now(self) -> None:
        for lane in self._lanes.values():
            lane.probe_now()

    def flush(self, timeout: float | None) -> bool:
        ends = math.inf if timeout is None else time.monotonic() + timeout
        crew, stretches, pause = self._crew, self._dispatcher.stretches, _FLUSH_POLL_SECONDS
        with stretches.flushing():
            self._records.backend.write_postponed()
            self._requeue("draft")
            self._lanes["evolve"].wake_all()
            if not (self._runs_jobs or self._records.backend.exclusive):
                stretches.announce_flush()
            while not crew.stopping.is_set():
                crew.went_idle.clear()
                if not self._look_for_work().exists:
                    self._sync()
                    return True
                left = ends - time.monotonic()
                if left <= 0 or (self.is_stuck if timeout is None else self.is_held_back):
                    break
                if all(lane.is_idle for lane in self._lanes.values()):
                    crew.went_idle.wait(min(left, pause))
                    pause = min(1.5 * pause, tuning.TICK_SECONDS)
                else:
                    self._wait_for_lanes(min(left, tuning.TICK_SECONDS))
        return False

    def _wait_for_lanes(self, seconds: float) -> None:
        """While this process is at work, the store need not be asked whether work is left."""
        ends, went_idle = time.monotonic() + seconds, self._crew.went_idle
        while went_idle.wait(ends - time.monotonic()) and time.monotonic() < ends:
            went_idle.clear()
            if all(lane.is_idle for lane in self._lanes.values()):
                return

    @property
    def is_stuck(self) -> bool:
        """Whether waiting for the jobs could last for ever."""
        if not self._runs_jobs:
            return self._records.backend.exclusive or self.is_held_back
        return any(lane.stalled for lane in self._lanes.values()) or self.is_held_back

    @property
    def is_held_back(self) -> bool:
        """Whether all that is left waits for tokens, or was refused by the embedder."""
        if not (self._budget or self._dispatcher.backlog.has_set_aside):
            return False
        if self._queue.oldest("evolve"):
            held = self._budget and self._budget.is_spent() and not self._lanes["evolve"].is_busy
        else:
            held = self._dispatcher.backlog.has_set_aside and self._records.count(unembedded()) > 0
        return bool(held) and not (
            self._queue.oldest("index") or self._dispatcher.backlog.waiting()
        )

    def index_now(self, progress: Callable[[int, int], object]) -> None:
        """Do the jobs that want no LLM on this thread, and leave the others alone.

        A running worker would also take the application's jobs, and finish them without their LLM.
        """
        waiting = self._records.ordered(in_stage("index"), Order("queued"))
        total, done = self._queue.count("index"), 0
        for _, run in itertools.groupby(waiting, lambda r: (r.namespace, job_of(r).use_llm)):
            some: list[Record] = []
            while some := [*some, *itertools.islice(run, tuning.INDEX_BATCH - len(some))]:
                batch = indexed_together(some)
                if not job_of(batch[0]).use_llm:
                    with self._dispatcher.claim(batch, "index") as claimed:
                        if claimed:
                            self._jobs.run(claimed)
                some, done = some[len(batch) :], done + len(batch)
                progress(done, max(done, total))

    def _sync(self) -> None:
        self._records.backend.write_postponed()
        self._forgotten.share()
        self._records.backend.sync()

    def _poll(self) -> None:
        """Look for work that nobody announced, on a server ever less often while there is none."""
        if time.monotonic() >= self._next_poll:
            longer = min(
                max(2 * self._poll_seconds, tuning.TICK_SECONDS), tuning.QUIET_POLL_SECONDS
            )
            is_eager = self._look_for_work().is_new or self._records.backend.exclusive
            self._poll_seconds = 0.0 if is_eager else longer
            self._next_poll = time.monotonic() + self._poll_seconds

    def _look_for_work(self) -> _Work:
        """Give the lanes the namespaces that have jobs. With few, this is a single request."""
        wheres: dict[LaneName, Where] = {
            "index": in_stage("index"),
            "embed": unembedded(),
            "evolve": in_stage("evolve"),
        }
        abandoned = drafts(clock.after(-tuning.DRAFT_SECONDS))
        # A job makes others as it ends, so only a listing of all kinds shows that none is left.
        kinds = [_FLUSHED, *wheres.values()] if self._runs_jobs else []
        (exists, is_abandoned), found = self._queue.survey([_RUNNABLE, abandoned], kinds)
        if not self._runs_jobs:
            return _Work(exists, is_new=False)
        is_new = is_abandoned and self._requeue("draft", abandoned) > 0
        flushed, *waiting = found
        for name, namespaces in zip(wheres, waiting, strict=True):
            random.Random().shuffle(namespaces)  # Or every process would go for the same job first.
            is_new |= sum(map(self._lanes[name].offer_if_new, namespaces)) > 0
        for namespace in () if self._dispatcher.is_over_budget else flushed:
            self._lanes["evolve"].offer(namespace)
        return _Work(exists or is_new, is_new)

    def _relieve(self) -> None:
        """The evolve lane gets no spare thread, because `max_concurrency` is a promise."""
        names: tuple[LaneName, ...] = ("index", "embed")
        for name in names:
            self._crew.relieve(name, self._lanes[name], self._dispatcher.servers[name])

    def _sweep(self) -> None:
        expired = Where(times=(Between("expires", high=clock.now()),))
        while some := self._records.first(expired, Order("expires"), tuning.SWEEP_SLICE):
            self._eraser.erase([(each.namespace, each.key) for each in some], if_expired=True)
            if self._crew.stopping.wait(tuning.SWEEP_PAUSE_SECONDS):
                return

    def _requeue(self, stage: Stage, where: Where | None = None) -> int:
        namespaces = self._queue.requeue(stage, where)
        for namespace in namespaces:
            self.notify(namespace)
        return len(namespaces)
