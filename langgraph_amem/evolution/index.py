"""The work that needs no LLM: keywords, searches and links. Every step can be replayed."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from ..facts.corrections import contest
from ..model import clock
from ..model.record import Descriptors, Edit, Link, LinkKind, Record, Ref
from ..provenance.erasure import Eraser
from ..provenance.revisions import with_edit, with_link
from ..provenance.walls import Walls, companions
from ..storage import marks
from ..storage.backend import Between, Order, Search, Where
from ..storage.records import Records
from ..storage.workspace import Workspace
from ..text.terms import query_terms
from ..text.words import clip, is_small_talk, stems, words
from . import tuning

SIMILAR_LINKS = 3
LINK_CLOSENESS = 0.3
COMPARED_NOTES = 4_000  # A folder compares a vector with each note, so its cost must end somewhere.
_OPPOSITES: dict[LinkKind, LinkKind] = {
    "previous": "next",
    "updates": "updated_by",
    "continues": "continued_by",
}
_REVERSE = _OPPOSITES | {back: forth for forth, back in _OPPOSITES.items()}
_KEYWORD_SOURCE_CHARS = 4_000


def index_notes(
    records: Records, eraser: Eraser, notes: Sequence[Record], consults: Callable[[Record], bool]
) -> None:
    """Give notes of one namespace their keywords, passages and first links.

    If a note `consults` an LLM, that will choose its links, so it gets none by similarity.
    """
    namespace, workspace = notes[0].namespace, Workspace(records)
    deepenings = [(note.ref, _deepened) for note in notes]
    unaided = {note.ref for note in notes if not (consults(note) or note.supports)}
    reach = horizon(records, notes[0]) if unaided else ()
    if unaided:  # A search finds only what is stored.
        records.update_many(namespace, deepenings)
    else:
        workspace.prepare([edit(note) for note, (_, edit) in zip(notes, deepenings, strict=True)])

    def index(view: Records) -> set[Ref]:
        involved: set[Ref] = set()
        deepened = view.follow(namespace, (note.ref for note in notes))
        if not unaided:
            view.update_many(namespace, deepenings)
        # For a note that was erased, no job would be left to mend a crash in these steps.
        for note in filter(None, (deepened.get(note.ref) for note in notes)):
            involved |= _contest_stated(view, note)
            links = thread_links(view, note)
            links += similarity_links(view, note, reach) if note.ref in unaided else []
            involved.update(connect(view, note, links))
            involved.update(ref for each in note.supports for ref in (each.episode, *each.context))
        return involved

    with eraser.gate.hold(namespace):
        involved = workspace.run(index)
        eraser.recheck(namespace, involved - workspace.commit())


def _deepened(note: Record) -> Record:
    """The keywords are those of the stored text, which an erasure may have changed just now."""
    edit = Edit("indexed", clock.now(), descriptors=Descriptors(keywords(note.text)))
    # The write marks it as unembedded again if it cannot make every vector.
    return with_edit(replace(note, deep=True, unembedded=False), edit)


def settle_stated(records: Records, eraser: Eraser, fact: Record) -> None:
    eraser.recheck(fact.namespace, _contest_stated(records, fact))


def _contest_stated(records: Records, fact: Record) -> set[Ref]:
    """Apply `remember(supersedes=...)`, or a user's edit, which overrules even a stated fact."""
    if not (fact.job and fact.job.supersedes):
        return set()
    return contest(records, fact, fact.job.supersedes, fact.ref, wins=fact.by_user)


def link_by_similarity(records: Records, eraser: Eraser, note: Record) -> None:
    """Link a note for which no LLM could be had."""
    with eraser.gate.hold(note.namespace):
        links = similarity_links(records, note, horizon(records, note))
        eraser.recheck(note.namespace, connect(records, note, links))


def keywords(text: str) -> tuple[str, ...]:
    """The most frequent content words. Ties go to the longest, which tend to be the rarest."""
    counts = Counter(words(clip(text, _KEYWORD_SOURCE_CHARS)))
    content = [w for w in counts if len(w) > 1 and stems(w) and not is_small_talk(w)]
    content.sort(key=lambda word: (-counts[word], -len(word)))
    return tuple(word[: tuning.MAX_TERM_CHARS] for word in content[: tuning.MAX_KEYWORDS])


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
