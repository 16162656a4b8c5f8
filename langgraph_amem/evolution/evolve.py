"""Evolve: the LLM proposes and this code decides, which gives a checked plan for each note."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from ..facts.corrections import Closeness
from ..facts.grounding import unsaid_details
from ..model import clock
from ..model.record import (
    Change,
    Descriptors,
    Edit,
    Plan,
    PlannedDigest,
    PlannedFact,
    Record,
    Ref,
    Rejection,
)
from ..provenance.revisions import with_edit
from ..text.words import clip
from . import construct, tuning
from .candidates import Briefing, Thread, says_something
from .digest import plan_digest
from .inferring import Inference, Review
from .link import proposed_link
from .llm.answers import Card, Proposal
from .origins import Origins, own_words


class Planner:
    def __init__(self, briefing: Briefing, closeness: Closeness) -> None:
        self._briefing, self._origins = briefing, Origins(briefing)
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
        return {ref: self._complete(ref, plan, facts.get(ref, [])) for ref, plan in plans.items()}

    def _plan(self, note: Record, card: Card | None) -> Plan:
        if card is None:
            if not says_something(note):
                return Plan(evolved=True)
            self._reject(note, "", "the LLM's answer left this note out")
            return Plan()
        named = {link.id: link.kind for link in card.links}
        linked = self._older(named, note, "Link to", facts=True)[: tuning.MAX_LINKS_PER_NOTE]
        links = [proposed_link(other, named[id_]) for id_, other in linked]
        links = [link for link in links if link.to != note.ref]
        seen = [*self._origins.close_to(note), *(record for _, record in linked)]
        descriptors = construct.described(note.descriptors, card, self._tags)
        self._tags += descriptors.tags
        edits = [self._edit(note, "described", descriptors, note, seen)]
        revisions = {revision.id: revision for revision in card.revisions}
        for id_, other in self._older(revisions, note, "Revise")[: tuning.MAX_REVISED_PER_NOTE]:
            target = self._planned[other.ref]
            descriptors = construct.revised(target.descriptors, revisions[id_], self._tags)
            edits.append(self._edit(target, "revised", descriptors, note, seen))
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
        self, target: Record, change: Change, new: Descriptors, note: Record, seen: list[Record]
    ) -> tuple[Ref, Edit] | None:
        if new == target.descriptors:
            return None
        origins = self._origins.of(new.text, target, note)
        # A revision keeps the target's summary, and so depends on all that the summary did.
        kept = (e.seen for e in target.edits if e.change == "described" and new.summary)
        stamps = {record.stamp for record in seen}.union(*kept) - {target.stamp}
        edit = Edit(change, clock.now(), 0, note.ref, new, seen=(*sorted(stamps),), origins=origins)
        self._planned[target.ref] = with_edit(target, edit)
        self._sources[note.ref] |= {target.ref, *origins.values(), *(r.ref for r in seen)}
        return target.ref, edit

    def _digest(self, proposed: str, thread: Thread) -> PlannedDigest | None:
        limit = tuning.MAX_DIGEST_CHARS
        text = clip(construct.line(proposed, 2 * limit), limit)  # Its end tells the outcome.
        if not (thread.wants_digest and text):
            return None
        own = {r.ref: r for r in (*thread.earlier, *thread.notes, thread.digest) if r}
        views = (view for ref, view in self._briefing.views.items() if ref not in own)
        others = " ".join(str(field) for view in views for field in view.values())
        # A digest follows the erasure of its own thread only, so it may borrow from no other.
        unsaid = set(unsaid_details(text, " ".join(map(own_words, own.values()))))
        if unsaid and unsaid - set(unsaid_details(text, others)):
            reason = "the digest has a name or number from another thread"
            self._reject(thread.notes[-1], text, reason)
            return None
        return plan_digest(thread, text)

    def _reject(self, note: Record, proposed: str, reason: str) -> None:
        text = construct.line(proposed, tuning.MAX_FACT_CHARS)
        donors = {*self._origins.of(text, note, note).values()}
        donors |= {r.ref for r in self._briefing.facts.values() if r.text in proposed}
        self._sources[note.ref] |= donors
        stamps = tuple(sorted(ref.stamp for ref in donors))
        self._rejections[note.ref].append(Rejection(text, reason, stamps))

    def _complete(self, ref: Ref, plan: Plan, facts: list[PlannedFact]) -> Plan:
        """Name every stored note that the plan draws on, so that erasing one reaches the plan."""
        covered = plan.digest.turns if plan.digest else ()
        sources = {
            *self._sources[ref],
            *(link.to for link in plan.links),
            *(fact.ref for fact in facts if not fact.text),
            *(other for fact in facts for other in fact.context),
            *(other for fact in facts for other in fact.rivals if other in self._planned),
            *(other for turn in covered for other in (turn.episode, *turn.context)),
        }
        rejections = tuple(self._rejections[ref][: tuning.MAX_REJECTIONS])
        return replace(plan, facts=(*facts,), rejections=rejections, sources=(*sources - {ref},))
