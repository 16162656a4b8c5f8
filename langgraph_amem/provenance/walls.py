"""What the filters of a namespace keep apart.

Each condition of a filter is a wall, and puts every note on a side: for an equality or `$in` the
note's value, and otherwise whether it passes. Notes on the same side of every wall are together.
Only such notes may be linked, change each other, or share a fact or a digest.
"""

import dataclasses
import functools
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from ..model import filters, limits
from ..model.note import value_of
from ..model.record import Namespace, Record
from ..storage import marks
from ..storage.backend import Order, Where
from ..storage.reader import Reader

# A fact differs from its own turn in these, and a window of time moves, so they make no wall.
_OPEN_FIELDS = ("kind", "at", "content", "reply", "superseded_by")
_OF_ONE_TURN = ("message_id", "trace_id", "follows")  # Memory adds these to a scope's metadata.
_LATEST_FILTERS = 8
_DEEPER = 4  # A missing field has no mark, so that search must reach past other sides' notes.

Value = Mapping[str, Any]


class _Condition(NamedTuple):
    path: tuple[str, ...]
    operator: str
    operand: str  # As JSON.

    @property
    def name(self) -> str:
        return ".".join(self.path)

    @property
    def wall(self) -> "_Condition":
        """The equalities on one field are all one wall, whatever values they name."""
        return _Condition(self.path, "$in", "[null]") if self.operator in ("$eq", "$in") else self

    def field(self, value: object) -> object:
        return functools.reduce(filters.field, self.path, value)

    def holds(self, value: Value) -> bool:
        return filters.compare(self.field(value), self.operator, json.loads(self.operand))

    def side(self, value: Value) -> str:
        if self.operator != "$in" or self.holds(value):
            return str(self.holds(value))
        return json.dumps(self.field(value), sort_keys=True)


class Walls:
    """The walls of some notes. They also hold for a note that was said under no filter."""

    def __init__(self, notes: Iterable[Record] = ()) -> None:
        said_under = set(map(conditions_of, notes))
        self._walls = frozenset(each.wall for conditions in said_under for each in conditions)

    @classmethod
    def of(cls, reader: Reader, namespace: Namespace, notes: Iterable[Record] = ()) -> "Walls":
        """The walls of these notes, and of the latest in the namespace that have a filter."""
        where = Where(namespace, marks=((marks.FILTERED,),))
        return cls([*notes, *reader.first(where, Order("created", True), _LATEST_FILTERS)])

    def together(self, one: Record, other: Record) -> bool:
        walls = self._walls | Walls([one, other])._walls
        return _room(one, walls) == _room(other, walls)

    def split(self, notes: Iterable[Record]) -> list[list[Record]]:
        """These notes, from which the walls were made, in groups that are together."""
        rooms: dict[object, list[Record]] = {}
        for note in notes:
            rooms.setdefault(_room(note, self._walls), []).append(note)
        return list(rooms.values())

    def may_read(self, note: Record, other: Record) -> bool:
        """Whether the LLM may see `other` while it writes about `note`.

        A note also reads the general notes that its filter lets in. It reads no other project's,
        even then, because all who read its own project would get their words.
        """
        if note.filter is None:
            return self.together(note, other)
        ours, theirs = value_of(note), value_of(other)
        window = (c for c in _conditions(note.filter) if c.name == "at" and c.holds(ours))
        if not all(each.holds(theirs) for each in window):
            return False
        own = conditions_of(note)
        named = {each.name for each in own}
        return self.together(note, other) or (
            all(each.holds(theirs) for each in own | conditions_of(other))
            and all(
                wall.side(ours) == wall.side(theirs)
                or (wall.name in named and wall.field(theirs) in (filters.MISSING, None))
                for wall in self._walls | Walls([note, other])._walls
            )
        )

    def places(self, note: Record, where: Where, limit: int) -> list[tuple[Where, int]]:
        """Where and how deep to search for what a note may read: its side, then general notes."""
        if not (walls := self._walls | Walls([note])._walls):
            return [(where, limit)]
        value = value_of(note)
        sides = (marks.value(w.name, w.field(value) or []) for w in walls if w.operator == "$in")
        own = sorted((side, marks.MANY_VALUES) for side in sides if side)
        places = [dataclasses.replace(where, marks=(*where.marks, *own))]
        if own and any(each.holds({}) for each in conditions_of(note)):
            places.append(where)
        return [(place, _DEEPER * limit) for place in places]


def conditions_of(note: Record) -> frozenset[_Condition]:
    """The conditions of the filter under which a note was said that make walls."""
    every = _conditions(note.filter) if note.filter else ()
    return frozenset(each for each in every if each.name.split(".")[0] not in _OPEN_FIELDS)


def scope_of(note: Record) -> object:
    """The walls and the metadata that the application gave a note."""
    metadata = limits.load_json(note.metadata or "{}")
    given = {name: field for name, field in metadata.items() if name not in _OF_ONE_TURN}
    return conditions_of(note), json.dumps(given, sort_keys=True)


def companions(reader: Reader, note: Record, others: Sequence[Record]) -> list[Record]:
    """Those that a note is together with. The store is asked only if their scopes differ."""
    is_one_scope = len({scope_of(each) for each in (note, *others)}) == 1
    walls = Walls() if is_one_scope else Walls.of(reader, note.namespace)
    return [other for other in others if walls.together(note, other)]


def beside(derived: Record, turns: Sequence[Record]) -> Record:
    """A fact or digest with the fields that put it on the side of the turns that it rests on."""
    last = turns[-1]
    named = {each.name for each in conditions_of(last)}
    metadata = last.metadata
    if any(turn.metadata != metadata for turn in turns):
        shared = _shared([limits.load_json(t.metadata or "{}") for t in turns], "metadata", named)
        metadata = json.dumps(shared, ensure_ascii=False, separators=(",", ":")) if shared else None
    kept = {name: getattr(last, name) for name in named & {"thread_id", "speaker"}}
    return replace(derived, metadata=metadata, filter=last.filter, **kept)


def _shared(dicts: Sequence[dict[str, Any]], path: str, named: set[str]) -> dict[str, Any]:
    """What all have in common, and the last one's value of each field that a wall names."""
    shared = {}
    for key, field in dicts[-1].items():
        fields = [each.get(key) for each in dicts]
        if f"{path}.{key}" in named or all(each == field for each in fields):
            shared[key] = field
        elif all(isinstance(each, dict) for each in fields):
            shared[key] = _shared([each[key] for each in dicts], f"{path}.{key}", named)
    return shared


def _room(note: Record, walls: frozenset[_Condition]) -> object:
    """Equal for notes that are together. One that fails its own filter is kept apart by that."""
    if not walls:
        return None
    value, own = value_of(note), conditions_of(note)
    failed = frozenset(each for each in own if not each.holds(value))
    return failed, tuple(wall.side(value) for wall in walls)


@functools.lru_cache(maxsize=256)
def _conditions(stored: str) -> tuple[_Condition, ...]:
    def under(path: tuple[str, ...], wanted: Value) -> Iterator[_Condition]:
        for name, condition in wanted.items():
            if name in filters.OPERATORS:
                yield _Condition(path, name, json.dumps(condition))
            elif isinstance(condition, dict):
                yield from under((*path, name), condition)
            else:
                yield _Condition((*path, name), "$eq", json.dumps(condition))

    return tuple(under((), json.loads(stored)))
