"""Searching: the notes that resemble a query, those around them, and how closely each matches.

Each function that reads is a generator, which yields when it needs its questions answered. Several
of them run in lockstep, so that their questions go to a server in one request.
"""

import heapq
import string
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, TypeVar

from ..model import clock, filters
from ..model.record import Link, Namespace, Record
from ..storage import marks
from ..storage.backend import Between, Listing, Order, Search, Vectors, Where
from ..storage.embedding import Matrix
from ..storage.marks import required_marks
from ..storage.reader import NOTE_KINDS, Passages, Reader, point_id
from ..text import english, terms
from ..text.words import is_small_talk
from . import tuning
from .query import Query, read_query, written_as_names
from .result import Reason

T = TypeVar("T")
Scores = dict[str, float]  # By point id.
Reading = Generator[None, None, T]

_LONGEST_OFFSET = 24 * 60 * clock.MINUTE
_FIGURES = (string.digits + string.punctuation).encode()
_TIME_WORDS = frozenset(word.encode() for word in english.TIME_WORDS)
# Hashes of the names that proved to be speakers'. They are only a guess, which saves a request.
_likely_speakers: set[int] = set()


@dataclass(slots=True)
class Candidate:
    """A note on its way through recall, with what each stage has learned about it."""

    record: Record
    score: float = 0.0  # Its odds of being needed, against those of the best note.
    reason: Reason = "matched"
    via: str | None = None
    lean: float = 0.0  # How likely it is that its reply or its calls are what is needed.
    closeness: float = 0.0  # Of its message to the query, as `Embedder.query_closeness` gives it.
    reply_closeness: float = 0.0
    keywords: float = 0.0  # Its share of the best BM25 score.
    about_oneself: float = 0.0  # See `Landmarks`.
    exact: bool = False  # It holds an identifier of the query.
    asked_for: bool = False  # The query asks for it by its time, whatever it says.
    is_routine: bool = False  # It stands for many notes that read alike.
    passages: Passages | None = None
    # Each of the rest is a share of the best match.
    match: float = 0.0
    reply_match: float = 0.0
    flow: float = 0.0  # From a match nearby in its thread.
    answers: float = 0.0  # From a match that it answers or retries.
    linked: float = 0.0  # From a match that an LLM linked it to.

    @property
    def best_match(self) -> float:
        """A reply touches on many things, so it matches by chance more often."""
        return max(self.match, tuning.TURN_FLOW * self.reply_match)


@dataclass(slots=True)
class Found:
    """What the searches of one namespace have brought."""

    candidates: dict[str, Candidate]  # By point id.
    threads: dict[str, list[Record]] = field(default_factory=dict)  # With digests, by thread id.


@dataclass(frozen=True, slots=True)
class Hidden:
    """The notes to leave out, and about how many of them a search will meet."""

    test: Callable[[Record], bool] = lambda note: False
    count: int = 0


class Batch:
    """Collects questions for the store, sends them together, and keeps the records that came."""

    def __init__(self, reader: Reader, hidden: Hidden) -> None:
        self.reader, self.hidden = reader, hidden
        self.records: dict[str, Record] = {}  # Tombstones and expired records are among them.
        self.vectors: dict[str, Vectors] = {}
        self.has_sure_match = False  # The first request showed it, so some reads can be spared.
        self._asked: list[tuple[Search | Listing, Scores]] = []

    def ask(self, question: Search | Listing) -> Scores:
        """Return the answer, which is empty until the batch has been sent."""
        self._asked.append((question, {}))
        return self._asked[-1][1]

    def send(self) -> None:
        asked, self._asked = self._asked, []
        fetched = self.reader.fetch([question for question, _ in asked])
        for (_, answer), scores in zip(asked, fetched.scores, strict=True):
            answer.update(scores)
        self.records |= fetched.records
        self.vectors |= fetched.vectors

    def run(self, reading: Reading[T]) -> T:
        while True:
            try:
                next(reading)
            except StopIteration as end:
                result: T = end.value
                return result
            self.send()

    def notes(self, ids: Iterable[str]) -> dict[str, Record]:
        """Return the notes among these that are live and not hidden."""
        now, get, is_hidden = clock.now(), self.records.get, self.hidden.test
        return {
            id_: note
            for id_ in ids
            if (note := get(id_)) and note.is_note and note.is_live(now) and not is_hidden(note)
        }


