"""The notes and items of a source, and which of them the store lacks."""

import json
from collections import Counter

from langgraph.store.base import Item, PutOp
from msgspec.structs import replace

from ..model import clock
from ..model.record import Edit, Namespace, Record, ToolUse
from ..provenance.revisions import with_edit
from ..storage.reader import point_id
from ..storage.records import RecordUpdate
from ..store.arguments import item_record
from ..store.internals import Internals
from ..store.options import Options
from ..worker.stretches import Forecast
from .content import LeftOut
from .notes import ImportedNote
from .staging import ImportReport, Progress, Spool, Verdict, pages

Entry = ImportedNote | Item


class History:
    """The notes and items of a source, in order of time, and a count of what it left out."""

    def __init__(self) -> None:
        self.entries: Spool[Entry] = Spool()
        self.left_out: Counter[LeftOut] = Counter()
        self._outdated: list[tuple[Namespace, str, str | None]] = []

    def add(self, entry: Entry, rank: int) -> bool:
        """Add the entry unless its key is taken, and say whether it was added."""
        if is_new := not self.entries.count((entry.namespace, entry.key)):
            self.entries.add(entry, rank=rank)
            if isinstance(entry, ImportedNote) and entry.is_outdated:
                self._outdated.append((entry.namespace, entry.key or "", entry.replaced_by))
        return is_new

    @property
    def reasons(self) -> dict[str, int]:
        return {reason.value: count for reason, count in self.left_out.most_common() if count}

    def run(
        self,
        internals: Internals | None,
        *,
        dry_run: bool,
        use_llm: bool,
        progress: Progress | None,
    ) -> ImportReport:
        """Without `internals`, count for a store that does not exist yet."""
        counts: Counter[str] = Counter()
        options, forecast = internals.options if internals else Options(), Forecast()
        for page in pages(self.entries.read(), self.entries.size, progress):
            judged = _judged(internals, page, options)
            due = [entry for entry, verdict in judged if verdict in ("added", "updated")]
            counts.update(verdict for _, verdict in judged)
            counts["undated"] += sum(isinstance(e, ImportedNote) and e.at is None for e in due)
            for entry in due if use_llm else ():
                forecast.add(_outline(entry, options))
            if internals and not dry_run:
                internals.write([_record(internals, entry, use_llm) for entry in due])
        if internals and not dry_run:
            for namespace, key, successor in self._outdated:
                _retire(internals, namespace, key, successor)
        return ImportReport(**counts, llm_calls=forecast.total().calls, left_out=self.reasons)

    def close(self) -> None:
        self.entries.close()


def _retire(internals: Internals, namespace: Namespace, key: str, successor: str | None) -> None:
    """Supersede an outdated memory. If the store lacks its successor, it has simply ended."""
    records = internals.reader
    loser = records.get(namespace, key)
    if loser is None or records.current(loser).ref != loser.ref:
        return
    winner = records.get(namespace, successor) if successor else None
    now = clock.now()

    def retired(stored: Record | None) -> Record | None:
        if stored is None or stored.ref != loser.ref:
            return stored
        if winner:
            return with_edit(stored, Edit("superseded", now, winner=winner.ref))
        return replace(stored, valid_until=min(stored.valid_until or now, now))

    internals.restore([RecordUpdate(namespace, key, retired)])


def _judged(
    internals: Internals | None, page: list[Entry], options: Options
) -> list[tuple[Entry, Verdict]]:
    ids = [point_id(entry.namespace, entry.key or "") for entry in page]
    stored = internals.reader.read(ids) if internals else {}
    pairs = zip(page, ids, strict=True)
    return [(entry, _verdict(stored.get(id_), entry, options)) for entry, id_ in pairs]


def _verdict(old: Record | None, entry: Entry, options: Options) -> Verdict:
    if old is None:
        return "added"
    if isinstance(entry, ImportedNote):
        # An update must not bring back words that the user asked to forget.
        if old.abridged or not json.loads(old.metadata or "{}").get("imported"):
            return "unchanged"
        if entry.kind == "fact":
            return _fact_verdict(old, entry)
        return "updated" if _completes(entry, old) else "unchanged"
    new = _item_record(entry, options)
    if new.value == old.value:
        return "unchanged"
    return "updated" if new.updated > old.updated else "conflicts"


def _completes(note: ImportedNote, old: Record) -> bool:
    """Whether the source has what the stored note lacks.

    Other differences do not count, because they may come from the store's `redact`.
    """
    gains_results = any(s.result for s in note.steps) and not any(s.result for s in old.steps)
    gains_results = gains_results and note.text == old.text
    gains_reply = old.reply is None and note.reply is not None
    return gains_reply or gains_results or note.corrects == (old.speaker, old.text)


def _fact_verdict(old: Record, fact: ImportedNote) -> Verdict:
    """A later dump may reword or retire a fact, unless the user has corrected it here."""
    has_ended = old.valid_until is not None and old.valid_until <= clock.now()
    if fact.is_outdated and not (has_ended or any(edit.winner for edit in old.edits)):
        return "updated"
    if fact.at is None or clock.to_micros(fact.at) <= old.said_at or fact.text == old.text:
        return "unchanged"
    return "conflicts" if old.superseded_by else "updated"


def _outline(entry: Entry, options: Options) -> Record:
    """Enough of the entry's record for a forecast, which a dry run makes without a store."""
    if isinstance(entry, Item):
        return _item_record(entry, options)
    at = clock.to_micros(entry.at) if entry.at else clock.now()
    return Record(
        namespace=entry.namespace,
        key="",
        stamp="",
        kind=entry.kind,
        created=at,
        updated=at,
        at=at,
        text=entry.text,
        reply=entry.reply,
        speaker=entry.speaker,
        thread_id=entry.thread_id,
        steps=tuple(ToolUse(s.tool, s.arguments, s.result, s.failed) for s in entry.steps),
    )


def _record(internals: Internals, entry: Entry, use_llm: bool) -> Record:
    if isinstance(entry, ImportedNote):
        record = internals.note_record(entry, use_llm=use_llm)
        if entry.kind != "fact":
            return record
        # The fact came from the user's words, so a later turn can correct it.
        until = clock.to_micros(entry.holds_until) if entry.holds_until else None
        return replace(record, by_user=True, standing=False, valid_until=until)
    record = _item_record(entry, internals.options)
    return replace(record, job=record.job and replace(record.job, use_llm=use_llm))


def _item_record(item: Item, options: Options) -> Record:
    put = PutOp(item.namespace, item.key, item.value, ttl=options.default_ttl)
    created, updated = clock.to_micros(item.created_at), clock.to_micros(item.updated_at)
    return replace(item_record(put, options), created=created, updated=updated, at=updated)
