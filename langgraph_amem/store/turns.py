"""A turn's reads and writes within its timeout, and the notes that wait for an absent server."""

import dataclasses
import hmac
import logging
import math
import secrets
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence, Set
from concurrent import futures
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from .. import calls
from ..calls import start_thread
from ..model import clock
from ..model.errors import BackendError, closed_error
from ..model.record import Namespace
from ..recall.result import Recall
from ..storage import marks
from ..storage.backend import Where
from ..worker.ledger import Ledger
from ..worker.tuning import OUTBOX_SECONDS
from .arguments import Utterance, write_note
from .engine import Engine
from .lineage import Place, Thread, place_of

T = TypeVar("T")
log = logging.getLogger("langgraph_amem")

DEFAULT_TIMEOUT = 5.0
# These are shares of the timeout.
_OVERHEAD = 0.04  # It covers the turn's own work, such as building the prompt.
_KEPT_FOR_THE_NOTE = 0.16  # Reads leave this much for the write at the end of the turn.
_SEAL = "seal"

# What the outbox keeps in memory while the server is away. Beyond it, the oldest note is dropped.
OUTBOX_NOTES = 1_000
OUTBOX_CHARS = 32_000_000
OUTBOX_PAUSES = (0.1, 0.2, 0.5, 1.0, 2.0)
OUTBOX_CLOSE_SECONDS = 5.0
_LATE_WRITE_SECONDS = 10.0
_STRIKES = 10  # A note that fails this often, while others are written, is dropped.


def check_timeout(seconds: object) -> float | None:
    if seconds is None or seconds == math.inf:
        return None
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not seconds > 0:
        raise ValueError(f"timeout must be seconds above 0, or None; not {seconds!r:.80}.")
    return float(seconds)


class Allowance:
    """The seconds that one turn can still spend on waiting for memory."""

    def __init__(self, timeout: float | None) -> None:
        self.timeout = timeout
        self.left = (timeout or 0) * (1 - _OVERHEAD)

    @contextmanager
    def spending(self) -> Iterator[None]:
        """Charge the time inside. Tool calls that wait side by side are charged once."""
        before, began = self.left, time.monotonic()
        try:
            yield
        finally:
            self.left = max(0.0, min(self.left, before - (time.monotonic() - began)))


