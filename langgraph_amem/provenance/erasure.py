"""Removing a note together with all that was derived from it.

Nothing is atomic across points, so both sides check. An eraser first replaces the note with a
tombstone and then clears its traces. A job first writes and then calls `recheck`. Whichever
comes second sees the other's work. A job that dies between the two is mended by `prepare`.
"""

import functools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from ..model import clock
from ..model.errors import NoRoomError
from ..model.record import Job, Namespace, Record, Ref
from ..storage import marks
from ..storage.backend import Between, Where
from ..storage.marks import PENDING, in_stage
from ..storage.records import Records, RecordUpdate, embedding_later, erasing
from .revisions import bereaved, tombstone, without_traces

# So many notes of a namespace may wait to be read again. The rest only lose the erased words, or
# a word that the LLM uses everywhere would have the whole history rewritten.
MAX_REREAD = 48


class Gate:
    """Marks the namespaces in which a job of this process is writing."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._holders: dict[Namespace, object] = {}

    @contextmanager
    def hold(self, namespace: Namespace) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: namespace not in self._holders)
            self._holders[namespace] = object()
        try:
            with embedding_later():  # An erasure waits for the gate, and must not wait for long.
                yield
        finally:
            with self._changed:
                del self._holders[namespace]
                self._changed.notify_all()

    def wait(self, prefix: Namespace) -> None:
        """Wait for those who hold a namespace now, not for those who come later."""
        with self._changed:
            held = {h for name, h in self._holders.items() if name[: len(prefix)] == prefix}
            self._changed.wait_for(lambda: held.isdisjoint(self._holders.values()))


class Eraser:
    def __init__(self, records: Records) -> None:
        self._records = records
        self.gate = Gate()
        self.on_queued: Callable[[Namespace], object] = lambda namespace: None

    def erase(self, doomed: Sequence[tuple[Namespace, str]], *, if_expired: bool = False) -> None:
        def bury(old: Record | None) -> Record | None:
            spared = old is None or (if_expired and old.is_live(clock.now()))
            return old if old is None or spared or old.kind == "erased" else tombstone(old)

        with erasing():
            for record in self._records.change([RecordUpdate(*place, bury) for place in doomed]):
                if record and record.kind == "erased":
                    self.gate.wait(record.namespace)
                    self.finish(record)

    def discard(self, namespace: Namespace, ref: Ref) -> None:
        """Erase a derived note from inside a job, which already holds the gate."""
        self._edit_all(self._records.follow(namespace, [ref]).values(), tombstone)

    def finish(self, erased: Record, *, leased: bool = False) -> None:
        self.clear_replaced(erased)
        if leased or not (erased.job and erased.job.owner):
            self._records.remove(erased)

    def finish_interrupted(self) -> None:
        """Complete every erasure and overwrite that a crash or another thread left half done."""
        self.gate.wait(())
        for record in self._records.scan(in_stage(*PENDING, "failed")):
            if record.kind == "erased":
                self.finish(record)
            else:
                self.clear_replaced(record)
                self._mend(record)

    def prepare(self, record: Record, job: Job) -> None:
        """Before a job runs: wait for the one that it replaced, and mend an earlier attempt."""
        if job.stale:
            self.gate.wait(record.namespace)
        if job.plan or (job.stage == "index" and record.deep):
            with self.gate.hold(record.namespace):
                self._mend(record)

    def _mend(self, note: Record) -> None:
        """Recheck all that the note's job has written, in case a source was erased meanwhile."""
        namespace, plan = note.namespace, note.job and note.job.plan
        touched = [note, *self._records.mentioning(namespace, note.stamp)]
        edits = [edit for record in touched for edit in record.edits if edit.cause == note.ref]
        refs = {
            *(link.to for link in note.links),
            *(ref for each in note.supports for ref in (each.episode, *each.context)),
            *(edit.winner for edit in edits if edit.winner),
            *(loan.source for record in touched for loan in record.borrowed()),
            *(plan.sources if plan else ()),
            *note.facts,
        }
        self.recheck(namespace, refs)
        seen = {stamp for edit in edits for stamp in edit.stamps()}
        if unplanned := seen - {ref.stamp for ref in (note.ref, *refs)}:
            # A stamp without its key can only be found by a scan. This is rare.
            for stamp in unplanned - {r.stamp for r in self._records.scan(Where(namespace))}:
                self.clear(namespace, stamp)

    def clear_replaced(self, record: Record) -> None:
        for stamp in record.job.stale if record.job else ():
            self.clear(record.namespace, stamp)

    def clear(self, namespace: Namespace, stamp: str) -> None:
        found = self._records.mentioning(namespace, stamp)
        # A correction outlives its cause, whose job may have died before it rechecked the winner.
        caused = (e for record in found for e in record.edits if e.cause and e.cause.stamp == stamp)
        winners = self._gone(namespace, (edit.winner for edit in caused if edit.winner))
        stamps = [stamp, *(winner.stamp for winner in winners)]
        spared = self._beyond_rereading(namespace, stamp, found)

        def cleared(old: Record) -> Record:
            without = functools.partial(without_traces, reread=old.ref not in spared)
            return functools.reduce(without, stamps, old)

        self.take_from(found, cleared)

    def _beyond_rereading(self, namespace: Namespace, stamp: str, found: list[Record]) -> set[Ref]:
        """Of the notes that took this one's words, the latest, for which the queue has no room."""
        takers = [
            record
            for record in sorted(found, key=lambda record: record.created)
            if any(loan.source.stamp == stamp for loan in record.borrowed())
            or any(edit.descriptors and stamp in edit.stamps() for edit in record.edits)
            if not (record.bereft and record.job)
        ]
        waiting = self._records.count(Where(namespace, marks=((marks.BEREFT,),))) if takers else 0
        return {record.ref for record in takers[max(0, MAX_REREAD - waiting) :]}

    def take_from(self, notes: Sequence[Record], edit: Callable[[Record], Record]) -> None:
        """Take text out of notes, and queue the turns from which the LLM can write it again."""
        orphaned: list[Record] = []
        for old, new in zip(notes, self._edit_all(notes, edit), strict=True):
            if new and new.bereft and new.job:
                self.on_queued(new.namespace)
            is_gone = new is None or new.kind == "erased"
            if (old.kind == "digest" and is_gone) or (new and new.bereft and new.text != old.text):
                orphaned.append(old if new is None or is_gone else new)
        for derived in orphaned:
            namespace = derived.namespace
            turns = self._records.follow(namespace, (each.episode for each in derived.supports))
            if last := max(turns.values(), key=lambda turn: turn.created, default=None):
                self._edit_all([last], bereaved)
                self.on_queued(namespace)

    def edit_mentions(
        self, namespace: Namespace, stamp: str, edit: Callable[[Record], Record]
    ) -> None:
        self._edit_all(self._records.mentioning(namespace, stamp), edit)

    def _edit_all(
        self, found: Iterable[Record], edit: Callable[[Record], Record]
    ) -> list[Record | None]:
        """Edit these notes. If the edit erases one, clear its traces too."""

        def apply(old: Record | None) -> Record | None:
            return edit(old) if old and old.leaves_traces else old

        changes = [RecordUpdate(r.namespace, r.key, apply) for r in found]
        with embedding_later():  # An erasure must succeed while the embedder is down.
            changed = self._records.change(changes)
        for record in changed:
            if record and record.kind == "erased":
                self.finish(record)
        return changed

    def recheck(self, namespace: Namespace, refs: Iterable[Ref]) -> None:
        """Clear the traces just written of any note that was erased meanwhile."""
        for ref in self._gone(namespace, refs):
            self.clear(namespace, ref.stamp)

    def _gone(self, namespace: Namespace, refs: Iterable[Ref]) -> set[Ref]:
        wanted = set(refs)
        return wanted - self._records.follow(namespace, wanted).keys()

    def sweep(self, prefix: Namespace = (), *, insist: bool = False) -> int:
        """Erase what has expired. Unless it insists, a full disk leaves that for later."""
        where = Where(prefix=prefix, times=(Between("expires", high=clock.now()),))
        expired = [(record.namespace, record.key) for record in self._records.scan(where)]
        try:
            self.erase(expired, if_expired=True)
        except NoRoomError:
            if insist:
                raise
            return 0
        return len(expired)

    def forget(self, prefix: Namespace) -> int:
        """Only lessons cross a namespace. Once they are cleared, dropping the points is enough."""
        erased: set[str] = set()
        while True:
            kinds = {p.id: p.payload["kind"] for p in self._records.points(Where(prefix=prefix))}
            hidden = [id_ for id_, kind in kinds.items() if kind in ("learning", "erased")]
            if hidden:
                self.erase([(r.namespace, r.key) for r in self._records.stored(hidden).values()])
            if kinds:
                self._records.backend.delete(list(kinds))  # A folder logs this as one entry.
            erased.update(kinds.keys() - hidden)
            self.gate.wait(prefix)  # A job in flight may have added a fact.
            if not self._records.backend.count(Where(prefix=prefix)):
                return len(erased)
