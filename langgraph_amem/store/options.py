"""Where a store is and how it was asked to behave."""

import dataclasses
import math
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType
from typing import TYPE_CHECKING, Any

from langgraph.store.base import IndexConfig, TTLConfig

from ..model.limits import Redact, check_count, check_ttl
from ..storage.backend import Backend
from ..storage.edge import EdgeBackend
from ..storage.embedding import Embedder, EmbedderSpec, Profile

if TYPE_CHECKING:
    from langchain_core.callbacks import BaseCallbackHandler
    from langchain_core.language_models import BaseChatModel
    from qdrant_client import QdrantClient

    from ..recall.pipeline import Reranker

DEFAULT_COLLECTION = "amem"
_THROWAWAY = ":memory:"
# What tells two functions apart, or two models and the hosts that they send notes to.
_TELLING = (
    *("__code__", "model", "model_name", "model_id", "deployment_name"),
    *("base_url", "openai_api_base", "anthropic_api_url", "azure_endpoint", "endpoint_url"),
)


@dataclass(frozen=True, kw_only=True)
class Location:
    path: str | os.PathLike[str] | None = None
    url: str | None = field(default=None, repr=False)
    api_key: str | None = field(default=None, repr=False)
    client: "QdrantClient | None" = None
    collection: str = DEFAULT_COLLECTION
    collection_options: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        if sum(place is not None for place in (self.path, self.url, self.client)) != 1:
            raise ValueError(
                'Pass exactly one of path, url and client: AMemStore("./memory"), '
                'AMemStore(":memory:") or AMemStore(url="http://localhost:6333").'
            )
        if self.path is not None and "://" in os.fspath(self.path):
            raise ValueError("The path looks like a URL. Pass it as url=.")
        if self.path == "" or self.url == "":
            raise ValueError('The location is an empty string. Name one, such as "./memory".')
        if self.api_key is not None and self.url is None:
            raise ValueError("api_key goes with url=. Give a client its own.")
        if self.path is not None and (
            self.collection != DEFAULT_COLLECTION or self.collection_options
        ):
            raise ValueError("collection and collection_options go with url= or client=.")

    @property
    def folder(self) -> Path | None:
        if self.path is None or self.path == _THROWAWAY:
            return None
        return Path(self.path).expanduser().resolve()

    def open(self, new_profile: Callable[[], Profile] | None) -> Backend:
        """Without `new_profile`, a missing store is an error and is not made."""
        if self.path == _THROWAWAY:
            return EdgeBackend(Path(tempfile.mkdtemp(prefix="amem-")), new_profile, temporary=True)
        if folder := self.folder:
            return EdgeBackend(folder, new_profile)
        # qdrant_client takes over a second to import.
        from ..storage.connection import Connection
        from ..storage.server import ServerBackend

        connection = Connection(self.client, self.url, self.api_key)
        try:
            return ServerBackend(
                connection, self.collection, self.collection_options or {}, new_profile
            )
        except BaseException:
            connection.close()
            raise


@dataclass(frozen=True, kw_only=True)
class Options:
    llm: "BaseChatModel | str | None" = None
    embeddings: EmbedderSpec | None = None
    index: IndexConfig | None = None
    ttl: TTLConfig | None = None
    note_label: str = "memories"
    redact: Redact | None = None
    reranker: "Reranker | None" = None
    guidance: str | None = None
    llm_callbacks: "Sequence[BaseCallbackHandler]" = ()
    llm_timeout: float = 120.0
    llm_budget: int | None = None
    evolve_after: float = 600
    worker: bool = True
    max_concurrency: int = 4
    trace_text: bool = False

    def __post_init__(self) -> None:
        if self.embeddings is not None and (self.index or {}).get("embed") is not None:
            raise ValueError('Pass the embedder once: as embeddings= or as index["embed"].')
        check_count(self.max_concurrency, "max_concurrency", least=1)
        if self.llm_budget is not None:
            check_count(self.llm_budget, "llm_budget")
        check_ttl(self.default_ttl)
        if not self.llm_timeout > 0:
            raise ValueError(f"llm_timeout must be above 0 seconds, not {self.llm_timeout!r}.")
        after = self.evolve_after
        if isinstance(after, bool) or not isinstance(after, int | float):
            raise TypeError(f"evolve_after must be a number of seconds, not {after!r:.80}.")
        if not 0 <= after < math.inf:
            raise ValueError(f"evolve_after must be 0 seconds or more, and finite, not {after!r}.")
        if self.redact is not None and not callable(self.redact):
            raise TypeError("redact must be a function from str to str.")

    @property
    def embedder(self) -> EmbedderSpec | None:
        return (self.index or {}).get("embed") if self.embeddings is None else self.embeddings

    @property
    def fields(self) -> list[str] | None:
        return (self.index or {}).get("fields")

    @property
    def default_ttl(self) -> float | None:
        return (self.ttl or {}).get("default_ttl")

    def conflicts_with(self, other: "Options") -> list[str]:
        """A factory builds its arguments anew at each call, so they are compared by likeness."""
        compared = {field.name for field in dataclasses.fields(self)} - {"embeddings", "index"}
        return [
            name
            for name in sorted({*compared, "fields"})
            if _likeness(getattr(self, name)) != _likeness(getattr(other, name))
        ]

    def new_embedder(self) -> Embedder:
        embedder, dims = Embedder(self.embedder), (self.index or {}).get("dims")
        if dims is not None and dims != embedder.profile.dims:
            raise ValueError(
                f'index["dims"] is {dims}, but {embedder.name} returns {embedder.profile.dims} '
                "dimensions. Correct it, or leave it out."
            )
        return embedder


def _likeness(value: object) -> object:
    if value is None or isinstance(value, str | int | float | dict):
        return value
    if isinstance(value, list | tuple):
        return [_likeness(each) for each in value]
    names = [getattr(value, name, None) for name in _TELLING]
    return type(value), [name for name in names if isinstance(name, str | CodeType)]
