"""Which users were erased lately, so that a note written late does not bring one back."""

import functools
import hashlib
import threading
from contextlib import suppress

from ..model import clock
from ..model.errors import NoRoomError
from ..model.record import Namespace
from . import tuning
from .ledger import Entry, Ledger

_KEY = "forgotten-"
_REMEMBERED = 1_000


class Forgotten:
    """With a `ledger`, other processes learn of an erasure too. It holds only hashes and times."""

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
                if key.startswith(_KEY) and recent(entry) != entry:
                    self._ledger.update(key, recent)


def _with(name: str, time: int, entry: Entry) -> Entry:
    return entry | {name: max(time, entry.get(name, 0))}


def _prefixes(namespace: Namespace) -> list[Namespace]:
    return [namespace[: depth + 1] for depth in range(len(namespace))]


def _digest(prefix: Namespace) -> str:
    return hashlib.blake2b(".".join(prefix).encode(errors="replace"), digest_size=8).hexdigest()


def _key(digest: str) -> str:
    """Erasures are spread over 256 records, so that none grows large."""
    return _KEY + digest[:2]
