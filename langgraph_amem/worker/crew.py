"""The background threads, and the lanes in which namespaces take turns to be served by them."""

import logging
import threading
import time
from collections.abc import Callable

from ..calls import Breaker, start_thread
from ..model.record import Namespace
from ..model.status import Tally
from . import tuning

log = logging.getLogger("langgraph_amem")
_MAX_ERROR_CHARS = 500

Chore = tuple[float, Callable[[], object]]  # How often, in seconds, and what.
# Does a namespace's next piece of work. It returns the seconds until there is more, or None.
Serve = Callable[[Namespace], float | None]


def described(error: Exception) -> str:
    text = f"{type(error).__name__}: {error}"[:_MAX_ERROR_CHARS]
    return text.encode(errors="replace").decode()


class Lane:
    """Round robin, one job at a time in each namespace, and one probe at a time in an outage."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._waiting: dict[Namespace, float] = {}  # In order, each with the time it is ready.
        self._busy: dict[Namespace, float] = {}  # Each with the time it was taken.
        self._service = Breaker(
            "lane", pauses=tuning.OUTAGE_PAUSE_SECONDS, tolerance=tuning.OUTAGE_FAILURES
        )
        self._stopped = False
        self.stalled = False  # The service stayed down after a pause, and jobs still wait for it.

    @property
    def in_outage(self) -> bool:
        return self._service.is_down

    @property
    def is_busy(self) -> bool:
        return bool(self._busy)

    @property
    def is_idle(self) -> bool:
        """Whether nothing runs, and nothing is ready to."""
        with self._changed:
            return not self._busy and self._next(time.monotonic())[0] is None

    def offer(self, namespace: Namespace) -> None:
        """Have a namespace served soon, even if it had asked to be left for a while."""
        with self._changed:
            self._waiting[namespace] = 0.0
            self._changed.notify()

    def offer_if_new(self, namespace: Namespace) -> bool:
        with self._changed:
            if is_new := namespace not in self._waiting and namespace not in self._busy:
                self.offer(namespace)
            return is_new

    def wake_all(self) -> None:
        with self._changed:
            self._waiting = dict.fromkeys([*self._waiting, *self._busy], 0.0)
            self._changed.notify_all()

    def take(self, *, wait: bool = True) -> Namespace | None:
        """The next namespace that is ready. None once stopped, or if it would have to wait."""
        with self._changed:
            while not self._stopped:
                namespace, delay = self._next(time.monotonic())
                if namespace is not None:
                    del self._waiting[namespace]
                    self._busy[namespace] = time.monotonic()
                    return namespace
                if not wait:
                    break
                self._changed.wait(delay)
            return None

    def is_held_up(self) -> bool:
        """Whether a namespace is ready, while every job that runs has taken suspiciously long."""
        with self._changed:
            now, taken = time.monotonic(), self._busy.values()
            slow = bool(taken) and now - max(taken) >= tuning.SLOW_JOB_SECONDS
            return slow and len(taken) <= tuning.SPARE_THREADS and self._next(now)[0] is not None

    def _next(self, now: float) -> tuple[Namespace | None, float | None]:
        """A namespace that is ready, or else how long it is until one will be."""
        if pause := self._service.pause_left():
            return None, pause
        if self.in_outage and self._busy:
            return None, None
        soonest = None
        for namespace, ready in self._waiting.items():
            if namespace not in self._busy:
                if ready <= now:
                    return namespace, None
                soonest = min(ready - now, soonest or ready - now)
        return None, soonest

    def give_back(self, namespace: Namespace, delay: float | None) -> None:
        """Send a namespace to the back of the line. With no `delay`, it has no more work."""
        with self._changed:
            del self._busy[namespace]
            if self._waiting.pop(namespace, None) is not None:
                delay = 0.0  # It was offered again while it was being served.
            if delay is not None:
                self._waiting[namespace] = time.monotonic() + delay
            if not (self._waiting or self._busy):
                self.stalled = False
            self._changed.notify_all()

    def service_answered(self) -> None:
        with self._changed:
            if self.in_outage or self._service.pause_left():
                self._changed.notify_all()
            self._service.answered()
            self.stalled = False

    def service_failed(self, *, retry_after: float = 0.0, patience: int = 1) -> None:
        """Count a failure. The lane is `stalled` if it comes after `patience` pauses."""
        with self._changed:
            if self._service.failed(retry_after=retry_after):
                self.stalled = self._service.pauses_taken > patience

    def service_unusable(self) -> None:
        """One failure is proof enough of an outage, as with a wrong key."""
        with self._changed:
            self._service.failed(certain=True)
            self.stalled = True

    def probe_now(self) -> None:
        """End a pause early, to find out whether the service is back."""
        with self._changed:
            self._service.end_pause()
            self.stalled = False
            self._changed.notify_all()

    def stop(self) -> None:
        with self._changed:
            self._stopped = True
            self._changed.notify_all()


class Crew:
    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        self._threads: list[threading.Thread] = []
        self.stopping = threading.Event()
        self.went_idle = threading.Event()

    def serve(self, name: str, lane: Lane, serve: Serve) -> None:
        self._threads.append(start_thread(name, lambda: self._serve(lane, serve, wait=True)))

    def relieve(self, name: str, lane: Lane, serve: Serve) -> None:
        """If a slow job holds up a lane, add a thread that leaves once nothing else is ready."""
        if lane.is_held_up():
            spare = start_thread(name, lambda: self._serve(lane, serve, wait=False))
            self._threads = [*(thread for thread in self._threads if thread.is_alive()), spare]

    def repeat(self, name: str, chores: list[Chore]) -> None:
        self._threads.append(start_thread(name, lambda: self._repeat(chores)))

    def report(self, error: Exception, what: str) -> str:
        """Log an error and count it for `status()`. Returns the text to keep with a job."""
        text = described(error)
        if not self.stopping.is_set():
            self._tally.add_error(text)
            log.warning("%s: %r", what, text, exc_info=log.isEnabledFor(logging.DEBUG))
        return text

    def join(self) -> None:
        deadline = time.monotonic() + tuning.STOP_SECONDS
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join(max(0.0, deadline - time.monotonic()))

    def _serve(self, lane: Lane, serve: Serve, *, wait: bool) -> None:
        while (namespace := lane.take(wait=wait)) is not None:
            delay: float | None = tuning.TICK_SECONDS
            try:
                delay = serve(namespace)
            except Exception as error:  # The thread must outlive the fault. The job is still there.
                lane.service_failed()  # Without a pause, a full disk would cost a call a second.
                self.report(error, "Background work could not reach the store or the embedder")
            lane.give_back(namespace, delay)
            if lane.is_idle:
                self.went_idle.set()

    def _repeat(self, chores: list[Chore]) -> None:
        due = [time.monotonic() + interval for interval, _ in chores]
        while not self.stopping.wait(max(0.0, min(due) - time.monotonic())):
            index = due.index(min(due))
            interval, chore = chores[index]
            try:
                chore()
            except Exception as error:  # The chore is tried again at its next turn.
                self.report(error, "Upkeep of the store failed")
            due[index] = time.monotonic() + interval
