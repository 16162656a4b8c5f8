"""What the LLM is shown beside a stretch of notes. It can change nothing else."""

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from ..facts.corrections import same_speaker
from ..model import clock
from ..model.record import Record, Ref, Support
from ..provenance.loans import Lenders, loans_of, with_loans
from ..provenance.revisions import MAX_SUPPORTS
from ..provenance.walls import Walls
from ..storage import marks
from ..storage.backend import Between, Order, Where
from ..storage.records import Records
from ..text.words import clip, is_farewell, is_small_talk, stems
from . import tuning
from .index import nearest, older_than, sharing_words, since

View = dict[str, Any]  # The fields of a record that the prompt shows.
_Find = Callable[[Where, int], Sequence[Record]]
_Readable = Callable[[Where, int, _Find], list[Record]]  # Runs a search on this side of the walls.


@dataclass(frozen=True, slots=True)
class Thread:
    """The notes that one thread has in a stretch, and what came before them."""

    opening: list[Record]  # Its first turns, which may be among `before` or `notes` too.
    before: list[Record]
    notes: list[Record]
    digest: Record | None  # Its digest so far.
    wants_digest: bool

    @property
    def turns(self) -> list[Record]:
        """The turns that are shown, in order. They are consecutive, unless some are read again."""
        return sorted([*self.before, *self.notes], key=lambda turn: turn.created)

    @property
    def earlier(self) -> list[Record]:
        """All that is shown from before the stretch, in order."""
        start = self.turns[0].created
        return [*(turn for turn in self.opening if turn.created < start), *self.before]

    @property
    def covered(self) -> tuple[Support, ...]:
        """The turns that the next digest tells."""
        turns = {each.episode: each for each in (self.digest.supports if self.digest else ())}
        for turn in self.turns:
            if turn.kind == "episode":
                turns.setdefault(turn.ref, Support(turn.ref, "", turn.at))
        return tuple(turns.values())

    @property
    def digest_words(self) -> int:
        grown = tuning.DIGEST_WORDS + tuning.DIGEST_WORDS_PER_TURN * len(self.covered)
        return min(grown, tuning.MAX_DIGEST_WORDS)


@dataclass(frozen=True, slots=True)
class Briefing:
    """The first five fields are keyed by the ids that the LLM sees.

    A prompt takes its words from `views` and `tags` alone, and `lenders` traces them.
    """

    notes: dict[str, Record]
    before: dict[str, Record]  # The `earlier` turns of all the threads.
    older: dict[str, Record]
    facts: dict[str, Record]
    threads: dict[str, Thread]
    tags: list[str]
    views: dict[Ref, View]  # For each shown record, and each thread's digest.
    found_for: dict[Ref, list[Record]]  # What the searches found for each new note, shown or not.
    walls: Walls
    lenders: Lenders
    unworded: list[Record]  # The new notes' facts that have lost the LLM's sentence.

    @property
    def shown(self) -> dict[str, Record]:
        return self.older | self.facts | self.before | self.notes

    def thread_of(self, turn: Record) -> tuple[str, Thread]:
        return next(
            (id_, thread)
            for id_, thread in self.threads.items()
            if thread.notes[0].thread_id == turn.thread_id
        )


def brief(
    records: Records, notes: Sequence[Record], walls: Walls, horizon: tuple[Between, ...]
) -> Briefing:
    """The notes must be together, as `walls` has it."""

    def readable(where: Where, limit: int, find: _Find) -> list[Record]:
        found: dict[Ref, Record] = {}
        # What is written again takes no words from other threads, so it is not soon lost again.
        for place in () if all(map(is_reread, notes)) else walls.places(notes[0], where, limit):
            new = (r for r in find(*place) if r.ref not in found and walls.may_read(notes[-1], r))
            found |= {record.ref: record for record in itertools.islice(new, limit)}
        return list(found.values())

    threads = [
        _thread(records, walls, [note for note in notes if note.thread_id == thread_id])
        for thread_id in dict.fromkeys(note.thread_id for note in notes)
    ]
    before = [turn for thread in threads for turn in thread.earlier]
    views = {note.ref: turn_view(note) for note in notes}
    size = len(notes) + sum(len(str(view)) for view in views.values()) // tuning.PAGE_CHARS

    # The notes that say the most choose their candidates first.
    choosers = sorted(notes, key=lambda note: -len(stems(note.text[: tuning.QUERY_CHARS])))
    episodes = [_episodes_for(records, note, notes[0], horizon, readable) for note in choosers]
    facts = [_facts_for(records, note, readable) for note in choosers]
    taken = {record.ref for record in (*before, *notes)}
    older = _in_turn(episodes, taken)[: max(tuning.SHOWN_NOTES, size - tuning.SHOWN_NOTES)]
    current = [[fact for fact in found if not fact.superseded_by] for found in facts]
    known = _in_turn([_standing(records, notes, readable), *current], taken)
    known = known[: max(tuning.SHOWN_FACTS, size + tuning.SHOWN_NOTES)]

    views |= {record.ref: _gist_view(record) for record in (*older, *known)}
    for thread in threads:
        views |= _earlier_views(thread)
    used = Counter(tag for other in (*before, *older, *known) for tag in other.descriptors.tags)
    tags = [tag for tag, _ in used.most_common(tuning.SHOWN_TAGS)]
    shown = [*notes, *before, *older, *known, *(t.digest for t in threads if t.digest)]
    stated = records.follow(notes[0].namespace, (ref for note in notes for ref in note.facts))
    return Briefing(
        notes=_numbered("n", notes),
        before=_numbered("b", before),
        older=_numbered("o", sorted(older, key=lambda note: note.created)),
        facts=_numbered("f", sorted(known, key=lambda fact: fact.created)),
        threads={f"t{number}": thread for number, thread in enumerate(threads, 1)},
        tags=tags,
        views=views,
        found_for={n.ref: [*e, *f] for n, e, f in zip(choosers, episodes, facts, strict=True)},
        walls=walls,
        lenders=_lenders(records, shown, views, tags),
        unworded=[fact for fact in stated.values() if fact.bereft],
    )


