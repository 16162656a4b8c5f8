"""Notes as the page shows them: in a row, in full with their revisions, and in a graph."""

import json
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from typing import Any, Literal, NamedTuple

from msgspec.structs import asdict

from ..model import clock
from ..model.record import Descriptors, Edit, Namespace, Record, Ref
from ..storage.reader import Reader, point_id, short_key
from ..text.words import clip

Json = dict[str, Any]
_EXCERPT_CHARS = 240

_Piece = tuple[Literal["kept", "removed", "added"], str]

_HOPS = 2
_PLAIN = ("similar", "related")
# Both notes hold a link, under opposite names. These are the names at the head of the arrow.
_INBOUND = {"previous": "next", "updated_by": "updates", "continued_by": "continues"}


def summary(note: Record) -> Json:
    """What a row in a list or a node in the graph shows."""
    return {
        "key": note.key,
        "kind": note.kind,
        "text": clip(note.text, _EXCERPT_CHARS),
        "speaker": note.speaker,
        "at": iso(note.said_at, note.utc_offset),
        "tags": note.descriptors.tags,
        "outcome": note.outcome,
        "pinned": note.pinned,
        "standing": note.standing,
        "superseded": note.superseded_by is not None,
        "valid_until": iso(note.valid_until, note.utc_offset),
        "stage": note.job and note.job.stage,
        "rejected": len(note.rejections),
    }


def detail(records: Reader, note: Record) -> Json:
    """The whole note. Other notes appear as keys, with their summaries under `mentioned`."""
    citing = _citing_notes(records, note)
    mentioned = [*records.follow(note.namespace, _mentions(note)).values(), *citing]
    metadata = json.loads(note.metadata or "{}")
    return {
        **summary(note),
        **asdict(note.descriptors),
        "text": note.text,
        "reply": note.reply,
        "thread_id": note.thread_id,
        "short_key": short_key(note),
        "filter": note.filter,
        "expires_at": iso(note.expires),
        # JSON values are sent as text, because a browser would round large integers.
        "metadata": [[name, _as_text(value)] for name, value in metadata.items()],
        "value": note.value and json.dumps(json.loads(note.value), ensure_ascii=False, indent=2),
        "steps": [asdict(step) for step in note.steps],
        "comment": note.comment,
        "subject": note.subject,
        "facts": [fact.key for fact in note.facts],
        "sources": [{"key": each.episode.key, "quote": each.quote} for each in note.supports],
        "superseded_by": _key(note.superseded_by),
        "replaces": [other.key for other in citing if other.superseded_by == note.ref],
        "digests": [other.key for other in citing if _sums_up(other, note)],
        "links": [{"key": link.to.key, "kind": link.kind} for link in note.links],
        "revisions": list(_revisions(note)),
        "rejections": rejections(note),
        "unembedded": note.unembedded,
        "error": note.job and note.job.error,
        "mentioned": [summary(other) for other in mentioned],
    }


def rejections(note: Record) -> list[Json]:
    return [{"proposed": each.proposed, "reason": each.reason} for each in note.rejections]


def _citing_notes(records: Reader, note: Record) -> list[Record]:
    """The notes that lost to this one and the digests that cover it, which alone record that."""
    others = records.mentioning(note.namespace, note.stamp)
    refs = (o.ref for o in others if o.superseded_by == note.ref or _sums_up(o, note))
    return sorted(records.follow(note.namespace, refs).values(), key=lambda other: -other.said_at)


def iso(micros: int | None, utc_offset: int = 0) -> str | None:
    return None if micros is None else clock.to_datetime(micros, utc_offset).isoformat()


def _sums_up(digest: Record, note: Record) -> bool:
    return digest.kind == "digest" and any(each.episode == note.ref for each in digest.supports)


def _mentions(note: Record) -> Iterable[Ref]:
    yield from note.facts
    yield from (link.to for link in note.links)
    yield from (support.episode for support in note.supports)
    yield from (ref for edit in note.edits for ref in (edit.cause, edit.winner) if ref)


def _revisions(note: Record) -> Iterator[Json]:
    previous = 0
    for position, edit in enumerate(note.edits):
        difference = _difference(note.edits, position)
        yield {
            "number": edit.number,
            "dropped_before": edit.number - previous - 1,
            "at": iso(edit.at),
            "change": edit.change,
            "caused_by": _key(edit.cause),
            "superseded_by": _key(edit.winner),
            "undone_at": iso(edit.undone_at),
            "is_difference": difference.is_known,
            **difference.fields,
        }
        previous = edit.number


def _key(ref: Ref | None) -> str | None:
    return ref.key if ref else None


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


class _Difference(NamedTuple):
    """If `is_known` is false, the revision before is gone, and `fields` holds only the result."""

    fields: dict[str, list[_Piece]]
    is_known: bool = True


