"""Calling what may hang or fail: one deadline, a call that can be abandoned, and one breaker.

The bridges between the synchronous core and async code are here too.
"""

import contextvars
import functools
import math
import os
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, Concatenate, ParamSpec, TypeVar

import anyio
from anyio import CapacityLimiter, to_thread
from anyio.from_thread import BlockingPortal

from .model.errors import BackendError, closed_error

P = ParamSpec("P")
S = TypeVar("S")
T = TypeVar("T")

MAX_STUCK_THREADS = 64
PAUSES = (1, 2, 4, 8, 16, 32, 60)  # The seconds between tries. The last one repeats.
_PROBE_GRACE_SECONDS = 0.1  # A service that is back and this quick serves the very next call.
_TRY_SHARE = 0.1  # The share of its time that a caller risks on a service that hung.

_ends: contextvars.ContextVar[float | None] = contextvars.ContextVar("amem_deadline", default=None)


class UnavailableError(BackendError):
    """The service was too slow, or was not called because it is known to be down."""


@contextmanager
def within(seconds: float | None) -> Iterator[None]:
    """Set the deadline by which the calls inside give up. With `None` they have none."""
    token = _ends.set(None if seconds is None else time.monotonic() + seconds)
    try:
        yield
    finally:
        _ends.reset(token)


def remaining() -> float | None:
    """The seconds until the deadline, if there is one."""
    ends = _ends.get()
    return None if ends is None else max(0.0, ends - time.monotonic())


def start(name: str, work: Callable[[], T]) -> Future[T]:
    """Run `work` in the caller's context on a new thread, as only then can one stop waiting."""
    call: Future[T] = Future()
    context = contextvars.copy_context()

    def run() -> None:
        try:
            call.set_result(context.run(work))
        except BaseException as error:  # Whoever waits for the call raises it.
            call.set_exception(error)

    start_thread(name, run)
    return call


async def off_loop(work: Callable[..., T], *arguments: object) -> T:
    """Run `work` in a thread that takes no place in the pool that the application shares."""
    return await to_thread.run_sync(work, *arguments, limiter=CapacityLimiter(1))


