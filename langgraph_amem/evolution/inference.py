"""From the facts that the LLM proposes for a stretch to those that may be stored."""

import calendar
import dataclasses
import re
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta

from msgspec.structs import replace

from ..facts import grounding
from ..facts.corrections import Closeness, authority, may_conflict, same_speaker
from ..facts.grounding import UnfoundedError
from ..model import clock
from ..model.record import PlannedFact, Record, Ref, new_stamp
from ..provenance.loans import unsaid
from ..text.words import stems
from . import tuning
from .briefing import Briefing, is_reread
from .prompts import Claim, ProposedFact, Verdicts, line

Reject = Callable[[Record, str, str], None]  # Takes the note, what was proposed, and the reason.
Pairs = dict[str, tuple[str, str]]
Review = Callable[[dict[str, Claim], Pairs], Verdicts]


@dataclasses.dataclass(slots=True)
class _Pending:
    """A fact that passed the checks of provenance, and waits for the second look."""

    claim: Claim
    planned: PlannedFact
    fact: Record  # The fact that it confirms, or a sketch of the one that it would create.
    rivals: dict[str, Record]  # By the id of the pair in the second look.


class Inference:
    def __init__(self, briefing: Briefing, closeness: Closeness, reject: Reject) -> None:
        self._briefing, self._closeness, self._reject = briefing, closeness, reject
        self._pending: dict[str, _Pending] = {}
        self._rests: list[str] = []

    def propose(self, note: Record, proposed: ProposedFact) -> None:
        """Take in one fact. Call this in the order of the stretch."""
        # Its facts are stored, and a new one might repeat them or be one that was forgotten.
        unworded = self._unworded(note, proposed.quote)
        if not unworded and (note.abridged or note.facts or is_reread(note)):
            return
        try:
            claim, planned, fact = self._checked(note, proposed, unworded)
        except UnfoundedError as reason:
            self._reject(note, proposed.fact, str(reason))
            return
        if any(p.claim.note is note and p.fact.ref == fact.ref for p in self._pending.values()):
            return
        pairs = sum(len(pending.rivals) for pending in self._pending.values())
        rivals = {
            r.ref: r for r in (() if unworded else self._rivals(note, fact, proposed))
        }.values()
        numbered = {f"p{number}": rival for number, rival in enumerate(rivals, pairs + 1)}
        self._pending[f"c{len(self._pending) + 1}"] = _Pending(claim, planned, fact, numbered)

    def confirmed(self, review: Review) -> dict[Ref, list[PlannedFact]]:
        """Have the second look judge every claim and replacement, and plan those that pass."""
        doubted = {id_: p.claim for id_, p in self._pending.items() if p.claim.note.kind != "fact"}
        pairs = {
            id_: (rival.text, pending.fact.text)
            for pending in self._pending.values()
            for id_, rival in pending.rivals.items()
        }
        verdicts = review(doubted, pairs) if doubted or pairs else Verdicts()
        supported = {verdict.id for verdict in verdicts.claims if verdict.supported}
        ended = {pair.id: pair.rest for pair in verdicts.pairs if not pair.old_still_holds}
        planned: dict[Ref, list[PlannedFact]] = {}
        for id_, pending in self._pending.items():
            note = pending.claim.note
            if id_ in doubted and id_ not in supported:
                self._reject(note, pending.fact.text, "the second look found it unsupported")
                continue
            rivals, rests = [], []
            for pair, rival in pending.rivals.items():
                try:
                    if pair not in ended:
                        raise UnfoundedError("the second look kept both")
                    rests += self._rest(rival, ended[pair], pending)
                    rivals.append(rival.ref)
                except UnfoundedError as reason:
                    self._reject(note, _replacing(rival), str(reason))
            replacing = replace(pending.planned, rivals=tuple(rivals))
            planned.setdefault(note.ref, []).extend([replacing, *rests])
        return planned

    def _rest(self, old: Record, proposed: str, pending: _Pending) -> list[PlannedFact]:
        """What still holds of a replaced fact. It rests on that fact and on the correction."""
        note, text = pending.claim.note, line(proposed, tuning.MAX_FACT_CHARS)
        known = (*self._briefing.facts.values(), *(p.fact for p in self._pending.values()))
        said = (old.text, *(fact.text for fact in known), *self._rests)
        if not stems(text) or any(grounding.same_claim(text, other) for other in said):
            return []
        if authority(old) > authority(note):  # The old fact will win, and stays whole.
            return []
        if grounding.unsaid_details(text, old.text) or not stems(text) & stems(old.text):
            raise UnfoundedError("what would remain of it is not in its words")
        self._rests.append(text)
        stamp, ends = new_stamp(), filter(None, (old.valid_until, pending.planned.valid_until))
        rest = PlannedFact(Ref(f"fact-{stamp}", stamp), text, old.subject, context=(old.ref,))
        rest = replace(rest, standing=old.standing, valid_until=min(ends, default=None))
        # The second look wrote it, which may have read more of a note than its gist.
        shown = sorted(
            self._briefing.shown.values(), key=lambda r: r.ref not in (old.ref, note.ref)
        )
        return [self._traced(rest, text, shown)]

    def _traced(self, planned: PlannedFact, text: str, own: list[Record]) -> PlannedFact:
        trace = self._briefing.lenders.trace
        subject = unsaid(planned.subject, text) if planned.text else ""
        return replace(planned, loans=trace([text], own), subject_loans=trace([subject], own))

    def _unworded(self, note: Record, quote: str) -> Record | None:
        """The fact of this note that has lost its sentence, and rests on about these words."""
        for fact in self._briefing.unworded:
            for own in (each.quote for each in fact.supports if each.episode == note.ref):
                if grounding.find_quote(own, quote) or grounding.find_quote(quote, own):
                    return fact
        return None

    def _checked(
        self, note: Record, proposed: ProposedFact, unworded: Record | None
    ) -> tuple[Claim, PlannedFact, Record]:
        if note.kind == "fact":  # It was stated outright, so only what it replaces is open.
            return Claim(note, note.text, "", "", {}), PlannedFact(note.ref), note
        if max(len(proposed.fact), len(proposed.quote) // 2) > tuning.MAX_FACT_CHARS:
            raise UnfoundedError("it is too long")
        if not proposed.certain:
            raise UnfoundedError("the speaker was not certain of it")
        text, quote = line(proposed.fact, tuning.MAX_FACT_CHARS), proposed.quote.strip()
        previous = self._previous(note)
        lent = grounding.trace(text, quote, note, previous, self._earlier(note))
        end = _end_of(proposed.until, note)
        stamp, subject = new_stamp(), line(proposed.subject.casefold(), tuning.MAX_TERM_CHARS)
        sketch = replace(note, key=f"fact-{stamp}", stamp=stamp, text=text, subject=subject)
        standing = proposed.standing and proposed.about == "speaker"
        sketch = replace(sketch, standing=standing, valid_until=end)
        if unworded:
            sketch = replace(sketch, key=unworded.key, stamp=unworded.stamp)
        stored = None if unworded else self._stored(text, note)
        fact = sketch if unworded else stored or self._proposed_before(text, note) or sketch
        planned = PlannedFact(
            fact.ref,
            "" if stored else text,
            subject,
            quote,
            standing=standing,
            context=(previous.ref,) if previous and previous.ref in lent else (),
            valid_until=end,
        )
        claim = Claim(note, text, quote, proposed.until if end else "", lent)
        return claim, self._traced(planned, fact.text, [note]), fact

    def _previous(self, note: Record) -> Record | None:
        turns = self._briefing.thread_of(note)[1].turns
        at = turns.index(note)
        return turns[at - 1] if at and note.thread_id is not None else None

    def _earlier(self, note: Record) -> list[Record]:
        briefing = self._briefing
        new = list(briefing.notes.values())
        turns = [*briefing.before.values(), *new[: new.index(note)]]
        return [*reversed(turns), *briefing.older.values(), *briefing.facts.values()]

    def _stored(self, text: str, note: Record) -> Record | None:
        """The fact that this repeats: a current one, or one corrected after this was said."""
        found = (*self._briefing.found_for[note.ref], *self._briefing.facts.values())
        facts = {record.ref: record for record in found if record.kind == "fact"}
        for fact in sorted(facts.values(), key=lambda fact: bool(fact.superseded_by)):
            if self._repeats(text, note, fact):
                winner = facts.get(fact.superseded_by) if fact.superseded_by else None
                if not fact.superseded_by or (winner and winner.said_at > note.at):
                    return fact
        return None

    def _proposed_before(self, text: str, note: Record) -> Record | None:
        facts = (pending.fact for pending in self._pending.values())
        return next((fact for fact in facts if self._repeats(text, note, fact)), None)

    def _repeats(self, text: str, note: Record, fact: Record) -> bool:
        """A fact that this stretch has contested is made anew, as in love, hate, love again."""
        contested = (r.ref for p in self._pending.values() for r in p.rivals.values())
        return (
            grounding.same_claim(text, fact.text)
            and same_speaker(fact, note)
            and self._briefing.walls.together(fact, note)
            and fact.ref not in contested
        )

    def _rivals(self, note: Record, fact: Record, proposed: ProposedFact) -> Iterator[Record]:
        for id_ in dict.fromkeys(proposed.replaces):
            named = self._named(id_, note)
            if not named:
                self._reject(note, f"Replace {id_}", "the LLM was shown no such fact")
            for rival in named:
                if rival.ref == fact.ref:
                    continue
                if not same_speaker(rival, note):
                    self._reject(note, _replacing(rival), "it is another speaker's fact")
                elif not self._briefing.walls.together(rival, note):
                    self._reject(note, _replacing(rival), "a filter keeps the two facts apart")
                elif may_conflict(proposed.subject, fact.text, note.text, rival, self._closeness):
                    yield rival
                else:
                    self._reject(note, _replacing(rival), "it is about another subject")

    def _named(self, id_: str, note: Record) -> list[Record]:
        """A known fact, or the facts of an earlier note of the stretch."""
        record = self._briefing.shown.get(id_)
        if record is None or record is note:
            return []
        if record.kind == "fact":
            return [record]
        return [p.fact for p in self._pending.values() if p.claim.note is record]


def _replacing(rival: Record) -> str:
    return f"Replace: {rival.text}"


def _end_of(until: str, note: Record) -> int | None:
    """When a day, a month or a year ends where the note was said. "None" and the like never do."""
    if not (parts := [int(part) for part in re.findall(r"\d{1,8}", until)[:3]]):
        return None
    year, month = parts[0], parts[1] if parts[1:] else 12
    zone = clock.to_datetime(note.at, note.utc_offset).tzinfo
    try:
        day = parts[2] if parts[2:] else calendar.monthrange(year, month)[1]
        midnight = datetime(year, month, day, tzinfo=zone) + timedelta(days=1)
    except (ValueError, OverflowError):
        raise UnfoundedError("its last day is not a date") from None
    if (end := clock.to_micros(midnight)) <= clock.now():
        raise UnfoundedError("it has already ended")
    return end
