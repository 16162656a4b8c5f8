"""Recall from end to end: search, expand, correct, pack."""

from typing import TYPE_CHECKING, TypeAlias

from ..record import Record
from ..storage.backend import Where
from ..storage.records import Records
from ..text.words import clip, is_small_talk
from . import truth, tuning
from .pack import Packer
from .rank import Candidate, rank
from .result import Recall, Request

if TYPE_CHECKING:
    from fastembed.rerank.cross_encoder import TextCrossEncoder
    from langchain_core.documents import BaseDocumentCompressor

Reranker: TypeAlias = "BaseDocumentCompressor | TextCrossEncoder"


def recall(records: Records, request: Request, reranker: "Reranker | None") -> Recall:
    relevant = [c for c in _relevant(records, request) if not _is_visible(c.record, request)]
    matched = {candidate.record.ref: candidate for candidate in relevant}
    standing = [
        matched.get(note.ref) or Candidate(note, 0.0, "standing")
        for namespace in (request.namespace, *request.shared)
        for note in truth.standing(records, namespace)
        # Others' facts are not about this user, so only what the team pinned stands.
        if (note.pinned or namespace == request.namespace) and not _is_visible(note, request)
    ]
    return Packer(request).pack(
        truth.with_corrections(records, standing), truth.with_corrections(records, relevant)
    )


def _relevant(records: Records, request: Request) -> list[Candidate]:
    if is_small_talk(request.query):
        return []
    query = clip(request.query, 1_000)
    vector = records.embedder.query(query).tolist()
    relevant: list[Candidate] = []
    for namespace in (request.namespace, *request.shared):
        ranked = rank(records, Where(namespace), query, vector)
        if ranked and ranked[0].score >= tuning.RELEVANT:
            relevant += [c for c in ranked if c.score >= tuning.RELATIVE_FLOOR * ranked[0].score]
    return sorted(relevant, key=lambda candidate: -candidate.score)


def _is_visible(note: Record, request: Request) -> bool:
    """Whether the model can see it already. Without a thread there is only the text to go by."""
    if note.namespace != request.namespace:
        return False
    threadless = note.kind == "episode" and note.thread_id is None
    return note.key in request.exclude or (threadless and note.text in request.recent)
