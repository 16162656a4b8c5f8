"""Changing records. Every change is a compare-and-swap of one point."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from ..model.errors import BackendError, EmbedderDownError, NoRoomError
from ..model.record import Namespace, Record, Ref, new_stamp
from . import marks
from .backend import Point, Swap, Vectors, Where, joined
from .reader import PAGE, Reader, point_id, record_of
from .vectors import Known, Texts, known_vectors, same_texts, texts_of, vectors_of

_MAX_ROUNDS = 100  # A round is lost only when another writer succeeds.
_LARGE_BYTES = 32_000
_embedding_later = ContextVar("amem_embedding_later", default=False)


@contextmanager
def embedding_later() -> Iterator[None]:
    """Inside, a write never calls the embedder. What lacks a vector is stored as `unembedded`."""
    token = _embedding_later.set(True)
    try:
        yield
    finally:
        _embedding_later.reset(token)


@dataclass
class _Erasure:
    is_refused: bool = False  # Some of its writes found no room.


_erasure: ContextVar[_Erasure | None] = ContextVar("amem_erasure", default=None)


@contextmanager
def erasing() -> Iterator[None]:
    """Inside, notes are buried and their traces cleared, even where only deleting is allowed.

    A note whose tombstone finds no room is deleted. Other notes then stay as they are, until the
    tombstone can be written and its job clears them.
    """
    token = _erasure.set(_Erasure())
    try:
        with embedding_later():  # An erasure must succeed while the embedder is down.
            yield
    finally:
        _erasure.reset(token)


class RecordUpdate(NamedTuple):
    """`apply` gets the stored record and returns it or a replacement. It may run several times."""

    namespace: Namespace
    key: str
    apply: Callable[[Record | None], Record | None]
    is_new: bool = False  # The key is probably unused, so a server is not asked first.


def point_of(record: Record, vectors: Vectors | None) -> Point:
    namespace, encoded = record.namespace, msgspec.json.encode(record)
    large = [marks.LARGE] if len(encoded) > _LARGE_BYTES else []
    payload = {
        "record": encoded.decode(),
        "version": new_stamp(),
        "namespace": joined(namespace),
        "prefixes": [joined(namespace[: depth + 1]) for depth in range(len(namespace))],
        "kind": record.kind,
        "marks": marks.marks_of(record) + large,
        "created": record.created,
        "updated": record.updated,
        "at": record.said_at,
        "expires": record.expires,
        "queued": record.job and record.job.queued,
    }
    present = {name: field for name, field in payload.items() if field is not None}
    return Point(point_id(namespace, record.key), present, vectors)


class Records(Reader):
    embedding_later = staticmethod(embedding_later)

    def update(
        self, namespace: Namespace, ref: Ref, edit: Callable[[Record], Record]
    ) -> Record | None:
        """Edit a note. If it was erased or overwritten, do nothing and return None."""
        return self.update_many(namespace, [(ref, edit)])[0]

    def update_many(
        self, namespace: Namespace, edits: Sequence[tuple[Ref, Callable[[Record], Record]]]
    ) -> list[Record | None]:
        def guarded(ref: Ref, edit: Callable[[Record], Record]) -> RecordUpdate:
            return RecordUpdate(namespace, ref.key, lambda r: edit(r) if r and r.ref == ref else r)

        results = self.change([guarded(ref, edit) for ref, edit in edits])
        pairs = zip(results, edits, strict=True)
        return [result if result and result.ref == ref else None for result, (ref, _) in pairs]

    def change(
        self, changes: Sequence[RecordUpdate], known: Known | None = None
    ) -> list[Record | None]:
        """Apply changes to distinct keys, each atomically, and return what is now stored.

        If the embedder is down, a record is stored as `unembedded`, with the vectors that it had.
        `known` has vectors that were made beforehand.
        """
        pages = (changes[at : at + PAGE] for at in range(0, len(changes), PAGE))
        return [each for page in pages for each in self._change(page, Known(known or {}))]

    def vectors_for(self, records: Sequence[Record]) -> Known:
        """The vectors that these stored records have or need, as far as the embedder is up."""
        known = self._stored_vectors([point_id(each.namespace, each.key) for each in records])
        with suppress(EmbedderDownError):
            self._embed_missing((texts_of(record, self.window) for record in records), known)
        return known

    def embed(self, records: Sequence[Record]) -> None:
        """Make the vectors that `unembedded` records lack, or raise `EmbedderDownError`."""
        ids = [point_id(record.namespace, record.key) for record in records]
        known = self._stored_vectors(ids)
        self._embed_missing((texts_of(record, self.window) for record in records), known)

        def embedded(old: Record | None) -> Record | None:
            return old and replace(old, unembedded=False)

        with embedding_later():  # One whose text has changed meanwhile stays unembedded.
            self._change([RecordUpdate(r.namespace, r.key, embedded) for r in records], known)

    def _change(self, changes: Sequence[RecordUpdate], known: Known) -> list[Record | None]:
        ids = [point_id(change.namespace, change.key) for change in changes]
        waiting = dict(zip(ids, changes, strict=True))
        results: dict[str, Record | None] = {}
        # A guess at what is stored saves a read, and the swap finds out whether it was right.
        guessed: dict[str, Point | None] = {
            id_: None for id_ in ids if waiting[id_].is_new and not self.backend.exclusive
        }
        guessed |= self.backend.last_seen(ids)
        for _ in range(_MAX_ROUNDS):
            if not waiting:
                return [results[id_] for id_ in ids]
            if len(guessed) == len(waiting):
                stored = {id_: point for id_, point in guessed.items() if point}
            else:
                stored, guessed = {p.id: p for p in self.backend.read(list(waiting))}, {}
            changed: dict[str, tuple[Record | None, Record]] = {}
            for id_, change in waiting.items():
                old = record_of(stored[id_]) if id_ in stored else None
                new = results[id_] = change.apply(old)
                if new is not None and new != old:
                    changed[id_] = old, new
            swaps = []
            for id_, (new, vectors) in self._indexed(changed, known).items():
                version = stored[id_].payload["version"] if id_ in stored else None
                results[id_] = new
                swaps.append(Swap(point_of(new, vectors), version))
            won = self._swap(swaps) if swaps else []
            lost = [id_ for id_, ok in zip(changed, won, strict=True) if not ok]
            unconfirmed = [id_ for id_ in guessed if id_ not in changed]
            waiting, guessed = {id_: waiting[id_] for id_ in (*lost, *unconfirmed)}, {}
        raise BackendError("Other writers kept changing the same key. Try again.")

    def _swap(self, swaps: list[Swap]) -> list[bool]:
        if not (erasure := _erasure.get()):
            return self.backend.swap(swaps)
        try:
            return self.backend.swap(swaps, erasing=True)
        except NoRoomError as error:
            erasure.is_refused, refusal = True, error
        burials = [swap for swap in swaps if swap.point.payload["kind"] == "erased"]
        # Each gets a key of its own, as the note's may be in use again by the time there is room.
        graves = (record_of(point) for point, _ in burials)
        moved = [replace(r, key=f"erased-{r.stamp}") for r in graves if r.job and r.job.stale]
        self.backend.postpone([point_of(record, {}) for record in moved], refusal)
        for point, version in burials:
            self.backend.delete([point.id], version=version)
        left = {point.id for point in self.backend.read([point.id for point, _ in burials])}
        return [point.id not in left for point, _ in swaps]

    def remove(self, record: Record) -> None:
        """Drop a tombstone's point, unless its key has been written again."""
        if (erasure := _erasure.get()) and erasure.is_refused:
            return  # Its job still has traces to clear.
        ids = [point_id(record.namespace, record.key)]
        seen = [p for p in self.backend.last_seen(ids).values() if record_of(p).ref == record.ref]
        found = seen or self.backend.read(ids)
        while found and record_of(found[0]).ref == record.ref:
            self.backend.delete(ids, version=found[0].payload["version"])
            found = self.backend.read(ids)

    def reembed(self, progress: Callable[[int], object]) -> None:
        """Rebuild the whole store with this embedder."""
        profile = self.embedder.profile

        def batches() -> Iterator[list[Point]]:
            records = self.scan(Where())
            while batch := list(itertools.islice(records, PAGE)):
                texts, known = [texts_of(record, profile.window) for record in batch], Known()
                self._embed_missing(texts, known)
                yield [
                    point_of(replace(record, unembedded=False), vectors_of(each, known))
                    for record, each in zip(batch, texts, strict=True)
                ]
                progress(len(batch))

        self.backend.rebuild(profile, batches())

    def _indexed(
        self, changed: dict[str, tuple[Record | None, Record]], known: Known
    ) -> dict[str, tuple[Record, Vectors | None]]:
        """Each record as it is to be stored, with new vectors if its indexed text has changed."""
        stale = {
            id_: texts_of(new, self.window)
            for id_, (old, new) in changed.items()
            if not (old and old.unembedded == new.unembedded and same_texts(old, new, self.window))
        }
        partial = (i for i, texts in stale.items() if not known.keys() >= set(texts.embedded))
        known |= self._stored_vectors([id_ for id_ in partial if changed[id_][0]])
        if not _embedding_later.get():
            with suppress(EmbedderDownError):  # The embedder has reported it to its `on_error`.
                self._embed_missing(stale.values(), known)
        indexed: dict[str, tuple[Record, Vectors | None]] = {}
        for id_, (_, new) in changed.items():
            if texts := stale.get(id_):
                lacking = any(text not in known for text in texts.embedded)
                indexed[id_] = replace(new, unembedded=lacking), vectors_of(texts, known)
            else:
                indexed[id_] = new, None
        return indexed

    def _embed_missing(self, texts: Iterable[Texts], known: Known) -> None:
        wanted = (text for each in texts for text in each.embedded if text not in known)
        if missing := list(dict.fromkeys(wanted)):
            vectors = self.embedder.documents(missing)
            known.update((text, row.tolist()) for text, row in zip(missing, vectors, strict=True))

    def _stored_vectors(self, ids: Sequence[str]) -> Known:
        seen = {i: p for i, p in self.backend.last_seen(ids).items() if p.vectors is not None}
        unread, known = [id_ for id_ in ids if id_ not in seen], Known()
        for point in (*seen.values(), *(self.backend.read(unread, vectors=True) if unread else ())):
            known |= known_vectors(record_of(point), point.vectors or {}, self.window)
        return known