class Turns:
    """Calls one store for its turns, and spares later turns the wait once the store has hung."""

    def __init__(self, engine: Callable[[], Engine], outbox: "Outbox") -> None:
        self._engine, self.outbox = engine, outbox  # Calling `engine` opens the store if need be.
        self._breaker, self._sealing = calls.Breaker("turn"), calls.Breaker("seal")
        self._has_tried_to_open = self._is_on_server = False
        self._key: bytes | None = None

    def call(self, work: Callable[[], T], allowance: Allowance) -> T:
        """Do some work on the store, or raise `BackendError` when the allowance runs out."""
        if not self._has_tried_to_open:
            try:
                self._engine()  # The first opening loads a model, and may take any time.
            finally:
                self._has_tried_to_open = True
        if (timeout := allowance.timeout) is None:
            return work()
        seconds = allowance.left - timeout * _KEPT_FOR_THE_NOTE
        try:
            with allowance.spending(), calls.within(seconds):
                return self._breaker.call(work, seconds)
        except calls.UnavailableError as error:
            message = f"The store did not answer within the turn's timeout of {timeout:g} s"
            raise BackendError(f"{message}: {error}.") from None

    def read(
        self, thread: Thread, recall: Callable[..., Recall] | None, allowance: Allowance
    ) -> tuple[Place, Recall]:
        """Place a turn in its thread, and `recall` without the notes that the model sees."""
        return self.call(partial(self._read, thread, recall), allowance)

    def _read(self, thread: Thread, recall: Callable[..., Recall] | None) -> tuple[Place, Recall]:
        engine = self._engine()
        self._is_on_server = not engine.records.backend.exclusive
        if self._is_on_server:  # This round trip goes beside the recall's first.
            place = calls.start("thread", partial(place_of, engine, thread))
        else:
            place = Future()
            place.set_result(place_of(engine, thread))
        recalled = recall(exclude=_Hidden(place, thread)) if recall else Recall()
        return place.result(), recalled

    def write(self, notes: Sequence[Utterance], allowance: Allowance, *, draft: bool) -> None:
        """Store notes. After a `BackendError` they wait in the outbox."""
        parcels, timeout = self._submit(notes, allowance, draft=draft), allowance.timeout
        with allowance.spending():
            seconds = timeout and (0 if self.outbox.is_behind else allowance.left)
            futures.wait([parcel.outcome for parcel in parcels], seconds)
        for parcel in parcels:
            parcel.is_overdue = not parcel.outcome.done()
        if any(parcel.is_overdue for parcel in parcels):
            raise BackendError("The store is slow. The note is kept, and written later.")
        for parcel in parcels:
            parcel.outcome.result()

    def write_meanwhile(self, drafts: Sequence[Utterance], allowance: Allowance) -> None:
        """Store the drafts of a turn that goes on. A server takes them while the tools run."""
        if self._is_on_server:
            for parcel in self._submit(drafts, allowance, draft=True):
                parcel.outcome.add_done_callback(_log_failure)
        else:
            self.write(drafts, allowance, draft=True)

    def _submit(
        self, notes: Sequence[Utterance], allowance: Allowance, *, draft: bool
    ) -> list["Parcel"]:
        # A turn that is out of time stops waiting, but its write still gets a fair try.
        with calls.within(allowance.timeout and max(allowance.left, allowance.timeout / 2)):
            return [self.outbox.submit(note, draft=draft) for note in notes]

    def was_forgotten(self, namespace: Namespace, thread_id: str | None, began: int) -> bool:
        """Whether this process has erased a turn's user or thread since it began."""
        return self._engine().forgotten.home(namespace, thread_id, began) is None

    def owner_of(self, key: str, allowance: Allowance) -> Namespace | None:
        """The namespace that holds the draft of an unanswered turn."""
        return self.call(partial(self._owner_of, key), allowance)

    def _owner_of(self, key: str) -> Namespace | None:
        found = self._engine().records.namespaces(Where(marks=((marks.unanswered(key),),)))
        return found[0] if len(found) == 1 else None

    def load_seal(self, allowance: Allowance) -> None:
        """Fetch the store's secret, once in a process. Turns go on without it if they must."""
        if self._key is None and not self._sealing.pause_left():
            try:
                self._key = self.call(self._shared_key, allowance)
            except BackendError as error:  # The API key may not write, or the server is away.
                self._sealing.failed(str(error))

    def _shared_key(self) -> bytes:
        new = {_SEAL: secrets.randbits(256)}
        entry = Ledger(self._engine().records).update(_SEAL, lambda entry: entry or new)
        return entry[_SEAL].to_bytes(32)

    def seal(self, text: str) -> str | None:
        """A signature that only the processes of this store can make."""
        return hmac.digest(self._key, text.encode(), "sha256").hex() if self._key else None


def _log_failure(write: Future[None]) -> None:
    if error := write.exception():
        log.error("Memory write failed, and the turn goes on: %s", error)


class _Hidden(Set[str]):
    """The keys that a recall leaves out. They may still be on their way when it begins."""

    def __init__(self, place: Future[Place], thread: Thread) -> None:
        self._place = place
        self._expected = 0 if thread.is_new else 1 + sum(each.is_shown for each in thread.earlier)

    def __len__(self) -> int:
        """How many to expect, without waiting. Recall knows a thread's first message by 0."""
        return self._expected

    def __contains__(self, key: object) -> bool:
        return key in self._place.result().hidden

    def __iter__(self) -> Iterator[str]:
        return iter(self._place.result().hidden)


