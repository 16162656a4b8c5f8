"""`AMemStore`, the public face of the memory."""

import os
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal

from langgraph.store.base import IndexConfig, TTLConfig

from ..model import limits
from ..model.note import Note, Step
from ..model.record import Namespace
from ..portal import threaded
from ..recall import pipeline
from ..storage.embedding import EmbedderSpec
from .base import ItemStore
from .building import Utterance
from .curating import Curating
from .options import DEFAULT_COLLECTION, Location, Options
from .recalling import Recalling
from .upkeep import Upkeep

if TYPE_CHECKING:
    from langchain_core.callbacks import BaseCallbackHandler
    from langchain_core.language_models import BaseChatModel
    from qdrant_client import QdrantClient


class AMemStore(Recalling, Curating, Upkeep):
    """Long-term memory as a LangGraph store. Each method has an async twin, prefixed `a`.

    Args:
        path: A folder for embedded Qdrant, or `":memory:"` for a throwaway store.
        url: A Qdrant server, with its `api_key`.
        client: A sync `QdrantClient`, which stays open when the store closes.
        llm: The chat model, or `"provider:name"`, that evolves notes in the background.
        embeddings: A fastembed model name, or a LangChain embedder.
        index: LangGraph's index settings: `fields`, `embed` and `dims`.
        ttl: LangGraph's expiry settings, in minutes.
        note_label: An item put in a namespace with this label is a note.
        redact: Applied to every text before it is stored, embedded, traced or shown to the
            LLM. `redact_secrets` is a ready one.
        reranker: A LangChain document compressor or a fastembed cross-encoder, for `recall`.
        guidance: Added to the LLM's instructions, on what matters in this domain.
        llm_callbacks: LangChain callbacks for the background calls, which inherit none.
        llm_timeout: Seconds to wait for one background call.
        llm_budget: The most tokens that background calls may use in 24 hours. Beyond it, jobs
            wait, and the notes can still be recalled.
        evolve_after: The idle seconds before a stretch of turns that is not full goes to the LLM.
            `flush` sends it at once.
        worker: False leaves background work to other processes, or to a later open.
        max_concurrency: How many namespaces evolve at once.
        trace_text: Whether OpenTelemetry spans carry queries and notes' text.
        collection: The store's name on a server.
        collection_options: Passed to `create_collection`, such as `replication_factor`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        url: str | None = None,
        api_key: str | None = None,
        client: "QdrantClient | None" = None,
        llm: "BaseChatModel | str | None" = None,
        embeddings: EmbedderSpec | None = None,
        index: IndexConfig | None = None,
        ttl: TTLConfig | None = None,
        note_label: str = Options.note_label,
        redact: limits.Redact | None = None,
        reranker: "pipeline.Reranker | None" = None,
        guidance: str | None = None,
        llm_callbacks: "Sequence[BaseCallbackHandler]" = (),
        llm_timeout: float = Options.llm_timeout,
        llm_budget: int | None = None,
        evolve_after: float = Options.evolve_after,
        worker: bool = True,
        max_concurrency: int = Options.max_concurrency,
        trace_text: bool = False,
        collection: str = DEFAULT_COLLECTION,
        collection_options: Mapping[str, Any] | None = None,
    ) -> None:
        location = Location(
            path=path,
            url=url,
            api_key=api_key,
            client=client,
            collection=collection,
            collection_options=collection_options,
        )
        options = Options(
            llm=llm,
            embeddings=embeddings,
            index=index,
            ttl=ttl,
            note_label=note_label,
            redact=redact,
            reranker=reranker,
            guidance=guidance,
            llm_callbacks=llm_callbacks,
            llm_timeout=llm_timeout,
            llm_budget=llm_budget,
            evolve_after=evolve_after,
            worker=worker,
            max_concurrency=max_concurrency,
            trace_text=trace_text,
        )
        super().__init__(location, options)

    def remember(
        self,
        namespace: Namespace,
        text: str,
        *,
        reply: str | None = None,
        speaker: str | None = None,
        thread_id: str | None = None,
        at: datetime | None = None,
        key: str | None = None,
        kind: Literal["episode", "fact"] = "episode",
        supersedes: Sequence[str] = (),
        ttl: float | None = None,
        metadata: Mapping[str, Any] | None = None,
        steps: Sequence[Step] = (),
        filter: Mapping[str, Any] | None = None,
    ) -> Note:
        """Write one note, with no LLM call. It can be recalled as soon as this returns.

        Args:
            text: What the user, or `speaker`, said.
            reply: The agent's answer.
            at: When it happened; by default now. A naive time is read as UTC.
            key: Writing a key again replaces its note.
            kind: `"fact"` states a fact outright, to be shown whatever the query.
            supersedes: Keys of the facts that this fact replaces.
            ttl: Minutes until it expires; by default the store's `default_ttl`.
            steps: The tools that were called.
            filter: The filter with which this note will be recalled, such as its project's.
                Evolution then keeps it apart from the notes that the filter leaves out.
        """
        said = Utterance(
            namespace=namespace,
            text=text,
            reply=reply,
            speaker=speaker,
            thread_id=thread_id,
            at=at,
            key=key,
            kind=kind,
            supersedes=supersedes,
            ttl=ttl,
            metadata=metadata,
            steps=steps,
            filter=filter,
        )
        return self._internals.remember(said)

    aremember = threaded(remember)


class ExistingStore(AMemStore):
    """For the command line. It never creates a store, and uses the embedder that one names."""

    def __init__(self, location: Location, options: Options) -> None:
        ItemStore.__init__(self, location, options, create=False)
