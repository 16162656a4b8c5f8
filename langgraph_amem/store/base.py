"""The `BaseStore` half of `AMemStore`: opening, closing and LangGraph's operations."""

import asyncio
import atexit
import os
import threading
import weakref
from collections.abc import Iterable
from typing import Self

from anyio import CancelScope, to_thread
from langgraph.store.base import BaseStore, Op, PutOp, Result

from .. import tracing
from ..model import limits
from ..model.errors import closed_error
from ..model.status import Status, Tally
from ..portal import threaded
from ..worker.crew import described
from . import batch
from .engine import Engine, acquire, release, renew_lock
from .internals import Internals
from .options import Location, Options
from .turns import Outbox, Turns


class ItemStore(BaseStore):
    supports_ttl = True

    def __init__(self, location: Location, options: Options, *, create: bool = True) -> None:
        self.ttl_config = options.ttl
        self._location, self._options, self._create = location, options, create
        self._opened: Engine | None = None
        self._closed = False
        self._start_in_this_process()
        _stores.add(self)
        # Opening takes a second, so an event loop leaves it to the first call's thread.
        if not _in_event_loop():
            self._open()

    def _start_in_this_process(self) -> None:
        self._opening = threading.Lock()
        self._outbox = Outbox(
            lambda: self._engine, lambda error: self._tally.add_error(described(error))
        )
        self._turns = Turns(lambda: self._engine, self._outbox)
        self._tally_before_open = Tally()
        self._last_status = Status(pending=0, failed=0)

    def _after_fork(self) -> None:
        """A URL is simply connected to again. A folder or a given client is still the parent's."""
        self._start_in_this_process()
        if self._location.url is not None:
            self._opened = None

    @property
    def _tally(self) -> Tally:
        engine = self._opened
        return engine.tally if engine else self._tally_before_open

    def _open(self) -> Engine:
        with self._opening:
            if self._closed:
                raise closed_error()
            if self._opened is None:
                self._opened = acquire(self._location, self._options, create=self._create)
            return self._opened

    @property
    def _engine(self) -> Engine:
        engine = self._opened or self._open()
        engine.check_process()
        return engine

    @property
    def _internals(self) -> Internals:
        never_opened = not (self._opened or self._closed)
        return Internals(lambda: self._engine, self._turns, never_opened=never_opened)

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """Run LangGraph's store operations. Reads see the store as it was before the batch."""
        with tracing.span("batch") as span:
            results = batch.run(self._engine, map(self._cancel_if_deleted, ops))
            span.set_attribute("amem.operations", len(results))
            return results

    def _cancel_if_deleted(self, op: Op) -> Op:
        if isinstance(op, PutOp) and op.value is None and self._outbox.unsent:
            self._outbox.cancel(limits.check_prefix(op.namespace), limits.check_key(op.key))
        return op

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        """The async twin of `batch`."""
        return await to_thread.run_sync(self.batch, ops)

    def sweep_ttl(self) -> int:
        """Erase expired items now, and return how many. The store also does so by itself."""
        return self._engine.eraser.sweep(insist=True)

    def close(self) -> None:
        """Stop promptly. Unfinished background work waits in the store for the next open.

        Notes that still wait for an absent server get five more seconds, and are then lost.
        """
        self._outbox.close()
        with self._opening:
            engine, self._opened, self._closed = self._opened, None, True
        if engine:
            release(engine)

    asweep_ttl = threaded(sweep_ttl)
    aclose = threaded(close)

    def __enter__(self) -> Self:
        self._open()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        await to_thread.run_sync(self._open)
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        with CancelScope(shield=True):
            await self.aclose()

    def __repr__(self) -> str:
        path = self._location.path
        place = f"collection={self._location.collection!r}" if path is None else repr(str(path))
        return f"{type(self).__name__}({place})"


def internals_of(store: ItemStore) -> Internals:
    """The one way past the public methods, for the packages above `store`."""
    return store._internals


_stores: weakref.WeakSet[ItemStore] = weakref.WeakSet()


def _after_fork() -> None:
    renew_lock()
    for store in _stores:
        store._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


@atexit.register
def _close_outboxes() -> None:
    """This runs before the engines are closed, because it was registered after that."""
    for store in list(_stores):
        store._outbox.close()


def _in_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
