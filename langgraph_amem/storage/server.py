"""A Qdrant server: one collection for all users, shared by any number of processes."""

import json
import logging
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import tenacity
from qdrant_client import models

from .. import calls
from ..model.errors import BackendError, NoRoomError
from ..model.record import Namespace, Record
from .backend import (
    Cache,
    Fetched,
    Listing,
    Order,
    Point,
    Profile,
    Search,
    Swap,
    Vectors,
    Where,
    all_namespaces,
    batches,
    decode,
    size_of,
)
from .collection import Collection
from .connection import Connection, ForbiddenError

log = logging.getLogger("langgraph_amem")
_REQUEST_POINTS = 64
_REQUEST_BYTES = 8_000_000  # A quarter of Qdrant's limit leaves room for JSON's escapes.
_REQUEST_IDS = 1_000
_FIRST_FACET_LIMIT = 1_000
_SETTLE_SECONDS = 8  # Replicas may differ on a point for this long.
_MAX_NOTED = 1_000  # Postponed tombstones in the metadata. Any more are only in memory.


class ServerBackend:
    exclusive = False

    def __init__(
        self,
        connection: Connection,
        name: str,
        options: Mapping[str, Any],
        new_profile: Callable[[], Profile] | None,
    ) -> None:
        self._connection = connection
        self._collection = Collection(connection, name, options, new_profile)
        self.profile = self._collection.profile
        self._seen: Cache[Point] = Cache()
        self._seen_lock = threading.Lock()
        self._postponed_lock = threading.Lock()  # Or a tombstone could come back after its job.
        noted = self._collection.notes_at_opening()
        self._postponed = {i: Point(i, json.loads(payload), {}) for i, payload in noted.items()}

    def _call(self, method: str, **arguments: Any) -> Any:
        return self._connection.call(method, collection_name=self._collection.physical, **arguments)

    def _write(self, method: str, **arguments: Any) -> None:
        self._connection.write(method, collection_name=self._collection.physical, **arguments)

    def read(self, ids: Sequence[str], *, vectors: bool = False) -> list[Point]:
        found: list[Point] = []
        for start in range(0, len(ids), _REQUEST_IDS):
            found += self._read(list(ids[start : start + _REQUEST_IDS]), vectors)
        self._forget(set(ids).difference(point.id for point in found))
        return self._keep(found)

    def last_seen(self, ids: Sequence[str]) -> dict[str, Point]:
        with self._seen_lock:
            return self._seen.get(ids)

    def _keep(self, points: list[Point]) -> list[Point]:
        with self._seen_lock:
            for point in points:
                old = self._seen.get([point.id]).get(point.id)
                is_same = old and old.payload["version"] == point.payload["version"]
                if not is_same or point.vectors is not None:
                    self._seen.add(point.id, point, size_of(point))
        return points

    def _forget(self, ids: Iterable[str]) -> None:
        with self._seen_lock:
            self._seen.drop(ids)

    def _read(self, ids: list[str], vectors: bool) -> list[Point]:
        if not self._collection.replicated:
            return [_point(each) for each in self._call("retrieve", ids=ids, with_vectors=vectors)]
        # "Majority" asks every replica, and so fails while one is down; "quorum" asks over half.
        # It omits a point while they differ on it, which must not pass for gone.
        quorum = models.ReadConsistencyType.QUORUM
        found: dict[str, Point] = {}

        def disputed() -> list[str]:
            if wanted := [each for each in ids if each not in found]:
                agreed = self._call(
                    "retrieve", ids=wanted, with_vectors=vectors, consistency=quorum
                )
                found.update({point.id: point for point in map(_point, agreed)})
            if not (wanted := [each for each in ids if each not in found]):
                return []
            present = self._call("retrieve", ids=wanted, with_payload=False, consistency=quorum)
            return [str(each.id) for each in present]

        left = calls.remaining()
        if unsettled := tenacity.Retrying(
            retry=tenacity.retry_if_result(bool),
            wait=tenacity.wait_exponential(multiplier=0.01, exp_base=3, max=4),
            stop=tenacity.stop_before_delay(
                min(_SETTLE_SECONDS, math.inf if left is None else left)
            ),
            retry_error_callback=lambda state: state.outcome and state.outcome.result(),
        )(disputed):
            raise BackendError(
                f"Qdrant's replicas disagree on point {unsettled[0]}. Check the cluster."
            )
        return list(found.values())

    def records(self, ids: Sequence[str]) -> dict[str, Record]:
        return {point.id: decode(point.payload["record"]) for point in self.read(ids)}

    def swap(self, swaps: Sequence[Swap], *, erasing: bool = False) -> list[bool]:
        self._collection.upgrade()
        ids = [swap.point.id for swap in swaps]
        before, won = self.last_seen(ids), []
        for request in _requests(swaps):
            self._write("batch_update_points", update_operations=list(map(_operation, request)))
        # Qdrant does not say whether a condition held, so read the new versions back.
        versions = {point.id: point.payload["version"] for point in self.read(ids)}
        for point, version in swaps:
            won.append(versions.get(point.id) == point.payload["version"])
            old = before.get(point.id)
            kept = old.vectors if old and old.payload["version"] == version else None
            if won[-1]:
                self._keep([point._replace(vectors=kept) if point.vectors is None else point])
        return won

    def delete(self, ids: Sequence[str], *, version: str | None = None) -> None:
        for start in range(0, len(ids), _REQUEST_IDS):
            some = list(ids[start : start + _REQUEST_IDS])
            selector = some if version is None else _at_version(some, version)
            self._write("delete", points_selector=selector)
            self._forget(some)

    def postpone(self, tombstones: Sequence[Point], refusal: NoRoomError) -> None:
        self._postponed |= {point.id: point for point in tombstones}
        with suppress(ForbiddenError):  # `close` tells of what was lost.
            if tombstones and len(self._postponed) <= _MAX_NOTED:
                self._collection.note({point.id: json.dumps(point.payload) for point in tombstones})

    def page(self, where: Where, limit: int, start: str | None) -> tuple[list[Point], str | None]:
        found, rest = self._call("scroll", scroll_filter=_filter(where), limit=limit, offset=start)
        return self._keep(list(map(_point, found))), None if rest is None else str(rest)

    def first(self, where: Where, order: Order, limit: int) -> list[Point]:
        by = _order_by(order, where)
        found, _ = self._call("scroll", scroll_filter=_filter(where), limit=limit, order_by=by)
        return self._keep(list(map(_point, found)))

    def search(self, searches: Sequence[Search]) -> list[dict[str, float]]:
        return self.fetch([search._replace(records=False) for search in searches]).scores

    def fetch(self, questions: Sequence[Search | Listing]) -> Fetched:
        requests = [
            _listing(each) if isinstance(each, Listing) else self._search(each)
            for each in questions
        ]
        responses = self._call("query_batch_points", requests=requests)
        scores: list[dict[str, float]] = []
        points: dict[str, Point] = {}
        for question, response in zip(questions, responses, strict=True):
            is_search = isinstance(question, Search)
            scores.append({str(hit.id): hit.score if is_search else 0.0 for hit in response.points})
            found = [_point(hit) for hit in response.points if hit.payload]
            for point in found if is_search else self._keep(found):
                if point.vectors or point.id not in points:  # Vectors stay with their own record.
                    points[point.id] = point
        records = {id_: decode(point.payload["record"]) for id_, point in points.items()}
        return Fetched(scores, records, {i: p.vectors for i, p in points.items() if p.vectors})

    def _search(self, search: Search) -> models.QueryRequest:
        params = None
        query: Any = [search.query]
        if isinstance(search.query, dict):
            query = _sparse(search.query)
            if corpus := _filter(search.corpus):
                params = models.SearchParams(idf=models.IdfCorpusParams(corpus=corpus))
        elif search.where.namespace is None and not self._connection.is_local:
            # Each namespace has a graph of its own, and a walk would never leave the first one.
            params = models.SearchParams(exact=True)
        return models.QueryRequest(
            query=query,
            using=search.vector,
            filter=_filter(search.where),
            limit=search.limit,
            params=params,
            with_payload=["record"] if search.records else False,
        )

    def within_reach(self, where: Where, most: int) -> Where:
        return where  # A large namespace has a graph.

    def count(self, where: Where) -> int:
        return int(self._call("count", count_filter=_filter(where)).count)

    def namespaces(self, where: Where) -> list[Namespace]:
        def facet(limit: int) -> Any:
            return self._call(
                "facet", key="namespace", facet_filter=_filter(where), limit=limit
            ).hits

        return all_namespaces(facet, _FIRST_FACET_LIMIT)

    def directory(self) -> Sequence[Namespace]:
        return self.namespaces(Where())

    def rebuild(self, profile: Profile, pages: Iterable[Sequence[Point]]) -> None:
        with self._collection.successor(profile) as successor:
            for page in pages:
                for request in _requests([Swap(point, None) for point in page]):
                    points = [_struct(swap.point) for swap in request]
                    self._connection.write("upsert", collection_name=successor, points=points)
        self.profile, self._seen = profile, Cache()

    def compact(self) -> None:
        """The server compacts by itself. Only a copy that `reindex` left could keep erased text."""
        self._collection.drop_leftovers()

    def reclaim(self, stopping: threading.Event) -> None:
        """The server does this by itself."""

    def sync(self) -> None:
        """Nothing to do: every write waited for the server."""

    def write_postponed(self) -> None:
        with self._postponed_lock, suppress(NoRoomError, ForbiddenError):
            if points := list(self._postponed.values()):
                self.swap([Swap(point, None) for point in points])
                for point in points:
                    self._postponed.pop(point.id, None)
                self._collection.note(dict.fromkeys(point.id for point in points))

    def close(self) -> None:
        if self._postponed:
            log.warning(
                "Qdrant is over its quota, so other notes may still hold words of %d erased ones. "
                "If api_key may manage collections, the next store that opens will clear them.",
                len(self._postponed),
            )
        self._connection.close()


