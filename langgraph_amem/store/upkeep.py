"""The part of `AMemStore` that erases users and watches over background work."""

import dataclasses
import time
import uuid
from datetime import date, datetime

from anyio import to_thread

from .. import calls, tracing
from ..model import clock, limits
from ..model.errors import BackendError
from ..model.record import Namespace
from ..model.status import Status
from ..portal import threaded
from ..storage import marks
from ..storage.backend import Between, Where
from ..storage.reader import PAGE, VISIBLE_KINDS
from ..worker import moves, tuning
from ..worker.crew import described
from ..worker.ledger import LEDGER
from .base import ItemStore
from .engine import Engine

_FLUSH_SLICE_SECONDS = 0.25
_POLL_SECONDS = 2.0
_ARRIVAL_SECONDS = 2.5  # For turns that are on their way. It outlasts the outbox's longest pause.


class Upkeep(ItemStore):
    def forget(
        self,
        namespace_prefix: Namespace,
        *,
        thread_id: str | None = None,
        before: datetime | date | None = None,
    ) -> int:
        """Erase every note and item under a prefix, or only some turns, and return how many.

        What rests on the erased turns alone goes with them: facts, digests and lessons. Notes of
        such turns that are not yet written are dropped too. In a folder, the text leaves the disk
        at the next `compact()`.

        Args:
            thread_id: Erase only this conversation, with the facts that were stated in it.
            before: Erase only the episodes whose `at` is earlier. A naive time is read as UTC.

        Example:
            store.forget(user_namespace("alice"))
            store.forget(("memories",), before=datetime.now(UTC) - timedelta(days=90))
        """
        prefix = limits.check_namespace(namespace_prefix)
        thread_id = None if thread_id is None else _checked_thread(thread_id)
        until = None if before is None else _checked_time(before)
        is_whole = thread_id is None and until is None
        with tracing.span("forget", prefix):
            if is_whole:
                self._outbox.cancel(prefix)
            engine = self._engine
            engine.forgotten.add(prefix, thread_id, until)
            if is_whole:
                return engine.eraser.forget(prefix)
            return _forget_turns(engine, prefix, thread_id, until)

    def move(self, source: Namespace, target: Namespace) -> int:
        """Move the notes and items of exactly one namespace into another, and return how many.

        Use it when a visitor logs in. Links, facts, history, expiry and waiting work are kept, and
        so are this process's turns that are not yet written. Where a key is taken in the target,
        the moved record gets that key with a suffix. After a crash, the worker finishes the move.

        Example:
            store.move(user_namespace("visitor-7f3a"), user_namespace("alice"))
        """
        source, target = limits.check_namespace(source), limits.check_namespace(target)
        if source == target:
            raise ValueError(f"source and target are the same namespace, {source}.")
        engine = self._engine
        records, eraser = engine.records, engine.eraser
        with tracing.span("move", source):
            self._outbox.wait_for(source, _ARRIVAL_SECONDS)
            for namespace in (source, target):
                eraser.sweep(namespace)
            move = moves.Move(records, eraser, moves.begin(records, source, target))
            try:
                return move.finish(lambda: engine.forgotten.add_move(source, target))
            finally:
                engine.worker.notify(LEDGER)  # If this try has failed, the worker takes over.
                engine.worker.notify(target)

    def learn(self, namespace: Namespace, thread_id: str, *, into: Namespace) -> None:
        """Queue a lesson from a finished thread, for other users who name `into` in `shared=`.

        The LLM writes the problem, what worked and what failed, and code cuts out what identifies
        the user. The same lesson from several threads is one note, which goes when the last of
        them is erased. `flush` waits for it.

        Raises:
            ValueError: If the store has no LLM, the thread has no turns, or `into` is `namespace`.

        Example:
            store.learn(user_namespace("al"), "ticket-1", into=("lessons",))
        """
        engine, namespace = self._engine, limits.check_namespace(namespace)
        into, thread_id = limits.check_namespace(into), _checked_thread(thread_id)
        if into[: len(namespace)] == namespace:
            raise ValueError('into is the user\'s own namespace. Share one, such as ("lessons",).')
        self._require_llm("learn")
        with tracing.span("learn", namespace):
            self._outbox.wait_for(namespace, _ARRIVAL_SECONDS)
            engine.jobs.lessons.request(namespace, thread_id, into)
        engine.worker.notify(namespace, "evolve")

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
        self._require_llm("evolve")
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
            with calls.within(tuning.STATUS_SECONDS):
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

    def _require_llm(self, method: str) -> None:
        options = self._engine.options
        if options.worker and options.llm is None:
            raise ValueError(
                f"{method} needs a store that was opened with llm=, or with worker=False if "
                "another process has the LLM."
            )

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
    amove = threaded(move)
    alearn = threaded(learn)
    acompact = threaded(compact)
    aevolve = threaded(evolve)
    astatus = threaded(status)
    aretry_failed = threaded(retry_failed)


def _checked_thread(thread_id: object) -> str:
    if isinstance(thread_id, bool) or not isinstance(thread_id, str | int | uuid.UUID):
        raise TypeError(f"thread_id must be one thread's id, not {thread_id!r:.80}.")
    if thread_id == "":
        raise ValueError("thread_id is empty. Pass the id of one thread.")
    return limits.check_key(thread_id, "thread_id")


def _checked_time(before: object) -> int:
    if not isinstance(before, date):
        raise TypeError(
            f"before must be a datetime or a date, such as datetime.now(UTC) - timedelta(days=90), "
            f"not {before!r:.80}."
        )
    if isinstance(before, datetime):
        return clock.to_micros(before)
    return clock.to_micros(datetime(before.year, before.month, before.day))


def _forget_turns(
    engine: Engine, prefix: Namespace, thread_id: str | None, before: int | None
) -> int:
    records = engine.records
    times = () if before is None else (Between("at", high=before - 1),)
    where = Where(prefix=prefix, kinds=("episode",), times=times)
    if thread_id is not None:  # Only an episode has its thread's own mark.
        either = marks.thread(thread_id), marks.value("thread_id", thread_id), marks.MANY_VALUES
        where = Where(prefix=prefix, marks=(tuple(filter(None, either)),), times=times)
    # The oldest go first, so that a crash half way brings back no fact that a later one replaced.
    doomed = sorted(
        (record.at, record.namespace, record.key)
        for record in records.scan(where)
        if thread_id in (None, record.thread_id)
    )
    now = (Between("created", high=clock.now()),)
    existing = Where(prefix=prefix, kinds=VISIBLE_KINDS, times=now)
    count = records.count(existing)
    for start in range(0, len(doomed), PAGE):
        engine.eraser.erase([(name, key) for _, name, key in doomed[start : start + PAGE]])
    return count - records.count(existing) if doomed else 0
