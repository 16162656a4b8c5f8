"""Loading a conversation into a store, and taking parts of recall away."""

import functools
import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

from fastembed import TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType
from fastembed.rerank.cross_encoder import TextCrossEncoder
from langchain_core.embeddings import Embeddings

from langgraph_amem import AMemStore, Recall
from langgraph_amem.recall import rank, search, truth, tuning
from langgraph_amem.storage.embedding import Embedder, EmbedderSpec, Matrix
from langgraph_amem.storage.local_models import load_cached
from langgraph_amem.text import terms

from .datasets import Conversation
from .measures import token_counter

NAMESPACE = ("memories", "benchmark")


def _returning(result: object) -> object:
    return lambda *args, **kwargs: result


# The package has no options for these, so each ablation replaces a function or a constant.
ABLATIONS = {
    "no keywords": [(terms, "query_terms", _returning({})), (terms, "identifiers", _returning([]))],
    "no links": [(search, "_follow_link", _returning(None)), (truth, "_updates", _returning([]))],
    "no thread order": [(search, "_follow_thread", _returning(0))],
    "no prior": [(tuning, "RANKING", tuning.RANKING | {"about oneself": 0, "first person": 0})],
    "no endings": [(rank, "story", _returning([]))],
    "no summaries": [(tuning, "SUMMARY_KEPT", (0, 0))],
}


class CachedEmbeddings(Embeddings):
    """The default embedder, which embeds each text once, as several people share one history."""

    def __init__(self) -> None:
        self._embedder = Embedder(None)
        self.known: dict[str, Matrix] = {}

    @staticmethod
    @functools.cache
    def shared() -> "CachedEmbeddings":
        return CachedEmbeddings()

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        return [self.embed_query(text) for text in texts]

    def embed_query(self, text: str) -> list[float]:
        if text not in self.known:
            [self.known[text]] = self._embedder.documents([text])
        return self.known[text].tolist()


@contextmanager
def ablated(name: str) -> Iterator[None]:
    with ExitStack() as patches:
        for module, attribute, replacement in ABLATIONS[name]:
            patches.enter_context(mock.patch.object(module, attribute, replacement))
        yield


@contextmanager
def remembered(
    conversation: Conversation, folder: Path | None = None, **options: Any
) -> Iterator[AMemStore]:
    """A store that holds the conversation. One kept in `folder` is filled only once."""
    with AMemStore(folder / conversation.name if folder else ":memory:", **options) as store:
        for number, turn in enumerate(conversation.turns):
            if store.get_note(NAMESPACE, str(number)) is None:
                store.remember(NAMESPACE, key=str(number), **vars(turn))
        if not store.flush():
            raise RuntimeError(f"Background work did not finish: {store.status()}")
        yield store


@functools.cache
def cross_encoder(name: str) -> TextCrossEncoder:
    """One of fastembed's, or a folder that holds a tokeniser and `onnx/model.onnx`."""
    if not Path(name).is_dir():
        return load_cached(TextCrossEncoder, name)
    TextCrossEncoder.add_custom_model(name, sources=ModelSource(hf=name))
    return TextCrossEncoder(name, specific_model_path=name, threads=1)


@functools.cache
def embedder(name: str | None) -> EmbedderSpec:
    """One of fastembed's, or a folder that holds a tokeniser and a mean-pooled `model.onnx`."""
    if name is None:
        return CachedEmbeddings.shared()
    if not Path(name).is_dir():
        return name
    dims = json.loads(Path(name, "config.json").read_text())["hidden_size"]
    TextEmbedding.add_custom_model(
        name, PoolingType.MEAN, True, ModelSource(hf=name), dims, model_file="model.onnx"
    )
    model = TextEmbedding(name, specific_model_path=name, threads=1)
    return lambda texts: [vector.tolist() for vector in model.embed(texts, batch_size=1)]


def recall(store: AMemStore, query: str, budget: int) -> Recall:
    return store.recall(NAMESPACE, query, max_tokens=budget, token_counter=token_counter())
