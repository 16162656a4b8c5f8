"""Explaining why a note is in a block, or where it fell out."""

from dataclasses import dataclass
from typing import Literal

from ..model import clock
from ..model.record import Record
from ..storage.records import Records
from ..text.words import clip
from . import pipeline, rank, tuning
from .quoting import literal
from .rank import Reranker
from .result import Request
from .search import Candidate

Verdict = Literal["shown", "not found", "filtered", "replaced", "outranked", "over the budget"]
_CLOSE_TO_BEST = 0.5  # A note with these odds lost to the budget, not to the other notes.


@dataclass(frozen=True, slots=True)
class Why:
    """What became of one note in a recall. `detail` is a sentence or two for a person to read."""

    verdict: Verdict
    detail: str


def why(records: Records, request: Request, reranker: "Reranker | None", key: str) -> Why:
    """Run the recall, and follow the note with this key through its stages."""
    stored = (records.get(namespace, key) for namespace in (request.namespace, *request.shared))
    note = next(filter(None, stored), None)
    if note is None or not note.is_note:
        return Why("not found", "No note has this key. It may have expired or been erased.")
    if not pipeline.passes(note, request):
        return Why("filtered", "The note does not match the filter.")
    if pipeline.is_hidden(note, request):
        return Why("filtered", "The note is excluded, as one that the model can already see.")
    stages = pipeline.run(pipeline.gather(records, request), request, reranker)
    for hit in stages.result.hits:
        if (hit.note.namespace, hit.note.key) == (note.namespace, key):
            return Why("shown", f"The note is in the block ({hit.reason}).")
    if note.superseded_by:
        winner = records.current(note)
        words = "" if winner is note else f": {literal(clip(winner.text, tuning.LINE))}"
        return Why("replaced", f"A later fact replaced it{words}.")
    if note.valid_until is not None and note.valid_until <= clock.to_micros(request.now):
        return Why("replaced", "The fact held only until a time that has passed.")
    return _fell_out(note, stages, request.max_tokens)


def _fell_out(note: Record, stages: pipeline.Stages, budget: int) -> Why:
    def place(candidates: list[Candidate]) -> int:
        return next((n for n, c in enumerate(candidates, 1) if c.record.stamp == note.stamp), 0)

    if place(stages.standing) and not place(stages.relevant):
        return Why("over the budget", "Standing facts had used up their share of the budget.")
    if stages.query is None:
        return Why("not found", "The query is only small talk, so nothing was searched.")
    if not place(stages.found):
        down = " The embedder is down, so only keywords count." * (stages.query.vector is None)
        return Why("not found", f"No search found the note, by its meaning or its words.{down}")
    if not stages.confidence:
        return Why("not found", "No note is close enough to the query, so recall showed none.")
    if not place(stages.worthy):
        standing = f"It ranks {place(stages.found)} of {len(stages.found)}"
        return Why("outranked", f"{standing}, and matches too weakly to be shown.")
    if not place(stages.distinct):
        return Why("replaced", "A later repeat, a fact or the fact's own turn says the same.")
    if not (position := place(stages.relevant)):
        return Why("outranked", "The reranker dropped it.")
    standing = f"It ranks {position} of {len(stages.relevant)}"
    tokens = min(budget, rank.allowance(stages.confidence, budget))
    doubt = f" The query matches weakly, so it gets only {tokens:,} of {budget:,} tokens."
    doubt *= tokens < budget
    shown = [hit.score for hit in stages.result.hits if hit.reason == "matched"]
    if stages.relevant[position - 1].score >= min([_CLOSE_TO_BEST, *shown]) or not shown:
        return Why("over the budget", f"{standing}, but did not fit in the room left.{doubt}")
    return Why("outranked", f"{standing}, and better notes took the room.{doubt}")