def _requests(swaps: Sequence[Swap]) -> Iterator[list[Swap]]:
    return batches(swaps, lambda swap: size_of(swap.point), _REQUEST_POINTS, _REQUEST_BYTES)


def _operation(swap: Swap) -> models.UpdateOperation:
    """Each is conditional, so sending it again after a lost reply changes nothing."""
    point, version = swap
    if version is None:
        mode, condition = models.UpdateMode.INSERT_ONLY, None
    else:
        mode, condition = models.UpdateMode.UPDATE_ONLY, _at_version([point.id], version)
    if point.vectors is None:
        payload = models.SetPayload(payload=point.payload, filter=condition)
        return models.OverwritePayloadOperation(overwrite_payload=payload)
    points = models.PointsList(points=[_struct(point)], update_filter=condition, update_mode=mode)
    return models.UpsertOperation(upsert=points)


def _at_version(ids: Sequence[str], version: str) -> models.Filter:
    same = models.FieldCondition(key="version", match=models.MatchValue(value=version))
    return models.Filter(must=[models.HasIdCondition(has_id=list(ids)), same])


def _struct(point: Point) -> models.PointStruct:
    vectors: dict[str, Any] = {
        name: _sparse(vector) if isinstance(vector, dict) else vector
        for name, vector in (point.vectors or {}).items()
    }
    return models.PointStruct(id=point.id, vector=vectors, payload=point.payload)


