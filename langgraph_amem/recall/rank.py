"""Finding candidates and scoring them."""

from dataclasses import dataclass

from ..record import Record
from ..storage.backend import Search, Where
from ..storage.records import Records, point_id
from ..text.terms import query_terms
from . import tuning
from .result import Reason


@dataclass(slots=True)
class Candidate:
    record: Record
    score: float
    reason: Reason = "matched"
    via: str | None = None


def rank(records: Records, where: Where, query: str, vector: list[float]) -> list[Candidate]:
    """The notes under `where` that the query reaches, best first. It never abstains."""
    terms = query_terms(query)
    dense, passages, *sparse = records.backend.search(
        [Search(name, vector, where, tuning.POOL) for name in ("dense", "passages")]
        + [Search(name, terms, where, tuning.POOL) for name in ("terms", "passage_terms") if terms]
    )
    closeness = records.embedder.closeness
    scores = {id_: max(0.0, closeness(cosine)) for id_, cosine in dense.items()}
    for id_, cosine in passages.items():
        scores[id_] = max(scores.get(id_, 0.0), tuning.PASSAGE_WEIGHT * closeness(cosine))
    for matches, weight in zip(sparse, (1.0, tuning.PASSAGE_WEIGHT), strict=False):
        best = max(matches.values(), default=1.0)
        for id_, score in matches.items():
            scores[id_] = scores.get(id_, 0.0) + weight * tuning.KEYWORD_WEIGHT * score / best
    found = {i: Candidate(r, scores[i]) for i, r in records.read(scores).items() if r.is_note}
    _spread(records, found)
    for candidate in found.values():
        candidate.score *= tuning.OUTCOME_WEIGHT.get(candidate.record.outcome or "", 1.0)
    return sorted(found.values(), key=lambda c: (-c.score, -c.record.at, c.record.key))


def _spread(records: Records, found: dict[str, Candidate]) -> None:
    flows = []
    for seed in sorted(found.values(), key=lambda c: -c.score)[: tuning.SEEDS]:
        note = seed.record
        unfinished = any(s.failed for s in note.steps) or (note.reply or "").endswith("?")
        for link in note.links:
            share = tuning.THREAD_FLOW if link.in_thread else tuning.LINK_FLOW * link.weight
            share = tuning.UNFINISHED_FLOW if unfinished and link.kind == "next" else share
            flows.append((point_id(note.namespace, link.to.key), seed.score * share, note.key))
    for id_, record in records.read({id_ for id_, _, _ in flows} - found.keys()).items():
        found[id_] = Candidate(record, 0.0)
    best: dict[str, tuple[float, str]] = {}
    for id_, flow, via in flows:
        best[id_] = max(best.get(id_, (0.0, via)), (flow, via))
    for id_, (flow, via) in best.items():
        if candidate := found.get(id_):
            if flow > candidate.score:
                candidate.reason, candidate.via = "linked", via
            candidate.score = max(candidate.score, flow) + min(candidate.score, flow) / 2
