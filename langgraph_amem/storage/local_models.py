"""The models that fastembed runs in this process: loading them, and what each expects."""

import functools
import os
import re
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import platformdirs
from langchain_core.embeddings import Embeddings

if TYPE_CHECKING:
    from fastembed import TextEmbedding

T = TypeVar("T")

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
_WIDE_WINDOW_TOKENS = 2_000  # A window this wide holds any passage.
_REPRESENT = "Represent this sentence for searching relevant passages: "
_INSTRUCT = "Instruct: Given a web search query, retrieve relevant passages that answer the query"
# What each family was trained to see before a query and before a passage, from its model card.
# fastembed says which models need a prefix, but adds none.
_PREFIXES = {
    r"e5-(small|base|large)(-v2)?": ("query: ", "passage: "),
    r"nomic-embed-text.*": ("search_query: ", "search_document: "),
    r"snowflake-arctic-embed(-(xs|s|m|m-long|l))?": (_REPRESENT, ""),
    r"bge-(small|base|large)-en": (_REPRESENT, ""),
    r"mxbai-embed-large(-v1)?": (_REPRESENT, ""),
    r"embeddinggemma.*": ("task: search result | query: ", "title: none | text: "),
    r"qwen3-embedding.*|papr-embed-code-.*": (f"{_INSTRUCT}\nQuery:", ""),
    r"stella-en-400m-v5-doc-onnx": (f"{_INSTRUCT}.\nQuery: ", ""),
}
_loading = threading.Lock()


def prefixes_of(name: str) -> tuple[str, str]:
    """What goes before a query and before a passage. Hosts add an owner or a tag to a name."""
    for family, pair in _PREFIXES.items():
        if re.search(rf"\b({family})(:.*)?$", name.lower()):
            return pair
    return "", ""


class LocalModel(Embeddings):
    def __init__(self, name: str) -> None:
        with _loading:
            self._model = _load(name)

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        # In a quantised model a vector shifts with the rest of its batch, so each text goes alone.
        return [vector.tolist() for vector in self._model.passage_embed(texts, batch_size=1)]

    def embed_query(self, text: str) -> list[float]:
        vector: list[float] = next(iter(self._model.query_embed(text))).tolist()
        return vector

    def window(self) -> int:
        """How many tokens the model reads, or 0 if that is more than any passage has."""
        read = self._model.token_count("a " * _WIDE_WINDOW_TOKENS)
        return read if read < _WIDE_WINDOW_TOKENS else 0


def load_cached(model_class: Callable[..., T], name: str, **options: Any) -> T:
    """Load a fastembed model from the user's cache folder, which outlasts a reboot."""
    if "FASTEMBED_CACHE_PATH" in os.environ:
        return model_class(name, **options)
    folder = platformdirs.user_cache_path("langgraph-amem", appauthor=False) / "models"
    try:
        return model_class(name, cache_dir=str(folder), **options)
    except (OSError, ValueError):
        # The home folder is read-only, or the machine is offline and has the model in fastembed's
        # own folder. Any other cause is raised again here.
        return model_class(name, **options)


@functools.cache
def _load(name: str) -> "TextEmbedding":
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    known = {model["model"].lower() for model in TextEmbedding.list_supported_models()}
    if name == DEFAULT_MODEL and name.lower() not in known:
        TextEmbedding.add_custom_model(
            name,
            pooling=PoolingType.MEAN,
            normalization=True,
            sources=ModelSource(hf=name),
            dim=384,
            model_file="onnx/model_quantized.onnx",
        )
    # Turns already run side by side, so a thread pool for each call would only make them wait.
    return load_cached(TextEmbedding, name, threads=1 if name == DEFAULT_MODEL else None)