class Breaker:
    """Knows whether a service is down, and spaces out the tries while it is.

    A caller that must not wait for long goes through `call`. Background work makes its own calls,
    reports them with `failed` and `answered`, and waits out `pause_left`.

    Args:
        name: The service's name, for its threads.
        probe: A small call that works whenever the service does. Without one, a caller's own
            work is the try.
        is_outage: Whether an error may mean that the service is down. A hang always does.
        pauses: The seconds between tries.
        tolerance: How many reported failures in a row make an outage.
    """

    def __init__(
        self,
        name: str,
        probe: Callable[[], object] | None = None,
        is_outage: Callable[[BaseException], bool] = lambda error: False,
        *,
        pauses: Sequence[float] | None = None,
        tolerance: int = 1,
    ) -> None:
        self._name, self._probe, self._is_outage = name, probe, is_outage
        self._pauses, self._tolerance = pauses or PAUSES, tolerance
        self._changed = threading.Condition()
        self._failures = 0
        self._paused_until = 0.0
        self._asked_until = 0.0  # When the service itself asked to be called again.
        self._needs = 0.0  # The seconds that its last answer took. Infinite while it is down.
        self._running: set[Future[Any]] = set()
        self._unwatched: set[Future[Any]] = set()  # Those for which no caller waits.
        self._last_probe: tuple[Future[Any], float] | None = None
        self._closed = False
        self.cause = ""
        self.pauses_taken = 0

    @property
    def is_down(self) -> bool:
        return self._needs == math.inf

    def pause_left(self) -> float:
        return max(0.0, self._paused_until - time.monotonic())

    def failed(self, cause: str = "", *, retry_after: float = 0.0, certain: bool = False) -> bool:
        """Count a failure, and return whether it began a pause. A `certain` one is an outage."""
        with self._changed:
            self._failures, self.cause = self._failures + 1, cause
            if certain or self._failures >= self._tolerance:
                self._needs = math.inf
            began = self.is_down and self._begin_pause()
            self._asked_until = time.monotonic() + retry_after
            self._paused_until = max(self._paused_until, self._asked_until)
            return began

    def answered(self, seconds: float = 0.0) -> None:
        with self._changed:
            self._failures, self.pauses_taken, self._paused_until = 0, 0, 0.0
            self._needs = min(self._needs, seconds)

    def end_pause(self) -> None:
        """Allow a try now, unless the service itself asked for the pause."""
        with self._changed:
            self._paused_until = min(self._paused_until, self._asked_until)

    def call(self, work: Callable[[], T], seconds: float) -> T:
        """Return what `work` returns within `seconds`, or raise its error or `UnavailableError`.

        After a failure, calls are refused at once until a try answers as quickly as they need.
        """
        began = time.monotonic()
        with self._changed:
            seconds = self._admit(seconds)
        call = self._start(work)
        with self._changed:
            if not self._wait(call, began + seconds):
                self._unwatched.add(call)
                self._trip(f"no answer in {seconds:.3g} s")
                raise UnavailableError(self.cause)
            if (error := call.exception()) and self._is_outage(error):
                self._trip(str(error))
        return call.result()

    def close(self) -> None:
        """Make every waiting caller return."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _admit(self, seconds: float) -> float:
        """Return how long the caller should wait for its call, or raise."""
        if self._closed:
            raise closed_error()
        if seconds <= 0:
            raise UnavailableError("no time was left to call it")
        if self._needs >= seconds:
            self._start_probe()
            if self._last_probe:
                probe, began = self._last_probe
                self._wait(probe, min(began + _PROBE_GRACE_SECONDS, time.monotonic() + seconds))
        if len(self._unwatched) < MAX_STUCK_THREADS:
            if self._needs < seconds:
                return seconds
            if self._probe is None and self._begin_pause():
                return seconds * _TRY_SHARE
        raise UnavailableError(f"it has not recovered from its last failure ({self.cause})")

    def _trip(self, cause: str) -> None:
        """The probe starts now, so that one bad input costs other callers a single round trip."""
        self._needs, self.cause = math.inf, cause
        self._start_probe()

    def _start_probe(self) -> None:
        if self._probe and len(self._unwatched) < MAX_STUCK_THREADS and self._begin_pause():
            self._last_probe = self._start(self._probe), time.monotonic()
            self._unwatched |= self._running & {self._last_probe[0]}

    def _begin_pause(self) -> bool:
        """Calls that fail together begin one pause, or a blip would earn a long one."""
        if self.pause_left():
            return False
        pause = self._pauses[min(self.pauses_taken, len(self._pauses) - 1)]
        self._paused_until, self.pauses_taken = time.monotonic() + pause, self.pauses_taken + 1
        return True

    def _start(self, work: Callable[[], T]) -> Future[T]:
        began, call = time.monotonic(), start(self._name, work)

        def ended(_: object) -> None:
            with self._changed:
                if (error := call.exception()) is None or not self._is_outage(error):
                    self.answered(time.monotonic() - began)
                elif work is self._probe:
                    self.end_pause()  # Only a probe that hangs costs anything.
                self._running.discard(call)
                self._unwatched.discard(call)
                self._changed.notify_all()

        with self._changed:
            self._running.add(call)
        call.add_done_callback(ended)
        return call

    def _wait(self, call: Future[Any], until: float) -> bool:
        self._changed.wait_for(
            lambda: call not in self._running or self._closed, until - time.monotonic()
        )
        if call in self._running and self._closed:
            raise closed_error()
        return call not in self._running


# Both are kept by process, because a fork loses the loop's thread and whoever held the lock.
_locks: dict[int, threading.Lock] = {}
_portals: dict[int, BlockingPortal] = {}


def run_async(function: Callable[[], Awaitable[T]]) -> T:
    """Run on one long-lived loop, as async HTTP clients bind to the first loop they meet."""
    with _locks.setdefault(os.getpid(), threading.Lock()):
        if os.getpid() not in _portals:
            _portals[os.getpid()] = _start_portal()
    return _portals[os.getpid()].call(function)


def _start_portal() -> BlockingPortal:
    """Not anyio's `start_blocking_portal`, whose clean-up would hang the interpreter's exit."""
    started: Future[BlockingPortal] = Future()

    async def serve() -> None:
        async with BlockingPortal() as portal:
            started.set_result(portal)
            await portal.sleep_until_stopped()

    start_thread("portal", lambda: anyio.run(serve))
    return started.result()


def start_thread(name: str, work: Callable[[], None]) -> threading.Thread:
    """A daemon with an empty context, so nothing it does reaches a run's stream or callbacks."""
    run = contextvars.Context().run
    thread = threading.Thread(target=run, args=(work,), name=f"amem-{name}", daemon=True)
    thread.start()
    return thread


def in_thread(function: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    """The async twin of a function."""

    @functools.wraps(function)
    async def twin(*args: P.args, **kwargs: P.kwargs) -> T:
        return await to_thread.run_sync(functools.partial(function, *args, **kwargs))

    twin.__name__ = twin.__qualname__ = f"a{function.__name__}"
    return twin


def threaded(
    method: Callable[Concatenate[S, P], T],
) -> Callable[Concatenate[S, P], Coroutine[Any, Any, T]]:
    """The async twin of a method."""

    @functools.wraps(method)
    async def twin(self: S, /, *args: P.args, **kwargs: P.kwargs) -> T:
        bound: Callable[P, T] = getattr(self, method.__name__)  # A subclass may override it.
        return await to_thread.run_sync(functools.partial(bound, *args, **kwargs))

    twin.__name__ = f"a{method.__name__}"
    return twin