def _sparse(terms: dict[int, float]) -> models.SparseVector:
    return models.SparseVector(indices=list(terms), values=list(terms.values()))


def _point(found: Any) -> Point:
    vectors: Vectors | None = found.vector and {
        name: each if isinstance(each, list) else dict(zip(each.indices, each.values, strict=True))
        for name, each in found.vector.items()
    }
    return Point(str(found.id), found.payload or {}, vectors)


def _filter(where: Where) -> models.Filter | None:
    conditions: list[models.Condition] = [
        models.FieldCondition(
            key=field,
            match=models.MatchValue(value=values[0])
            if len(values) == 1
            else models.MatchAny(any=list(values)),
        )
        for field, values in where.keywords()
    ]
    for field, low, high in where.times:
        conditions.append(models.FieldCondition(key=field, range=models.Range(gte=low, lte=high)))
    if where.ids is not None:
        conditions.append(models.HasIdCondition(has_id=list(where.ids)))
    if where.live_at is not None:
        expired = models.FieldCondition(key="expires", range=models.Range(lte=where.live_at))
        conditions.append(models.Filter(must_not=[expired]))
    return models.Filter(must=conditions) if conditions else None


def _order_by(order: Order, where: Where) -> models.OrderBy:
    direction = models.Direction.DESC if order.descending else models.Direction.ASC
    return models.OrderBy(key=order.field, direction=direction, start_from=order.start(where))


def _listing(listing: Listing) -> models.QueryRequest:
    where, limit, order, vectors = listing
    return models.QueryRequest(
        query=models.OrderByQuery(order_by=_order_by(order, where)) if order else None,
        filter=_filter(where),
        limit=limit,
        with_payload=True,
        with_vector=vectors,
    )