def lockstep(*readings: Reading[Any]) -> Reading[list[Any]]:
    results: list[Any] = [None] * len(readings)
    running = dict(enumerate(readings))
    while True:
        for place, reading in list(running.items()):
            try:
                next(reading)
            except StopIteration as end:
                results[place] = end.value
                del running[place]
        if not running:
            return results
        yield


def narrowed(namespace: Namespace, wanted: Mapping[str, Any] | None) -> Where:
    """Return the part of a namespace outside which no note passes the filter."""
    if not wanted:
        return Where(namespace)
    return Where(namespace, marks=required_marks(wanted), times=tuple(_spans(wanted.get("at"))))


def _spans(condition: object) -> Iterator[Between]:
    bounds = condition if isinstance(condition, Mapping) else {"$eq": condition}
    for name, bound in bounds.items():
        if isinstance(moment := filters.as_time(bound), datetime):
            # A bound without a zone is compared with each note's local time.
            slack = 0 if moment.tzinfo else _LONGEST_OFFSET
            if name in ("$eq", "$gt", "$gte"):
                yield Between("at", low=clock.to_micros(moment) - slack)
            if name in ("$eq", "$lt", "$lte"):
                yield Between("at", high=clock.to_micros(moment) + slack)


def shape(note: Record) -> object:
    """What near-copies share: their words, apart from figures and the names of days and months."""
    said = frozenset(_without_figures(note.text).split()) - _TIME_WORDS
    reply = note.reply or ""
    if len(said) > tuning.MAX_COPIES or not (note.steps or len(reply) > tuning.LINE // 4):
        return note.kind, note.speaker, said
    # "Yes, please" says nothing of what the turn was about.
    return note.speaker, said, _without_figures(reply), note.steps


def _without_figures(text: str) -> bytes:
    return text.lower().encode(errors="replace").translate(None, _FIGURES)


def find(
    batch: Batch,
    scopes: Sequence[Where],
    text: str,
    now: datetime,
    *,
    recent: Sequence[str] = (),
    pool: int = tuning.MAX_POOL,
    vector: Matrix | None = None,
) -> Reading[tuple[Query, list[Found]]]:
    """Read the query and search each scope, as a rule in two requests."""
    place = tuple((where.namespace, where.prefix) for where in scopes)
    probes = {
        name: [
            batch.ask(Search("terms", terms.speaker_terms([name]), where, 1, False, False))
            for where in scopes
        ]
        for name in written_as_names(text, recent)
    }
    guess = None
    names = {name for name in probes if hash((place, name)) in _likely_speakers}
    while names != guess:
        query = read_query(
            batch.reader.embedder, text, now, names=names, recent=recent, vector=vector
        )
        # Shared notes are not about the user.
        searched = scopes[:1] if query.overview else scopes
        searches = [_Searches(batch, where, query, pool) for where in searched]
        yield from lockstep(*(each.first() for each in searches))
        guess, names = names, {name for name, answers in probes.items() if any(answers)}
    if len(_likely_speakers) > tuning.DEEP_POOL**2:
        _likely_speakers.clear()
    _likely_speakers.difference_update(hash((place, name)) for name in probes.keys() - names)
    notes = [c.record for each in searches for c in each.found.candidates.values()]
    speakers = set(map(first_name, {note.speaker: note for note in notes}.values()))
    _likely_speakers.update(hash((place, name)) for name in names | speakers)
    if others := _also_named(query, speakers, notes):
        query = replace(query, speakers=query.speakers | others)
    yield from lockstep(*(each.second(query) for each in searches))
    return query, [each.found for each in searches]


def first_name(note: Record) -> str:
    return "".join(terms.name_words(note.speaker or "")[:1])


def _also_named(query: Query, speakers: set[str], notes: list[Record]) -> set[str]:
    """A name without a capital to show it, as "bill", is one unless a note uses it as a word."""
    names = speakers - query.speakers - english.ROLES - {""}
    return {
        name
        for name in names.intersection(terms.name_words(query.text) if names else ())
        if terms.query_terms(name)
        and not any(name.islower() and f" {name}" in note.text for note in notes)
    }


class _Searches:
    """The searches of one scope."""

    def __init__(self, batch: Batch, where: Where, query: Query, pool: int) -> None:
        self._batch, self._where, self._query = batch, where, query
        self._pool = tuning.MAX_POOL if query.broad else pool
        self._zero, self._one = map(batch.reader.embedder.query_closeness, (0.0, 1.0))
        self._scores: dict[str, Scores] = {}
        self._is_tilted = query.landmarks is not None and query.favours_self
        self.found = Found({})

    def first(self) -> Reading[None]:
        """Search ever deeper, until enough of the results are neither hidden nor near-copies."""
        batch, extra = self._batch, min(self._batch.hidden.count, tuning.DEEP_POOL)
        while True:
            self._scores = {name: batch.ask(each) for name, each in self._questions(extra).items()}
            yield
            notes = batch.notes({id_: 0 for scores in self._scores.values() for id_ in scores})
            main = next(filter(None, self._scores.values()), {})
            useful = [notes[id_] for id_ in main if id_ in notes]
            is_varied = extra >= tuning.DEEP_POOL or not is_routine(useful[: 2 * tuning.BEST_FEW])
            if len(main) < self._pool + extra or (2 * len(useful) >= self._pool and is_varied):
                break
            extra = max(tuning.DEEP_POOL, 4 * extra)
        self.found.candidates = {id_: Candidate(note) for id_, note in notes.items()}

    def second(self, query: Query) -> Reading[None]:
        """Read around the best matches, and measure all that was found against the query."""
        batch, where, found = self._batch, self._where, self.found.candidates
        self._query = query
        self._match()
        is_close = any(c.closeness >= tuning.SURE_CLOSENESS for c in found.values())
        batch.has_sure_match |= is_close or bool(query.speakers)
        seeds = [] if query.overview else _best(found, tuning.SEEDS)
        around = dict.fromkeys(self._unread(seeds))
        batch.ask(Listing.of(around))
        threads = self._ask_for_threads(seeds)
        long = [id_ for id_ in seeds[: tuning.BEST_FEW] if _is_long(found[id_].record)]
        batch.ask(Listing.of(long if query.vector is not None else (), vectors=True))
        ids, own = [*found, *around], {}
        if query.vector is not None and not query.overview:
            vector = query.vector.tolist()
            if self._is_tilted:
                self._scores["dense"] = {}
            unmeasured = [id_ for id_ in ids if id_ not in self._scores["dense"]]
            self._scores["measured"] = self._products("dense", vector, unmeasured)
            # Passages outnumber notes, so where keywords found plenty, only those are compared.
            if len(self._scores["passage_terms"]) >= tuning.SIDE_POOL:
                self._scores["passages"] = self._products("passages", vector, ids)
            else:
                search = Search("passages", vector, where, tuning.SIDE_POOL)
                self._scores["passages"] = batch.ask(search)
        if query.landmarks and query.favours_self:
            own = self._products("dense", query.landmarks.about_oneself.direction.tolist(), ids)
        yield
        for id_, note in batch.notes(self._scores.get("passages", {}).keys() - found).items():
            found[id_] = Candidate(note)
        for thread, answers in threads.items():
            notes = batch.notes({id_: 0 for answer in answers for id_ in answer}).values()
            self.found.threads[thread] = [note for note in notes if note.thread_id == thread]
        for id_, note in batch.notes(around).items():
            found.setdefault(id_, Candidate(note))
        self._match()
        middle = query.landmarks.about_oneself.middle if query.landmarks else 0.0
        for id_ in found.keys() & own:
            found[id_].about_oneself = own[id_] - middle
        for id_ in batch.vectors.keys() & long:
            found[id_].passages = batch.reader.passages_of(batch.records[id_], batch.vectors[id_])
        if not query.overview:
            _spread(found)

    def _questions(self, extra: int) -> dict[str, Search | Listing]:
        query, where = self._query, self._where
        deep, shallow = self._pool + extra, tuning.SIDE_POOL + extra
        if query.overview:
            own = query.landmarks.about_oneself.direction if query.landmarks else None
            direction = own.tolist() if own is not None and query.favours_self else []
            return {
                "latest": Listing(replace(where, kinds=NOTE_KINDS), deep, Order("at", True)),
                "own": Search("dense", direction, where, deep),
            }
        vector = tilted = [] if query.vector is None else query.vector.tolist()
        if self._is_tilted and query.vector is not None and query.landmarks:
            tilt = tuning.SEARCH_TILT / (self._one - self._zero)
            tilted = (query.vector + tilt * query.landmarks.about_oneself.direction).tolist()
        exact = terms.exact_terms(query.identifiers)
        questions: dict[str, Search | Listing] = {
            "dense": Search("dense", tilted, where, deep),
            "terms": Search("terms", query.terms, where, deep),
            "passage_terms": Search("passage_terms", query.terms, where, shallow),
            "exact": Search("terms", exact, where, shallow),
            "exact_reply": Search("passage_terms", exact, where, shallow),
        }
        if query.period:
            start, end = map(clock.to_micros, (query.period.start, query.period.end))
            during = replace(where, times=(*where.times, Between("at", start, end)))
            questions["period"] = Search("dense", vector, during, shallow)
        return questions

    def _products(self, name: str, vector: list[float], ids: list[str]) -> Scores:
        """Qdrant works out the products, which is far cheaper than reading the vectors."""
        among = Where(self._where.namespace, self._where.prefix, ids=ids)
        return self._batch.ask(Search(name, vector, among, len(ids), records=False))

    def _unread(self, seeds: list[str]) -> Iterator[str]:
        found = self.found.candidates
        known = {candidate.record.stamp for candidate in found.values()}
        for note in (found[id_].record for id_ in seeds):
            for link in _leading_on(note):
                if link.to.stamp not in known:
                    yield point_id(note.namespace, link.to.key)

    def _ask_for_threads(self, seeds: list[str]) -> dict[str, list[Scores]]:
        """A memory that holds tool calls nearly always has some among the notes that were found."""
        found, best = self.found.candidates, dict[str, Record]()
        for note in (found[id_].record for id_ in seeds):
            if note.thread_id is not None and (note.reply or note.steps or note.kind == "digest"):
                best.setdefault(note.thread_id, note)
        acts = any(candidate.record.steps for candidate in found.values())
        return {
            thread: ask_for_thread(self._batch, note, turns=acts or place == 0)
            for place, (thread, note) in enumerate(list(best.items())[: tuning.BEST_FEW])
        }

    def _match(self) -> None:
        """Work out each candidate's match from the scores that have come so far."""
        query, found = self._query, self.found.candidates
        if query.overview:  # With no subject to match, the newer a note, the better.
            latest = sorted(found.values(), key=lambda c: (-c.record.at, -c.record.created))
            fading = tuning.UNRELATED if self._is_tilted else 1.0  # Who someone is fades slowly.
            for place, candidate in enumerate(latest):
                candidate.match, candidate.asked_for = 1 - fading * place / len(latest), True
            return

        def scores(*names: str) -> Scores:
            merged = (pair for name in names for pair in self._scores.get(name, {}).items())
            return {id_: score for id_, score in merged if id_ in found}

        zero, scale = self._zero, self._one - self._zero
        own, replies = scores("period", "dense", "measured"), scores("passages")
        floor = _floor([zero + scale * cosine for cosine in own.values()], self._pool)
        reply_floor = max(floor, _floor([zero + scale * c for c in replies.values()], self._pool))
        keywords = _shares(scores("terms"), self._pool)
        reply_keywords = _shares(scores("passage_terms"), tuning.SIDE_POOL)
        base, reply_base = max(tuning.UNRELATED, floor), max(2 * tuning.UNRELATED, reply_floor)
        best = 2 * tuning.UNRELATED  # A faint best match must not outweigh a date.
        for id_, c in found.items():
            c.closeness = zero + scale * own[id_] if id_ in own else floor
            c.keywords = keywords.get(id_, 0.0)
            c.match = max(0.0, c.closeness - base) + tuning.KEYWORD_CLOSENESS * c.keywords
            if id_ in replies or id_ in reply_keywords:
                c.reply_closeness = zero + scale * replies[id_] if id_ in replies else 0.0
                c.reply_match = max(0.0, c.reply_closeness - reply_base)
                c.reply_match += tuning.KEYWORD_CLOSENESS * reply_keywords.get(id_, 0.0)
            best = max(best, c.match)
        for c in found.values():
            c.match, c.reply_match = c.match / best, min(c.reply_match / best, 2.0)
            if query.vector is None:  # Its words are all that there is to go by.
                c.closeness = tuning.SURE_CLOSENESS * c.match
        if query.period and query.asks_of_past:  # "What did I say yesterday?" resembles no answer.
            nearness = query.period.nearness([c.record.said_at for c in found.values()])
            for candidate, near in zip(found.values(), nearness, strict=True):
                candidate.asked_for = near == 1
        for id_ in _singled_out(scores("exact")):
            found[id_].exact, found[id_].match = True, (found[id_].match + 1) / 2
        for id_ in _singled_out(scores("exact_reply")):
            found[id_].exact, found[id_].reply_match = True, (found[id_].reply_match + 1) / 2


def ask_for_thread(batch: Batch, note: Record, *, turns: bool = True) -> list[Scores]:
    """Ask for the digest of a note's thread, and for its turns on both sides of the note."""
    thread, namespace = note.thread_id or "", note.namespace
    mark = marks.value("thread_id", thread) or marks.MANY_VALUES
    digests = Where(namespace, kinds=("digest",), marks=((mark, marks.MANY_VALUES),))
    answers = [batch.ask(Listing(digests, tuning.BEST_FEW, Order("created", True)))]
    for span in (Between("created", high=note.created), Between("created", low=note.created)):
        where = Where(namespace, marks=((marks.thread(thread),),), times=(span,))
        order = Order("created", descending=span.low is None)
        answers.append(batch.ask(Listing(where, tuning.THREAD_TURNS * turns, order)))
    return answers


def last_conversation(batch: Batch, where: Where) -> Reading[list[list[Record]]]:
    """Return the notes of the latest thread. If that is a routine, add the thread before it."""
    where, listed = replace(where, kinds=("episode",)), set[str]()

    def latest(limit: int) -> Reading[list[Record]]:
        answer = batch.ask(Listing(where, limit, Order("at", descending=True)))
        yield
        listed.update(answer)
        # A draft is a turn that is still running, such as the one that asks.
        notes = (n for n in batch.notes(answer).values() if not (n.job and n.job.stage == "draft"))
        turns = (n for n in notes if n.thread_id is not None and not is_small_talk(n.text))
        return sorted(turns, key=lambda note: (-note.at, -note.created))

    turns = yield from latest(2 * tuning.MAX_COPIES)
    if batch.has_sure_match or (not turns and len(listed) < 2 * tuning.MAX_COPIES):
        return []
    if turns and sum(shape(turn) == shape(turns[0]) for turn in turns) <= tuning.MAX_COPIES:
        answers = ask_for_thread(batch, turns[0])
        yield
        notes = batch.notes({id_: 0 for answer in answers for id_ in answer}).values()
        return [[note for note in notes if note.thread_id == turns[0].thread_id]]
    turns = yield from latest(tuning.DEEP_POOL if turns else tuning.THREAD_TURNS)
    copies = Counter(map(shape, turns))
    rare = [turn for turn in turns if copies[shape(turn)] <= tuning.MAX_COPIES]
    routine = [turn for turn in turns[:1] if turn not in rare]
    return [[turn for turn in rare if turn.thread_id == rare[0].thread_id], routine]


def is_routine(notes: Sequence[Record]) -> bool:
    return 2 * len(set(map(shape, notes))) < len(notes)


def _is_long(note: Record) -> bool:
    return note.deep and max(len(note.text), len(note.reply or "")) > tuning.WIDTHS[-1]


def _best(found: dict[str, Candidate], count: int) -> list[str]:
    matches = [(match, c.record.created, i) for i, c in found.items() if (match := c.best_match)]
    return [id_ for _, _, id_ in heapq.nlargest(count, matches)]


def _floor(scores: list[float], pool: int) -> float:
    """What a note just outside the pool scores."""
    ranked = sorted(scores, reverse=True)
    return min(ranked[pool - 1], tuning.MAX_FLOOR * ranked[0]) if len(ranked) >= pool else 0.0


def _shares(scores: Scores, pool: int) -> Scores:
    """BM25 scores on a scale from a note just outside the pool (0) to the best (1)."""
    best, floor = max(scores.values(), default=0.0), max(0.0, _floor([*scores.values()], pool))
    return {i: (score - floor) / (best - floor) for i, score in scores.items() if score > floor}


def _singled_out(scores: Scores) -> list[str]:
    """The notes with the query's rarest identifiers. One that fills the pool is just a word."""
    best = max(scores.values(), default=0.0)
    rarest = [id_ for id_, score in scores.items() if score > best / 2]
    return rarest if len(rarest) < tuning.SIDE_POOL else []


def _leading_on(note: Record) -> list[Link]:
    """The search has already found what a "similar" link would lead to."""
    return [link for link in note.links if link.kind != "similar"]


def _spread(found: dict[str, Candidate]) -> None:
    """Pass the best matches' scores along links, and two steps along their threads."""
    by_stamp = {candidate.record.stamp: candidate for candidate in found.values()}
    for seed in (found[id_] for id_ in _best(found, tuning.SEEDS)):
        for link in _leading_on(seed.record):
            if (near := by_stamp.get(link.to.stamp)) is None:
                continue
            if not link.in_thread:
                _follow_link(seed, near)
            elif flow := _follow_thread(seed.record, link, near, seed.best_match):
                if link.kind == "next" and _is_unfinished(seed.record):
                    near.answers = max(near.answers, seed.best_match)
                for onward in near.record.links:
                    if onward.kind == link.kind and (far := by_stamp.get(onward.to.stamp)):
                        _follow_thread(near.record, onward, far, flow)


def _follow_link(seed: Candidate, candidate: Candidate) -> None:
    if seed.best_match > candidate.linked:
        candidate.linked = seed.best_match
        if not candidate.best_match and not candidate.flow:
            candidate.reason, candidate.via = "linked", seed.record.key


def _follow_thread(source: Record, link: Link, candidate: Candidate, strength: float) -> float:
    earlier = source if link.kind == "next" else candidate.record
    leans = earlier.reply is None or _is_unfinished(earlier)
    if not (leans or candidate.match):
        return 0.0
    flow = strength * (tuning.MESSAGE_FLOW if leans else tuning.TURN_FLOW)
    if flow > candidate.flow:
        candidate.flow = flow
        if flow > candidate.best_match:
            candidate.reason, candidate.via = "linked", source.key
    return flow


def _is_unfinished(note: Record) -> bool:
    """Whether the turn failed or asked a question, so that the next turn continues it."""
    if note.steps and any(step.failed for step in note.steps):
        return True
    # A long reply is an answer, even if it ends by offering more.
    ending = note.reply or note.text[-tuning.PASSAGE :]
    return len(ending) <= tuning.PASSAGE and ("?" in ending or "？" in ending)
