"""Changes to one record. Each is pure and idempotent, so a job can be replayed."""

from collections.abc import Sequence

from msgspec.structs import replace

from ..model import clock
from ..model.record import (
    Descriptors,
    Edit,
    Job,
    Link,
    Loan,
    Plan,
    Record,
    Ref,
    Support,
    Ticket,
    new_stamp,
)
from ..text.vocabulary import tokens, without_words
from .loans import lent_by, still_in

# These caps bound a note's size, and so the cost of reading it.
MAX_INBOUND_LINKS = 12  # Links in thread order do not count towards this.
MAX_REVISIONS = 12  # The first revision is always kept, to fall back on.
MAX_SUPPORTS = 64


def with_edit(record: Record, edit: Edit) -> Record:
    def identity(edit: Edit) -> object:
        """A note can be described again, but a replay must repeat no change."""
        return edit.change, edit.cause, edit.winner, edit.change == "described" and edit.at

    if identity(edit) in map(identity, record.edits):
        return record
    number = record.edits[-1].number + 1 if record.edits else 1
    edits = [*record.edits, replace(edit, number=number)]
    if len(edits) > MAX_REVISIONS:
        # The oldest that matters least is dropped, which leaves a gap in the numbers.
        def importance(old: Edit) -> tuple[bool, ...]:
            corrects = bool(old.winner and not old.undone_at)
            return old is record.description, corrects, old.change == "described"

        edits.remove(min(edits[1:-1], key=importance))
    return replace(record, edits=tuple(edits))


def with_link(record: Record, link: Link, *, capped: bool = False) -> Record:
    if any(old.to == link.to for old in record.links):
        return record
    taken = sum(not old.in_thread for old in record.links)
    if capped and not link.in_thread and taken >= MAX_INBOUND_LINKS:
        return record
    return replace(record, links=(*record.links, link))


def with_support(fact: Record, support: Support) -> Record:
    # A fact that rests on no episode takes no support, so it outlives those that repeat it.
    if not fact.supports or any(old.episode == support.episode for old in fact.supports):
        return fact
    first, *rest = (*fact.supports, support)
    return replace(fact, supports=(first, *rest[1 - MAX_SUPPORTS :]))


def without_support(note: Record, stamp: str) -> Record:
    """A fact is erased with its last support, and a digest with any of its turns."""
    supports = tuple(each for each in note.supports if stamp not in each.stamps())
    if supports == note.supports:
        return note
    return replace(note, supports=supports) if supports and note.kind == "fact" else tombstone(note)


def with_tickets(lesson: Record, tickets: Sequence[Ticket]) -> Record:
    """A lesson has the words of one ticket: the first of the newest version. None erases it."""
    if not tickets:
        return tombstone(lesson)
    shown = max(tickets, key=lambda ticket: ticket.version)
    kept = tuple(t for t in tickets if t is shown or t in tickets[1 - MAX_SUPPORTS :])
    lesson, before = replace(lesson, tickets=kept, at=max(t.at for t in kept)), lesson.tickets
    if shown.situations != lesson.descriptors.situations or not lesson.edits:
        descriptors = Descriptors(situations=shown.situations)
        lesson = replace(lesson, edits=(Edit("described", lesson.updated, 1, None, descriptors),))
    if shown.text == lesson.text:
        return lesson
    if shown.version != max((ticket.version for ticket in before), default=None):
        lesson = replace(lesson, outcome=None, comment=None)  # They were about another remedy.
    return replace(lesson, text=shown.text, pinned=False)  # Whoever pinned it read other words.


def without_traces(record: Record, stamp: str, *, reread: bool = True) -> Record:
    """The record as if the note with this stamp had never been.

    With `reread`, a sentence that took its words is dropped, for the LLM to write again. Without,
    only those words are cut out of it.
    """
    plan = record.job and record.job.plan
    job = record.job and replace(
        record.job,
        plan=plan and _plan_without(plan, stamp),
        supersedes=_others(record.job.supersedes, stamp),
    )
    cleared = replace(
        record,
        links=tuple(link for link in record.links if link.to.stamp != stamp),
        edits=tuple(filter(None, (_edit_without(e, stamp, reread) for e in record.edits))),
        facts=_others(record.facts, stamp),
        rejections=tuple(each for each in record.rejections if stamp not in each.seen),
        job=job,
    )
    if record.kind == "lesson":
        return with_tickets(cleared, [each for each in record.tickets if each.stamp != stamp])
    if has_lost(record, cleared):
        cleared = bereaved(cleared) if reread else replace(cleared, bereft=True)
    cleared = without_support(cleared, stamp)
    if cleared.kind == "digest":
        return _digest_without(cleared, stamp, reread)
    return _fact_without(cleared, stamp) if cleared.kind == "fact" else cleared


def has_lost(old: Record, new: Record) -> bool:
    """Whether a note lacks a sentence, a whole list or a part of its plan that the LLM gave it."""

    def written(note: Record) -> object:
        plan = (note.job and note.job.plan) or Plan()
        edits = (*note.edits, *(edit for _, edit in plan.edits))
        described = [e.descriptors for e in edits if e.change == "described" and not e.undone_at]
        parts = [
            (
                each.summary,
                each.context,
                bool(each.keywords),
                bool(each.tags),
                bool(each.situations),
            )
            for each in filter(None, described[-1:])
        ]
        return parts, plan.digest, plan.evolved

    return written(old) != written(new)


