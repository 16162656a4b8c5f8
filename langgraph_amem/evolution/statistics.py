"""Keywords and links that need no LLM."""

from collections import Counter

from ..record import Link, Record
from ..storage import marks
from ..storage.backend import Between, Order, Search, Where
from ..storage.records import Records
from ..text.words import clip, is_small_talk, stems, words
from . import tuning

SIMILAR_LINKS = 3
LINK_CLOSENESS = 0.3
_KEYWORD_SOURCE_CHARS = 4_000


def keywords(text: str) -> tuple[str, ...]:
    """The most frequent content words; among equals the longest, which tend to be the rarest."""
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
        found = records.first(where, Order("created", descending=before))
        return [Link(other.ref, "previous" if before else "next", 1.0) for other in found]

    links = adjacent(Between("created", high=note.created - 1), before=True)
    if note.updated != note.created:  # rewritten, so the next turn's link to it was cleared
        links += adjacent(Between("created", low=note.created + 1), before=False)
    return links


def nearest(records: Records, note: Record, where: Where, limit: int) -> list[tuple[Record, float]]:
    """Other notes with their closeness to this one, closest first."""
    vectors = records.dense_vectors(note)
    if not vectors:
        return []
    [cosines] = records.backend.search([Search("dense", vectors[0], where, limit)])
    found = records.read(cosines)
    return [
        (found[id_], records.embedder.closeness(cosine))
        for id_, cosine in cosines.items()
        if id_ in found and found[id_].is_note and found[id_].key != note.key
    ]


def older_than(note: Record) -> Where:
    return Where(note.namespace, times=(Between("created", high=note.created - 1),))


def similarity_links(records: Records, note: Record) -> list[Link]:
    if is_small_talk(note.text) or note.supports:
        return []
    return [
        Link(other.ref, "similar", round(min(closeness, 1.0), 3))
        for other, closeness in nearest(records, note, older_than(note), 2 * SIMILAR_LINKS)
        if closeness >= LINK_CLOSENESS and not other.supports
    ][:SIMILAR_LINKS]