def is_reread(note: Record) -> bool:
    """Whether the LLM reads it only to write again what an erasure took."""
    return note.bereft and note.evolved


def _lenders(
    records: Records, shown: Sequence[Record], views: dict[Ref, View], tags: Container[str]
) -> Lenders:
    def words(record: Record) -> str:
        fields = (field for field in views[record.ref].values() if field is not True)
        texts = (
            text for field in fields for text in ([field] if isinstance(field, str) else field)
        )
        return " ".join([*texts, *(tag for tag in record.descriptors.tags if tag in tags)])

    older = {record.ref: record for record in shown if record.supports and not loans_of(record)}
    supports = (each for record in older.values() for each in record.supports)
    turns = records.follow(
        shown[0].namespace, (r for s in supports for r in (s.episode, *s.context))
    )
    return Lenders((with_loans(r, turns) if r.ref in older else r, words(r)) for r in shown)


def turn_view(note: Record, limit: int = tuning.TURN_CHARS) -> View:
    """A turn, whole. Past `limit` characters, its longest parts lose their middles."""
    calls = [part for step in note.steps for part in (step.tool, step.arguments, step.result)]
    most = _longest_allowed([note.text, note.reply or "", *calls], limit)
    return filled(
        speaker=note.speaker,
        stated=note.kind == "fact",
        text=clip(note.text, most),
        tools=[
            f"{clip(step.tool, most)}({clip(step.arguments, most)}) "
            f"{'failed:' if step.failed else '->'} {clip(step.result, most)}"
            for step in note.steps
        ],
        reply=clip(note.reply or "", most),
    )


def filled(**fields: object) -> View:
    return {name: field for name, field in fields.items() if field}


def says_something(note: Record) -> bool:
    """Whether a turn is more than pleasantries, in either half."""
    told = not is_small_talk(note.text) or len(note.reply or "") > tuning.PLEASANTRY_CHARS
    return bool(note.steps) or (told and not is_farewell(note.text))


def turns_before(
    records: Records, walls: Walls, note: Record, limit: int, *, first: bool = False
) -> list[Record]:
    """The latest turns of its thread before a note, or the `first`, that it is together with."""
    if note.thread_id is None:
        return []
    where = Where(
        note.namespace,
        marks=((marks.thread(note.thread_id),),),
        kinds=("episode",),
        times=(Between("created", high=note.created - 1),),
    )
    where, depth = walls.places(note, where, limit)[0]
    found = records.first(where, Order("created", descending=not first), depth)
    live = (turn for turn in found if turn.is_live(clock.now()) and walls.may_read(note, turn))
    turns = [turn for turn in live if walls.together(note, turn)][:limit]
    return sorted(turns, key=lambda turn: turn.created)


def _thread(records: Records, walls: Walls, notes: list[Record]) -> Thread:
    turns = [note for note in notes if note.kind == "episode" and note.thread_id is not None]
    # A digest that was erased is written again from the summaries of all the turns that it told.
    is_bereft = any(note.bereft for note in notes)
    last, reach = (notes[-1], MAX_SUPPORTS - 1) if is_bereft else (notes[0], tuning.STRETCH_NOTES)
    start = earlier = turns_before(records, walls, last, reach)
    if len(earlier) == reach:
        start = turns_before(records, walls, notes[0], 2 * tuning.SHOWN_OPENING, first=True)
    known = sorted({t.ref: t for t in (*start, *turns)}.values(), key=lambda turn: turn.created)
    opening = [turn for turn in known if says_something(turn)][: tuning.SHOWN_OPENING]
    new = {note.ref for note in notes}
    earlier = [turn for turn in earlier if turn.ref not in new]

    digest = _latest_digest(records, walls, [*earlier, *turns])
    is_redone = turns and turns[0].evolved and not is_bereft
    if digest and is_redone and digest.supports[0].episode == turns[0].ref:
        digest = None  # The thread is being read again from its start.
    cited = {support.episode for support in digest.supports} if digest else set()
    uncited = list(itertools.takewhile(lambda t: t.ref not in cited, reversed(earlier)))
    shown = {turn.ref for turn in uncited[: reach if is_bereft else tuning.SHOWN_UNDIGESTED]}
    for note in notes:
        shown.update([t.ref for t in earlier if t.created < note.created][-tuning.SHOWN_TURNS :])
    before = [turn for turn in earlier if turn.ref in shown]
    wanted = bool(opening) and any(turn.ref not in cited for turn in turns)
    goes_on = wanted and len(cited) < MAX_SUPPORTS  # After a full digest, a new one begins.
    return Thread(opening, before, notes, digest if goes_on else None, wanted)


