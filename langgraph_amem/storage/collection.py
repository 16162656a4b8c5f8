"""Finding, making and replacing a store's collection on a server.

The store's name is an alias, so that `reindex` can fill a new collection and switch at once.
Clients address the collection behind the alias, so one that is left running on the old embedder
fails and writes no wrong vectors. Names are read from the server's lists, which a key that is
scoped to the store may read. Asking such a key about any other name is refused.
"""

import logging
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import msgspec
import tenacity
from qdrant_client import models

from ..model.errors import BackendError, StoreFormatError, StoreMissingError
from ..model.record import FORMAT
from .backend import (
    DENSE_VECTORS,
    KEYWORD_FIELDS,
    SPARSE_VECTORS,
    TIME_FIELDS,
    Profile,
    check_format,
)
from .connection import Connection, ForbiddenError

log = logging.getLogger("langgraph_amem")
_METADATA_KEY = "langgraph_amem"
_NOTE_PREFIX = f"{_METADATA_KEY}_note_"
_WRITE_FACTOR = "write_consistency_factor"
# Processes that start together race to make the collection, and the losers try again.
_retry_setup = tenacity.retry(
    retry=tenacity.retry_if_exception(lambda error: type(error) is BackendError),
    wait=tenacity.wait_exponential(multiplier=0.25),
    stop=tenacity.stop_after_attempt(5),
    reraise=True,
)
# With `m=0`, each index that allows it gets graphs of its own. Only the tenant's are searched.
_KEYWORDS = models.KeywordIndexParams(type=models.KeywordIndexType.KEYWORD, enable_hnsw=False)
_TIMES = models.IntegerIndexParams(
    type=models.IntegerIndexType.INTEGER, lookup=False, range=True, enable_hnsw=False
)
_INDEXES: dict[str, models.KeywordIndexParams | models.IntegerIndexParams] = {
    **dict.fromkeys((*KEYWORD_FIELDS, "version"), _KEYWORDS),
    **dict.fromkeys(TIME_FIELDS, _TIMES),
    "namespace": models.KeywordIndexParams(type=models.KeywordIndexType.KEYWORD, is_tenant=True),
}


