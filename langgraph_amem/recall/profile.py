"""Who the user is and what they always want. Code composes it, so it is erased with its notes."""

from dataclasses import replace

from ..model import clock
from ..model.note import note_of
from ..model.record import Record
from ..storage.backend import Listing, Order, Where
from . import block, tuning
from .excerpts import Excerpts
from .pack import Size, shown
from .result import Hit, Recall, Request
from .search import Batch, Candidate, Reading, lockstep, narrowed
from .truth import Truth, standing, wish_of, wording


def facts(batch: Batch, where: Where) -> Reading[list[Record]]:
    """Return the latest facts, those that were said most often first. Some may no longer hold."""
    newest = Order("at", descending=True)
    answer = batch.ask(Listing(replace(where, kinds=("fact",)), tuning.DEEP_POOL, newest))
    yield
    return sorted(batch.notes(answer).values(), key=lambda fact: -len(fact.supports))


def profile(batch: Batch, request: Request) -> Recall:
    """It gives no dates, which would cost as much as the facts do."""
    where, now = narrowed(request.namespace, request.filter), clock.to_micros(request.now)
    always, known = batch.run(
        lockstep(standing(batch, where, now, is_own=True), facts(batch, where))
    )
    notes = {note.stamp: note for note in (*always, *known)}.values()
    truth = Truth(batch, now)
    truth.prepare(notes)
    chosen: dict[str, tuple[Record, str]] = {}  # By wording, so that each thing is said once.
    room = request.max_tokens - request.count(block.OPENING + block.CLOSING)
    for note in filter(truth.may_show, notes):
        if (line := _line(note, request)) and (tokens := request.count(line)) <= room:
            room -= tokens * (wording(line) not in chosen)
            chosen.setdefault(wording(line), (note, line))
    while chosen:  # The headings need room too.
        text = _text(list(chosen.values()), request)
        if (tokens := request.count(text)) <= request.max_tokens:
            hits = (Hit(note=note_of(n), score=1.0, reason="standing") for n, _ in chosen.values())
            return Recall(text=text, tokens=tokens, hits=tuple(hits))
        chosen.popitem()
    return Recall()


def _line(note: Record, request: Request) -> str:
    if note.kind == "fact":
        return block.entry(note, note.text)
    if wish := wish_of(note, request.namespace):
        return block.entry(note, wish)
    return shown(Candidate(note), Size(1, 1), Excerpts(None)) if note.pinned else ""


def _text(chosen: list[tuple[Record, str]], request: Request) -> str:
    sections = {block.WISHES: "", block.DATA: ""}
    for note, line in sorted(chosen, key=lambda pair: pair[0].said_at):
        sections[block.WISHES if wish_of(note, request.namespace) else block.DATA] += line
    body = "".join(f"{heading}\n{lines}" for heading, lines in sections.items() if lines)
    return block.OPENING + body + block.CLOSING
