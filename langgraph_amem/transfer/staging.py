"""Where an import's notes wait until all are checked, and the report of what it did."""

import itertools
import pickle
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeVar

T = TypeVar("T")
Verdict = Literal["added", "updated", "unchanged", "conflicts"]
Progress = Callable[[int, int], object]
_PAGE = 64  # A hosted embedder takes this many texts in one call.

_SCHEMA = """
    PRAGMA journal_mode = OFF;
    CREATE TABLE rows (shelf TEXT, rank INTEGER, body BLOB);
    CREATE INDEX arrival ON rows (shelf);
    CREATE TABLE notes (name TEXT PRIMARY KEY, body BLOB) WITHOUT ROWID;
"""


@dataclass(frozen=True, slots=True, kw_only=True)
class ImportReport:
    """What an import did. After a dry run, the counts are what a real run would do.

    Attributes:
        added: Notes and items that were new to the store.
        updated: Those of which the source had more, or a newer value.
        unchanged: Those that were already there.
        conflicts: Those not written, because the store has something newer under the key.
        undated: Notes that had no time, and got the time of the import.
        llm_calls: The most calls that the background worker should need, before any retries.
        left_out: How many parts of the source did not become notes, for each reason, such as
            `{"media and attached files": 3}`. Comparing two reports ignores it.
    """

    added: int = 0
    updated: int = 0
    unchanged: int = 0
    conflicts: int = 0
    undated: int = 0
    llm_calls: int = 0
    left_out: dict[str, int] = field(default_factory=dict, compare=False)


def pages(values: Iterable[T], total: int, progress: Progress | None) -> Iterator[list[T]]:
    remaining, done = iter(values), 0
    while page := list(itertools.islice(remaining, _PAGE)):
        yield page
        done += len(page)
        if progress:
            progress(done, total)


class Spool(Generic[T]):
    """Values on named shelves, in a private database that SQLite deletes however we exit."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("")
        self._db.executescript(_SCHEMA)
        self.size = 0

    def add(self, value: T, *, shelf: str = "", rank: int = 0) -> None:
        self._db.execute("INSERT INTO rows VALUES (?, ?, ?)", (shelf, rank, pickle.dumps(value)))
        self.size += 1

    def shelves(self) -> Iterator[str]:
        found = self._db.execute("SELECT shelf FROM rows GROUP BY shelf ORDER BY min(rowid)")
        return (shelf for (shelf,) in found)

    def read(self, shelf: str = "", *, ranked: bool = True, backwards: bool = False) -> Iterator[T]:
        """By rank, then in the order added or its reverse."""
        order = f"{'rank, ' if ranked else ''}rowid {'DESC' if backwards else ''}"
        found = self._db.execute(f"SELECT body FROM rows WHERE shelf = ? ORDER BY {order}", [shelf])
        return (pickle.loads(body) for (body,) in found)

    def clear(self) -> None:
        self._db.execute("DELETE FROM rows")
        self.size = 0

    def get(self, name: object) -> Any:
        found = self._db.execute("SELECT body FROM notes WHERE name = ?", [ascii(name)]).fetchone()
        return found and pickle.loads(found[0])

    def put(self, name: object, value: object) -> None:
        self._db.execute("REPLACE INTO notes VALUES (?, ?)", (ascii(name), pickle.dumps(value)))

    def count(self, name: object) -> int:
        """How often this name was counted before."""
        before: int = self.get(name) or 0
        self.put(name, before + 1)
        return before

    def close(self) -> None:
        self._db.close()
