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
    """Which users were erased lately, so that a note written late does not bring one back.

    With a `ledger`, other processes learn of an erasure too. It holds only hashes and times.
    """

    def __init__(self, ledger: Ledger | None) -> None:
        self._ledger = ledger
        self._lock = threading.Lock()
        self._times: dict[Namespace, int] = {}
        self._unshared: dict[str, int] = {}

    def add(self, prefix: Namespace) -> None:
        now, name = clock.now(), _digest(prefix)
        with self._lock:
            self._times.pop(prefix, None)
            self._times[prefix] = now
            if len(self._times) > _REMEMBERED:
                del self._times[next(iter(self._times))]
            self._unshared[name] = now
        self.share()

    def share(self) -> None:
        """Tell the other processes. On a server over its quota, that waits for a later call."""
        with suppress(NoRoomError):
            for name, time in self._unshared.copy().items():
                if self._ledger:
                    self._ledger.update(_key(name), functools.partial(_with, name, time))
                with self._lock:
                    if self._unshared.get(name) == time:
                        del self._unshared[name]

    def here_since(self, namespace: Namespace, time: int) -> bool:
        """Whether this process erased the user after `time`. It does no I/O."""
        return any(self._times.get(prefix, 0) > time for prefix in _prefixes(namespace))

    def anywhere_since(self, namespace: Namespace, time: int) -> bool:
        names = [_digest(prefix) for prefix in _prefixes(namespace)]
        entries = self._ledger.read(*map(_key, names)) if self._ledger else []
        elsewhere = any(entry.get(name, 0) > time for entry in entries for name in names)
        return elsewhere or self.here_since(namespace, time)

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


def _prefixes(namespace: Namespace) -> list[Namespace]:
    return [namespace[: depth + 1] for depth in range(len(namespace))]


def _digest(prefix: Namespace) -> str:
    return hashlib.blake2b(".".join(prefix).encode(errors="replace"), digest_size=8).hexdigest()


def _key(digest: str) -> str:
    """Erasures are spread over 256 records, so that none grows large."""
    return _FORGOTTEN_KEY + digest[:2]
