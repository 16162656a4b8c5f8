"""Scratch space on disk, so that all input is checked first and memory stays flat."""

import pickle
import sqlite3
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

T = TypeVar("T")
_SCHEMA = """
    PRAGMA journal_mode = OFF;
    CREATE TABLE rows (shelf TEXT, rank INTEGER, body BLOB);
    CREATE INDEX arrival ON rows (shelf);
    CREATE TABLE notes (name TEXT PRIMARY KEY, body BLOB) WITHOUT ROWID;
"""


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
