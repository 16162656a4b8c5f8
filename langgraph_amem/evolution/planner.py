"""The LLM proposes and this code decides, which gives a checked plan for each note."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from ..facts.consolidation import tag_form
from ..facts.corrections import Closeness
from ..model import clock
from ..model.record import (
    Change,
    Descriptors,
    Edit,
    Link,
    LinkKind,
    Plan,
    PlannedDigest,
    PlannedFact,
    Record,
    Ref,
    Rejection,
    new_stamp,
)
from ..provenance.loans import from_others
from ..provenance.revisions import with_edit
from ..text.words import clip
from . import tuning
from .briefing import Briefing, Thread, is_reread, says_something
from .index import keywords
from .inference import Inference, Review
from .prompts import Card, Description, Proposal, line

_PROPOSED_KINDS: dict[str, LinkKind] = {kind: kind for kind in ("updates", "continues", "same")}


class Planner:
    def __init__(self, briefing: Briefing, closeness: Closeness) -> None:
        self._briefing, self._lenders = briefing, briefing.lenders
        self._inference = Inference(briefing, closeness, self._reject)
        # Each shown note as it will be once the plans made so far are applied.
        self._planned = {record.ref: record for record in briefing.shown.values()}
        self._tags = list(briefing.tags)
        self._rejections: dict[Ref, list[Rejection]] = defaultdict(list)
        self._sources: dict[Ref, set[Ref]] = defaultdict(set)

    def plan(self, proposal: Proposal, review: Review) -> dict[Ref, Plan]:
        notes, cards = self._briefing.notes, {card.id: card for card in proposal.notes}
        plans = {note.ref: self._plan(note, cards.get(id_)) for id_, note in notes.items()}
        facts = self._inference.confirmed(review)
        digests = {digest.id: digest.text for digest in proposal.digests}
        for id_, thread in self._briefing.threads.items():
            last = thread.notes[-1].ref
            plans[last] = replace(plans[last], digest=self._digest(digests.get(id_, ""), thread))
        unstored = {fact.ref for each in facts.values() for fact in each if fact.text}
        return {
            ref: self._complete(ref, plan, facts.get(ref, []), unstored)
            for ref, plan in plans.items()
        }

    def _plan(self, note: Record, card: Card | None) -> Plan:
        if card is None:
            if not says_something(note):
                return Plan(evolved=True)
            self._reject(note, "", "the LLM's answer left this note out")
            return Plan()
        if is_reread(note):  # It has had its effect on other notes.
            card = card.model_copy(update={"links": [], "revisions": []})
        named = {link.id: link.kind for link in card.links}
        linked = self._older(named, note, "Link to", facts=True)[: tuning.MAX_LINKS_PER_NOTE]
        links = [_proposed_link(other, named[id_]) for id_, other in linked]
        links = [link for link in links if link.to != note.ref]
        indexed = Descriptors(keywords(note.text))
        descriptors = _described(indexed, card, self._tags)
        self._tags += descriptors.tags
        turns = self._briefing.thread_of(note)[1].turns if note.thread_id is not None else []
        after = [turn for turn in turns if turn.created < note.created][-tuning.SHOWN_TURNS :]
        edits = [descriptors != indexed and self._edit(note, "described", descriptors, note, after)]
        revisions = {revision.id: revision for revision in card.revisions}
        for id_, other in self._older(revisions, note, "Revise")[: tuning.MAX_REVISED_PER_NOTE]:
            target = self._planned[other.ref]
            descriptors = _revised(target.descriptors, revisions[id_], self._tags)
            edits.append(self._edit(target, "revised", descriptors, note, [note]))
        for fact in card.facts[: tuning.MAX_FACTS_PER_NOTE]:
            self._inference.propose(note, fact)
        for fact in card.facts[tuning.MAX_FACTS_PER_NOTE :][: tuning.MAX_REJECTIONS]:
            self._reject(note, fact.fact, "the note already has as many facts as it may")
        return Plan(tuple(edit for edit in edits if edit), tuple(links), evolved=True)

    def _older(
        self, ids: Iterable[str], note: Record, action: str, *, facts: bool = False
    ) -> list[tuple[str, Record]]:
        """The notes that these ids name, if they were shown and came before `note`."""
        shown, found = self._briefing.shown, []
        for id_ in ids:
            other = shown.get(id_)
            if other and not self._briefing.walls.together(note, other):
                self._reject(note, f"{action} {id_}", "a filter keeps the two notes apart")
            elif other and (facts if id_ in self._briefing.facts else other.created < note.created):
                found.append((id_, other))
            else:
                self._reject(note, f"{action} {id_}", "the LLM was shown no such older note")
        return found

    def _edit(
        self, target: Record, change: Change, new: Descriptors, note: Record, after: list[Record]
    ) -> tuple[Ref, Edit] | None:
        if new == target.descriptors:
            return None
        texts = (new.context, new.summary, *new.keywords, *new.tags, *new.situations)
        loans = from_others(self._lenders.trace(texts, [target], after), target)
        edit = Edit(change, clock.now(), 0, note.ref, new, loans=loans)
        if change == "revised" and target.description:  # It keeps a summary of any format.
            edit = replace(edit, seen=target.description.seen)
        self._planned[target.ref] = with_edit(target, edit)
        self._sources[note.ref] |= {target.ref, *(loan.source for loan in loans)}
        return target.ref, edit

    def _digest(self, proposed: str, thread: Thread) -> PlannedDigest | None:
        limit = tuning.MAX_DIGEST_CHARS
        text = clip(line(proposed, 2 * limit), limit)  # Its end tells the outcome.
        if not (thread.wants_digest and text):
            return None
        stamp, own = new_stamp(), [*thread.notes, *thread.earlier, thread.digest]
        loans = self._lenders.trace([text], [record for record in own if record])
        return PlannedDigest(Ref(f"digest-{stamp}", stamp), text, thread.covered, loans)

    def _reject(self, note: Record, proposed: str, reason: str) -> None:
        text = line(proposed, tuning.MAX_FACT_CHARS)
        lenders = {loan.source for loan in from_others(self._lenders.trace([text], [note]), note)}
        self._sources[note.ref] |= lenders
        stamps = tuple(sorted(ref.stamp for ref in lenders))
        self._rejections[note.ref].append(Rejection(text, reason, stamps))

    def _complete(self, ref: Ref, plan: Plan, facts: list[PlannedFact], unstored: set[Ref]) -> Plan:
        """Name every stored note that the plan draws on, so that erasing one reaches the plan."""
        covered = plan.digest.turns if plan.digest else ()
        sources = {
            *self._sources[ref],
            *(link.to for link in plan.links),
            *(fact.ref for fact in facts if not fact.text),
            *(other for fact in facts for other in fact.context),
            *(other for fact in facts for other in fact.rivals if other in self._planned),
            *(other for turn in covered for other in (turn.episode, *turn.context)),
            *(loan.source for fact in facts for loan in (*fact.loans, *fact.subject_loans)),
            *(loan.source for loan in (plan.digest.loans if plan.digest else ())),
        } - {ref, *unstored}
        rejections = tuple(self._rejections[ref][: tuning.MAX_REJECTIONS])
        return replace(plan, facts=(*facts,), rejections=rejections, sources=(*sources,))


def _described(old: Descriptors, card: Card, tags_in_use: Sequence[str]) -> Descriptors:
    summary = line(card.summary, tuning.MAX_SUMMARY_CHARS + 1)
    return replace(
        _revised(old, card, tags_in_use),
        situations=_terms(card.situations, tuning.MAX_SITUATIONS, tuning.MAX_SITUATION_CHARS),
        # A summary is read in place of the note, and one that was cut short may be false.
        summary=summary if len(summary) <= tuning.MAX_SUMMARY_CHARS else "",
        covers_reply=0 < len(summary) <= tuning.MAX_SUMMARY_CHARS,
    )


def _revised(old: Descriptors, new: Description, tags_in_use: Sequence[str]) -> Descriptors:
    """Whatever the LLM left empty stays as it was."""
    usual = {tag_form(tag): tag for tag in reversed(tags_in_use)}
    tags = [usual.get(tag_form(tag), tag.casefold()) for tag in new.tags]
    return replace(
        old,
        keywords=_terms(new.keywords, tuning.MAX_KEYWORDS) or old.keywords,
        tags=_terms(tags, tuning.MAX_TAGS) or old.tags,
        context=line(new.context, tuning.MAX_CONTEXT_CHARS) or old.context,
    )


def _terms(terms: Iterable[str], limit: int, chars: int = tuning.MAX_TERM_CHARS) -> tuple[str, ...]:
    cleaned = dict.fromkeys(line(term, chars) for term in terms)
    return tuple(term for term in cleaned if term)[:limit]


def _proposed_link(other: Record, kind: str) -> Link:
    """The link that the LLM asked for. One to an inferred fact leads to where it was first said."""
    to = other.supports[0].episode if other.supports else other.ref
    return Link(to, _PROPOSED_KINDS.get(kind, "related"), 1.0)
