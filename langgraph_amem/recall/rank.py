"""Each note's odds of being needed, how likely the query is to need any, and the reranker."""

import dataclasses
import heapq
import logging
import math
import weakref
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from langchain_core.documents import BaseDocumentCompressor, Document

from ..calls import Breaker, remaining
from ..model.record import Record
from ..storage.backend import Where
from ..storage.reader import Reader
from ..text import english
from ..text.words import is_small_talk, words
from . import tuning
from .query import Query, mentions_time
from .result import Reason
from .search import Batch, Candidate, Found, Hidden, find, first_name

Signals = dict[str, Sequence[float]]  # For each signal, its value for each candidate.
_OUTCOMES = {None: 0, "worked": 1, "approved": 1, "failed": -1, "rejected": -1}

if TYPE_CHECKING:
    from fastembed.rerank.cross_encoder import TextCrossEncoder

Reranker: TypeAlias = "BaseDocumentCompressor | TextCrossEncoder"

_log = logging.getLogger("langgraph_amem")
_breakers: dict[int, Breaker] = {}  # By the reranker's id, as a compressor cannot be hashed.


def rank(reader: Reader, where: Where, text: str, vector: list[float] | None) -> list[Candidate]:
    """Return the notes under `where` that a search reaches, best first. It never abstains."""
    known = None if vector is None else np.array(vector, np.float32)
    batch = Batch(reader, Hidden())
    query, [found] = batch.run(find(batch, [where], text, datetime.now(UTC), vector=known))
    return ranked(list(found.candidates.values()), query)


def best_first(candidates: list[Candidate]) -> list[Candidate]:
    return sorted(candidates, key=lambda c: (-c.score, -c.record.at, -c.record.created))


def ranked(candidates: list[Candidate], query: Query) -> list[Candidate]:
    if not candidates:
        return []
    values = signals(candidates, query)
    log_odds = np.array([tuning.RANKING[name] for name in values]) @ np.array([*values.values()])
    log_odds += [
        tuning.IDENTIFIER_WEIGHT * c.exact
        + tuning.HINT_WEIGHT * (c.linked + _OUTCOMES[c.record.outcome])
        for c in candidates
    ]
    for candidate, odds in zip(candidates, np.exp(log_odds - log_odds.max()).tolist(), strict=True):
        candidate.score = odds
        note = candidate.record
        is_of_user = query.overview and query.favours_self
        if not is_of_user and (_is_close(candidate) if note.steps else note.reply):
            lean = _likelihood(tuning.LEAN, lean_signals(candidate, query))
            # A reply is dear, so doubt counts against it, and it means little without its message.
            candidate.lean = min(lean * min(1.0, 2 * lean), tuning.SURE)
    return best_first(candidates)


def signals(candidates: list[Candidate], query: Query) -> Signals:
    """Return what `tuning.RANKING` weighs. A signal that this query cannot use is left out."""
    notes = [candidate.record for candidate in candidates]
    openings = [note.text[: tuning.MAX_QUERY_CHARS] for note in notes]
    closest = max(2 * tuning.UNRELATED, *(candidate.closeness for candidate in candidates))
    # The weaker the best match, the less a match says, and the more the other signals decide.
    is_sure = query.overview or any(c.exact for c in candidates)
    strength = max(closest, tuning.SURE_CLOSENESS) if is_sure else closest
    lengths = np.log([len(each) + 10 for each in openings]).tolist()
    values: Signals = {
        "closeness": [c.closeness / closest for c in candidates],
        "reach": [strength * max(c.match, c.flow) for c in candidates],
        "keywords": [c.keywords for c in candidates],
        "answer": [c.answers for c in candidates],
        "question": [note.text.rstrip().endswith(("?", "？")) for note in notes],
    }
    if any(c.reply_match for c in candidates):
        best = max(c.match for c in candidates)
        values["reply"] = [c.reply_closeness * c.reply_match for c in candidates]
        values["reply leads"] = [max(0.0, c.reply_match - best) for c in candidates]
        values["reply echoes"] = [c.match * c.reply_match for c in candidates]
        if not query.asks_of_reply:  # "Another example, please" tells nothing of the user.
            values["only asks"] = [
                len(note.text) < tuning.LINE < len(note.reply or "") and "?" in note.text
                for note in notes
            ]
        values["quoted"] = _quoted(candidates, query)
        if query.asks_of_reply:
            values["reply asked"] = [c.reply_match + c.match for c in candidates]
    if query.broad:
        values["broad"] = values["reach"]
    if query.period:
        values["period"] = query.period.nearness([note.said_at for note in notes])
    if query.asks_when:
        values["says when"] = [mentions_time(opening) for opening in openings]
    if query.speakers:
        values["thread"] = _best_in_thread(candidates)
        speakers = {note.speaker: note for note in notes}
        named = {name for name, note in speakers.items() if first_name(note) in query.speakers}
        values["speaker"] = [note.speaker in named for note in notes]
        values["length"] = lengths
        values["names something"] = [english.NAME.search(each) is not None for each in openings]
    elif not query.broad:  # A long message holds some of the query's words by chance.
        values["wordy"] = [strength * max(length, math.log(tuning.LINE)) for length in lengths]
    if query.favours_self and not query.asks_of_reply:
        own = (min(c.about_oneself, tuning.CLEARLY_OWN) for c in candidates)
        weight = 2.0 if query.overview else 1 - strength  # An overview has nothing else to go by.
        values["about oneself"] = [weight * each for each in own]
        # A fact is about its user even when it is worded in the third person.
        values["first person"] = [
            note.kind != "episode" or english.FIRST_PERSON.search(opening) is not None
            for note, opening in zip(notes, openings, strict=True)
        ]
    return values


