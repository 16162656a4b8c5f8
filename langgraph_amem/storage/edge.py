"""Qdrant Edge: Qdrant's engine in this process, on a folder.

Every write is by id, and compare-and-swap is a read and a write under one lock: Edge's
conditional and filtered writes do not survive a kill. Edge holds the GIL during a call, so the
lock costs no parallelism, and work is cut into calls that take some tens of milliseconds at most.
"""

import bisect
import dataclasses
import shutil
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import qdrant_edge as edge

from ..model.errors import BackendError, NoRoomError, StoreMissingError, closed_error
from ..model.record import FORMAT, Namespace, Record
from . import marks
from .backend import (
    Between,
    Cache,
    Fetched,
    Listing,
    Order,
    Point,
    Profile,
    Search,
    Swap,
    Where,
    all_namespaces,
    batches,
    decode,
    size_of,
)
from .folder import (
    COVERS_MEMORY_MAPS,
    ERASING_RESERVE_BYTES,
    FLUSH_RESERVE_BYTES,
    RESERVE_BYTES,
    Folder,
    write_out,
)
from .shard import (
    close_shard,
    create_shard,
    filter_of,
    is_from_edge,
    load_shard,
    point_from,
    request_of,
    upsert,
)

T = TypeVar("T")

_COPY_PAGE = 32
_CALL_POINTS, _CALL_BYTES = 32, 2_000_000  # One call writes no more than this.
_READ_POINTS, _READ_VECTORS = 512, 8  # One call reads this many points, without and with vectors.
_DELETE_POINTS = 1_000
_HANDOVER_SECONDS = 0.0005  # A lock that is taken again at once never reaches a waiting thread.
# The log alone makes writes durable. A flush only shortens it, and its replay after a crash.
FLUSH_POINTS = 4_000
# Qdrant never reuses a deleted point's space. A copy is made once they are this many, and at least
# half as many as the live ones, so that each deletion pays for copying two points at most.
RECLAIM_POINTS = 2_000
_RECLAIM_PAUSE_SECONDS = 0.01  # Between its pages, so that turns have the GIL most of the time.
_MOST_EMPTY = 0.1  # When this share of the directory's names may be empty, all are read again.
_FACET_LIMIT = 1_000_000
_BYTES_PER_POINT = 16_384  # This is a generous guess at a point's vectors, payload and log entry.
_Update = edge.UpdateOperation


class _StoppedError(Exception):
    """Ends a copy that the store no longer waits for."""


class _Directory:
    """The sorted namespaces. It is told of every write. A list that it gave out never changes."""

    def __init__(self, read: Callable[[], list[Namespace]]) -> None:
        self._read = read
        self._names: list[Namespace] | None = None
        self._deleted = 0

    def names(self) -> Sequence[Namespace]:
        if self._names is None or self._deleted > _MOST_EMPTY * len(self._names):
            self._names, self._deleted = self._read(), 0
        return self._names

    def add(self, name: Namespace) -> None:
        if (names := self._names) is not None:
            at = bisect.bisect_left(names, name)
            if names[at : at + 1] != [name]:
                self._names = [*names[:at], name, *names[at:]]

    def count_deleted(self, points: int) -> None:
        """Each of them may have been the last of its namespace."""
        self._deleted += points