def bereaved(note: Record) -> Record:
    """The note, waiting for the LLM to write again what it has lost."""
    if note.supports or note.kind not in ("episode", "fact"):
        return note
    return replace(note, bereft=True, job=note.job or Job("evolve", clock.now()))


def _edit_without(edit: Edit, stamp: str, reread: bool) -> Edit | None:
    if stamp not in edit.stamps():
        return edit
    if edit.winner and edit.winner.stamp != stamp:
        return replace(edit, cause=None)  # The correction has other support, so it stands.
    # A revision has the description to fall back on, which keeps the parts that took no word.
    old, lost = edit.descriptors, lent_by(stamp, edit.loans)
    if old is None or edit.change != "described" or not lost:
        return None

    def sentence(text: str) -> str:
        return (
            text if lost.isdisjoint(tokens(text)) else "" if reread else without_words(text, lost)
        )

    def terms(each: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(term for term in each if lost.isdisjoint(tokens(term)))

    new = replace(
        old,
        keywords=terms(old.keywords),
        tags=terms(old.tags),
        situations=terms(old.situations),
        context=sentence(old.context),
        summary=sentence(old.summary),
    )
    new = replace(new, covers_reply=old.covers_reply and bool(new.summary))
    loans = still_in(new.text, (loan for loan in edit.loans if loan.source.stamp != stamp))
    return replace(edit, descriptors=new, loans=loans) if new.text else None


def _digest_without(digest: Record, stamp: str, reread: bool) -> Record:
    if not (lost := lent_by(stamp, digest.loans)):
        return digest
    if reread:
        return tombstone(digest)
    text = without_words(digest.text, lost)
    loans = still_in(text, (loan for loan in digest.loans if loan.source.stamp != stamp))
    return replace(digest, text=text, loans=loans, edits=())  # Its keywords were the text's.


def _fact_without(fact: Record, stamp: str) -> Record:
    """A fact outlives a note that only lent it words. It falls back on the speaker's own."""
    if lent_by(stamp, fact.loans):
        fact = replace(fact, subject="", loans=())
    whole = tuple(each for each in fact.supports if not lent_by(stamp, each.loans))
    if whole or not fact.supports:
        return replace(fact, supports=whole)
    last = fact.supports[-1]
    if last.context:  # Its quote is an answer, such as "yes please".
        text = without_words(fact.text, lent_by(stamp, last.loans))
        loans = still_in(text, (loan for loan in last.loans if loan.source.stamp != stamp))
    else:
        text, loans = last.quote, (Loan(last.episode, tuple(tokens(last.quote))),)
    supports, edits = (replace(last, loans=loans),), tuple(e for e in fact.edits if e.winner)
    return replace(
        fact, text=text, subject="", loans=(), supports=supports, edits=edits, bereft=True
    )


def _plan_without(plan: Plan, stamp: str) -> Plan:
    edits = ((ref, _edit_without(edit, stamp, reread=True)) for ref, edit in plan.edits)
    facts = [f for f in plan.facts if all(ref.stamp != stamp for ref in (f.ref, *f.context))]
    # A note that has facts gets no more, so all of them wait for it to be read again.
    is_whole = not any(lent_by(stamp, (*fact.loans, *fact.subject_loans)) for fact in facts)
    digest = plan.digest
    if digest and (lent_by(stamp, digest.loans) or any(stamp in t.stamps() for t in digest.turns)):
        digest = None
    return Plan(
        edits=tuple((ref, edit) for ref, edit in edits if edit and ref.stamp != stamp),
        links=tuple(link for link in plan.links if link.to.stamp != stamp),
        facts=tuple(replace(f, rivals=_others(f.rivals, stamp)) for f in facts if is_whole),
        sources=_others(plan.sources, stamp),
        digest=digest,
        rejections=tuple(each for each in plan.rejections if stamp not in each.seen),
        evolved=plan.evolved and is_whole,
    )


def _others(refs: tuple[Ref, ...], stamp: str) -> tuple[Ref, ...]:
    return tuple(ref for ref in refs if ref.stamp != stamp)


def stale_stamps(replaced: Record | None) -> tuple[str, ...]:
    """The stamps whose traces must be cleared once this record is gone."""
    if replaced is None:
        return ()
    earlier = replaced.job.stale if replaced.job else ()
    return (*earlier, replaced.stamp) if replaced.leaves_traces else earlier


def tombstone(record: Record) -> Record:
    """What stands in for a record until its traces are cleared, so a crash cannot leave any.

    It keeps a running job's lease, as that job may yet write a trace.
    """
    now, stale = clock.now(), stale_stamps(record)
    job = Job("index", now, stale=stale)
    if (old := record.job) and old.owner:
        job = Job(old.stage, old.queued, old.due, old.owner, stale=stale)
    return Record(record.namespace, record.key, new_stamp(), "erased", now, now, now, job=job)
