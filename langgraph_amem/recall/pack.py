"""Filling the budget."""

from ..note import note_of
from . import block, tuning
from .rank import Candidate
from .result import Hit, Recall, Request
from .truth import Bundle

_MAX_MISSES = 8


class Packer:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._used = request.count(block.OPENING + block.CLOSING)
        self._said: set[str] = set()
        self._days: set[str] = set()
        self._chosen: list[list[tuple[Candidate, str]]] = []

    def pack(self, standing: list[Bundle], relevant: list[Bundle]) -> Recall:
        budget = self._request.max_tokens
        self._fill(standing, min(budget, self._used + int(tuning.STANDING_SHARE * budget)))
        self._fill(relevant, budget)
        # A counter need not add up over lines, so the whole block has the last word.
        while self._chosen:
            chosen = [entry for entries in self._chosen for entry in entries]
            text = block.render((candidate.record, line) for candidate, line in chosen)
            if (tokens := self._request.count(text)) <= budget:
                hits = sorted((_hit(c) for c, _ in chosen), key=lambda hit: -hit.score)
                return Recall(text=text, tokens=tokens, hits=tuple(hits))
            self._chosen.pop()
        return Recall()

    def _fill(self, bundles: list[Bundle], limit: int) -> None:
        misses = 0
        for bundle in bundles:
            own = self._request.namespace
            lines = {block.line(c.record, shared=c.record.namespace != own): c for c in bundle}
            new = [(c, line) for line, c in lines.items() if line not in self._said]
            days = {block.heading(c.record) for c, _ in new} - self._days
            cost = sum(map(self._request.count, [*days, *(line for _, line in new)]))
            if self._used + cost > limit:
                if (misses := misses + 1) == _MAX_MISSES:
                    return
            elif new:
                self._used += cost
                self._days |= days
                self._said.update(lines)
                self._chosen.append(new)


def _hit(candidate: Candidate) -> Hit:
    note = note_of(candidate.record)
    return Hit(note=note, score=candidate.score, reason=candidate.reason, via=candidate.via)