class EdgeBackend:
    exclusive = True

    def __init__(
        self, path: Path, new_profile: Callable[[], Profile] | None, *, temporary: bool = False
    ) -> None:
        """Open the store at `path`. If there is none, make one, given `new_profile`."""
        self._folder = Folder(path)
        self._temporary = temporary
        self._lock = threading.RLock()
        self._shard: edge.EdgeShard | None = None
        self._generation = 0
        self._syncing = threading.Lock()
        self._unsynced = False
        self._copying = threading.Lock()
        self._uncopied: set[str] | None = None  # What was written since a copy began.
        self._unflushed_points = 0
        self._large: set[str] = set()
        self._cache: Cache[Record] = Cache()
        self._writes = 0  # What was read across a write may be stale, and is not cached.
        self._directory = self._new_directory()
        with self._explaining():
            self._open(new_profile)

    def _open(self, new_profile: Callable[[], Profile] | None) -> None:
        folder = self._folder
        missing = StoreMissingError(f"There is no memory store in {folder.path}. Check the path.")
        if folder.read_marker() is None and new_profile is None:
            raise missing
        folder.lock()
        with ExitStack() as on_failure:
            on_failure.callback(folder.unlock)
            marker = folder.read_marker()  # Another process may have changed it meanwhile.
            is_flushed = marker and marker.seal
            folder.need_space(reserve=FLUSH_RESERVE_BYTES if is_flushed else ERASING_RESERVE_BYTES)
            if marker and marker.generation:
                folder.check(marker)
                self.profile, self._generation = marker.embedder, marker.generation
                folder.format = marker.format
                folder.unseal(marker)
                self._shard = load_shard(folder, self._generation)
                on_failure.callback(close_shard, folder, self._shard)
                self._large = set(self._large_ids())
                folder.name_holder()
                folder.remove_shards_but(self._generation)  # The marker has proved right.
            elif new_profile:
                folder.name_holder()
                folder.write_marker(profile := new_profile(), 0)
                self.rebuild(profile, [])
            else:
                raise missing
            on_failure.pop_all()

    @contextmanager
    def _using(self) -> Iterator[edge.EdgeShard]:
        with self._lock, self._explaining():
            if self._shard is None:
                raise closed_error()
            yield self._shard

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            if not (isinstance(error, OSError) or is_from_edge(error)):
                raise
            raise BackendError(f"Cannot use the store in {self._folder.path}: {error}") from error

    def read(self, ids: Sequence[str], *, vectors: bool = False) -> list[Point]:
        return [point_from(found) for found in self._retrieve(ids, True, vectors)]

    def records(self, ids: Sequence[str]) -> dict[str, Record]:
        with self._using():
            records, writes = self._cache.get(ids), self._writes
        if not (unread := [id_ for id_ in ids if id_ not in records]):
            return records
        found = self._retrieve(unread, ["record"], False)
        # They come in the order asked, and a point's `id` is slow to build.
        found_ids = unread if len(found) == len(unread) else [str(each.id) for each in found]
        texts = {id_: each.payload["record"] for id_, each in zip(found_ids, found, strict=True)}
        records |= {id_: decode(text) for id_, text in texts.items()}
        with self._lock:
            for id_ in texts.keys() - self._large if writes == self._writes else ():
                self._cache.add(id_, records[id_], len(texts[id_]))
        return {id_: records[id_] for id_ in ids if id_ in records}

    def _retrieve(self, ids: Sequence[str], fields: bool | list[str], vectors: bool) -> list[Any]:
        most, found = _READ_VECTORS if vectors else _READ_POINTS, []
        crowded = len(ids) > most or not self._large.isdisjoint(ids)
        for some in _in_turns(ids, self._read_size, most) if crowded else [list(ids)]:
            with self._using() as shard:
                found += shard.retrieve([*some], fields, vectors)
        return found

    def _read_size(self, id_: str) -> int:
        return _CALL_BYTES // 2 if id_ in self._large else 0

    def last_seen(self, ids: Sequence[str]) -> dict[str, Point]:
        return {}

    def swap(self, swaps: Sequence[Swap], *, erasing: bool = False) -> list[bool]:
        def size(swap: Swap) -> int:
            return size_of(swap.point) + self._read_size(swap.point.id)

        reserve = ERASING_RESERVE_BYTES if erasing else RESERVE_BYTES
        self._folder.need_space(_disk_bytes(swap.point for swap in swaps), reserve=reserve)
        return [won for some in _in_turns(swaps, size, _CALL_POINTS) for won in self._swap(some)]

    def _swap(self, swaps: Sequence[Swap]) -> list[bool]:
        with self._using() as shard:
            self._folder.upgrade()
            stored = shard.retrieve([swap.point.id for swap in swaps], ["version"], False)
            versions = {str(found.id): (found.payload or {}).get("version") for found in stored}
            won = [versions.get(point.id) == version for point, version in swaps]
            points = [swap.point for swap, wins in zip(swaps, won, strict=True) if wins]
            self._large.update(p.id for p in points if marks.LARGE in p.payload["marks"])
            for name in {point.payload["namespace"] for point in points}:
                self._directory.add(tuple(name.split(".")))
            self._before_write([point.id for point in points])
            upsert(shard, [point for point in points if point.vectors is not None])
            for point in points:
                if point.vectors is None:
                    shard.update(_Update.overwrite_payload([point.id], point.payload))
            return won

    def _before_write(self, ids: Sequence[str]) -> None:
        self._cache.drop(ids)
        self._writes += 1
        self._unsynced = True
        self._unflushed_points += len(ids)
        if self._uncopied is not None:
            self._uncopied.update(ids)

    def delete(self, ids: Sequence[str], *, version: str | None = None) -> None:
        for some in _in_turns(ids, lambda id_: self._read_size(id_) // 2, _DELETE_POINTS):
            with self._using() as shard:
                self._folder.need_space(reserve=ERASING_RESERVE_BYTES)
                if version is not None:
                    some = [p.id for p in self.read(some) if p.payload["version"] == version]
                self._before_write(some)
                shard.update(_Update.delete_points([*some]))
                self._large.difference_update(some)
                self._directory.count_deleted(len(some))
                self._folder.deleted += len(some)

    def postpone(self, tombstones: Sequence[Point], refusal: NoRoomError) -> None:
        raise refusal  # A disk that is this full has no room for deleting either.

    def write_postponed(self) -> None:
        """There are none."""

    def page(
        self, where: Where, limit: int, start: str | None, *, vectors: bool = False
    ) -> tuple[list[Point], str | None]:
        return self._scroll(where, limit, start, None, vectors)

    def first(self, where: Where, order: Order, limit: int) -> list[Point]:
        return self._scroll(where, limit, None, _order_by(order, where), False)[0]

    def _scroll(
        self, where: Where, limit: int, start: str | None, order: edge.OrderBy | None, vectors: bool
    ) -> tuple[list[Point], str | None]:
        """Large points are read between turns of the lock, and the page is then checked again."""
        read: dict[str, Point] = {}
        while True:
            with self._using() as shard:
                whole = not (self._large or vectors or read)
                request = edge.ScrollRequest(start, limit, filter_of(where), whole, False, order)
                found, following = shard.scroll(request)
                rest = None if following is None else str(following)
                if whole:
                    return list(map(point_from, found)), rest
                ids = [str(each.id) for each in found]
                unread = [id_ for id_ in ids if id_ not in read]
                if len(large := [id_ for id_ in unread if id_ in self._large]) <= 2:
                    read |= {point.id: point for point in self.read(unread, vectors=vectors)}
                    return [read[id_] for id_ in ids], rest
            read |= {point.id: point for point in self.read(large, vectors=vectors)}

    def _large_ids(self) -> list[str]:
        marked = Where(marks=((marks.LARGE,),))
        return list(self._list(Listing(marked, self.count(marked) + 1)))

    def search(self, searches: Sequence[Search]) -> list[dict[str, float]]:
        requests = list(map(request_of, searches))
        with self._using() as shard:
            return [{str(hit.id): hit.score for hit in shard.query(each)} for each in requests]

    def fetch(self, questions: Sequence[Search | Listing]) -> Fetched:
        scores = [
            self.search([each])[0] if isinstance(each, Search) else self._list(each)
            for each in questions
        ]
        plain: dict[str, float] = {}
        with_vectors: dict[str, float] = {}
        for question, found in zip(questions, scores, strict=True):
            if isinstance(question, Listing) and question.vectors:
                with_vectors |= found
            elif isinstance(question, Listing) or question.records:
                plain |= found
        points = self.read(list(with_vectors), vectors=True) if with_vectors else []
        records = self.records(list(plain)) | {p.id: decode(p.payload["record"]) for p in points}
        return Fetched(scores, records, {point.id: point.vectors or {} for point in points})

    def _list(self, listing: Listing) -> dict[str, float]:
        where, limit, order, _ = listing
        order_by = _order_by(order, where) if order else None
        request = edge.ScrollRequest(None, limit, filter_of(where), False, False, order_by)
        with self._using() as shard:
            return {str(found.id): 0.0 for found in shard.scroll(request)[0]}

    def within_reach(self, where: Where, most: int) -> Where:
        with self._using() as shard:
            if self.count(where) <= most:
                return where
            latest = _order_by(Order("created", descending=True), where)
            request = edge.ScrollRequest(None, most, filter_of(where), False, False, latest)
            [last] = self.records([str(shard.scroll(request)[0][-1].id)]).values()
        return dataclasses.replace(where, times=(*where.times, Between("created", last.created)))

    def count(self, where: Where) -> int:
        with self._using() as shard:
            return shard.count(edge.CountRequest(True, filter_of(where)))

    def namespaces(self, where: Where) -> list[Namespace]:
        def facet(limit: int) -> Sequence[edge.FacetHit]:
            with self._using() as shard:
                request = edge.FacetRequest("namespace", limit, False, filter_of(where))
                return shard.facet(request).hits

        return all_namespaces(facet, _FACET_LIMIT)

    def directory(self) -> Sequence[Namespace]:
        with self._using():
            return self._directory.names()

    def _new_directory(self) -> _Directory:
        return _Directory(lambda: self.namespaces(Where()))

    def rebuild(self, profile: Profile, pages: Iterable[Sequence[Point]]) -> None:
        """Fill a new shard, then name it in the marker: a kill leaves the old one or the new.

        The old one serves meanwhile, and what is written to it is copied before the switch.
        """
        with self._copying, self._explaining(), ExitStack() as on_failure:
            folder, generation = self._folder, self._generation + 1
            with self._lock:
                if self._generation and self._shard is None:
                    raise closed_error()
                self._uncopied = set()
            on_failure.callback(setattr, self, "_uncopied", None)
            on_failure.callback(folder.remove_shards_but, self._generation)
            folder.remove_shards_but(self._generation)
            folder.need_space()
            shard = create_shard(folder.shard(generation), profile.dims)
            on_failure.callback(close_shard, folder, shard)
            for page in pages:
                self._copy(page, shard, generation)
            self._catch_up(shard, generation)
            if self._shard is not None:
                write_out(folder.shard(generation))
            with self._lock:
                self._catch_up(shard, generation)
                folder.need_space(reserve=FLUSH_RESERVE_BYTES)
                shard.flush()
                on_failure.pop_all()
                old = self._switch_to(shard, profile, generation)
            if old is not None:
                write_out(folder.shard(generation - 1))  # Closing it flushes it.
                close_shard(folder, old)
            folder.remove_shards_but(generation)

    def _copy(self, points: Sequence[Point], shard: edge.EdgeShard, generation: int) -> None:
        self._folder.need_space(_disk_bytes(points))
        for some in batches(points, size_of, _CALL_POINTS, _CALL_BYTES):
            upsert(shard, some)
        if self._folder.has_spent_log(generation):
            write_out(self._folder.shard(generation))
            shard.flush()

    def _catch_up(self, shard: edge.EdgeShard, generation: int) -> None:
        with self._lock:
            written, self._uncopied = list(self._uncopied or ()), set()
        for ids in _in_turns(written, self._read_size, _COPY_PAGE):
            points = self.read(ids, vectors=True)
            self._copy(points, shard, generation)
            if gone := set(ids).difference(point.id for point in points):
                shard.update(_Update.delete_points([*gone]))

    def _switch_to(
        self, shard: edge.EdgeShard, profile: Profile, generation: int
    ) -> edge.EdgeShard | None:
        self._uncopied = None
        self._folder.format, self._folder.deleted = FORMAT, 0
        self._folder.write_marker(profile, generation)
        old, self._shard = self._shard, shard
        self.profile, self._generation = profile, generation
        self._large, self._directory = set(self._large_ids()), self._new_directory()
        self._unflushed_points, self._cache = 0, Cache()
        return old

    def compact(self) -> None:
        """Deleted text stays in Qdrant's log and pages, so only a copy is free of it."""
        self.rebuild(self.profile, self._pages(lambda: time.sleep(_HANDOVER_SECONDS)))

    def reclaim(self, stopping: threading.Event) -> None:
        def pause() -> None:
            if stopping.wait(_RECLAIM_PAUSE_SECONDS):
                raise _StoppedError

        deleted = self._folder.deleted
        if deleted >= RECLAIM_POINTS and 2 * deleted >= self.count(Where()):
            with suppress(_StoppedError, NoRoomError):  # A copy must not take the turns' room.
                self._folder.need_space(self._folder.used_bytes(self._generation))
                self.rebuild(self.profile, self._pages(pause))

    def _pages(self, pause: Callable[[], None]) -> Iterator[list[Point]]:
        points, start = self.page(Where(), _COPY_PAGE, None, vectors=True)
        yield points
        while start is not None:
            pause()
            points, start = self.page(Where(), _COPY_PAGE, start, vectors=True)
            yield points

    def sync(self) -> None:
        """Wait for the disk with neither the GIL nor the lock, which Edge's flush would hold."""
        folder = self._folder
        with self._syncing, self._explaining():
            with self._using():
                if not self._unsynced:
                    return
                self._unsynced, generation = False, self._generation
                due = self._unflushed_points >= FLUSH_POINTS or folder.has_spent_log(generation)
            due = due or (not self._temporary and folder.has_new_pages(generation))
            with ExitStack() as on_failure:
                on_failure.callback(setattr, self, "_unsynced", True)
                if due or not COVERS_MEMORY_MAPS:
                    write_out(folder.shard(generation))  # The flush then has little to wait for.
                    self._flush()
                elif not self._temporary:
                    write_out(folder.log(generation))
                on_failure.pop_all()

    def _flush(self) -> None:
        with self._using() as shard:
            self._folder.need_space(reserve=FLUSH_RESERVE_BYTES)
            shard.flush()
            self._unflushed_points = 0
            if not self._temporary and self._folder.is_marker_behind(self._generation):
                self._folder.write_marker(self.profile, self._generation)

    def close(self) -> None:
        folder = self._folder
        with self._copying, self._lock, ExitStack() as finally_:
            if self._shard is None:
                return
            shard, self._shard, self._cache = self._shard, None, Cache()
            if self._temporary:
                finally_.callback(shutil.rmtree, folder.path, ignore_errors=True)
            finally_.callback(folder.unlock)
            finally_.enter_context(self._explaining())
            try:
                if self._unflushed_points and not self._temporary:
                    write_out(folder.shard(self._generation))
            finally:
                is_closed = close_shard(folder, shard)
            if is_closed and not self._temporary and folder.shard(self._generation).exists():
                folder.write_marker(self.profile, self._generation, sealed=True)
                folder.forget_holder()


def _order_by(order: Order, where: Where) -> edge.OrderBy:
    direction = edge.Direction.Desc if order.descending else edge.Direction.Asc
    return edge.OrderBy(order.field, direction, order.start(where))


def _in_turns(things: Sequence[T], size: Callable[[T], int], most: int) -> Iterator[list[T]]:
    """Batches for one call each, with a pause between them in which others can take the lock."""
    for number, batch in enumerate(batches(things, size, most, _CALL_BYTES)):
        if number:
            time.sleep(_HANDOVER_SECONDS)
        yield batch


def _disk_bytes(points: Iterable[Point]) -> int:
    return sum(_BYTES_PER_POINT + 4 * len(point.payload["record"]) for point in points)
