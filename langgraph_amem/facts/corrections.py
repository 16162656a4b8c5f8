"""Writing facts: new ones, confirmations and corrections."""

import functools
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from ..model import clock
from ..model.record import Edit, Job, PlannedFact, Record, Ref, Support
from ..provenance.loans import confirming
from ..provenance.revisions import with_edit, with_support
from ..provenance.walls import beside
from ..storage.records import Records, RecordUpdate
from ..text.words import stems

# The LLM judges whether two facts conflict. These floors on `Embedder.closeness` only bound what
# a weak one can destroy.
SAME_SUBJECT_CLOSENESS = 0.1  # "Works at Stripe" and "Starts at Figma on Monday" score about this.
OTHER_SUBJECT_CLOSENESS = 0.5  # For facts whose subjects share no word.

Closeness = Callable[[str, str], float]


def is_stated(fact: Record) -> bool:
    """Whether the application stated it. Nothing that a user says can replace such a fact."""
    return fact.kind == "fact" and not (fact.supports or fact.by_user)


def authority(fact: Record) -> tuple[bool, int, int]:
    """Of two facts that conflict, the higher wins: a stated one, and then the later said."""
    return is_stated(fact), fact.said_at, fact.created


def same_speaker(one: Record, other: Record) -> bool:
    """A fact that the application stated without a speaker concerns whoever speaks."""
    general = any(is_stated(note) and note.speaker is None for note in (one, other))
    return general or one.speaker == other.speaker


def may_conflict(subject: str, fact: str, said: str, rival: Record, closeness: Closeness) -> bool:
    """Whether a fact is near enough to a rival for the LLM's word that they conflict to count."""
    ours, theirs = stems(subject), stems(rival.subject)
    if ours and theirs and not ours & theirs:
        return closeness(fact, rival.text) >= OTHER_SUBJECT_CLOSENESS
    return any(closeness(text, rival.text) >= SAME_SUBJECT_CLOSENESS for text in (fact, said))


def record_fact(records: Records, episode: Record, planned: PlannedFact) -> Record | None:
    """Create, confirm or reword a fact. None if the one to confirm has been erased."""
    support = Support(episode.ref, planned.quote, episode.at, planned.context, planned.loans)

    def write(old: Record | None) -> Record | None:
        if old is not None:
            if old.ref != planned.ref:
                return old
            if old.bereft and planned.text:
                worded = replace(old, text=planned.text, subject=planned.subject, bereft=False)
                return replace(worded, loans=planned.subject_loans, supports=(support,))
            loans = confirming(old, planned.loans)
            return with_support(_confirmed(old, planned), replace(support, loans=loans))
        if not planned.text:
            return None
        now = clock.now()
        fact = Record(
            episode.namespace,
            planned.ref.key,
            planned.ref.stamp,
            "fact",
            created=now,
            updated=now,
            at=episode.at,
            utc_offset=episode.utc_offset,
            # An ended fact expires, which also brings back the one that it stood in for.
            valid_until=planned.valid_until,
            expires=planned.valid_until,
            text=planned.text,
            speaker=episode.speaker,
            subject=planned.subject,
            standing=planned.standing,
            supports=(support,),
            loans=planned.subject_loans,
            # Its job checks the support, in case this process dies before it can.
            job=Job("index", now, use_llm=False),
        )
        return beside(fact, [episode])

    [fact] = records.change([RecordUpdate(episode.namespace, planned.ref.key, write)])
    if fact is None or fact.ref != planned.ref:
        return None
    records.update(episode.namespace, episode.ref, lambda old: citing(old, fact.ref))
    return fact


def citing(episode: Record, fact: Ref) -> Record:
    return episode if fact in episode.facts else replace(episode, facts=(*episode.facts, fact))


def _confirmed(fact: Record, planned: PlannedFact) -> Record:
    """Saying a fact again can make it standing or longer lasting, but never the reverse."""
    fact = replace(fact, standing=fact.standing or planned.standing)
    if fact.valid_until is None:
        return fact
    end = planned.valid_until and max(fact.valid_until, planned.valid_until)
    return replace(fact, valid_until=end, expires=end)


def contest(
    records: Records, fact: Record, rivals: Sequence[Ref], cause: Ref, *, wins: bool = False
) -> set[Ref]:
    """Settle a fact against those that it contradicts, and return the notes involved.

    The fact with more authority stays, unless `wins` says that it is this one.
    """
    involved = {fact.ref, *rivals}
    for named in records.follow(fact.namespace, rivals).values():
        ours = records.current(records.follow(fact.namespace, [fact.ref]).get(fact.ref, fact))
        theirs = records.current(named)
        if ours.ref != theirs.ref:
            loser, winner = (theirs, ours) if wins else sorted((ours, theirs), key=authority)
            supersede(records, loser, Edit("superseded", clock.now(), 0, cause, winner=winner.ref))
            involved |= {ours.ref, theirs.ref}
    return involved


def supersede(records: Records, loser: Record, edit: Edit) -> None:
    """The facts that the loser had replaced also lose, so that erasing it revives none of them."""
    beaten = [
        record.ref
        for record in records.mentioning(loser.namespace, loser.stamp)
        if record.superseded_by == loser.ref and record.ref != edit.winner
    ]
    lose = functools.partial(with_edit, edit=edit)
    records.update_many(loser.namespace, [(ref, lose) for ref in beaten])
    records.update(loser.namespace, loser.ref, lose)
