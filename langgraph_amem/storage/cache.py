"""What a backend keeps in memory of the points that it has read."""

from collections import OrderedDict
from collections.abc import Iterable
from typing import Generic, TypeVar

T = TypeVar("T")

MAX_BYTES = 8_000_000  # Of JSON. That is some thousands of notes.


class Cache(Generic[T]):
    """Drops what was read longest ago. Its user holds a lock."""

    def __init__(self) -> None:
        self._entries: OrderedDict[str, tuple[T, int]] = OrderedDict()
        self._bytes = 0

    def get(self, ids: Iterable[str]) -> dict[str, T]:
        found = {}
        for id_ in ids:
            if entry := self._entries.get(id_):
                self._entries.move_to_end(id_)
                found[id_] = entry[0]
        return found

    def add(self, id_: str, value: T, size: int) -> None:
        self.drop([id_])
        self._entries[id_] = value, size
        self._bytes += size
        while self._bytes > MAX_BYTES:
            self._bytes -= self._entries.popitem(last=False)[1][1]

    def drop(self, ids: Iterable[str]) -> None:
        for id_ in ids:
            if entry := self._entries.pop(id_, None):
                self._bytes -= entry[1]
