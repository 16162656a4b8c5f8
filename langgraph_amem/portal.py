"""Bridges between the synchronous core and async callers, models and embedders."""

import contextvars
import functools
import threading
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import ExitStack
from typing import Any, Concatenate, ParamSpec, TypeVar

from anyio import to_thread
from anyio.from_thread import BlockingPortal, start_blocking_portal

P = ParamSpec("P")
S = TypeVar("S")
T = TypeVar("T")

_lock = threading.Lock()
_open_for_good = ExitStack()
_portal: BlockingPortal | None = None


def run_async(function: Callable[[], Awaitable[T]]) -> T:
    """Run on one long-lived loop, as async HTTP clients bind to the first loop they meet."""
    global _portal
    with _lock:
        if _portal is None:
            _portal = _open_for_good.enter_context(start_blocking_portal())
    return _portal.call(function)


def start_thread(name: str, work: Callable[[], None]) -> threading.Thread:
    """A daemon with an empty context, so nothing it does reaches a run's stream or callbacks."""
    run = contextvars.Context().run
    thread = threading.Thread(target=run, args=(work,), name=f"amem-{name}", daemon=True)
    thread.start()
    return thread


def threaded(
    method: Callable[Concatenate[S, P], T],
) -> Callable[Concatenate[S, P], Coroutine[Any, Any, T]]:
    """The async twin of a method."""

    @functools.wraps(method)
    async def twin(self: S, /, *args: P.args, **kwargs: P.kwargs) -> T:
        bound: Callable[P, T] = getattr(self, method.__name__)  # a subclass may override it
        return await to_thread.run_sync(functools.partial(bound, *args, **kwargs))

    twin.__name__ = f"a{method.__name__}"
    return twin
