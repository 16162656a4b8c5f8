"""The narrow interface that embedded Qdrant and a Qdrant server both serve."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, NamedTuple, Protocol, TypeVar

import msgspec
import numpy as np

from ..model import clock
from ..model.errors import NoRoomError, StoreFormatError
from ..model.record import FORMAT, Namespace, Record
from ..text.terms import Terms

DENSE_VECTORS = ("dense", "passages")  # Each holds several vectors, and the best one scores.
SPARSE_VECTORS = ("terms", "passage_terms")
KEYWORD_FIELDS = ("namespace", "prefixes", "kind", "marks")
TimeField = Literal["created", "updated", "at", "expires", "queued"]
TIME_FIELDS: tuple[TimeField, ...] = ("created", "updated", "at", "expires", "queued")

CACHE_BYTES = 8_000_000  # Of JSON. That is some thousands of notes.
_BYTES_PER_NUMBER = 20
SAME_VECTOR = 0.97  # The least cosine between two runs of one model, on different hardware.

T = TypeVar("T")
Dense = list[list[float]]
Vectors = dict[str, Dense | Terms]
Payload = dict[str, Any]

decode = msgspec.json.Decoder(Record).decode


def joined(namespace: Namespace) -> str:
    return ".".join(namespace)  # No label holds a period.


class Profile(msgspec.Struct, frozen=True):
    """What a store records about its embedder. It is part of the format.

    A store of format 1 lacks the fields that have defaults, and goes on without them.
    """

    name: str
    loadable: bool  # Whether `name` is enough to load the embedder again.
    dims: int
    floor: float  # The mean cosine between unrelated passages.
    probe: tuple[float, ...]  # The first sentence's vector, or nothing if that varies by call.
    query_floor: float | None = None  # As `floor`, between a query and a passage, if it differs.
    query_prefix: str = ""
    passage_prefix: str = ""
    window: int = 0  # The tokens that a passage may have, or 0 if only characters limit it.
    cued: bool = False  # Every note's terms have the starts of its words, as from format 3 on.

    def describes(self, other: "Profile") -> bool:
        """An embedder is known by what it returns, as a wrapper's name says little."""
        if self.dims != other.dims:
            return False
        if self.probe and other.probe:
            return float(np.dot(self.probe, other.probe)) >= SAME_VECTOR
        return self.name == other.name


class Point(NamedTuple):
    id: str
    payload: Payload
    vectors: Vectors | None = None  # In a write, None keeps the stored vectors.


class Swap(NamedTuple):
    """Write `point` only if the stored one has this version; with None, only if there is none."""

    point: Point
    version: str | None


class Between(NamedTuple):
    field: TimeField
    low: int | None = None
    high: int | None = None  # Both ends are included.


@dataclass(frozen=True, slots=True)
class Where:
    namespace: Namespace | None = None
    prefix: Namespace = ()
    kinds: tuple[str, ...] = ()
    marks: tuple[tuple[str, ...], ...] = ()  # A point needs one mark from each group.
    times: tuple[Between, ...] = ()
    ids: Sequence[str] | None = None
    among: Sequence[Namespace] = ()  # If any are given, the namespace is one of them.
    live_at: int | None = None  # What has expired by this time is left out.

    def keywords(self) -> Iterator[tuple[str, Sequence[str]]]:
        """Each keyword field with the values that pass."""
        if self.namespace is not None:
            yield "namespace", [joined(self.namespace)]
        if self.among:
            yield "namespace", list(map(joined, self.among))
        if self.prefix:
            yield "prefixes", [joined(self.prefix)]
        if self.kinds:
            yield "kind", self.kinds
        yield from (("marks", group) for group in self.marks)


class Search(NamedTuple):
    vector: str
    query: list[float] | Terms
    where: Where
    limit: int
    scored: bool = True  # With False any match will do, and the corpus is not counted.
    records: bool = True  # With False, `fetch` brings only the scores.

    @property
    def corpus(self) -> Where:
        """The notes over which IDF is counted, so that other users' notes never move a score."""
        return Where(self.where.namespace, self.where.prefix) if self.scored else Where()


class Order(NamedTuple):
    field: TimeField
    descending: bool = False

    def start(self, where: Where) -> int | None:
        """The first value that the filter allows. Given it, Qdrant skips all that come before."""
        ends = [t.high if self.descending else t.low for t in where.times if t.field == self.field]
        nearest = min if self.descending else max
        return nearest((end for end in ends if end is not None), default=None)


class Listing(NamedTuple):
    """The first points that match, in id order if no other is given."""

    where: Where
    limit: int
    order: Order | None = None
    vectors: bool = False

    @classmethod
    def of(cls, ids: Iterable[str], *, vectors: bool = False) -> "Listing":
        wanted = list(dict.fromkeys(ids))
        return cls(Where(ids=wanted), len(wanted), vectors=vectors)


