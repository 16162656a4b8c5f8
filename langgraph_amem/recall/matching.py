"""Searching: the notes that resemble a query, and how closely."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

from .. import clock
from ..record import Record
from ..storage.backend import Between, Search, Where
from ..storage.records import Records
from ..text.terms import exact_terms
from . import tuning
from .query import Query
from .result import Reason

Scores = dict[str, float]


@dataclass(slots=True)
class Candidate:
    record: Record
    score: float = 0.0  # its odds of being needed, against the best note's
    reason: Reason = "matched"
    via: str | None = None
    closeness: float = 0.0
    exact: bool = False  # it holds an identifier of the query
    # Each of these is a share of the best match.
    match: float = 0.0
    reply_match: float = 0.0
    flow: float = 0.0  # from a match nearby in its thread
    answers: float = 0.0  # from a match that it answers or retries
    linked: float = 0.0  # from a match that links to it


@dataclass(frozen=True, slots=True)
class Hidden:
    """Notes to leave out, and about how many they are."""

    test: Callable[[Record], bool] = lambda note: False
    count: int = 0


def find(records: Records, where: Where, query: Query, hidden: Hidden) -> dict[str, Candidate]:
    """Candidates by point id."""
    results = _search(records, where, query, min(hidden.count, tuning.MAX_HIDDEN))
    notes = records.read({id_ for scores in results.values() for id_ in scores})
    found = {i: Candidate(note) for i, note in notes.items() if note.is_note}
    found = {i: candidate for i, candidate in found.items() if not hidden.test(candidate.record)}

    def pool(name: str) -> Scores:
        return {i: score for i, score in results.get(name, {}).items() if i in found}

    def close(name: str) -> Scores:
        return {i: records.embedder.closeness(cosine) for i, cosine in pool(name).items()}

    own, replies = close("dense") | close("period"), close("passages")
    floor = max(tuning.UNRELATED, _floor(close("dense")))
    own_words, reply_words = _shares(pool("terms")), _shares(pool("passage_terms"))
    for id_, candidate in found.items():
        said = _match(own.get(id_, 0.0) - floor, own_words.get(id_, 0.0))
        candidate.reply_match = _match(replies.get(id_, 0.0) - floor, reply_words.get(id_, 0.0))
        candidate.match = max(said, tuning.REPLY_WEIGHT * candidate.reply_match)
        candidate.closeness = max(own.get(id_, 0.0), replies.get(id_, 0.0))
    for id_ in pool("exact") | pool("exact_reply"):
        found[id_].exact = True
    best = max((candidate.match for candidate in found.values()), default=0.0) or 1.0
    for candidate in found.values():
        candidate.match = 1.0 if candidate.exact else candidate.match / best
        candidate.reply_match /= best
    return found


def _search(records: Records, where: Where, query: Query, extra: int) -> dict[str, Scores]:
    deep, shallow = tuning.POOL + extra, tuning.SIDE_POOL + extra
    exact = exact_terms(query.identifiers)
    searches = {
        "dense": Search("dense", query.vector, where, deep),
        "terms": Search("terms", query.terms, where, deep),
        "passage_terms": Search("passage_terms", query.terms, where, shallow),
        "exact": Search("terms", exact, where, shallow),
        "exact_reply": Search("passage_terms", exact, where, shallow),
    }
    if query.period:
        span = Between("at", clock.to_micros(query.period.start), clock.to_micros(query.period.end))
        during = dataclasses.replace(where, times=(*where.times, span))
        searches["period"] = Search("dense", query.vector, during, shallow)
    searches = {name: search for name, search in searches.items() if search.query}
    results = dict(zip(searches, records.backend.search(list(searches.values())), strict=True))
    # Passages outnumber notes, so where keywords found plenty, only what was found is compared.
    if len(results.get("passage_terms", ())) == shallow:
        where = dataclasses.replace(where, ids=list({i for ids in results.values() for i in ids}))
    [passages] = records.backend.search([Search("passages", query.vector, where, shallow)])
    return results | {"passages": passages}


def _floor(scores: Scores) -> float:
    """What a note just outside a full pool would score."""
    if len(scores) < tuning.POOL:
        return 0.0
    ranked = sorted(scores.values(), reverse=True)
    return min(ranked[tuning.POOL - 1], tuning.MAX_FLOOR * ranked[0])


def _shares(scores: Scores) -> Scores:
    floor = _floor(scores)
    span = max(scores.values(), default=0.0) - floor
    return {i: max(0.0, score - floor) / span for i, score in scores.items()} if span > 0 else {}


def _match(closeness: float, keyword_share: float) -> float:
    return max(0.0, closeness) + tuning.KEYWORD_WEIGHT * keyword_share
