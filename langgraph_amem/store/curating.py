"""The part of `AMemStore` that reads single notes, and corrects or undoes them."""

import itertools
from collections.abc import AsyncIterator, Iterator
from typing import get_args

from anyio import to_thread
from msgspec.structs import replace

from .. import tracing
from ..facts import consolidation, forgetting
from ..facts.consolidation import Consolidation
from ..model import clock, limits
from ..model.note import Note, Revision, note_of, revisions_of
from ..model.record import Namespace, Outcome, Record
from ..portal import threaded
from ..provenance import undo
from ..provenance.loans import subject_loans
from ..storage.backend import Order, Where
from ..storage.reader import NOTE_KINDS, PAGE
from .base import ItemStore
from .building import Utterance, note_record, redacted

_KEPT_BY_AN_EDIT = (
    *("speaker", "thread_id", "metadata", "filter", "utc_offset"),
    *("subject", "standing", "pinned", "valid_until", "ttl", "expires"),
)


class Curating(ItemStore):
    def get_note(self, namespace: Namespace, key: str) -> Note | None:
        """The note with this key, with its descriptors, links and sources, or None."""
        record = self._find(namespace, key)
        return note_of(record) if record else None

    def notes(self, namespace: Namespace) -> Iterator[Note]:
        """Every note in exactly this namespace, in the order written."""
        engine, where = self._engine, Where(limits.check_namespace(namespace), kinds=NOTE_KINDS)
        engine.eraser.sweep(tuple(namespace))
        found = engine.records.ordered(where, Order("created"))
        return (note_of(record) for record in found if record.is_live(clock.now()))

    async def anotes(self, namespace: Namespace) -> AsyncIterator[Note]:
        """`notes`, for use with `async for`."""
        notes = await to_thread.run_sync(self.notes, namespace)
        while page := await to_thread.run_sync(lambda: list(itertools.islice(notes, PAGE))):
            for note in page:
                yield note

    def facts(self, namespace: Namespace) -> list[Note]:
        """The facts that hold now, oldest first. Replaced and ended ones are left out.

        Example:
            for fact in store.facts(user_namespace("ana")):
                print(fact.key, fact.text, [source.quote for source in fact.sources])
        """
        engine, namespace = self._engine, limits.check_namespace(namespace)
        engine.eraser.sweep(namespace)
        found = engine.records.ordered(Where(namespace, kinds=("fact",)), Order("created"))
        now = clock.now()
        current = (f for f in found if f.is_live(now) and not f.superseded_by)
        return [note_of(f) for f in current if f.valid_until is None or f.valid_until > now]

    def edit_fact(self, namespace: Namespace, key: str, text: str) -> Note:
        """Replace a fact with the user's own correction, and return the new fact.

        The new fact has a new key, and the old one stays in the history as superseded. What the
        user says later can replace the new fact in turn.

        Args:
            key: The fact to correct. If it has been replaced already, its successor is corrected.
            text: The fact as the user wants it.

        Raises:
            ValueError: If `key` names no fact, or `text` is empty.
        """
        engine = self._engine
        old = engine.records.current(self._require_fact(namespace, key))
        said = Utterance(namespace=old.namespace, text=text, kind="fact", supersedes=[old.key])
        kept = {name: getattr(old, name) for name in _KEPT_BY_AN_EDIT}
        with tracing.span("edit_fact", old.namespace):
            new = replace(note_record(engine, said, use_llm=False), by_user=True, **kept)
            new = replace(new, loans=subject_loans(old, new.text))
            return note_of(engine.intake.write([new])[0])

    def forget_fact(self, namespace: Namespace, key: str) -> None:
        """Erase a fact for good, together with the facts that it replaced.

        Its words are also cut out of the messages and replies that hold them, where "[…]" marks
        the gap. The rest of each message survives, and so do its other facts.

        Raises:
            ValueError: If `key` names no fact.
        """
        engine, fact = self._engine, self._require_fact(namespace, key)
        with tracing.span("forget_fact", fact.namespace):
            forgetting.forget_fact(engine.records, engine.eraser, fact)
        engine.worker.notify(fact.namespace, "index")

    def feedback(
        self, namespace: Namespace, key: str, outcome: Outcome, *, comment: str | None = None
    ) -> Note:
        """Record how an episode turned out. Recall shows the outcome, and prefers what worked.

        Args:
            outcome: "worked", "failed", "approved" or "rejected".
            comment: A remark that recall shows beside the outcome.
        """
        if outcome not in get_args(Outcome):
            raise ValueError(f"outcome must be one of {get_args(Outcome)}, not {outcome!r}.")
        remark = redacted(comment, "comment", self._options) if comment else None
        return self._set(namespace, key, outcome=outcome, comment=remark)

    def pin(self, namespace: Namespace, key: str, *, pinned: bool = True) -> Note:
        """Show a note whatever the query, ahead of standing facts. `pinned=False` undoes it."""
        return self._set(namespace, key, pinned=bool(pinned))

    def history(self, namespace: Namespace, key: str) -> list[Revision]:
        """A note's revisions, oldest first. Empty if there is no such note."""
        record = self._find(namespace, key)
        return revisions_of(record) if record else []

    def rollback(
        self,
        namespace: Namespace,
        key: str | None = None,
        revision: int | None = None,
        *,
        caused_by: str | None = None,
    ) -> None:
        """Put an earlier revision of a note back in force, or undo all that one note caused.

        Args:
            key: The note to restore. Give `revision` with it.
            revision: A `Revision.number` from `history`.
            caused_by: The key of a note, or the id of a `Consolidation`, whose effects to undo.

        Example:
            store.rollback(namespace, note.key, 1)
            store.rollback(namespace, caused_by=note.key)
        """
        engine, namespace = self._engine, limits.check_namespace(namespace)
        with tracing.span("rollback", namespace):
            if caused_by is None and key is not None and revision is not None:
                undo.restore(engine.records, self._require(namespace, key), revision)
            elif caused_by is None or key is not None or revision is not None:
                raise ValueError("Pass either a key and a revision number, or caused_by=.")
            elif merge := consolidation.cause_named(caused_by):
                undo.undo_effects(engine.records, engine.eraser, namespace, merge, 0)
            else:
                note = self._require(namespace, caused_by)
                undo.undo_effects(engine.records, engine.eraser, namespace, note.ref, note.created)

    def consolidate(self, namespace: Namespace) -> Consolidation:
        """Merge duplicate facts and near-identical tags, with no LLM. `rollback` undoes it."""
        engine, namespace = self._engine, limits.check_namespace(namespace)
        with tracing.span("consolidate", namespace):
            engine.eraser.sweep(namespace)
            return consolidation.consolidate(engine.records, engine.eraser, namespace)

    aget_note = threaded(get_note)
    afacts = threaded(facts)
    aedit_fact = threaded(edit_fact)
    aforget_fact = threaded(forget_fact)
    afeedback = threaded(feedback)
    apin = threaded(pin)
    ahistory = threaded(history)
    arollback = threaded(rollback)
    aconsolidate = threaded(consolidate)

    def _find(self, namespace: Namespace, key: str) -> Record | None:
        engine, namespace = self._engine, limits.check_namespace(namespace)
        engine.eraser.sweep(namespace)
        record = engine.records.get(namespace, limits.check_key(key))
        return record if record and record.is_note else None

    def _require(self, namespace: Namespace, key: str) -> Record:
        if record := self._find(namespace, key):
            return record
        raise ValueError(f"There is no note {key!r} in {namespace}. notes() lists the keys.")

    def _require_fact(self, namespace: Namespace, key: str) -> Record:
        if (record := self._find(namespace, key)) and record.kind == "fact":
            return record
        raise ValueError(f"There is no fact {key!r} in {namespace}. facts() lists the keys.")

    def _set(self, namespace: Namespace, key: str, **fields: object) -> Note:
        while True:  # It goes round again if the key was overwritten in between.
            note = self._require(namespace, key)
            records = self._engine.records
            if new := records.update(note.namespace, note.ref, lambda old: replace(old, **fields)):
                return note_of(new)