def _difference(edits: Sequence[Edit], position: int) -> _Difference:
    """The revision against the descriptors that were in force when it was made."""
    edit = edits[position]
    if edit.descriptors is None:
        return _Difference({})
    before, number = Descriptors(), edit.number - 1
    for earlier in reversed(edits[:position]):
        if earlier.number != number:
            break
        if earlier.descriptors and (earlier.undone_at is None or earlier.undone_at > edit.at):
            before, number = earlier.descriptors, 0
            break
        number -= 1
    if number > 0:  # The walk back met a dropped revision, whose changes are not this one's.
        result = _between(edit.descriptors, edit.descriptors)
        return _Difference({name: pieces for name, pieces in result.items() if pieces}, False)
    fields = _between(before, edit.descriptors).items()
    return _Difference({name: p for name, p in fields if any(how != "kept" for how, _ in p)})


def _between(old: Descriptors, new: Descriptors) -> dict[str, list[_Piece]]:
    return {
        "summary": _of_words(old.summary, new.summary),
        "context": _of_words(old.context, new.context),
        "keywords": _of_terms(old.keywords, new.keywords),
        "tags": _of_terms(old.tags, new.tags),
        "situations": _of_terms(old.situations, new.situations),
    }


def _of_words(old: str, new: str) -> list[_Piece]:
    before, after = old.split(), new.split()
    pieces: list[_Piece] = []
    for change, start, end, new_start, new_end in SequenceMatcher(a=before, b=after).get_opcodes():
        was, now = " ".join(before[start:end]), " ".join(after[new_start:new_end])
        pieces += [("kept", now)] if change == "equal" else [("removed", was), ("added", now)]
    return [piece for piece in pieces if piece[1]]


def _of_terms(old: Sequence[str], new: Sequence[str]) -> list[_Piece]:
    """Terms form a set, so a new order is no change."""
    pieces: list[_Piece] = [("kept" if term in new else "removed", term) for term in old]
    return pieces + [("added", term) for term in new if term not in old]


class _Edge(NamedTuple):
    source: Ref
    target: Ref
    kind: str

    @property
    def ends(self) -> frozenset[Ref]:
        return frozenset((self.source, self.target))


def graph_around(records: Reader, namespace: Namespace, keys: Sequence[str], size: int) -> Json:
    """All the chosen notes, and their nearest neighbours until there are `size` notes.

    `omitted` counts the direct neighbours for which there was no room.
    """
    ids = [point_id(namespace, key) for key in dict.fromkeys(keys)]
    found = records.read(ids)
    chosen = [found[id_] for id_ in ids if id_ in found and found[id_].is_note]
    shown, frontier, omitted = {note.ref: note for note in chosen}, chosen, 0
    for hop in range(_HOPS if len(chosen) <= size else 0):
        room = max(0, size - len(shown))
        nearby = [note for note in _neighbours(records, frontier) if note.ref not in shown]
        frontier = nearby[:room]
        shown |= {note.ref: note for note in frontier}
        if hop == 0:
            omitted = len(nearby) - len(frontier)
        if len(shown) >= size:
            break
    edges = dict.fromkeys(edge for note in shown.values() for edge in _edges(note))
    # A plain link adds nothing between two notes that a more telling edge joins.
    told = {edge.ends for edge in edges if edge.kind not in _PLAIN}
    return {
        "nodes": [summary(note) for note in shown.values()],
        "edges": [
            {"source": edge.source.key, "target": edge.target.key, "kind": edge.kind}
            for edge in edges
            if edge.ends <= shown.keys() and not (edge.kind in _PLAIN and edge.ends in told)
        ],
        "omitted": omitted,
    }


def _neighbours(records: Reader, notes: list[Record]) -> list[Record]:
    if not notes:
        return []
    ends = [ref for note in notes for edge in _edges(note) for ref in (edge.source, edge.target)]
    found = records.follow(notes[0].namespace, ends)
    citing = [other for note in notes for other in _citing_notes(records, note)]
    ordered = (*citing, *(found[ref] for ref in ends if ref in found))
    return list({note.ref: note for note in ordered}.values())


def _edges(note: Record) -> Iterator[_Edge]:
    """A note's edges, the most telling first. Both ends of a link give the same edge."""
    if winner := note.superseded_by:
        yield _Edge(note.ref, winner, "superseded")
    yield from (_Edge(note.ref, fact, "source") for fact in note.facts)
    cited = "digest" if note.kind == "digest" else "source"
    yield from (_Edge(support.episode, note.ref, cited) for support in note.supports)
    for link in sorted(note.links, key=lambda link: (not link.in_thread, -link.weight)):
        kind = _INBOUND.get(link.kind, link.kind)
        forward = kind == link.kind if kind in _INBOUND.values() else note.key < link.to.key
        source, target = (note.ref, link.to) if forward else (link.to, note.ref)
        yield _Edge(source, target, "thread" if link.in_thread else kind)