def _latest_digest(records: Records, walls: Walls, turns: Sequence[Record]) -> Record | None:
    if not turns:
        return None
    mentions = tuple(marks.mention(turn.stamp) for turn in turns)
    citing = records.scan(Where(turns[0].namespace, kinds=("digest",), marks=(mentions,)))
    refs = {turn.ref for turn in turns}
    telling = (digest for digest in citing if any(s.episode in refs for s in digest.supports))
    own = (digest for digest in telling if walls.together(digest, turns[-1]))
    return max(own, key=lambda digest: digest.created, default=None)


def _earlier_views(thread: Thread) -> dict[Ref, View]:
    """The opening and the previous turn are in their own words, and the rest as summaries."""
    views = {thread.digest.ref: {"earlier_digest": thread.digest.text}} if thread.digest else {}
    for turn in thread.earlier:
        if turn is thread.before[-1]:
            views[turn.ref] = turn_view(turn, tuning.PREVIOUS_TURN_CHARS)
        elif turn in thread.opening or not turn.descriptors.summary:
            views[turn.ref] = turn_view(turn, tuning.EARLIER_TURN_CHARS)
        else:
            views[turn.ref] = filled(speaker=turn.speaker, text=turn.descriptors.summary)
    return views


def _gist_view(note: Record) -> View:
    summary = note.descriptors.summary if note.kind == "episode" else ""
    limit = tuning.GIST_CHARS if note.kind == "episode" else tuning.MAX_FACT_CHARS
    return filled(
        speaker=note.speaker, subject=note.subject, text=clip(summary or note.text, limit)
    )


def _longest_allowed(parts: Sequence[str], limit: int) -> int:
    """The length to which the longest parts must be cut, for all to fit in `limit` together."""
    lengths = sorted(map(len, parts))
    for done, length in enumerate(lengths):
        share = limit // (len(lengths) - done)
        if length > share:
            return max(share, tuning.MAX_TERM_CHARS)
        limit -= length
    return lengths[-1]


def _episodes_for(
    records: Records, note: Record, first: Record, horizon: tuple[Between, ...], readable: _Readable
) -> list[Record]:
    """Notes that name the same things, which similarity often misses, and the most similar."""
    older = older_than(first, "episode")
    rankings = [
        readable(where, tuning.NEARBY_NOTES, functools.partial(find, records, note))
        for find, where in ((sharing_words, older), (_similar, since(older, horizon)))
    ]
    found = _in_turn(rankings, set())
    # An LLM gives no summary to pleasantries, which resemble each other and are not worth a link.
    return sorted(found, key=lambda other: other.evolved and not other.descriptors.summary)


def _facts_for(records: Records, note: Record, readable: _Readable) -> list[Record]:
    where, limit = Where(note.namespace, kinds=("fact",)), tuning.SHOWN_FACTS + tuning.NEARBY_NOTES
    found = readable(where, limit, functools.partial(_similar, records, note))
    return [fact for fact in found if same_speaker(fact, note)]


def _similar(records: Records, note: Record, where: Where, limit: int) -> list[Record]:
    return [other for other, _ in nearest(records, note, where, limit)]


def _standing(records: Records, notes: Sequence[Record], readable: _Readable) -> list[Record]:
    def latest(where: Where, limit: int) -> list[Record]:
        found = records.first(where, Order("created", descending=True), limit)
        return [fact for fact in found if fact.is_live(clock.now())]

    where = Where(notes[0].namespace, kinds=("fact",), marks=((marks.STANDING, marks.PINNED),))
    found = readable(where, tuning.SHOWN_STANDING, latest)
    return [fact for fact in found if any(same_speaker(fact, note) for note in notes)]


def _in_turn(rankings: Iterable[Sequence[Record]], taken: set[Ref]) -> list[Record]:
    """The first of every ranking, then the second of every ranking, and so on, each once."""
    merged = itertools.chain.from_iterable(itertools.zip_longest(*rankings))
    return list({r.ref: r for r in merged if r and r.ref not in taken}.values())


def _numbered(letter: str, records: Iterable[Record]) -> dict[str, Record]:
    return {f"{letter}{number}": record for number, record in enumerate(records, 1)}