def _quoted(candidates: list[Candidate], query: Query) -> list[float]:
    """The share of the query's word triples that each of the best matches holds."""

    def triples(text: str) -> set[tuple[str, ...]]:
        said = words(text[: tuning.MAX_QUERY_CHARS])
        return set(zip(said, said[1:], said[2:], strict=False))

    asked = triples(query.text)
    least = heapq.nlargest(tuning.BEST_FEW, (c.match for c in candidates))[-1]
    return [
        len(asked & triples(c.record.text)) / (len(asked) + 1) if c.match >= least > 0 else 0.0
        for c in candidates
    ]


def _best_in_thread(candidates: list[Candidate]) -> list[float]:
    threads = [c.record.thread_id or c.record.stamp for c in candidates]
    best: dict[str, float] = {}
    for thread, candidate in zip(threads, candidates, strict=True):
        if candidate.match >= best.get(thread, 0.0):
            best[thread] = candidate.match
    return [best[thread] for thread in threads]


def lean_signals(candidate: Candidate, query: Query) -> dict[str, float]:
    """Return what `tuning.LEAN` weighs."""
    return {
        "constant": 1.0,
        "asks of reply": query.asks_of_reply,
        "reply leads": max(0.0, candidate.reply_match - candidate.match),
        "closeness": max(tuning.SURE_CLOSENESS, candidate.closeness),
    }


def with_threads(worthy: list[Candidate], found: Found, query: Query) -> list[Candidate]:
    """Pass each thread's odds on to its digest and, if the agent acted, to its opening and ending.

    The turn that resembles a query usually states a problem, and what was done comes at the end.
    """
    by_stamp = {candidate.record.stamp: candidate for candidate in worthy}
    for thread, notes in found.threads.items():
        own = [c for c in worthy if c.record.thread_id == thread and c.record.kind != "fact"]
        if not any(_is_close(candidate) for candidate in own):
            continue
        best = max(own, key=lambda candidate: candidate.score)
        acts, odds = any(note.steps for note in notes), math.sqrt(best.score)
        if not acts:
            notes = [note for note in notes if note.kind == "digest"]
            odds = min(2.0, tuning.DIGEST_SHARE * (sum(c.score for c in own) - best.score))
        told = story(notes, odds, "linked", best.record.key)
        ending = max((c.record.created for c in told if c.record.steps), default=0)
        for candidate in own:  # A price that was quoted on the way may never have been paid.
            if candidate.record.created < ending and not query.asks_of_reply:
                candidate.lean *= candidate.exact or candidate.reply_match > candidate.match
        for c in own if acts else ():
            if c.about_oneself < tuning.UNRELATED and c is not best:
                c.score *= tuning.TURN_FLOW**2
        for new in told:
            old = by_stamp.setdefault(new.record.stamp, new)
            old.score, old.lean = max(old.score, new.score), max(old.lean, new.lean)
    return [candidate for candidate in by_stamp.values() if candidate.score]