@dataclass(eq=False, kw_only=True)
class Parcel:
    """One note to write. Its key and time make it the same note however often it is written."""

    said: Utterance
    namespace: Namespace
    key: str
    began: int  # When its turn began. A user who was erased after that gets no note.
    is_draft: bool
    handed_in: int = field(default_factory=lambda: clock.now())
    outcome: Future[None] = field(default_factory=Future)  # An error if the note has to wait.
    in_flight: bool = False
    is_overdue: bool = False  # Its turn has stopped waiting for it.
    cancelled: bool = False
    failures: int = 0
    strikes: int = 0  # The failures since which some other note was written.
    written_before: int = 0

    @property
    def chars(self) -> int:
        steps = sum(len(step.arguments) + len(step.result) for step in self.said.steps)
        return len(self.said.text) + len(self.said.reply or "") + steps

    def is_same_note(self, other: "Parcel") -> bool:
        return (self.namespace, self.key) == (other.namespace, other.key)

    def holds_up(self, later: "Parcel") -> bool:
        """Whether the two must be written in the order in which they came."""
        in_one_thread = self.said.thread_id and self.said.thread_id == later.said.thread_id
        is_ordered = not self.in_flight or in_one_thread or self.key == later.key
        return self.namespace == later.namespace and bool(is_ordered)

    def settle(self, error: Exception | None = None) -> None:
        if self.outcome.done():
            return
        if error:
            self.outcome.set_exception(error)
        else:
            self.outcome.set_result(None)

    def write(self, engine: Engine) -> None:
        """Write the note where it now belongs: its user may have been erased or moved since."""
        if self._has_ended(engine):
            return
        # A note that has waited must also heed the erasures of other processes.
        is_late = self.outcome.done() or self.is_overdue
        turn = self.namespace, self.said.thread_id, self.began
        place, is_written = self.namespace, False
        # `forget` and `move` note what they do first, so one of the two sees the other.
        while home := engine.forgotten.home(*turn, anywhere=is_late):
            if home != place:
                self.unwrite(engine, place)
            elif is_written:
                return
            write_note(engine, dataclasses.replace(self.said, namespace=home), draft=self.is_draft)
            place, is_written = home, True
        self.unwrite(engine, place)

    def _has_ended(self, engine: Engine) -> bool:
        """A draft must not replace the finished turn, which another process may have written."""
        stored = engine.records.get(self.namespace, self.key) if self.is_draft else None
        is_draft = stored and stored.job and stored.job.stage == "draft"
        return bool(stored and not is_draft and stored.at >= self.began and stored.reply)

    def unwrite(self, engine: Engine, namespace: Namespace) -> None:
        engine.eraser.gate.wait(namespace)  # A move may be copying this key.
        stored = engine.records.get(namespace, self.key)
        if stored and stored.at == self.began:
            engine.eraser.erase([(namespace, self.key)])


