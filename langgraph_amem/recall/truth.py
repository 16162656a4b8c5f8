"""Keeping the block true: what stands, what has replaced what, and saying each thing once."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from ..model import clock
from ..model.record import AGENT, Namespace, Record, Ref
from ..storage import marks
from ..storage.backend import Between, Listing, Order, Where
from ..storage.reader import point_id
from ..text.english import NAMES_A_CONDITION
from ..text.wishes import wishes_in
from ..text.words import stems
from . import tuning
from .query import Query
from .search import Batch, Candidate, Reading, shape

_Name = tuple[Namespace, str]


def standing(batch: Batch, where: Where, now: int, *, is_own: bool) -> Reading[list[Record]]:
    """Return the notes that are shown whatever the query: pinned ones first, then the latest.

    Others' facts are not about this user, so of a shared namespace only what is pinned stands.
    """

    def marked(*either: str, order: Order | None = None) -> dict[str, float]:
        narrower = replace(where, marks=(*where.marks, either))
        return batch.ask(Listing(narrower, tuning.MAX_STANDING, order))

    wanted = (marks.PINNED, marks.STANDING) if is_own else (marks.PINNED,)
    answers = [marked(*wanted)]
    yield
    if len(answers[0]) == tuning.MAX_STANDING:
        answers = [marked(mark, order=Order("at", descending=True)) for mark in wanted]
        yield
    notes = {id_: batch.records[id_] for each in answers for id_ in each if id_ in batch.records}
    # When "use JST this week" ends, the fact that it replaced stands again.
    ended = {note.ref for note in notes.values() if is_own and _has_ended(note, now)}
    while ended:
        citing = marked(*(marks.mention(ref.stamp) for ref in ended))
        yield
        read = {id_: batch.records[id_] for id_ in citing.keys() & batch.records - notes.keys()}
        replaced = {i: n for i, n in read.items() if n.superseded_by in ended and n.standing}
        notes |= replaced
        ended = {note.ref for note in replaced.values() if _has_ended(note, now)}
    holding = (note for note in batch.notes(notes).values() if not _has_ended(note, now))
    return sorted(holding, key=lambda note: (not note.pinned, -note.said_at, note.key))


def wish_of(note: Record, namespace: Namespace) -> str:
    """Return what the model is to heed in a note. Only the user's own words can be that."""
    if not note.standing or note.namespace != namespace or note.speaker == AGENT:
        return ""
    if note.kind == "episode":
        return " ".join(wishes_in(note.text))
    return note.text if note.kind == "fact" else ""


def is_for_one_subject(note: Record) -> bool:
    """Whether it only says what to do "when I ask about" something, and so must match the query."""
    wishes = wishes_in(note.text) if note.kind == "episode" else [note.text] * bool(note.supports)
    return bool(wishes) and not note.pinned and all(map(NAMES_A_CONDITION.search, wishes))