class Collection:
    def __init__(
        self,
        connection: Connection,
        name: str,
        options: Mapping[str, Any],
        new_profile: Callable[[], Profile] | None,
    ) -> None:
        self._connection, self._name, self._options = connection, name, options
        self._place = f"Collection {name!r} at {connection.place}"
        connection.check_version()
        self.physical = self._find() or self._create_first(new_profile)
        self._info = connection.call("get_collection", collection_name=self.physical)
        metadata = (self._info.config.metadata or {}).get(_METADATA_KEY)
        if metadata is None:
            raise StoreFormatError(
                f"{self._place} is not a memory store. Pass another collection=."
            )
        check_format(metadata["format"], self._place)
        self._outdated = metadata["format"] < FORMAT
        self.profile = msgspec.json.decode(metadata["embedder"], type=Profile)
        self.replicated = (self._info.config.params.replication_factor or 1) > 1
        self._ensure_indexes(self.physical, self._info.payload_schema)
        self._stop_spare_graphs()
        connection.collection = self.physical

    def upgrade(self) -> None:
        """Mark the store with today's format before a write, so that older releases refuse it."""
        if not self._outdated:
            return
        try:
            if _WRITE_FACTOR not in self._options:
                self._write_to_majority(self.physical)
            self._connection.call(
                "update_collection", collection_name=self.physical, metadata=_metadata(self.profile)
            )
        except ForbiddenError:
            log.warning(
                "%s has an older format, and this key may not mark it as format %d. Write to it "
                "once with a key that may manage collections. Until then, keep older releases "
                "away from it: they would drop the fields that they do not know.",
                self._place,
                FORMAT,
            )
        self._outdated = False

    def _find(self) -> str | None:
        try:
            exists = self._exists(self._name)  # First, as another process may be adding the alias.
        except ForbiddenError:
            behind = [name for name in self._names() if self._number(name)]
            if len(behind) != 1:
                raise
            return behind[0]  # The key names the collection, and not its alias.
        for alias in self._connection.call("get_aliases").aliases:
            if alias.alias_name == self._name:
                return str(alias.collection_name)
        return self._name if exists else None

    def _exists(self, name: str) -> bool:
        return bool(self._connection.call("collection_exists", collection_name=name))

    def _names(self) -> list[str]:
        """The collections that the key may see."""
        return [each.name for each in self._connection.call("get_collections").collections]

    def _create_first(self, new_profile: Callable[[], Profile] | None) -> str:
        if new_profile is None:
            raise StoreMissingError(f"{self._place} does not exist. Check the URL and the name.")
        physical, profile = self._generation(1), new_profile()

        @_retry_setup
        def set_up() -> None:
            self._create(physical, profile, self._options)
            self._point_alias_at(physical)

        try:
            set_up()
        except ForbiddenError as error:
            raise BackendError(
                f"{self._place} does not exist, and api_key may not create it. Open the store "
                "once with a key that may manage collections."
            ) from error
        return physical

    def _create(self, physical: str, profile: Profile, options: Mapping[str, Any]) -> None:
        best_of = models.MultiVectorConfig(comparator=models.MultiVectorComparator.MAX_SIM)
        dense = models.VectorParams(
            size=profile.dims, distance=models.Distance.DOT, multivector_config=best_of
        )
        sparse = models.SparseVectorParams(modifier=models.Modifier.IDF)
        defaults = {"hnsw_config": models.HnswConfigDiff(m=0, payload_m=16)}  # A graph per tenant.
        if physical not in self._names():
            self._connection.call(
                "create_collection",
                collection_name=physical,
                vectors_config=dict.fromkeys(DENSE_VECTORS, dense),
                sparse_vectors_config=dict.fromkeys(SPARSE_VECTORS, sparse),
                metadata=_metadata(profile),
                **{**defaults, **options},
            )
        elif not self._is_ours(physical):
            raise StoreFormatError(
                f"Collection {physical!r} is not a memory store. Pass another collection=."
            )
        if _WRITE_FACTOR not in options:
            self._write_to_majority(physical)
        self._ensure_indexes(physical, {})

    def _write_to_majority(self, physical: str) -> None:
        """The server's defaults may set the replication, so only the collection can tell it."""
        params = self._connection.call("get_collection", collection_name=physical).config.params
        majority = (params.replication_factor or 1) // 2 + 1
        if (params.write_consistency_factor or 1) < majority:
            change = models.CollectionParamsDiff(write_consistency_factor=majority)
            self._connection.call(
                "update_collection", collection_name=physical, collection_params=change
            )

    def _is_ours(self, physical: str) -> bool:
        info = self._connection.call("get_collection", collection_name=physical)
        return _METADATA_KEY in (info.config.metadata or {})

    def _ensure_indexes(self, physical: str, present: Mapping[str, object]) -> None:
        for field in _INDEXES:
            if field not in present and not self._connection.is_local:  # Local mode has none.
                self._index(physical, field)

    def _index(self, physical: str, field: str) -> None:
        self._connection.call(
            "create_payload_index",
            collection_name=physical,
            field_name=field,
            field_schema=_INDEXES[field],
        )

    def _stop_spare_graphs(self) -> None:
        """Formats 1 and 2 let every index build graphs. The store works either way."""
        try:
            for field, index in self._info.payload_schema.items():
                has_graphs = getattr(index.params, "enable_hnsw", None) is not False
                if has_graphs and field in _INDEXES and _INDEXES[field].enable_hnsw is False:
                    self._index(self.physical, field)
        except BackendError as error:
            log.warning(
                "%s has slow indexes, until an opening can mend them: %s", self._place, error
            )

    def note(self, notes: Mapping[str, str | None]) -> None:
        """Keep these in the metadata, which a server over its quota still takes. None drops one."""
        metadata = {_NOTE_PREFIX + name: text for name, text in notes.items()}
        self._connection.call("update_collection", collection_name=self.physical, metadata=metadata)

    def notes_at_opening(self) -> dict[str, str]:
        return {
            name.removeprefix(_NOTE_PREFIX): text
            for name, text in (self._info.config.metadata or {}).items()
            if text and name.startswith(_NOTE_PREFIX)
        }

    def _point_alias_at(self, physical: str) -> None:
        alias = models.CreateAlias(collection_name=physical, alias_name=self._name)
        change = models.CreateAliasOperation(create_alias=alias)
        self._connection.call("update_collection_aliases", change_aliases_operations=[change])

    @contextmanager
    def successor(self, profile: Profile) -> Iterator[str]:
        """An empty collection with the same settings, which takes over if the block completes."""
        if self.physical == self._name:
            raise StoreFormatError(
                f"{self._place} is not an alias, or api_key cannot see behind it, so it cannot be "
                "switched. Pass an alias as collection=, with a key that may manage collections."
            )
        self.drop_leftovers()
        successor = self._generation(self._number(self.physical) + 1)
        self._create(successor, profile, {**self._settings(), **self._options})
        yield successor
        self._point_alias_at(successor)
        self._connection.call("delete_collection", collection_name=self.physical)
        self.physical = self._connection.collection = successor

    def drop_leftovers(self) -> None:
        """Delete the copy that an interrupted `reindex` left on either side of its switch."""
        number = self._number(self.physical)
        beside = {self._generation(number - 1), self._generation(number + 1)}
        # A key that sees only the alias cannot tell which collection is in use.
        for leftover in beside.intersection(self._names()) if self.physical != self._name else ():
            if self._is_ours(leftover) and self._find() == self.physical:
                self._connection.call("delete_collection", collection_name=leftover)

    def _generation(self, number: int) -> str:
        return f"{self._name}-v{number}"

    def _number(self, physical: str) -> int:
        numbered = re.fullmatch(rf"{re.escape(self._name)}-v(\d+)", physical)
        return int(numbered[1]) if numbered else 0

    def _settings(self) -> dict[str, Any]:
        config = self._info.config
        kept = {"shard_number", "replication_factor"}
        if not self._outdated or (config.params.write_consistency_factor or 1) > 1:
            kept.add(_WRITE_FACTOR)  # Format 1 could have a factor of 1 that nobody chose.
        settings: dict[str, Any] = config.params.model_dump(include=kept, exclude_none=True)
        if config.strict_mode_config:
            strict = config.strict_mode_config.model_dump(exclude_none=True)
            settings["strict_mode_config"] = models.StrictModeConfig(**strict)
        return settings


def _metadata(profile: Profile) -> dict[str, Any]:
    return {_METADATA_KEY: {"format": FORMAT, "embedder": msgspec.json.encode(profile).decode()}}
