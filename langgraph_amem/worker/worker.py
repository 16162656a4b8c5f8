"""Starting and stopping background work, waiting for it, and the upkeep that runs on a timer."""

import random
import time
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager

from ..model import clock
from ..model.record import Namespace, Stage
from ..model.status import Status, Tally
from ..provenance.erasure import Eraser
from ..storage import marks
from ..storage.backend import Between, Order, Where
from ..storage.records import Records
from ..storage.stages import PENDING, in_stage
from . import tuning
from .budget import Budget
from .crew import Chore, Crew
from .dispatch import Dispatcher, LaneName
from .embedding import unembedded
from .jobs import Jobs
from .queue import job_of

_FLUSH_POLL_SECONDS = 0.1
_UNFINISHED = Where(marks=((*map(marks.stage, PENDING), marks.UNEMBEDDED),))


class Worker:
    def __init__(
        self,
        records: Records,
        eraser: Eraser,
        jobs: Jobs,
        tally: Tally,
        budget: Budget | None,
        evolve_after: float,
    ) -> None:
        self._records, self._eraser, self._jobs = records, eraser, jobs
        self._tally, self._budget = tally, budget
        self._crew = Crew(tally)
        self._dispatcher = Dispatcher(records, jobs, self._crew, tally, budget, evolve_after)
        self._queue, self._lanes = self._dispatcher.queue, self._dispatcher.lanes
        self._runs_jobs = False

    def start(self, evolve_threads: int, sweep_seconds: float, prune: Callable[[], None]) -> None:
        """With no threads, only the upkeep runs and jobs are left to other processes."""
        crew, tick = self._crew, tuning.TICK_SECONDS
        chores: list[Chore] = [(tick, self._records.backend.sync)]
        if evolve_threads:
            self._runs_jobs = True
            self._look_for_work()
            evolvers: list[LaneName] = ["evolve"] * evolve_threads
            for name in ("index", "embed", *evolvers):
                crew.serve(name, self._lanes[name], self._dispatcher.servers[name])
            chores += [(tick, self._relieve), (tuning.SWEEP_SECONDS, self._adopt_old_drafts)]
            if self._records.backend.exclusive:
                chores.append((tick, lambda: self._look_for_work("embed")))
            else:
                chores.append((tick, self._look_for_work))
                crew.repeat("leases", [(tuning.LEASE_SECONDS / 3, self._dispatcher.renew_leases)])
        crew.repeat("expiry", [(sweep_seconds, self._sweep), (tuning.PRUNE_SECONDS, prune)])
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
        deadline = None if timeout is None else time.monotonic() + timeout
        crew, stretches = self._crew, self._dispatcher.stretches
        with stretches.flushing():
            self._requeue("draft")
            self._look_for_work()
            self._lanes["evolve"].wake_all()
            if not (self._runs_jobs or self._records.backend.exclusive):
                stretches.announce_flush()
            while not crew.stopping.is_set():
                crew.went_idle.clear()
                if not (self._queue.oldest("index", "evolve") or self._records.count(unembedded())):
                    self._records.backend.sync()
                    return True
                left = _FLUSH_POLL_SECONDS if deadline is None else deadline - time.monotonic()
                if left <= 0 or (self.is_stuck if deadline is None else self.is_held_back):
                    break
                crew.went_idle.wait(min(left, _FLUSH_POLL_SECONDS))
                self._look_for_work("embed")
        return False

    @property
    def is_stuck(self) -> bool:
        """Whether waiting for the jobs could last for ever."""
        if not self._runs_jobs:
            return self._records.backend.exclusive or self.is_held_back
        return any(lane.stalled for lane in self._lanes.values()) or self.is_held_back

    @property
    def is_held_back(self) -> bool:
        """Whether all that is left waits for tokens, or was refused by the embedder."""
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
        total = self._queue.count("index")
        for done, record in enumerate(waiting, 1):
            if not job_of(record).use_llm:
                with self._dispatcher.claim([record], "index") as claimed:
                    if claimed:
                        self._jobs.run(claimed)
            progress(done, max(done, total))

    def _look_for_work(self, *names: LaneName) -> None:
        for name in (names or self._lanes) if self._runs_jobs else ():
            where = unembedded() if name == "embed" else in_stage(name)
            namespaces = self._records.namespaces(where)
            random.Random().shuffle(namespaces)  # Or every process would go for the same job first.
            for namespace in namespaces:
                self._lanes[name].offer_if_new(namespace)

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

    def _adopt_old_drafts(self) -> None:
        self._requeue("draft", clock.after(-tuning.DRAFT_SECONDS))
        self._look_for_work()

    def _requeue(self, stage: Stage, queued_before: int | None = None) -> int:
        namespaces = self._queue.requeue(stage, queued_before)
        for namespace in namespaces:
            self.notify(namespace)
        return len(namespaces)