class Fetched(NamedTuple):
    scores: list[dict[str, float]]  # For each question, by id and in order. A listing's are 0.
    records: dict[str, Record]  # Tombstones and expired records are among them.
    vectors: dict[str, Vectors]  # For the listings that asked for them.

    def found(self, ids: Iterable[str]) -> dict[str, Record]:
        """The records among these ids, in their order."""
        return {id_: self.records[id_] for id_ in ids if id_ in self.records}

    def live(self, ids: Iterable[str]) -> dict[str, Record]:
        """The live records among these ids, in their order."""
        now = clock.now()
        return {id_: record for id_, record in self.found(ids).items() if record.is_live(now)}


class Backend(Protocol):
    profile: Profile
    exclusive: bool  # If no other process can write, jobs need no lease.

    def read(self, ids: Sequence[str], *, vectors: bool = False) -> list[Point]: ...

    def records(self, ids: Sequence[str]) -> dict[str, Record]:
        """Only each point's record, by id. This is the quick way to read."""

    def last_seen(self, ids: Sequence[str]) -> dict[str, Point]:
        """Points as they were when last read or written, where reading again would be slow."""

    def swap(self, swaps: Sequence[Swap], *, erasing: bool = False) -> list[bool]:
        """Return whether each point was written. An erasure may use a disk's reserve.

        On a server, False can also mean that it was written and overwritten at once. The caller
        then applies its change again, so every change must be idempotent.
        """

    def delete(self, ids: Sequence[str], *, version: str | None = None) -> None: ...

    def postpone(self, tombstones: Sequence[Point], refusal: NoRoomError) -> None:
        """Keep tombstones that there is no room for, or raise `refusal`."""

    def write_postponed(self) -> None:
        """Write those tombstones, if there is room by now."""

    def page(self, where: Where, limit: int, start: str | None) -> tuple[list[Point], str | None]:
        """Points in id order, and the id at which the next page starts."""

    def first(self, where: Where, order: Order, limit: int) -> list[Point]: ...

    def search(self, searches: Sequence[Search]) -> list[dict[str, float]]:
        """For each search, the scores by id, best first."""

    def fetch(self, questions: Sequence[Search | Listing]) -> Fetched:
        """Answer all these in one request. No question has an empty query, limit or id list."""

    def within_reach(self, where: Where, most: int) -> Where:
        """`where`, cut to its latest `most` points if a dense search would compare every one."""

    def count(self, where: Where) -> int: ...

    def namespaces(self, where: Where) -> list[Namespace]:
        """Those with a point that matches, in order."""

    def directory(self) -> Sequence[Namespace]:
        """Every namespace in order, found without reading points. A few may be empty by now."""

    def rebuild(self, profile: Profile, pages: Iterable[Sequence[Point]]) -> None:
        """Replace everything with these points, all at once or not at all."""

    def compact(self) -> None: ...

    def reclaim(self, stopping: threading.Event) -> None:
        """Give back the space of deleted points if there is much, unless `stopping` is set."""

    def sync(self) -> None:
        """Make what has been written survive a power cut."""

    def close(self) -> None: ...


class Cache(Generic[T]):
    """What a backend keeps of the points that it has read lately. Its user holds a lock."""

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
        while self._bytes > CACHE_BYTES:
            self._bytes -= self._entries.popitem(last=False)[1][1]

    def drop(self, ids: Iterable[str]) -> None:
        for id_ in ids:
            if entry := self._entries.pop(id_, None):
                self._bytes -= entry[1]


def all_namespaces(facet: Callable[[int], Sequence[Any]], limit: int) -> list[Namespace]:
    """Facets cannot be paged, so `facet` is given a higher limit until it returns fewer hits."""
    while len(hits := facet(limit)) == limit:
        limit *= 10
    return sorted(tuple(str(hit.value).split(".")) for hit in hits if hit.count)


def size_of(point: Point) -> int:
    """About how many bytes the point has as JSON."""
    vectors = (point.vectors or {}).values()
    numbers = sum(len(v) * (2 if isinstance(v, dict) else len(v[0])) for v in vectors)
    return len(point.payload["record"]) + _BYTES_PER_NUMBER * numbers


def batches(
    things: Iterable[T], size: Callable[[T], int], most: int, most_bytes: int
) -> Iterator[list[T]]:
    """Runs within both limits. A thing that is over `most_bytes` makes a run of its own."""
    batch: list[T] = []
    total = 0
    for thing in things:
        extra = size(thing)
        if batch and (len(batch) == most or total + extra > most_bytes):
            yield batch
            batch, total = [], 0
        batch.append(thing)
        total += extra
    if batch:
        yield batch


def check_format(found: int, place: object) -> None:
    if found > FORMAT:
        raise StoreFormatError(
            f"{place} has format {found}, which is newer than this release reads ({FORMAT}). "
            "Upgrade with `pip install -U langgraph-amem`."
        )
