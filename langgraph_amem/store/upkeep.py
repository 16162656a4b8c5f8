"""The part of `AMemStore` that erases users and watches over background work."""

import dataclasses
import time

from anyio import to_thread

from .. import tracing
from ..model import deadline, limits
from ..model.errors import BackendError
from ..model.record import Namespace
from ..model.status import Status
from ..portal import threaded
from ..worker import tuning
from ..worker.crew import described
from .base import ItemStore

_FLUSH_SLICE_SECONDS = 0.25
_POLL_SECONDS = 2.0


class Upkeep(ItemStore):
    def forget(self, namespace_prefix: Namespace) -> int:
        """Erase every note and item under a prefix, and return how many.

        Notes of turns that began earlier and are not yet written are dropped too. In a folder,
        the text leaves the disk at the next `compact()`.

        Example:
            store.forget(user_namespace("alice"))
        """
        prefix = limits.check_namespace(namespace_prefix)
        with tracing.span("forget", prefix):
            self._outbox.cancel(prefix)
            return self._engine.forget(prefix)

    def compact(self) -> None:
        """Rewrite the folder, so that erased text is off the disk. Other calls wait meanwhile."""
        engine = self._engine
        with tracing.span("compact"), engine.records.embedding_later():
            engine.eraser.sweep()
            engine.eraser.finish_interrupted()
            engine.forgotten.prune()
            engine.records.backend.compact()

    def evolve(self, namespace_prefix: Namespace, *, redo: bool = False) -> int:
        """Queue the notes that no LLM has seen, and return how many.

        Use it after adding `llm=` to a store that had none, or after an import without one. It
        returns before the work is done, and notes that are queued already are not counted.

        Args:
            namespace_prefix: Which namespaces to take. `()` takes the whole store.
            redo: Also queue the notes that an LLM has read. They get new descriptors, and their
                threads new digests. A note that already has facts keeps them, and gains none.

        Example:
            store = AMemStore("./memory", llm="openai:gpt-5-mini")
            store.evolve(("memories",))
            store.flush()
        """
        engine, prefix = self._engine, limits.check_prefix(namespace_prefix)
        if engine.options.worker and engine.options.llm is None:
            raise ValueError(
                "evolve needs a store that was opened with llm=, or with worker=False if another "
                "process has the LLM."
            )
        return engine.intake.queue_unseen(prefix, redo=redo)

    def status(self) -> Status:
        """Count what waits, what has failed and what the LLM has cost.

        It also answers while the server is away, with `reachable` set to False.

        Example:
            status = store.status()
            if status.failed or status.dropped:
                log.error("Memory needs attention: %s", status.last_error)
        """
        status, outbox = self._stored_status(), self._outbox
        if status is None:
            last = self._last_status
            status = self._tally.status(
                pending=last.pending,
                failed=last.failed,
                unembedded=last.unembedded,
                over_budget=last.over_budget,
                reachable=False,
            )
        self._last_status = status
        return dataclasses.replace(status, unsent=outbox.unsent, dropped=outbox.dropped)

    def _stored_status(self) -> Status | None:
        if self._outbox.trouble and not (self._opened or self._closed):
            return None  # The outbox is trying to open the store, and would make this wait.
        try:
            engine = self._engine
            with deadline.within(tuning.STATUS_SECONDS):
                return engine.worker.status()
        except BackendError as error:
            self._tally.add_error(described(error))
            return None

    def retry_failed(self) -> int:
        """Queue the failed jobs again, end any pause after an outage, and return how many."""
        return self._engine.worker.retry_failed()

    def flush(self, timeout: float | None = None) -> bool:
        """Do the waiting background work now, and return whether all of it is done or has failed.

        Notes do not wait for their thread to go idle, so a flush after every turn costs an LLM
        call a turn. It returns False at once if the rest of the work waits for `llm_budget`.

        Args:
            timeout: The most seconds to wait. With None it still gives up if the LLM, the
                embedder or the server stays down, or if no worker can run.
        """
        started = time.monotonic()
        if not self._outbox.wait(timeout):
            return False
        self._probe(timeout)
        left = None if timeout is None else max(0.0, timeout - (time.monotonic() - started))
        return self._engine.worker.flush(left)

    async def aflush(self, timeout: float | None = None) -> bool:
        """The async twin of `flush`. It waits in slices, so a cancelled wait frees its thread."""
        ends = time.monotonic() + (float("inf") if timeout is None else timeout)
        self._probe(timeout)
        while True:
            left = max(0.0, ends - time.monotonic())
            if await to_thread.run_sync(self.flush, min(left, _FLUSH_SLICE_SECONDS)):
                return True
            if left <= _FLUSH_SLICE_SECONDS or await to_thread.run_sync(self._gives_up, timeout):
                return False

    def _probe(self, timeout: float | None) -> None:
        """A real wait ends the pause after an outage. Polling does not, or it would flood."""
        if self._opened and (timeout is None or timeout > _POLL_SECONDS):
            self._engine.worker.probe_now()

    def _gives_up(self, timeout: float | None) -> bool:
        if self._outbox.unsent:
            return timeout is None and bool(self._outbox.trouble) and not self._outbox.wait(None)
        worker = self._engine.worker
        return worker.is_stuck if timeout is None else worker.is_held_back

    aforget = threaded(forget)
    acompact = threaded(compact)
    aevolve = threaded(evolve)
    astatus = threaded(status)
    aretry_failed = threaded(retry_failed)
