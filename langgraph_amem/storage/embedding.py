"""One interface to fastembed models, LangChain embedders and plain functions."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
from langchain_core.embeddings import Embeddings
from langgraph.store.base.embed import (
    AEmbeddingsFunc,
    EmbeddingsFunc,
    EmbeddingsLambda,
    ensure_embeddings,
)
from msgspec.structs import replace
from numpy.typing import NDArray

from .. import calls
from ..calls import run_async
from ..model.errors import AMemError, EmbedderDownError, EmbedderMismatchError, closed_error
from .backend import SAME_VECTOR, Profile
from .local_models import DEFAULT_MODEL, LocalModel, prefixes_of

__all__ = ["Embedder", "EmbedderSpec", "Matrix", "Profile"]

MAX_INPUT_CHARS = 4_000  # This is inside the window of most hosted embedders, even in CJK.
STRICT_INPUT_CHARS = 2_048  # Cohere's v3 models on Bedrock refuse a longer text.
# With no deadline, a call may take this long, and the second figure longer for each text.
CALL_SECONDS, TEXT_SECONDS = 30.0, 2.0
_DEADLINE_SHARE = 0.6  # The rest of a turn's time is left for the keyword search and the write.
_BATCH_SIZE = 64
_LOCAL_BATCH_SIZE = 4  # A local model has no round trip to save, and `close` waits for a batch.
_HIGHEST_FLOOR = 0.9

EmbedderSpec = str | Embeddings | EmbeddingsFunc | AEmbeddingsFunc
Matrix = NDArray[np.float32]
_Role = Literal["query", "documents"]
# A store keeps the vector of the first sentence, so it must never change.
UNRELATED_SENTENCES = (
    "The ferry to the island leaves at seven in the morning.",
    "Could you explain how compound interest is calculated?",
    "My sister started learning the cello last winter.",
    "The build fails because a header file is missing.",
    "Add the garlic once the onions have softened.",
    "Which team won the match in extra time?",
)


class Embedder:
    """Returns checked unit vectors, or raises `EmbedderDownError` before the deadline.

    The model loads at its first use. `on_error` is told of each call that fails.
    """

    def __init__(self, spec: EmbedderSpec | None) -> None:
        if not (spec is None or isinstance(spec, str | Embeddings) or callable(spec)):
            raise TypeError(
                "embeddings must be a fastembed model name or a LangChain Embeddings, "
                f"not {type(spec).__name__}."
            )
        self.on_error: Callable[[Exception], object] = lambda error: None
        self._spec = DEFAULT_MODEL if spec is None else spec
        self._is_local = isinstance(self._spec, str) and ":" not in self._spec
        self._stored: Profile | None = None
        self._verified = self._closed = False
        strict = re.search(r"cohere\.embed-\w+-v3", str(getattr(spec, "model_id", self.name)))
        self._max_chars = STRICT_INPUT_CHARS if strict else MAX_INPUT_CHARS
        self._breaker = calls.Breaker(
            "embedder",
            probe=lambda: self._ask("documents", UNRELATED_SENTENCES[:1]),
            is_outage=lambda error: isinstance(error, Exception),
        )

    @property
    def name(self) -> str:
        spec = self._spec
        if isinstance(spec, str):
            return spec
        kind = getattr(spec, "__qualname__", type(spec).__name__)
        return f"{kind}({self._model_name})" if self._model_name else kind

    @functools.cached_property
    def profile(self) -> Profile:
        """What a new store records. If the embedder fails here, its own error is raised."""
        try:
            return self._measure()
        except EmbedderDownError as error:
            raise error.__cause__ or error from None

    def serve(self, stored: Profile) -> None:
        """From now on, embed as the store was built, and only if this is the store's embedder."""
        self._stored = stored

    def verify(self) -> None:
        stored = self._stored
        if stored is None or self._verified:
            return
        if not stored.describes(self._identity):
            raise EmbedderMismatchError(
                f"The store was built with {stored.name} ({stored.dims} dimensions), but was "
                f"opened with a different embedder, {self.name} ({self._identity.dims}). Pass the "
                "first as embeddings=, or move the store with `langgraph-amem reindex --store "
                "PATH_OR_URL --embeddings NAME` (in Python, langgraph_amem.reindex)."
            )
        self._verified = True

    def documents(self, texts: Sequence[str]) -> Matrix:
        self.verify()
        size = _LOCAL_BATCH_SIZE if self._is_local else _BATCH_SIZE
        prefixed = [self._prefixes[1] + text for text in texts]
        batches = (prefixed[start : start + size] for start in range(0, len(texts), size))
        return np.concatenate([self._embed("documents", batch) for batch in batches])

    def query(self, text: str) -> Matrix:
        self.verify()
        vector: Matrix = self._embed("query", [self._prefixes[0] + text])[0]
        return vector

    def closeness(self, cosine: float) -> float:
        """The cosine of two notes on a scale that all embedders share, from unrelated (0) to 1."""
        floor = (self._stored or self.profile).floor
        return (cosine - floor) / (1 - floor)

    def query_closeness(self, cosine: float) -> float:
        """The same for a query and a note, which some models keep further apart."""
        floor = (self._stored or self.profile).query_floor
        return self.closeness(cosine) if floor is None else (cosine - floor) / (1 - floor)

    def closeness_of(self, one: str, other: str) -> float:
        first, second = self.documents([one, other])
        return self.closeness(float(first @ second))

    def close(self) -> None:
        """End long jobs at their next batch, and release whoever waits for an answer."""
        self._closed = True
        self._breaker.close()

    @functools.cached_property
    def _model(self) -> Embeddings:
        return LocalModel(self.name) if self._is_local else ensure_embeddings(self._spec)

    @property
    def _prefixes(self) -> tuple[str, str]:
        if self._stored:
            return self._stored.query_prefix, self._stored.passage_prefix
        return self._missing_prefixes

    @property
    def _model_name(self) -> str:
        spec = self._spec
        names = spec, getattr(spec, "model", None), getattr(spec, "model_name", None)
        return next((name for name in names if name and isinstance(name, str)), "")

    @functools.cached_property
    def _missing_prefixes(self) -> tuple[str, str]:
        """A client that embeds a query and a passage differently adds the prefixes itself."""
        prefixes, sentence = prefixes_of(self._model_name), UNRELATED_SENTENCES[:1]
        if self._is_local or not any(prefixes):
            return prefixes
        [query], [passage] = self._embed("query", sentence), self._embed("documents", sentence)
        return prefixes if _alike(query, passage) else ("", "")

    @functools.cached_property
    def _identity(self) -> Profile:
        """As much of the profile as tells embedders apart. It is taken without a prefix."""
        first, again = self._embed("documents", UNRELATED_SENTENCES[:1] * 2)
        probe = tuple(round(float(x), 5) for x in first) if first @ again >= SAME_VECTOR else ()
        return Profile(self.name, isinstance(self._spec, str), len(first), 0.0, probe)

    def _measure(self) -> Profile:
        model, identity = self._model, self._identity
        query_prefix, passage_prefix = self._missing_prefixes
        passages = self._embed("documents", [passage_prefix + s for s in UNRELATED_SENTENCES])
        queries = (self._embed("query", [query_prefix + s])[0] for s in UNRELATED_SENTENCES)
        first = next(queries)
        alike = _alike(first, passages[0])
        return replace(
            identity,
            floor=_floor(passages, passages),
            query_floor=None if alike else _floor(np.array([first, *queries]), passages),
            query_prefix=query_prefix,
            passage_prefix=passage_prefix,
            window=model.window() if isinstance(model, LocalModel) else 0,
            cued=True,
        )

    def _embed(self, role: _Role, texts: Sequence[str]) -> Matrix:
        if self._closed:
            raise closed_error()
        _ = self._model  # A model that cannot be loaded is a wrong option, not an outage.
        left = calls.remaining()
        seconds = CALL_SECONDS + TEXT_SECONDS * len(texts)
        if left is not None:
            seconds = min(seconds, _DEADLINE_SHARE * left)
        try:
            if self._is_local and seconds > 0:  # It cannot hang, so it needs no thread.
                vectors = self._ask(role, texts)
            else:
                vectors = self._breaker.call(lambda: self._ask(role, texts), seconds)
        except calls.UnavailableError as error:
            raise self._down(str(error)) from None
        except Exception as error:  # Each provider raises its own errors.
            if self._closed and isinstance(error, AMemError):
                raise
            raise self._down(f"{type(error).__name__}: {error}") from error
        try:
            return self._checked(vectors, len(texts))
        except ValueError as error:
            if left is None:
                raise
            raise self._down(str(error)) from error  # A turn must not lose its note to this.

    def _down(self, cause: str) -> EmbedderDownError:
        error = EmbedderDownError(f"The embedder {self.name} failed: {cause}")
        self.on_error(error)
        return error

    def _ask(self, role: _Role, texts: Sequence[str]) -> Any:
        """A wrapper can hide a model that refuses long texts, so a refusal gets a shorter try."""
        clipped = [text[: self._max_chars] for text in texts]
        try:
            return self._send(role, clipped)
        except Exception:
            if max(map(len, clipped)) <= STRICT_INPUT_CHARS:
                raise
        return self._send(role, [text[:STRICT_INPUT_CHARS] for text in texts])

    def _send(self, role: _Role, texts: list[str]) -> Any:
        model, argument = self._model, texts[0] if role == "query" else texts

        def answer() -> Any:
            if not isinstance(model, EmbeddingsLambda) or hasattr(model, "func"):
                try:
                    return getattr(model, f"embed_{role}")(argument)
                except NotImplementedError:
                    pass  # It is async only.
            return run_async(lambda: getattr(model, f"aembed_{role}")(argument))

        return [answer()] if role == "query" else answer()

    def _checked(self, vectors: Any, count: int) -> Matrix:
        """Qdrant accepts NaN, and one such vector would spoil every later search."""
        sizes = {len(vector) for vector in vectors}
        if self._verified and self._stored:
            sizes.add(self._stored.dims)
        if len(vectors) != count or len(sizes) != 1 or 0 in sizes:
            raise ValueError(
                f"The embedder {self.name} must return one vector per text, all of one size. "
                f"For {count} texts it returned {len(vectors)}, with sizes {sorted(sizes)}."
            )
        matrix = np.asarray(vectors, dtype=np.float32)
        if not np.isfinite(matrix).all():
            raise ValueError(f"The embedder {self.name} returned a vector with NaN or infinity.")
        unit: Matrix = matrix / np.maximum(np.linalg.norm(matrix, axis=1, keepdims=True), 1e-12)
        return unit


def _alike(query: Matrix, passage: Matrix) -> bool:
    return query.shape != passage.shape or bool(query @ passage > 0.999)


def _floor(these: Matrix, those: Matrix) -> float:
    """The mean cosine between the vectors of different sentences."""
    cosines = these @ those.T
    return min(_HIGHEST_FLOOR, float(cosines[~np.eye(len(cosines), dtype=bool)].mean()))