class Truth:
    """Knows which of some notes still hold, and what has replaced the others."""

    def __init__(self, batch: Batch, now: int) -> None:
        self._batch, self._now, self._expired = batch, now, set[Ref]()
        self._read = _by_name(batch)

    def prepare(self, notes: Collection[Record]) -> None:
        """Read what these notes point to, with one request for each link that is still missing."""
        batch, ended = self._batch, (Between("expires", high=clock.now()),)
        lenders = {
            (note.namespace, loan.source.key)
            for note in batch.records.values()
            if note.edits or note.kind != "episode"
            for loan in note.borrowed()
        }
        ids = [point_id(*name) for name in lenders]
        expired = [batch.ask(Listing(Where(ids=ids, times=ended), len(ids)))]
        # What comes with this request has lenders too, and they are not known yet.
        for namespace in {namespace for namespace, _ in lenders}:
            expired.append(batch.ask(Listing(Where(namespace, times=ended), tuning.DEEP_POOL)))
        while (unread := _ask_ahead(batch, notes, self._read)) or ids:
            batch.send()
            self._read, ids = dict.fromkeys(unread) | self._read | _by_name(batch), []
        records = (batch.records.get(id_) for answer in expired for id_ in answer)
        self._expired = {note.ref for note in records if note}

    def borrows_from_expired(self, note: Record) -> bool:
        """Whether an LLM's text in it took words from a note that is yet to be erased."""
        return bool(self._expired) and any(x.source in self._expired for x in note.borrowed())

    def facts_of(self, episode: Record) -> list[Record]:
        return self._notes(episode, episode.facts)

    def holds(self, note: Record) -> bool:
        """A fact may have ended, or rest on turns that have expired and are not yet erased."""
        if _has_ended(note, self._now) or (
            note.kind != "episode" and self.borrows_from_expired(note)
        ):
            return False
        if not note.supports or note.kind not in ("fact", "digest"):
            return True
        live = self._notes(note, [support.episode for support in note.supports])
        if note.kind == "fact":
            return bool(live)
        # A digest of format 2 may lack the metadata by which a filter would keep it out.
        is_untagged = note.metadata is None and note.filter is None
        is_walled = is_untagged and any(t.metadata and self._batch.hidden.test(t) for t in live)
        return len(live) == len(note.supports) and not is_walled

    def may_show(self, note: Record) -> bool:
        return self._latest(note) is note and not self._batch.hidden.test(note)

    def current(self, candidate: Candidate) -> Candidate | None:
        """Return the candidate, or the fact that has replaced it, if either may be shown."""
        note = candidate.record
        if note.kind == "episode" and note.superseded_by is None:
            return candidate
        latest = self._latest(note)
        if latest is note:
            return candidate
        return next(iter(self._corrections(candidate, [latest])), None)

    def corrections(self, candidate: Candidate) -> list[Candidate]:
        """Return what must be shown with an episode, because something in it has changed."""
        note = candidate.record
        updates = _updates(note)
        if not (note.facts or updates):
            return []
        newer = (self._latest(fact) for fact in self.facts_of(note) if fact.superseded_by)
        later = [fact for fact in newer if fact and fact.ref not in note.facts]
        return self._corrections(candidate, [*later, *self._notes(note, updates)])

    def _corrections(self, of: Candidate, notes: list[Record | None]) -> list[Candidate]:
        shown = (note for note in notes if note and not self._batch.hidden.test(note))
        return [Candidate(note, of.score, "correction", of.record.key) for note in shown]

    def _latest(self, note: Record) -> Record | None:
        """The last note that still holds in the chain of corrections that starts at this one."""
        chain = {note.ref: note}
        while (ref := note.superseded_by) and ref not in chain:
            winner = next(self._stored(note, [ref]), None)  # It may have expired.
            if winner is None:  # It is being erased, and its eraser decides what comes back.
                return None
            note = chain[ref] = winner
        return next(filter(self.holds, reversed(chain.values())), None)

    def _notes(self, source: Record, refs: Iterable[Ref]) -> list[Record]:
        now = clock.now()
        return [note for note in self._stored(source, list(refs)) if note.is_live(now)]

    def _stored(self, source: Record, refs: list[Ref]) -> Iterator[Record]:
        self._fetch({(source.namespace, ref.key) for ref in refs}.difference(self._read))
        for ref in refs:
            note = self._read[source.namespace, ref.key]
            if note and note.stamp == ref.stamp and note.is_note:
                yield note

    def _fetch(self, names: set[_Name]) -> None:
        if ids := {name: point_id(*name) for name in names}:
            self._batch.ask(Listing.of(ids.values()))
            self._batch.send()
            self._read |= {name: self._batch.records.get(id_) for name, id_ in ids.items()}


def read_ahead(batch: Batch) -> Reading[None]:
    """Ask, in the searches' second request, for what the notes of the first one point to."""
    yield
    notes = [note for note in batch.records.values() if note.facts or note.kind != "episode"]
    if notes and _ask_ahead(batch, notes, _by_name(batch)):
        yield


def _by_name(batch: Batch) -> dict[_Name, Record | None]:
    return {(note.namespace, note.key): note for note in batch.records.values()}


def _ask_ahead(
    batch: Batch, notes: Iterable[Record], read: dict[_Name, Record | None]
) -> set[_Name]:
    """Ask for the unread notes that these point to, directly or through facts, and name them."""
    waiting, seen, unread = list(notes), set[_Name](), set[_Name]()
    for note in waiting:
        for ref in _pointed_to(note):
            if (name := (note.namespace, ref.key)) in seen:
                continue
            seen.add(name)
            if name not in read:
                unread.add(name)
                if ref == note.superseded_by:  # The turns that the winner rests on mention it.
                    citing = Where(note.namespace, marks=((marks.mention(ref.stamp),),))
                    batch.ask(Listing(citing, tuning.SIDE_POOL))
            elif (known := read[name]) and known.kind == "fact":
                waiting.append(known)
    if unread:
        batch.ask(Listing.of(point_id(*name) for name in unread))
    return unread


def _pointed_to(note: Record) -> list[Ref]:
    winner = note.superseded_by
    sources = note.supports if note.kind in ("fact", "digest") else ()
    refs = [*note.facts, *_updates(note), *(support.episode for support in sources)]
    return [winner, *refs] if winner else refs


def _has_ended(note: Record, now: int) -> bool:
    """`now` is the caller's time, which a fact's end follows. Expiry follows the store's clock."""
    if note.valid_until is not None and note.valid_until <= now:
        return True
    return note.expires is not None and note.expires <= clock.now()