def story(notes: list[Record], odds: float, reason: Reason, via: str | None) -> list[Candidate]:
    """Share a thread's odds among its digest, its opening and its last turns or last actions."""
    turns = [note for note in notes if note.kind == "episode"]
    turns.sort(key=lambda turn: (turn.at, turn.created))
    turns = [turn for turn in turns if turn.steps or not is_small_talk(turn.text)]
    last = [turn for turn in turns if turn.steps] or turns
    told = {
        note.stamp: Candidate(note, odds * tuning.TURN_FLOW, reason, via)
        for note in (*turns[:1], *(note for note in notes if note.kind == "digest"))
    }
    for place, turn in enumerate(last[: -tuning.LAST_TURNS - 1 : -1]):
        share = tuning.TURN_FLOW ** min(place, 1 if turn is turns[0] else place)
        lean = tuning.ACTION_LEAN if turn.steps else 0.5
        told[turn.stamp] = Candidate(turn, odds * share, reason, via, lean)
    return list(told.values())


def spread_over_time(candidates: list[Candidate]) -> list[Candidate]:
    """A note adds less for each better one from the same part of the whole period."""
    times = [c.record.at for c in candidates]
    start, span = min(times, default=0), max(times, default=0) - min(times, default=0) + 1
    better: Counter[int] = Counter()
    for candidate in candidates:
        part = (candidate.record.at - start) * tuning.BEST_FEW // span
        candidate.score /= 1 + tuning.CROWDING * better[part]
        better[part] += 1
    return best_first(candidates)


def _is_close(c: Candidate) -> bool:
    """Whether it is about the query's subject, and not only the best of a poor lot."""
    closeness = max(c.closeness, c.reply_closeness) + tuning.KEYWORD_CLOSENESS / 2 * c.keywords
    return c.exact or c.asked_for or closeness >= tuning.CLOSE


def confidence(candidates: list[Candidate], query: Query) -> float:
    """Return how likely the query is to need these notes, from 0 to 1."""
    if not candidates:
        return 0.0
    if any(c.exact or c.asked_for for c in candidates):
        return 1.0
    if query.vector is None:
        return max(tuning.MIN_CONFIDENCE, _coverage(candidates, query))
    likelihood = _likelihood(tuning.CONFIDENCE, confidence_signals(candidates, query))
    has_subject = query.vagueness < tuning.CLOSE
    if has_subject and likelihood < tuning.SURE <= _coverage(candidates, query):
        return tuning.SURE  # The embedder may not know the language, the name or the jargon.
    if likelihood < tuning.MIN_CONFIDENCE:
        # Among a few notes, a shared word is seldom chance.
        shares_a_word = len(candidates) < tuning.MIN_POOL and any(c.keywords for c in candidates)
        if has_subject and (query.personal or shares_a_word):
            return tuning.MIN_CONFIDENCE
        return (
            tuning.MIN_CONFIDENCE / 2 * (query.personal or shares_a_word or _may_be_foreign(query))
        )
    return likelihood


def confidence_signals(candidates: list[Candidate], query: Query) -> dict[str, float]:
    """Return what `tuning.CONFIDENCE` weighs."""
    landmarks, vector = query.landmarks, query.vector
    depends = landmarks.depends_on_who_asks.place(vector) if landmarks and vector is not None else 0
    return {
        "constant": 1.0,
        "closeness": max(c.closeness for c in candidates),
        "reply closeness": max(tuning.CLOSE, *(c.reply_closeness for c in candidates)),
        "tilted closeness": max(map(_tilted_closeness, candidates)),
        "speaker": bool(query.speakers),
        "asks of the past": query.asks_of_past or query.asks_of_reply,
        "depends on who asks": depends,
        "vagueness": max(tuning.CLOSE, query.vagueness),
    }


def allowance(confidence: float, budget: int) -> int:
    """Return the tokens that matching notes may take. A doubtful query gets room for a few."""
    return max(tuning.MIN_ALLOWANCE, int(min(1.0, confidence / tuning.SURE) ** 2 * budget))


