"""Link: finding the notes that belong with a new one, and joining them both ways."""

import dataclasses
import functools
from collections.abc import Sequence

from ..model.record import Link, LinkKind, Record, Ref
from ..provenance.revisions import with_link
from ..provenance.walls import Walls, companions
from ..storage import marks
from ..storage.backend import Between, Order, Search, Where
from ..storage.records import Records
from ..text.terms import query_terms
from ..text.words import clip, is_small_talk
from . import tuning

SIMILAR_LINKS = 3
LINK_CLOSENESS = 0.3
COMPARED_NOTES = 4_000  # A folder compares a vector with each note, so its cost must end somewhere.
_PROPOSED_KINDS: dict[str, LinkKind] = {kind: kind for kind in ("updates", "continues", "same")}
_OPPOSITES: dict[LinkKind, LinkKind] = {
    "previous": "next",
    "updates": "updated_by",
    "continues": "continued_by",
}
_REVERSE = _OPPOSITES | {back: forth for forth, back in _OPPOSITES.items()}


def proposed_link(other: Record, kind: str) -> Link:
    """The link that the LLM asked for. One to an inferred fact leads to where it was first said."""
    to = other.supports[0].episode if other.supports else other.ref
    return Link(to, _PROPOSED_KINDS.get(kind, "related"), 1.0)


def thread_links(records: Records, note: Record) -> list[Link]:
    if note.thread_id is None or note.kind != "episode":
        return []

    def adjacent(span: Between, *, before: bool) -> list[Link]:
        mark = marks.thread(note.thread_id or "")
        where = Where(note.namespace, marks=((mark,),), times=(span,))
        order = Order("created", descending=before)
        found = records.first(where, order)
        if found and not companions(records, note, found):
            found = companions(records, note, records.first(where, order, tuning.STRETCH_NOTES))[:1]
        return [Link(other.ref, "previous" if before else "next", 1.0) for other in found]

    links = adjacent(Between("created", high=note.created - 1), before=True)
    if note.updated != note.created:  # It was rewritten, which cleared the next turn's link.
        links += adjacent(Between("created", low=note.created + 1), before=False)
    return links


def nearest(records: Records, note: Record, where: Where, limit: int) -> list[tuple[Record, float]]:
    """Other notes with their closeness to this one, closest first."""
    vectors = records.dense_vectors(note)
    if not vectors:
        return []
    return [
        (other, records.embedder.closeness(cosine))
        for other, cosine in records.search(Search("dense", vectors[0], where, limit))
        if other.is_note and other.key != note.key
    ]


def sharing_words(records: Records, note: Record, where: Where, limit: int) -> list[Record]:
    """The notes that share this one's rarest words, such as the name of a person or a thing."""
    terms = query_terms(clip(note.text, tuning.QUERY_CHARS))
    found = records.search(Search("terms", terms, where, limit))
    return [other for other, _ in sorted(found, key=lambda pair: (-pair[1], pair[0].created))]


def older_than(note: Record, *kinds: str) -> Where:
    return Where(note.namespace, kinds=kinds, times=(Between("created", high=note.created - 1),))


def horizon(records: Records, note: Record) -> tuple[Between, ...]:
    """How far back this note and later ones are compared by meaning. Keywords reach further."""
    older = older_than(note)
    return records.backend.within_reach(older, COMPARED_NOTES).times[len(older.times) :]


def since(where: Where, horizon: tuple[Between, ...]) -> Where:
    return dataclasses.replace(where, times=(*where.times, *horizon))


def similarity_links(records: Records, note: Record, horizon: tuple[Between, ...]) -> list[Link]:
    if is_small_talk(note.text) or note.supports:
        return []
    where, limit = Walls().places(note, since(older_than(note), horizon), 2 * SIMILAR_LINKS)[0]
    found = nearest(records, note, where, limit)
    close = {other.ref: closeness for other, closeness in found if closeness >= LINK_CLOSENESS}
    said = [other for other, _ in found if other.ref in close and not other.supports]
    return [
        Link(other.ref, "similar", round(min(close[other.ref], 1.0), 3))
        for other in companions(records, note, said)[:SIMILAR_LINKS]
    ]


def connect(records: Records, note: Record, links: Sequence[Link]) -> list[Ref]:
    """Link both ways. The other notes are written first, and this one then links back to them."""
    offers = {
        link.to: functools.partial(with_link, link=_back(link, note), capped=True)
        for link in reversed(links)
    }
    records.update_many(note.namespace, list(offers.items()))
    inbound = [
        _back(link, other)
        for other in records.mentioning(note.namespace, note.stamp)
        for link in other.links
        if link.to == note.ref
    ]
    inbound.sort(key=lambda link: (-link.weight, link.kind))
    if inbound:
        records.update(
            note.namespace, note.ref, lambda old: functools.reduce(with_link, inbound, old)
        )
    return [note.ref, *offers, *(link.to for link in inbound)]


def _back(link: Link, owner: Record) -> Link:
    return Link(owner.ref, _REVERSE.get(link.kind, link.kind), link.weight)
