"""Bridges between the synchronous core and async callers, models and embedders."""

import contextvars
import functools
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from typing import Any, Concatenate, ParamSpec, TypeVar

import anyio
from anyio import to_thread
from anyio.from_thread import BlockingPortal

P = ParamSpec("P")
S = TypeVar("S")
T = TypeVar("T")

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
