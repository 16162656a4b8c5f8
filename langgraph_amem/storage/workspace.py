"""Work on many notes in few requests, by code that reads and writes one note at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import msgspec

from ..model import clock
from ..model.record import Namespace, Record, Ref
from .backend import Fetched, Listing, Order, Search, Vectors, Where
from .reader import PAGE, point_id, record_of
from .records import Records, RecordUpdate
from .vectors import Known

T = TypeVar("T")

_MAX_REHEARSALS = 5  # After these, what is still unknown is asked for as it comes up.


class Workspace(Records):
    """A view of the store that reads each thing once, and keeps its changes until `commit`.

    On a server, `run` first rehearses the work. A rehearsal only notes what it would ask, and all
    of that is then fetched in one request. Work must therefore have no effect outside this view.
    Reads by id and `mentioning` see the changes. A search or a listing finds what is stored.
    """

    def __init__(self, records: Records) -> None:
        super().__init__(records.backend, records.embedder)
        self._store = records
        self._known = Known()
        self._forget()

    def _forget(self) -> None:
        self._stored: dict[str, Record | None] = {}
        self._vectors: dict[str, Vectors] = {}
        self._answers: dict[bytes, dict[str, float]] = {}
        self._changed: dict[str, tuple[Record, list[RecordUpdate]]] = {}
        self._unasked: dict[bytes, Search | Listing] = {}
        self._unread: set[str] = set()
        self._is_rehearsing = False

    def run(self, work: Callable[[Records], T]) -> T:
        """Return what `work` makes of this view."""
        before = self._changed
        for _ in range(0 if self.backend.exclusive else _MAX_REHEARSALS):
            self._changed, self._is_rehearsing = dict(before), True
            result = work(self)
            self._is_rehearsing = False
            if not (self._unasked or self._unread):
                return result
            self._ask()
        self._changed = before
        return work(self)

    def prepare(self, records: Sequence[Record]) -> None:
        """Embed what these records will need, as the commit may have to go without the embedder."""
        self._known = self.vectors_for(records)

    def commit(self) -> set[Ref]:
        """Write the changes, each note's as one. They are applied again to a note that differs.

        Nothing is atomic across notes. New ones go first, so that no other names one in vain.
        Returns notes that were seen after the last write, and so need no recheck.
        """
        swapped: list[bool] = []  # For each try, whether it wrote just what was meant.

        def as_one(id_: str, new: Record, updates: list[RecordUpdate]) -> RecordUpdate:
            seen = self._stored[id_]

            def apply(old: Record | None) -> Record | None:
                swapped.append(old == seen != new)
                if old == seen:
                    return new
                for update in updates:
                    old = update.apply(old)
                return old

            return RecordUpdate(new.namespace, new.key, apply, is_new=seen is None)

        updates = [as_one(id_, *change) for id_, change in self._changed.items()]
        written = self._store.change(sorted(updates, key=lambda u: not u.is_new), self._known)
        self._forget()
        # A server is read back after each swap, so one swap that all of them won proves enough.
        if self.backend.exclusive or swapped != [True] * len(updates) or len(updates) > PAGE:
            return set()
        return {record.ref for record in written if record and record.is_live(clock.now())}

    def change(
        self, changes: Sequence[RecordUpdate], known: Known | None = None
    ) -> list[Record | None]:
        ids = [point_id(change.namespace, change.key) for change in changes]
        stored, results = self.stored(ids), []
        for id_, change in zip(ids, changes, strict=True):
            results.append(new := change.apply(stored.get(id_)))
            if new is not None and new != stored.get(id_):
                _, earlier = self._changed.pop(id_, (None, []))
                self._changed[id_] = new, [*earlier, change]
        return results

    def stored(self, ids: list[str]) -> dict[str, Record]:
        unread = [id_ for id_ in ids if id_ not in self._stored]
        self._unread.update(unread)
        if not self._is_rehearsing:
            self._ask()
        # With a likely record in place of none, a rehearsal gets as far as the real run.
        likely = {id_: record_of(point) for id_, point in self.backend.last_seen(unread).items()}
        found = (
            self._changed[i][0] if i in self._changed else self._stored.get(i, likely.get(i))
            for i in ids
        )
        return {id_: record for id_, record in zip(ids, found, strict=True) if record}

    def read(self, ids: Iterable[str]) -> dict[str, Record]:
        return {i: r for i, r in self.stored(list(ids)).items() if r.is_live(clock.now())}

    def fetch(self, questions: Sequence[Search | Listing]) -> Fetched:
        names = list(map(msgspec.json.encode, questions))
        asked = zip(names, questions, strict=True)
        self._unasked |= {name: question for name, question in asked if name not in self._answers}
        if not self._is_rehearsing:
            self._ask()
        scores = [self._answers.get(name, {}) for name in names]
        return Fetched(scores, self.stored([i for ids in scores for i in ids]), self._vectors)

    def _ask(self) -> None:
        unasked, unread = self._unasked, list(self._unread)
        self._unasked, self._unread = {}, set()
        if not (unasked or unread):
            return
        if self.backend.exclusive:  # Its own cache is quicker than a listing.
            self._stored |= dict.fromkeys(unread) | self.backend.records(unread)
            unread = []
        fetched = self._store.fetch([*unasked.values(), Listing.of(unread)])
        self._answers |= zip(unasked, fetched.scores, strict=False)
        self._vectors |= fetched.vectors
        for id_ in (*unread, *(id_ for ids in fetched.scores for id_ in ids)):
            self._stored.setdefault(id_, fetched.records.get(id_))

    def first(self, where: Where, order: Order, limit: int = 1) -> list[Record]:
        return list(self.fetch([Listing(where, limit, order)]).records.values())

    def scan(self, where: Where) -> Iterator[Record]:
        fetched = self.fetch([Listing(where, PAGE)])
        if len(fetched.scores[0]) < PAGE:
            return iter(fetched.records.values())
        return iter(self.stored([point.id for point in self.points(where)]).values())

    def mentioning(self, namespace: Namespace, stamp: str) -> list[Record]:
        changed = (r for r, _ in self._changed.values() if stamp in r.mentions())
        found = (*super().mentioning(namespace, stamp), *changed)
        return list({record.ref: record for record in found}.values())

    def dense_vectors(self, record: Record) -> list[list[float]]:
        id_ = point_id(record.namespace, record.key)
        seen = self.backend.last_seen([id_]).get(id_)
        if seen and seen.vectors and record_of(seen).ref == record.ref and not record.unembedded:
            self._vectors.setdefault(id_, seen.vectors)
        if not self._vectors.get(id_, {}).get("dense"):
            self.fetch([Listing.of([id_], vectors=True)])
        dense = self._vectors.get(id_, {}).get("dense")
        return dense if isinstance(dense, list) else []
