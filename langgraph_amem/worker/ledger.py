"""The few numbers that processes share and that outlive a restart, kept as hidden records."""

import functools
import hashlib
import json
import threading
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from ..model import clock
from ..model.errors import NoRoomError
from ..model.record import Namespace, Record, new_stamp
from ..storage.backend import Where
from ..storage.reader import point_id
from ..storage.records import Records, RecordUpdate
from . import tuning

# LangGraph reserves this root label, so no application's namespace can be or contain this one.
LEDGER = ("langgraph", "amem")
Entry = dict[str, int]
_TOKENS_KEY = "tokens"
_PERIOD = 15 * clock.MINUTE  # Tokens leave the budget in steps of this length.
_PERIODS = 24 * 60 * clock.MINUTE // _PERIOD
_FORGOTTEN_KEY = "forgotten-"
_REMEMBERED = 1_000


class Ledger:
    def __init__(self, records: Records) -> None:
        self._records = records

    def read(self, *keys: str) -> list[Entry]:
        ids = [point_id(LEDGER, key) for key in keys]
        stored = self._records.stored(ids)
        return [_entry(stored.get(id_)) for id_ in ids]

    def entries(self) -> list[tuple[str, Entry]]:
        return [(record.key, _entry(record)) for record in self._records.scan(Where(LEDGER))]

    def update(self, key: str, edit: Callable[[Entry], Entry]) -> Entry:
        """Change an entry atomically. `edit` may run again, also on its own result."""

        def apply(old: Record | None) -> Record:
            now = clock.now()
            record = old or Record(LEDGER, key, new_stamp(), "ledger", now, now, now)
            return replace(record, value=json.dumps(edit(_entry(old))))

        return _entry(self._records.change([RecordUpdate(LEDGER, key, apply)])[0])


def _entry(record: Record | None) -> Entry:
    entry: Entry = json.loads(record.value) if record and record.value else {}
    return entry


class Budget:
    """`llm_budget`: the background tokens of the last 24 hours.

    A stretch reserves its estimate before it starts and corrects it afterwards, so that threads and
    processes that start together do not each spend what is left. The ledger's entry has tokens
    under "PERIOD", and each reservation under "PERIOD:ID".
    """

    def __init__(self, ledger: Ledger, limit: int) -> None:
        self._ledger, self._limit = ledger, limit

    def is_spent(self) -> bool:
        """Whether no stretch can start, even once those that are running have settled."""
        [entry] = self._ledger.read(_TOKENS_KEY)
        current = _period()
        # A reservation from before the previous period belongs to a process that died.
        settled = (
            tokens
            for name, tokens in _recent(entry).items()
            if ":" not in name or _period_of(name) < current - 1
        )
        return sum(settled) >= self._limit

    def reserve(self, tokens: int) -> str | None:
        """Set tokens aside and return the reservation, or None if the budget is used up."""
        name = f"{_period()}:{new_stamp()}"

        def add(entry: Entry) -> Entry:
            recent = _recent(entry)
            return recent | {name: tokens} if sum(recent.values()) < self._limit else entry

        return name if name in self._ledger.update(_TOKENS_KEY, add) else None

    def settle(self, reservation: str, tokens: int) -> None:
        """Replace a reservation by what was really used."""

        def correct(entry: Entry) -> Entry:
            if entry.pop(reservation, None) is not None:
                period = str(_period())
                entry[period] = entry.get(period, 0) + tokens
            return entry

        self._ledger.update(_TOKENS_KEY, correct)


def _period() -> int:
    return clock.now() // _PERIOD


def _period_of(name: str) -> int:
    return int(name.partition(":")[0])


def _recent(entry: Entry) -> Entry:
    oldest = _period() - _PERIODS
    return {name: tokens for name, tokens in entry.items() if _period_of(name) >= oldest}


class Forgotten:
    """Which turns were erased or moved lately, so that a note written late shares their fate.

    With a `ledger`, other processes learn of an erasure too. It holds only hashes and times.
    """

    def __init__(self, ledger: Ledger | None) -> None:
        self._ledger = ledger
        self._lock = threading.Lock()
        self._times: dict[str, int] = {}
        self._unshared: dict[str, int] = {}
        self._moves: tuple[tuple[int, Namespace, Namespace], ...] = ()

    def add(self, prefix: Namespace, thread_id: str | None, before: int | None) -> None:
        time, name = clock.now(), _digest(prefix, thread_id)
        with self._lock:
            time = max(self._times.pop(name, 0), time if before is None else min(time, before))
            self._times[name] = self._unshared[name] = time
            if len(self._times) > _REMEMBERED:
                del self._times[next(iter(self._times))]
        self.share()

    def add_move(self, source: Namespace, target: Namespace) -> None:
        with self._lock:
            self._moves = (*self._moves[1 - _REMEMBERED :], (clock.now(), source, target))

    def share(self) -> None:
        """Tell the other processes. On a server over its quota, that waits for a later call."""
        with suppress(NoRoomError):
            for name, time in self._unshared.copy().items():
                if self._ledger:
                    self._ledger.update(_key(name), functools.partial(_with, name, time))
                with self._lock:
                    if self._unshared.get(name) == time:
                        del self._unshared[name]

    def home(
        self, namespace: Namespace, thread_id: str | None, began: int, *, anywhere: bool = False
    ) -> Namespace | None:
        """Where the note of a turn that began then belongs now. None if it has been erased.

        Only with `anywhere` does it do I/O, to ask what other processes have erased.
        """
        for time, source, target in self._moves:
            if source == namespace and time > began:
                if began < self._erased_until(namespace, thread_id, anywhere) < time:
                    return None
                namespace = target
        return None if began < self._erased_until(namespace, thread_id, anywhere) else namespace

    def _erased_until(self, namespace: Namespace, thread_id: str | None, anywhere: bool) -> int:
        prefixes = [namespace[: depth + 1] for depth in range(len(namespace))]
        names = [_digest(prefix, thread) for prefix in prefixes for thread in {None, thread_id}]
        shared = self._ledger.read(*map(_key, names)) if self._ledger and anywhere else []
        return max(entry.get(name, 0) for entry in (self._times, *shared) for name in names)

    def prune(self) -> None:
        """Drop the erasures that are older than any note that can still be waiting."""
        oldest = clock.after(-tuning.OUTBOX_SECONDS - tuning.DRAFT_SECONDS)

        def recent(entry: Entry) -> Entry:
            return {name: time for name, time in entry.items() if time >= oldest}

        if self._ledger:
            for key, entry in self._ledger.entries():
                if key.startswith(_FORGOTTEN_KEY) and recent(entry) != entry:
                    self._ledger.update(key, recent)


def _with(name: str, time: int, entry: Entry) -> Entry:
    return entry | {name: max(time, entry.get(name, 0))}


def _digest(prefix: Namespace, thread_id: str | None) -> str:
    name = ".".join(prefix) + ("" if thread_id is None else f"\0{thread_id}")
    return hashlib.blake2b(name.encode(errors="replace"), digest_size=8).hexdigest()


def _key(digest: str) -> str:
    """Erasures are spread over 256 records, so that none grows large."""
    return _FORGOTTEN_KEY + digest[:2]