def worth_showing(candidates: list[Candidate]) -> list[Candidate]:
    """Drop the notes that would only fill the budget."""
    # Among a few notes a search returns them all, so being found says nothing.
    are_few = len(candidates) < tuning.MIN_POOL

    def is_worth(c: Candidate) -> bool:
        note = c.record
        if c.exact:
            return True
        is_idle = len(note.text) < tuning.LINE // 2 and is_small_talk(note.text)
        if is_idle and not (c.answers or c.reply_match > c.match or note.steps or note.outcome):
            return False
        if not are_few or c.asked_for or c.keywords or c.reply_match or c.flow or c.linked:
            return True
        if c.match > tuning.UNRELATED:
            return True
        return c.score >= tuning.LIKELY / 4 and _tilted_closeness(c) >= tuning.MIN_CLOSENESS

    return list(filter(is_worth, candidates))


def _likelihood(weights: dict[str, float], values: dict[str, float]) -> float:
    return (1 + math.tanh(sum(weights[name] * value for name, value in values.items()) / 2)) / 2


def _may_be_foreign(query: Query) -> bool:
    """An embedder may not know the language, and then a low closeness proves nothing."""
    said = set(words(query.text))
    lacks_stop_words = len(query.cues) > max(tuning.FOLLOW_UP_WORDS, tuning.SURE * len(said))
    return lacks_stop_words or not all(word.isascii() for word in said)


def _tilted_closeness(candidate: Candidate) -> float:
    return candidate.closeness + tuning.SEARCH_TILT * candidate.about_oneself


def _coverage(candidates: list[Candidate], query: Query) -> float:
    """The largest share of the query's content words in one passage of the best matches."""

    def passages(note: Record) -> list[str]:
        steps = (f"{step.tool} {step.arguments} {step.result}" for step in note.steps)
        reply, width = note.reply or "", tuning.PASSAGE
        parts = (reply[at : at + width] for at in range(0, len(reply), width))
        return [f"{note.text} {note.descriptors.text}", *parts, *steps]

    best = heapq.nlargest(tuning.BEST_FEW, candidates, key=lambda c: c.best_match)
    return max(query.coverage(passage) for c in best for passage in passages(c.record))


def rerank(
    reranker: Reranker, query: str, candidates: list[Candidate], texts: list[str]
) -> list[Candidate]:
    """Reorder the first `len(texts)` candidates.

    Each takes the score of the place that it moves to, as rerankers share no scale. If the
    reranker drops any, those that it never saw go too. If it fails or is too slow, the order
    stays as it was.
    """
    left = remaining()
    seconds = tuning.RERANKER_SECONDS if left is None else left / 2
    try:
        order = _breaker(reranker).call(lambda: _order(reranker, query, texts), seconds)
    except Exception as error:  # Each reranker raises its own errors, and they may quote a note.
        _log.warning(
            "The reranker failed with %s, so recall kept its own order.", type(error).__name__
        )
        return candidates
    moved = [
        dataclasses.replace(candidates[old], score=candidates[new].score)
        for new, old in enumerate(order)
    ]
    return moved + candidates[tuning.RERANKED :] if len(order) == len(texts) else moved


def _breaker(reranker: Reranker) -> Breaker:
    """After a failure, turns skip the reranker until it answers a probe in time."""
    if id(reranker) not in _breakers:
        alive = weakref.ref(reranker)
        weakref.finalize(reranker, _breakers.pop, id(reranker), None)

        def probe() -> object:
            return (each := alive()) is not None and _order(each, "probe", ["probe"])

        _breakers[id(reranker)] = Breaker("reranker", probe, is_outage=lambda error: True)
    return _breakers[id(reranker)]


def _order(reranker: Reranker, query: str, texts: list[str]) -> list[int]:
    if isinstance(reranker, BaseDocumentCompressor):
        documents = [Document(text, metadata={"place": n}) for n, text in enumerate(texts)]
        kept = reranker.compress_documents(documents, query)
        places = (d.metadata["place"] if "place" in d.metadata else _find(d, texts) for d in kept)
        return list(dict.fromkeys(places))
    scores = list(reranker.rerank(query, texts))
    return sorted(range(len(texts)), key=lambda place: -scores[place])


def _find(document: Document, texts: list[str]) -> int:
    if document.page_content not in texts:
        raise ValueError("The reranker must keep each document's metadata or its text.")
    return texts.index(document.page_content)
