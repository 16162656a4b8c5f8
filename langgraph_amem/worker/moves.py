"""Moving one namespace into another, in steps that can each be done again after a crash.

The move is first written down as a job, which any worker can finish. The source's own jobs are then
parked, because a job would take a note that has not arrived yet for an erased one. All records are
copied before any is deleted, and the parked jobs go on in the target. Stamps never change, so
links, revisions, sources and lessons still hold.
"""

import hashlib
import itertools
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ..model import clock, limits
from ..model.errors import BackendError, NoRoomError
from ..model.record import Job, Namespace, Record, Ref, new_stamp
from ..provenance.erasure import Eraser
from ..storage import marks
from ..storage.backend import Between, Order, Swap, Where
from ..storage.reader import PAGE, VISIBLE_KINDS, point_id, record_of
from ..storage.records import Records, RecordUpdate, point_of
from . import tuning
from .ledger import LEDGER

_MAX_ROUNDS = 100  # Another round is needed only for what was rewritten during the last one.
_PARKED = ("index", "evolve", "moving")


class _Route(Struct):
    source: Namespace
    target: Namespace
    renamed: set[Ref] = msgspec.field(default_factory=set)  # Their keys are taken in the target.

    @property
    def text(self) -> str:
        return msgspec.json.encode(self).decode()


def begin(records: Records, source: Namespace, target: Namespace) -> Record:
    """Write the move down. Other processes leave it to the caller for as long as a lease."""
    due = 0 if records.backend.exclusive else clock.after(tuning.LEASE_SECONDS)
    name = _Route(source, target).text
    key = f"move-{hashlib.blake2b(name.encode(), digest_size=8).hexdigest()}"
    newest = records.first(Where(source), Order("created", descending=True))
    now = max([clock.now(), *(record.created for record in newest)])
    new = Record(LEDGER, key, new_stamp(), "ledger", now, now, now, job=Job("index", now, due))
    new = replace(new, value=name)

    def write(old: Record | None) -> Record:
        return replace(new, value=old.value) if old else new

    [order] = records.change([RecordUpdate(LEDGER, key, write)])
    return order or new


def target_of(order: Record) -> Namespace:
    return _route_of(order).target


def _route_of(order: Record) -> _Route:
    return msgspec.json.decode(order.value or "", type=_Route)


def finish_into(records: Records, eraser: Eraser, prefix: Namespace) -> None:
    """Finish the moves into a prefix, or their rest would arrive after it has been erased."""
    for order in list(records.scan(marks.in_stage("index", "failed", namespace=LEDGER))):
        if target_of(order)[: len(prefix)] == prefix:
            with suppress(NoRoomError):  # A full store must still erase what it can.
                Move(records, eraser, order).finish()


def unparked(record: Record) -> Record:
    """The record with its job ready to run, if a move had parked it."""
    if record.job is None or record.job.stage != "moving":
        return record
    return replace(record, job=replace(record.job, stage="index", part=""))


