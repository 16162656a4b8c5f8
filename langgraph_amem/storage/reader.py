"""Reading records, on either backend."""

import dataclasses
import hashlib
import itertools
import uuid
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ..model import clock
from ..model.record import LEARNING, Namespace, Record, Ref
from ..text.passages import split
from . import marks
from .backend import (
    Backend,
    Between,
    Fetched,
    Listing,
    Order,
    Point,
    Search,
    Vectors,
    Where,
    decode,
    joined,
)
from .embedding import Embedder
from .vectors import Known, known_vectors, step_texts

NOTE_KINDS = ("episode", "fact", "digest", "lesson")
VISIBLE_KINDS = ("item", *NOTE_KINDS)
PAGE = 256
SHORT_KEY_CHARS = 6


def point_id(namespace: Namespace, key: str) -> str:
    name = f"{joined(namespace)}\0{key}".encode()
    return str(uuid.UUID(bytes=hashlib.blake2b(name, digest_size=16).digest()))


def short_key(note: Record) -> str:
    """What the block calls a note. It is the start of the point's id, so it needs no index."""
    return point_id(note.namespace, note.key)[:SHORT_KEY_CHARS]


def record_of(point: Point) -> Record:
    return decode(point.payload["record"])


class Passage(NamedTuple):
    text: str
    vector: list[float] | None  # A long note has vectors for only some, and a new one for none.


class Passages(NamedTuple):
    """A note's text and reply in order, cut as they were for the embedder."""

    text: list[Passage]
    reply: list[Passage]
    steps: list[Passage]  # One for each tool call, with the vector of its start.


class Reader:
    """Reads a store. `Records` adds the writes."""

    def __init__(self, backend: Backend, embedder: Embedder) -> None:
        self.backend = backend
        self.embedder = embedder

    @property
    def window(self) -> int:
        """The tokens by which this store's passages are sized. See `split`."""
        return self.backend.profile.window

    def read(self, ids: Iterable[str]) -> dict[str, Record]:
        """The live records among these point ids."""
        now, wanted = clock.now(), list(ids)
        found = self.backend.records(wanted) if wanted else {}
        return {id_: record for id_, record in found.items() if record.is_live(now)}

    def fetch(self, questions: Sequence[Search | Listing]) -> Fetched:
        """Run searches, listings and reads by id in one request, which brings the records too."""
        is_real = [
            bool(each.limit and each.where.ids != [] and (isinstance(each, Listing) or each.query))
            for each in questions
        ]
        asked = list(itertools.compress(questions, is_real))
        fetched = self.backend.fetch(asked) if asked else Fetched([], {}, {})
        answers = iter(fetched.scores)
        return fetched._replace(scores=[next(answers) if real else {} for real in is_real])

    def search(self, search: Search) -> list[tuple[Record, float]]:
        """The live records that a search finds, with their scores, best first."""
        fetched = self.fetch([search])
        [scores] = fetched.scores
        return [(record, scores[id_]) for id_, record in fetched.live(scores).items()]

    def get(self, namespace: Namespace, key: str) -> Record | None:
        return next(iter(self.read([point_id(namespace, key)]).values()), None)

    def follow(self, namespace: Namespace, refs: Iterable[Ref]) -> dict[Ref, Record]:
        """The notes that `refs` name, without those since erased or overwritten."""
        wanted = set(refs)
        found = self.read({point_id(namespace, ref.key) for ref in wanted}).values()
        return {record.ref: record for record in found if record.ref in wanted}

    def current(self, note: Record) -> Record:
        """The end of a note's chain of corrections: itself, if it has none."""
        seen = {note.ref}
        while (ref := note.superseded_by) and ref not in seen:
            seen.add(ref)
            note = self.follow(note.namespace, [ref]).get(ref, note)
        return note

    def dense_vectors(self, record: Record) -> list[list[float]]:
        """Its stored vectors; the first is that of its text."""
        points = self.backend.read([point_id(record.namespace, record.key)], vectors=True)
        dense = (points[0].vectors or {}).get("dense") if points else None
        return dense if isinstance(dense, list) else []

    def passages(self, notes: Sequence[Record]) -> list[Passages]:
        """Each note's passages with their stored vectors, in one read."""
        ids = [point_id(note.namespace, note.key) for note in notes]
        known = {
            point.id: known_vectors(record_of(point), point.vectors or {}, self.window)
            for point in (self.backend.read(ids, vectors=True) if ids else ())
        }
        return [self._passages(n, known.get(i, {})) for n, i in zip(notes, ids, strict=True)]

    def passages_of(self, note: Record, vectors: Vectors) -> Passages:
        """As `passages`, for a note that was fetched together with its vectors."""
        return self._passages(note, known_vectors(note, vectors, self.window))

    def _passages(self, note: Record, known: Known) -> Passages:
        def cut(text: str) -> list[Passage]:
            return [Passage(part, known.get(part)) for part in split(text, self.window)]

        def first(text: str) -> str:
            return next(iter(split(text, self.window)), "")

        steps = [Passage(s, known.get(s) or known.get(first(s))) for s in step_texts(note)]
        return Passages(cut(note.text), cut(note.reply or ""), steps)

    def points(self, where: Where) -> Iterator[Point]:
        points, start = self.backend.page(where, PAGE, None)
        yield from points
        while start is not None:
            points, start = self.backend.page(where, PAGE, start)
            yield from points

    def scan(self, where: Where) -> Iterator[Record]:
        """All that match, in no useful order, expired and erased ones included."""
        return map(record_of, self.points(where))

    def mentioning(self, namespace: Namespace, stamp: str) -> list[Record]:
        within = None if stamp.startswith(LEARNING) else namespace
        marked = self.scan(Where(within, marks=((marks.mention(stamp),),)))
        return [each for each in marked if stamp in each.mentions()]  # A mark is only a prefix.

    def first(self, where: Where, order: Order, limit: int = 1) -> list[Record]:
        return [record_of(point) for point in self.backend.first(where, order, limit)]

    def ordered(self, where: Where, order: Order, page: int = PAGE) -> Iterator[Record]:
        """All that match, with ties in id order, so that paging neither skips nor repeats."""
        field, sign = order.field, -1 if order.descending else 1

        def within(low: int | None, high: int | None) -> Where:
            return dataclasses.replace(where, times=(*where.times, Between(field, low, high)))

        rest: Where | None = where
        while rest is not None:
            points, rest = self.backend.first(rest, order, page), None
            if len(points) == page:
                last = points[-1].payload[field]
                points = [point for point in points if point.payload[field] != last]
                points += self.points(within(last, last))
                rest = within(None, last - 1) if order.descending else within(last + 1, None)
            points.sort(key=lambda point: (sign * point.payload[field], point.id))
            yield from map(record_of, points)
            page = PAGE

    def namespaces(self, where: Where) -> list[Namespace]:
        return self.backend.namespaces(where)

    def count(self, where: Where) -> int:
        return self.backend.count(where)

    def stored(self, ids: list[str]) -> dict[str, Record]:
        """Like `read`, but with the tombstones and the expired records that it hides."""
        return {point.id: record_of(point) for point in self.backend.read(ids)}
