"""Opening and closing a Qdrant Edge shard, and translating to and from Edge's own types."""

import ctypes
import json
import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import qdrant_edge as edge

from ..model.errors import NoRoomError
from .backend import (
    DENSE_VECTORS,
    KEYWORD_FIELDS,
    SPARSE_VECTORS,
    TIME_FIELDS,
    Point,
    Search,
    Vectors,
    Where,
)
from .folder import FLUSH_RESERVE_BYTES, Folder

log = logging.getLogger("langgraph_amem")
# A flush leaves one full file of the log and the open one. Qdrant's own size for each is 32 MB.
_LOG_OPTIONS = {"segment_capacity": 8 * 2**20, "segment_queue_len": 0, "retain_closed": 1}
_unclosed: dict[Path, list[edge.EdgeShard]] = {}  # By folder. See `close_shard`.
# With no permission, memory, file handles or space, nothing is wrong with the store itself.
_OUT_OF_RESOURCES = re.compile(r"(?:os error|code:) (?:1|11|12|13|23|24|28|30|122)\b")


def is_from_edge(error: BaseException) -> bool:
    """Edge raises bare `Exception`, and a Rust panic is a `BaseException` with no import path."""
    return type(error) is Exception or type(error).__name__ == "PanicException"


def load_shard(folder: Folder, generation: int) -> edge.EdgeShard:
    for earlier in _unclosed.pop(folder.path, ()):
        earlier.close()
    try:
        shard = edge.EdgeShard.load(str(folder.shard(generation)))
        _ensure_indexes(shard)
    except BaseException as error:
        if not is_from_edge(error):
            raise
        if "WouldBlock" in str(error):  # A forked child still has Qdrant's own lock.
            raise folder.locked() from error
        if _OUT_OF_RESOURCES.search(str(error)):
            raise OSError(str(error)) from error
        raise folder.damaged(str(error)) from error
    return shard


def close_shard(folder: Folder, shard: edge.EdgeShard) -> bool:
    """Closing flushes, which on a full disk kills the process. The shard is then left open.

    Its log has every write, as after a kill. It is closed when this process next opens the folder.
    """
    try:
        if folder.path.exists():
            folder.need_space(reserve=FLUSH_RESERVE_BYTES)
    except NoRoomError as error:
        log.warning("%s No other process can open it until this one ends.", error)
        _unclosed.setdefault(folder.path, []).append(shard)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(shard))  # Or Python would close it at exit.
        return False
    shard.close()
    return True


def create_shard(path: Path, dims: int) -> edge.EdgeShard:
    path.mkdir()
    best_of = edge.MultiVectorConfig(edge.MultiVectorComparator.MaxSim)
    # Cold, or each open would page in every vector file whole, unused space included.
    dense = edge.EdgeVectorParams(
        dims, edge.Distance.Dot, multivector_config=best_of, memory=edge.Memory.Cold
    )
    sparse = edge.EdgeSparseVectorParams(modifier=edge.Modifier.Idf)
    config = edge.EdgeConfig(
        vectors=dict.fromkeys(DENSE_VECTORS, dense),
        sparse_vectors=dict.fromkeys(SPARSE_VECTORS, sparse),
        max_search_threads=1,
    )
    # The Python binding has no argument for the log's size, but `load` takes it from this file.
    (path / "edge_config.json").write_text(json.dumps({"wal_options": _LOG_OPTIONS}))
    shard = edge.EdgeShard.load(str(path), config)
    _ensure_indexes(shard)
    return shard


def _ensure_indexes(shard: edge.EdgeShard) -> None:
    wanted: dict[str, edge.KeywordIndexParams | edge.FloatIndexParams] = {
        **dict.fromkeys(KEYWORD_FIELDS, edge.KeywordIndexParams(memory=edge.Memory.Cold)),
        **dict.fromkeys(TIME_FIELDS, edge.FloatIndexParams(memory=edge.Memory.Cold)),
    }
    present = shard.info().payload_schema
    for field, schema in wanted.items():
        if field not in present:
            shard.update(edge.UpdateOperation.create_field_index(field, schema))


def upsert(shard: edge.EdgeShard, points: Sequence[Point]) -> None:
    if points:
        native = [edge.Point(p.id, _to_edge(p.vectors or {}), p.payload) for p in points]
        shard.update(edge.UpdateOperation.upsert_points(native))


def _to_edge(vectors: Vectors) -> dict[str, Any]:
    return {
        name: _sparse(vector) if isinstance(vector, dict) else vector
        for name, vector in vectors.items()
    }


def _sparse(terms: dict[int, float]) -> edge.SparseVector:
    return edge.SparseVector(list(terms), list(terms.values()))


def point_from(found: edge.Record) -> Point:
    native: Any = found.vector
    vectors = native and {
        name: each if isinstance(each, list) else dict(zip(each.indices, each.values, strict=True))
        for name, each in native.items()
    }
    return Point(str(found.id), found.payload or {}, vectors)


def filter_of(where: Where) -> edge.Filter | None:
    conditions: list[Any] = [
        edge.FieldCondition(
            field, edge.MatchValue(values[0]) if len(values) == 1 else edge.MatchAny(list(values))
        )
        for field, values in where.keywords()
    ]
    for field, low, high in where.times:
        conditions.append(edge.FieldCondition(field, range=edge.RangeFloat(gte=low, lte=high)))
    if where.ids is not None:
        conditions.append(edge.HasIdCondition(set(where.ids)))
    if where.live_at is not None:
        expired = edge.FieldCondition("expires", range=edge.RangeFloat(lte=where.live_at))
        conditions.append(edge.Filter(must_not=[expired]))
    return edge.Filter(must=conditions) if conditions else None


def request_of(search: Search) -> edge.QueryRequest:
    params = None
    query: Any = [search.query]
    if isinstance(search.query, dict):
        query = _sparse(search.query)
        params = edge.SearchParams(idf=edge.IdfParams(filter_of(search.corpus)))
    return edge.QueryRequest(
        search.limit,
        query=edge.Query.Nearest(query, search.vector),
        filter=filter_of(search.where),
        params=params,
        with_payload=False,
    )
