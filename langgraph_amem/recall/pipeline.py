"""Recall from end to end: read the query, search, rank, correct and pack."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from ..model import clock, filters
from ..model.note import value_of
from ..model.record import Record
from ..storage.reader import Reader
from ..text.words import asks_for_overview
from . import profile, rank, tuning
from .excerpts import Excerpts
from .pack import Packer, Size, shown
from .query import Query, needs_search
from .rank import Reranker, rerank
from .result import Recall, Request
from .search import Batch, Candidate, Found, Hidden, find, last_conversation, lockstep, narrowed
from .truth import Truth, fact_or_episode, is_for_one_subject, read_ahead, standing, without_repeats

__all__ = ["Reranker", "recall"]


@dataclass(slots=True)
class Stages:
    """The notes that were left after each stage, from which `why` tells where one fell out."""

    query: Query | None = None
    confidence: float = 0.0
    found: list[Candidate] = field(default_factory=list)
    worthy: list[Candidate] = field(default_factory=list)
    distinct: list[Candidate] = field(default_factory=list)
    relevant: list[Candidate] = field(default_factory=list)
    standing: list[Candidate] = field(default_factory=list)
    result: Recall = field(default_factory=Recall)


@dataclass(slots=True)
class Gathered:
    """All that the store has to say to a request."""

    batch: Batch
    query: Query | None
    found: list[Found]  # For each namespace.
    standing: list[Record]
    facts: list[Record]  # The profile, if the query may ask for it.
    last: list[list[Record]]  # The last conversation, if this is the first message of a new one.


def recall(reader: Reader, request: Request, reranker: "Reranker | None") -> Recall:
    return run(gather(reader, request), request, reranker).result


def batch_for(reader: Reader, request: Request) -> Batch:
    visible = max(len(request.recent), len(request.exclude))
    return Batch(reader, Hidden(lambda note: is_hidden(note, request), visible))


def gather(reader: Reader, request: Request) -> Gathered:
    batch = batch_for(reader, request)
    scopes = [narrowed(each, request.filter) for each in (request.namespace, *request.shared)]
    now = clock.to_micros(request.now)
    pool = request.max_tokens // tuning.TOKENS_PER_POOLED_NOTE
    pool = min(tuning.MAX_POOL, max(tuning.MIN_POOL, pool))
    search = find(batch, scopes, request.query, request.now, recent=request.recent, pool=pool)
    is_first = request.opens_thread and bool(request.query.strip())
    searched, facts, last, _, *always = batch.run(
        lockstep(
            search if needs_search(request.query, request.recent) else lockstep(),
            profile.facts(batch, scopes[0]) if asks_for_overview(request.query) else lockstep(),
            last_conversation(batch, scopes[0]) if is_first else lockstep(),
            read_ahead(batch),
            *(standing(batch, where, now, is_own=where is scopes[0]) for where in scopes),
        )
    )
    query, found = searched or (None, [])
    return Gathered(batch, query, found, [note for notes in always for note in notes], facts, last)


def run(gathered: Gathered, request: Request, reranker: "Reranker | None") -> Stages:
    stages, query = _ranked(gathered), gathered.query
    last = [c for notes in gathered.last for c in rank.story(notes, tuning.LIKELY, "recent", None)]
    is_close = any(c.closeness >= tuning.CLOSE for c in stages.worthy)
    last = last if stages.confidence <= (0.5 if is_close else tuning.SURE) else []
    truth = Truth(gathered.batch, clock.to_micros(request.now))
    truth.prepare([*gathered.standing, *(c.record for c in (*stages.worthy, *last))])
    for candidate in (*stages.worthy, *last):
        if (note := candidate.record).kind == "episode" and truth.borrows_from_expired(note):
            candidate.record = replace(note, edits=())
    current = list(filter(None, map(truth.current, stages.worthy)))
    distinct = without_repeats(current, query) if query else []
    relevant = stages.distinct = rank.best_first(fact_or_episode(distinct, truth))
    if broad := bool(query and query.broad and not query.overview):
        relevant = rank.spread_over_time(relevant)
    excerpts = Excerpts(query)
    if reranker is not None and query and relevant and not query.overview:
        texts = [shown(c, Size(2, 2), excerpts) for c in relevant[: tuning.RERANKED]]
        relevant = rerank(reranker, query.text, relevant, texts)
    if query and query.asks_of_reply and sum(c.score for c in relevant[1:]) < 1:
        # It asks for one thing, and the odds have gathered on that.
        relevant = [c for c in relevant if c.score >= tuning.LIKELY / 2]
    stages.relevant = relevant
    matched = {candidate.record.stamp: candidate for candidate in relevant}
    stages.standing = [
        matched.get(note.stamp) or Candidate(note, 0.0, "standing", lean=0.5)
        for note in filter(truth.holds, gathered.standing)
    ]
    stages.standing = [
        c
        for c in stages.standing
        if c.score >= tuning.TURN_FLOW or not is_for_one_subject(c.record)
    ]
    stages.standing.sort(key=lambda c: (not c.record.pinned, -c.score))
    packer = Packer(request, excerpts, truth.corrections)
    packer.add_standing(stages.standing)
    tokens = rank.allowance(stages.confidence, request.max_tokens)
    price = tuning.PRICE / max(1, request.max_tokens)
    if not (last and stages.confidence < tuning.MIN_CONFIDENCE):
        tokens -= tuning.LAST_CONVERSATION_TOKENS * bool(last)
        packer.fill(relevant, tokens, price, broad=broad)
    packer.fill([c for c in last if truth.holds(c.record)], tuning.LAST_CONVERSATION_TOKENS)
    stages.result = packer.result()
    return stages


def passes(note: Record, request: Request) -> bool:
    wanted = request.filter or {}
    if note.kind == "lesson":  # It belongs to no project, thread or speaker.
        wanted = {name: wanted[name] for name in wanted.keys() & {"kind", "at"}}
    return not wanted or filters.matches(value_of(note), wanted)


def is_hidden(note: Record, request: Request) -> bool:
    """Whether the note is outside the filter, or the model can see it already."""
    if request.filter and not passes(note, request):
        return True
    if note.namespace != request.namespace:
        return False
    if note.kind == "digest" and any(s.episode.key in request.exclude for s in note.supports):
        return True
    # Without a thread there is only the text to go by.
    threadless = note.kind == "episode" and note.thread_id is None
    return note.key in request.exclude or (threadless and note.text in request.recent)


def _ranked(gathered: Gathered) -> Stages:
    """Rank each namespace by itself, and weigh its notes by its confidence."""
    if (query := gathered.query) is None:
        return Stages()
    stages = Stages(query)
    for found in gathered.found:
        candidates = rank.ranked(list(found.candidates.values()), query)
        stages.found += candidates
        if confidence := rank.confidence(candidates, query):
            worthy = rank.with_threads(rank.worth_showing(candidates), found, query)
            for candidate in worthy:
                candidate.score *= confidence
            stages.worthy += worthy
            stages.confidence = max(stages.confidence, confidence)
    for candidate in stages.worthy:
        candidate.score /= stages.confidence
    if query.favours_self and any(fact.superseded_by is None for fact in gathered.facts):
        # "What do you know about me?" gets the profile, and of the turns only what is personal.
        own = [
            c
            for c in stages.worthy
            if c.record.kind == "episode" and c.about_oneself > 0 and not c.record.evolved
        ]
        stages.worthy, stages.confidence = [*(Candidate(n, 1.0) for n in gathered.facts), *own], 1.0
    return stages