def _updates(note: Record) -> list[Ref]:
    """The two latest of the later notes that update it."""
    return [link.to for link in note.links if link.kind == "updated_by"][-2:]


def without_repeats(candidates: list[Candidate], query: Query) -> list[Candidate]:
    """Of notes that say the same, keep the latest, at the best of their scores.

    The latest is kept because "I love olives", said again after "I hate olives", is news. Many
    notes that differ only in their figures count once too, unless the query asks for their history.
    """
    wants_history = (query.broad or query.asks_of_past) and not query.overview
    groups: dict[object, list[Candidate]] = {}
    for candidate in candidates:
        groups.setdefault(shape(candidate.record), []).append(candidate)
    kept: list[Candidate] = []
    for group in groups.values():
        if len(group) == 1:
            kept += group
            continue
        distinct = _distinct(group)
        # A scheduled turn has a reply. Plain notes with other figures may be what is searched for.
        are_sought = any(c.score == 1 and not c.record.reply for c in group) and not query.overview
        is_history = (wants_history or are_sought) and len(
            {wording(c.record.text) for c in distinct}
        ) > 1
        if len(distinct) > tuning.MAX_COPIES and not is_history:
            best = max(candidate.score for candidate in distinct)
            singled_out = [c for c in distinct if c.exact or c.record.kind != "episode"]
            latest = next(c for c in distinct if c.score >= best / 2 or query.overview)
            latest.score, latest.is_routine = best, not singled_out
            distinct = singled_out or [latest]
        kept += distinct
    return kept


def _distinct(alike: list[Candidate]) -> list[Candidate]:
    """The notes, latest first, without those whose words a later one repeats."""
    kept: dict[object, list[Candidate]] = {}
    alike = sorted(alike, key=lambda c: (-c.record.said_at, -c.record.created))
    for candidate in alike:
        note = candidate.record
        later = kept.setdefault((wording(note.text), note.steps, note.outcome, note.comment), [])
        replies = (each.record.reply or "" for each in later[: tuning.MAX_COPIES])
        if not later or reply_adds(note, *replies):
            later.append(candidate)
        else:
            later[0].score = max(later[0].score, candidate.score)
    chosen = {id(candidate) for group in kept.values() for candidate in group}
    return [candidate for candidate in alike if id(candidate) in chosen]


def fact_or_episode(candidates: list[Candidate], truth: Truth) -> list[Candidate]:
    """Spend the budget on a fact or on the turn that it came from, but not on both.

    A fact that says all that its turn does takes the turn's place. Otherwise the user's own words
    are kept, unless they are far longer than the fact and matched the query less well.
    """
    kept = {candidate.record.stamp: candidate for candidate in candidates}
    for turn in [candidate for candidate in candidates if candidate.record.facts]:
        note, facts = turn.record, truth.facts_of(turn.record)
        if len(facts) == 1 and _restates(facts[0], note) and truth.may_show(facts[0]):
            fact = kept.setdefault(facts[0].stamp, Candidate(facts[0], 0.0, "linked", note.key))
            fact.score = max(fact.score, kept.pop(note.stamp).score)
            continue
        for fact in [kept[each.stamp] for each in facts if each.stamp in kept]:
            is_quoted = (note.speaker, wording(note.text)) in stated_by(fact.record)
            if fact.record.standing and is_quoted and turn.lean < tuning.LIKELY and not note.steps:
                fact.score = max(fact.score, kept.pop(note.stamp).score)
                break
            if fact.record.standing or fact.record.pinned or fact.reason == "correction":
                continue
            if len(note.text) <= tuning.PASSAGE or turn.score >= fact.score:
                turn.score = max(turn.score, kept.pop(fact.record.stamp).score)
            elif is_bare(note):
                kept.pop(note.stamp, None)
                break
    return list(kept.values())


def _restates(fact: Record, episode: Record) -> bool:
    return stems(episode.text) <= stems(fact.text) and is_bare(episode)


def wording(text: str) -> str:
    return " ".join(text.casefold().split()).rstrip(".!。！")


def stated_by(fact: Record) -> set[tuple[str | None, str]]:
    """The messages that a fact makes needless, each with its speaker."""
    texts = (fact.text, *(support.quote for support in fact.supports))
    return {(fact.speaker, wording(text)) for text in texts}


def is_bare(note: Record) -> bool:
    """Whether an episode holds nothing of note but its text."""
    return not (note.steps or note.outcome or note.pinned or reply_adds(note))


def reply_adds(note: Record, *known: str) -> bool:
    """Whether its reply is more than an acknowledgement, or than the `known` replies."""
    if not note.reply or note.reply in known:
        return False
    needed = 1 if "?" in note.text else tuning.FOLLOW_UP_WORDS
    return len(stems(note.reply).difference(*map(stems, (note.text, *known)))) >= needed
