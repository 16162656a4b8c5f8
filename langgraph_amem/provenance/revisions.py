"""Changes to one record. Each is pure and idempotent, so a job can be replayed."""

from collections.abc import Sequence

from msgspec.structs import replace

from ..model import clock
from ..model.record import (
    Descriptors,
    Edit,
    Job,
    Link,
    Plan,
    Record,
    Ref,
    Support,
    Ticket,
    new_stamp,
)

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
    if shown.text == lesson.text:
        return lesson
    if shown.version != max((ticket.version for ticket in before), default=None):
        lesson = replace(lesson, outcome=None, comment=None)  # They were about another remedy.
    descriptors = Descriptors(situations=shown.situations)
    described = Edit("described", lesson.updated, 1, descriptors=descriptors)
    # Whoever pinned it did not read these words.
    return replace(lesson, text=shown.text, edits=(described,), pinned=False)


def without_traces(record: Record, stamp: str) -> Record:
    """The record as if the note with this stamp had never been."""
    edits = (_cleared(edit, stamp) for edit in record.edits)
    undescribed = any(e.change == "described" and stamp in e.stamps() for e in record.edits)
    job = record.job and replace(
        record.job,
        plan=record.job.plan and _plan_without(record.job.plan, stamp),
        supersedes=_others(record.job.supersedes, stamp),
    )
    cleared = replace(
        record,
        links=tuple(link for link in record.links if link.to.stamp != stamp),
        edits=tuple(edit for edit in edits if edit),
        facts=_others(record.facts, stamp),
        rejections=tuple(each for each in record.rejections if stamp not in each.seen),
        evolved=record.evolved and not undescribed,  # `evolve` may then describe it again.
        job=job,
    )
    if record.kind == "lesson":
        return with_tickets(cleared, [each for each in record.tickets if each.stamp != stamp])
    return without_support(cleared, stamp)


def _cleared(edit: Edit, stamp: str) -> Edit | None:
    if stamp not in edit.stamps():
        return edit
    if edit.winner and edit.winner.stamp != stamp:
        return replace(edit, cause=None)  # The correction has other support, so it stands.
    return None


def _plan_without(plan: Plan, stamp: str) -> Plan:
    edits = tuple((ref, edit) for ref, edit in plan.edits if stamp not in edit.stamps())
    turns = plan.digest.turns if plan.digest else ()
    return Plan(
        edits=tuple((ref, edit) for ref, edit in edits if ref.stamp != stamp),
        links=tuple(link for link in plan.links if link.to.stamp != stamp),
        facts=tuple(
            replace(fact, rivals=_others(fact.rivals, stamp))
            for fact in plan.facts
            if all(ref.stamp != stamp for ref in (fact.ref, *fact.context))
        ),
        sources=_others(plan.sources, stamp),
        digest=None if any(stamp in turn.stamps() for turn in turns) else plan.digest,
        rejections=tuple(each for each in plan.rejections if stamp not in each.seen),
        evolved=plan.evolved and edits == plan.edits,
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
