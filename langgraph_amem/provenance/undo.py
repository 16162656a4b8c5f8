"""Taking back what evolution did."""

from msgspec.structs import replace

from ..model import clock
from ..model.record import Edit, Namespace, Record, Ref
from ..storage.records import Records
from .erasure import Eraser
from .revisions import without_support


def restore(records: Records, note: Record, number: int) -> None:
    """Put a revision back in force. Later ones stay in the history, marked undone."""
    numbers = [edit.number for edit in note.edits]
    if number not in numbers:
        raise ValueError(f"Note {note.key!r} has no revision {number!r}. It has {numbers}.")

    def rewound(edit: Edit) -> Edit:
        if edit.number == number:
            return replace(edit, undone_at=None)
        return _undone(edit) if edit.number > number else edit

    records.update(
        note.namespace, note.ref, lambda old: replace(old, edits=tuple(map(rewound, old.edits)))
    )


def undo_effects(
    records: Records, eraser: Eraser, namespace: Namespace, cause: Ref, created: int
) -> None:
    """Undo the revisions, links, facts and corrections that a note caused. The note stays."""

    def revised(edits: tuple[Edit, ...]) -> tuple[Edit, ...]:
        # A later revision that took the cause's words goes with it.
        return tuple(_undone(edit) if cause in _causes(edit) else edit for edit in edits)

    def undo_on_other(other: Record) -> Record:
        made_by_cause = other.created < created  # A note's job links it to older notes.
        links = [k for k in other.links if k.to != cause or k.in_thread or not made_by_cause]
        undone = replace(other, edits=revised(other.edits), links=tuple(links))
        return without_support(undone, cause.stamp)

    def undo_on_cause(note: Record) -> Record:
        links = tuple(link for link in note.links if link.to in still_linked)
        undone = replace(note, edits=revised(note.edits), links=links, facts=())
        return replace(undone, evolved=True, bereft=False)

    def cancel_job(note: Record) -> Record:
        if note.job is None or (note.job.stage in ("evolve", "failed") and not note.job.stale):
            return replace(note, job=None)
        return replace(note, job=replace(note.job, use_llm=False, supersedes=(), plan=None))

    with eraser.gate.hold(namespace):
        records.update(namespace, cause, cancel_job)
        eraser.edit_mentions(namespace, cause.stamp, undo_on_other)
        others = records.mentioning(namespace, cause.stamp)
        still_linked = {other.ref for other in others if any(k.to == cause for k in other.links)}
        records.update(namespace, cause, undo_on_cause)


def _causes(edit: Edit) -> list[Ref | None]:
    lenders = (loan.source for loan in edit.loans if not loan.guessed)
    return [edit.cause, *lenders, *edit.origins.values()]


def _undone(edit: Edit) -> Edit:
    return edit if edit.undone_at else replace(edit, undone_at=clock.now())