class Move:
    """One try at the move that `order` holds."""

    def __init__(self, records: Records, eraser: Eraser, order: Record) -> None:
        self._records, self._eraser, self._order = records, eraser, order
        route = _route_of(order)
        self.source, self.target, self._renamed = route.source, route.target, route.renamed
        # What is written to the source after the move began may be another visitor's.
        self._movable = Where(self.source, times=(Between("created", high=order.at),))

    def finish(self, on_start: Callable[[], object] = lambda: None) -> int:
        """Do what is left of the move, and return how many notes and items that was."""
        records, gate, moved = self._records, self._eraser.gate, set[str]()
        first, second = sorted((self.source, self.target))
        with gate.hold(first), gate.hold(second):
            on_start()
            for _ in range(_MAX_ROUNDS):
                if not records.count(self._movable):
                    self._resume_jobs()
                    records.remove(self._order)
                    return len(moved)
                self._prepare()
                copied = self._copy()
                # Were a learning record left without its turns, its lesson could be erased.
                for id_, version, kind in sorted(copied, key=lambda each: each[2] != "learning"):
                    records.backend.delete([id_], version=version)
                    moved.update([id_] if kind in VISIBLE_KINDS else [])
        raise BackendError(f"Other writers kept changing {self.source}. Call move again.")

    def _prepare(self) -> None:
        """Park the jobs, finish the erasures, and settle which records need a new key."""
        records, part = self._records, self._order.key

        def park(old: Record) -> Record:
            if old.job is None or old.job.stage not in _PARKED or old.kind == "erased":
                return old
            return replace(old, job=replace(old.job, stage="moving", owner="", due=0, part=part))

        for page in self._pages(self._movable):
            records.update_many(self.source, [(each.ref, park) for each in page if each.job])
            for record in page:
                self._eraser.clear_replaced(record)
                for stamp in record.job.stale if record.job else ():  # It may be copied already.
                    self._eraser.discard(self.target, self._placed(Ref(record.key, stamp)))
            ids = {point_id(self.target, each.key): each.ref for each in page}
            taken = records.stored(list(ids)).items()
            self._renamed.update(ids[id_] for id_, other in taken if other.ref != ids[id_])
        route = _Route(self.source, self.target, self._renamed).text
        records.update(LEDGER, self._order.ref, lambda old: replace(old, value=route))

    def _copy(self) -> list[tuple[str, str, str]]:
        """The id, version and kind of each point that may now go. None, if any write was lost."""
        backend, copied = self._records.backend, []
        for page in self._pages(self._movable):
            points = backend.read([point_id(self.source, each.key) for each in page], vectors=True)
            copies = [
                (replace(self._moved(record_of(point)), namespace=self.target), point.vectors)
                for point in points
                if point.payload["kind"] != "erased"
            ]
            new = {point_id(self.target, record.key): record for record, _ in copies}
            stored = {point.id: point for point in backend.read(list(new))}
            if any(record_of(point).ref != new[id_].ref for id_, point in stored.items()):
                return []  # The key was taken just now.
            versions = {id_: point.payload["version"] for id_, point in stored.items()}
            written = (point_of(record, vectors or {}) for record, vectors in copies)
            swaps = [Swap(point, versions.get(point.id)) for point in written]
            if swaps and not all(backend.swap(swaps)):
                return []
            copied += [(p.id, p.payload["version"], p.payload["kind"]) for p in points]
        return copied

    def _resume_jobs(self) -> None:
        def resume(old: Record) -> Record:
            return unparked(old) if old.job and old.job.part == self._order.key else old

        for page in self._pages(Where(self.target, marks=((marks.stage("moving"),),))):
            self._records.update_many(self.target, [(each.ref, resume) for each in page])

    def _pages(self, where: Where) -> Iterator[list[Record]]:
        found = self._records.scan(where)
        while page := list(itertools.islice(found, PAGE)):
            yield page

    def _moved(self, record: Record) -> Record:
        if not self._renamed:
            return record
        linked: Record = self._with_new_keys(record)
        return replace(linked, key=self._placed(record.ref).key)

    def _placed(self, ref: Ref) -> Ref:
        """The target keeps its keys. A record whose key is taken there gets a longer one."""
        if ref not in self._renamed:
            return ref
        suffix = f"~{ref.stamp[-8:]}"
        return Ref(ref.key[: limits.MAX_KEY_CHARS - len(suffix)] + suffix, ref.stamp)

    def _with_new_keys(self, part: Any) -> Any:
        if isinstance(part, Ref):
            return self._placed(part)
        if isinstance(part, Struct):
            fields = {name: getattr(part, name) for name in part.__struct_fields__}
            return replace(part, **self._with_new_keys(fields))
        if isinstance(part, dict):
            return {name: self._with_new_keys(each) for name, each in part.items()}
        return tuple(map(self._with_new_keys, part)) if isinstance(part, tuple) else part
