"""Letting the application's reranker reorder the best candidates."""

import dataclasses
import logging
import weakref
from typing import TYPE_CHECKING, TypeAlias

from langchain_core.documents import BaseDocumentCompressor, Document

from ..calls import Breaker, remaining
from . import tuning
from .search import Candidate

if TYPE_CHECKING:
    from fastembed.rerank.cross_encoder import TextCrossEncoder

Reranker: TypeAlias = "BaseDocumentCompressor | TextCrossEncoder"

_log = logging.getLogger("langgraph_amem")
_breakers: dict[int, Breaker] = {}  # By the reranker's id, as a compressor cannot be hashed.


def rerank(
    reranker: Reranker, query: str, candidates: list[Candidate], texts: list[str]
) -> list[Candidate]:
    """Reorder the first `len(texts)` candidates.

    Each takes the score of the place that it moves to, as rerankers share no scale. If the
    reranker drops any, those that it never saw go too. If it fails or is too slow, the order
    stays as it was.
    """
    left = remaining()
    seconds = tuning.RERANKER_SECONDS if left is None else left / 2
    try:
        order = _breaker(reranker).call(lambda: _order(reranker, query, texts), seconds)
    except Exception as error:  # Each reranker raises its own errors, and they may quote a note.
        _log.warning(
            "The reranker failed with %s, so recall kept its own order.", type(error).__name__
        )
        return candidates
    moved = [
        dataclasses.replace(candidates[old], score=candidates[new].score)
        for new, old in enumerate(order)
    ]
    return moved + candidates[tuning.RERANKED :] if len(order) == len(texts) else moved


def _breaker(reranker: Reranker) -> Breaker:
    """After a failure, turns skip the reranker until it answers a probe in time."""
    if id(reranker) not in _breakers:
        alive = weakref.ref(reranker)
        weakref.finalize(reranker, _breakers.pop, id(reranker), None)

        def probe() -> object:
            return (each := alive()) is not None and _order(each, "probe", ["probe"])

        _breakers[id(reranker)] = Breaker("reranker", probe, is_outage=lambda error: True)
    return _breakers[id(reranker)]


def _order(reranker: Reranker, query: str, texts: list[str]) -> list[int]:
    if isinstance(reranker, BaseDocumentCompressor):
        documents = [Document(text, metadata={"place": n}) for n, text in enumerate(texts)]
        kept = reranker.compress_documents(documents, query)
        places = (d.metadata["place"] if "place" in d.metadata else _find(d, texts) for d in kept)
        return list(dict.fromkeys(places))
    scores = list(reranker.rerank(query, texts))
    return sorted(range(len(texts)), key=lambda place: -scores[place])


def _find(document: Document, texts: list[str]) -> int:
    if document.page_content not in texts:
        raise ValueError("The reranker must keep each document's metadata or its text.")
    return texts.index(document.page_content)