class Outbox:
    """While all is well, each note is written at once on a thread of its own.

    After a failure the notes wait in order, and one thread writes them when the server is back.
    """

    def __init__(self, engine: Callable[[], Engine], report: Callable[[Exception], object]) -> None:
        self._engine, self._report = engine, report
        self._breaker = calls.Breaker("outbox", pauses=OUTBOX_PAUSES)
        self._changed = threading.Condition()
        self._parcels: list[Parcel] = []
        self._written = 0
        self._is_draining = self._is_closed = False
        self.dropped = 0

    @property
    def unsent(self) -> int:
        return len(self._parcels)

    @property
    def trouble(self) -> str | None:
        """Why notes wait, for as long as the server is away."""
        return self._breaker.cause if self._breaker.is_down else None

    @property
    def is_behind(self) -> bool:
        """Whether a write hangs, so that a later turn would wait in vain."""
        with self._changed:
            return any(each.is_overdue and not each.outcome.done() for each in self._parcels)

    def submit(self, said: Utterance, *, draft: bool = False) -> Parcel:
        """Never blocks. The first try keeps the caller's deadline."""
        key, at = said.key or uuid.uuid4().hex, said.at or clock.to_datetime(clock.now())
        parcel = Parcel(
            said=dataclasses.replace(said, key=key, at=at),
            namespace=tuple(said.namespace),
            key=key,
            began=clock.to_micros(at),
            is_draft=draft,
        )
        with self._changed:
            if self._is_closed:
                parcel.settle(closed_error())
                return parcel
            self._discard(lambda old: old.is_same_note(parcel) and not old.in_flight)
            must_wait = self.trouble or any(old.holds_up(parcel) for old in self._parcels)
            self._parcels.append(parcel)
            if must_wait:
                self._hold(parcel)
                self._make_room()
            else:
                parcel.in_flight = True
                calls.start("write", partial(self._write, parcel))
        return parcel

    def cancel(self, prefix: Namespace, key: str | None = None) -> None:
        """Drop the waiting notes under a prefix or, with a key, one note in that namespace."""

        def is_meant(parcel: Parcel) -> bool:
            if key is None:
                return parcel.namespace[: len(prefix)] == prefix
            return (parcel.namespace, parcel.key) == (prefix, key)

        with self._changed:
            for parcel in filter(is_meant, self._parcels):
                parcel.cancelled = True
            self._discard(lambda parcel: parcel.cancelled and not parcel.in_flight)

    def wait(self, timeout: float | None) -> bool:
        """Whether it emptied. With no timeout, it gives up once the server fails another try."""
        with self._changed:
            failures = sum(parcel.failures for parcel in self._parcels)

            def is_over() -> bool:
                failed_again = sum(parcel.failures for parcel in self._parcels) > failures + 1
                return not self._parcels or (timeout is None and failed_again)

            self._changed.wait_for(is_over, timeout)
            return not self._parcels

    def wait_for(self, namespace: Namespace, timeout: float) -> None:
        """Give one user's waiting notes time to arrive, however busy the others are."""
        with self._changed:
            self._changed.wait_for(
                lambda: all(parcel.namespace != namespace for parcel in self._parcels), timeout
            )

    def close(self) -> None:
        """Give the waiting notes a last moment. They live in memory, so the rest are lost."""
        self.wait(OUTBOX_CLOSE_SECONDS)
        with self._changed:
            self._is_closed = True
            self._lose(list(self._parcels), "the store was closed before the server was back")

    def _drain(self) -> None:
        while parcel := self._take():
            with calls.within(_LATE_WRITE_SECONDS):
                self._write(parcel)

    def _take(self) -> Parcel | None:
        """Wait for the next note that may be tried. With none left, the draining ends."""
        with self._changed:
            while True:
                parcel, pause = self._next(), self._breaker.pause_left()
                if parcel and not pause:
                    parcel.in_flight = True
                    return parcel
                if all(each.in_flight for each in self._parcels):
                    self._is_draining = False
                    self._breaker.answered()
                    return None
                self._changed.wait(pause or None)

    def _next(self) -> Parcel | None:
        """The oldest note of some namespace. One that has failed lets other users go first."""
        too_old = clock.after(-OUTBOX_SECONDS)
        expired = [p for p in self._parcels if p.handed_in < too_old and not p.in_flight]
        self._lose(expired, "the server stayed away too long")
        oldest = {parcel.namespace: parcel for parcel in reversed(self._parcels)}.values()
        ready = (parcel for parcel in oldest if not parcel.in_flight)
        return min(ready, key=lambda parcel: (parcel.failures, parcel.handed_in), default=None)

    def _write(self, parcel: Parcel) -> None:
        try:
            if not parcel.cancelled:
                parcel.write(self._engine())
            with self._changed:
                if not parcel.cancelled:
                    return self._succeed(parcel)
            parcel.unwrite(self._engine(), parcel.namespace)  # It was deleted meanwhile.
        except BackendError as error:
            self._report(error)
            self._fail(parcel, error)
        except Exception as error:  # No retry helps with bad input or a failing `redact`.
            with self._changed:
                if parcel.outcome.done() or parcel.is_overdue:
                    self._lose([parcel], f"it was refused ({type(error).__name__})")
                parcel.settle(error)
                self._discard(lambda each: each is parcel)
        else:
            with self._changed:
                self._succeed(parcel)

    def _succeed(self, parcel: Parcel) -> None:
        self._written += 1
        self._breaker.answered()
        self._discard(lambda each: each is parcel)

    def _fail(self, parcel: Parcel, error: BackendError) -> None:
        with self._changed:
            if not parcel.failures:
                log.warning("A turn's note waits in memory until the store is back.")
            self._breaker.failed(str(error))
            parcel.in_flight = False
            parcel.strikes += parcel.failures > 0 and self._written > parcel.written_before
            parcel.failures, parcel.written_before = parcel.failures + 1, self._written
            if parcel.strikes >= _STRIKES:
                self._lose([parcel], "the server takes other notes, but not this one")
            self._hold(*(each for each in self._parcels if not each.in_flight))
            self._make_room()
            self._changed.notify_all()

    def _hold(self, *parcels: Parcel) -> None:
        for parcel in parcels if self.trouble else ():
            parcel.settle(BackendError(f"{self.trouble} The note is kept, and written later."))
        if not self._is_draining:
            self._is_draining = True
            start_thread("outbox", self._drain)
        self._changed.notify_all()

    def _make_room(self) -> None:
        chars = sum(parcel.chars for parcel in self._parcels)
        for oldest in [parcel for parcel in self._parcels if not parcel.in_flight]:
            if len(self._parcels) <= OUTBOX_NOTES and chars <= OUTBOX_CHARS:
                break
            chars -= oldest.chars
            self._lose([oldest], "too many notes wait for the server")

    def _lose(self, parcels: list[Parcel], reason: str) -> None:
        if lost := [parcel for parcel in parcels if parcel in self._parcels]:
            self.dropped += len(lost)
            log.error("Lost the notes of %d turns, because %s.", len(lost), reason)
            for parcel in lost:
                parcel.settle(BackendError(f"The note was lost, because {reason}."))
            self._discard(set(lost).__contains__)

    def _discard(self, is_meant: Callable[[Parcel], bool]) -> None:
        for parcel in list(filter(is_meant, self._parcels)):
            self._parcels.remove(parcel)
            parcel.settle()
        self._changed.notify_all()
