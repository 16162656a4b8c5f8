"""Passing the best matches' score along thread order and links."""

import heapq
from typing import NamedTuple

from ..record import Link, Record
from ..storage.records import Records, point_id
from . import tuning
from .matching import Candidate, Hidden, has_long_reply


class _Step(NamedTuple):
    source: Record
    link: Link
    strength: float

    @property
    def target(self) -> str:
        return point_id(self.source.namespace, self.link.to.key)


def spread(records: Records, found: dict[str, Candidate], hidden: Hidden) -> None:
    """Raise the candidates near the best matches, and add those that no search found."""
    seeds = heapq.nlargest(tuning.SEEDS, found.values(), key=lambda c: (c.match, c.record.created))
    steps = [_Step(c.record, link, c.match) for c in seeds if c.match for link in c.record.links]
    for distance in range(tuning.THREAD_STEPS):
        targets = [step.target for step in steps]
        for id_, note in records.read(set(targets) - found.keys()).items():
            if note.is_note and not hidden.test(note):
                found[id_] = Candidate(note)
        onward: list[_Step] = []
        for step, candidate in zip(steps, map(found.get, targets), strict=True):
            if candidate is None or candidate.record.ref != step.link.to:
                continue
            if not step.link.in_thread:
                _follow_link(step, candidate)
            else:
                onward += _follow_thread(step, candidate, adjacent=distance == 0)
        steps = onward


def _follow_link(step: _Step, candidate: Candidate) -> None:
    if step.strength > candidate.linked:
        candidate.linked = step.strength
        if not candidate.match and not candidate.flow:
            candidate.reason, candidate.via = "linked", step.source.key


def _follow_thread(step: _Step, candidate: Candidate, *, adjacent: bool) -> list[_Step]:
    note, forward = candidate.record, step.link.kind == "next"
    earlier = step.source if forward else note
    unfinished = _is_unfinished(earlier)
    leans = unfinished or earlier.reply is None
    if not (leans or candidate.match):
        return []
    flow = step.strength * (tuning.MESSAGE_FLOW if leans else tuning.TURN_FLOW)
    if flow > max(candidate.flow, candidate.match):
        candidate.reason, candidate.via = "linked", step.source.key
    candidate.flow = max(candidate.flow, flow)
    if adjacent and forward and unfinished:
        candidate.answers = max(candidate.answers, step.strength)
    return [_Step(note, link, flow) for link in note.links if link.kind == step.link.kind]


def _is_unfinished(note: Record) -> bool:
    """Whether it failed or asked a question, so that the next turn continues it."""
    if any(step.failed for step in note.steps):
        return True
    if has_long_reply(note):  # it is an answer, even if it ends by offering more
        return False
    ending = note.reply or note.text[-tuning.MAX_REPLY_CHARS :]
    return "?" in ending or "？" in ending
