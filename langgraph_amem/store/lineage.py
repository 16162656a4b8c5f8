"""Matching a thread's messages to the notes that its earlier turns left.

Each turn's note names the turn that it follows. Two notes that follow the same turn are a fork,
and the branch that the messages do not show was abandoned. A client that resends its history
gives the messages new ids, so they are then matched by their words.
"""

import functools
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..model import clock, filters, limits
from ..model.record import Namespace, Record
from ..storage import marks
from ..storage.backend import Order, Where
from ..text.words import clip
from .arguments import redacted
from .engine import Engine

KEY_PREFIX = "turn-"
RESTART = "start"  # What a turn follows when a fork has replaced the thread's first message.
MAX_TURNS = 200
TURN_KEY = re.compile(f"{RESTART}|{KEY_PREFIX}[0-9a-f]{{24}}")
_SPARE_NOTES = 8  # Without a thread, notes of other conversations may lie in between.
_REGENERATED_WITHIN = 10 * clock.MINUTE
_MAX_REDACTIONS = 6  # `redact` may be slow, so its calls must not grow with the thread.


@dataclass(frozen=True, slots=True)
class Said:
    """A user's words as the thread's messages have them, under the key that their id gives."""

    key: str
    text: str
    speaker: str | None = None
    reply: str | None = None
    is_shown: bool = True  # Whether the model is given them.


@dataclass(frozen=True, slots=True, kw_only=True)
class Thread:
    """What the messages and the graph's state know of a turn and of those before it."""

    namespace: Namespace
    id: str | None
    filter: Mapping[str, Any] | None
    metadata: Mapping[str, Any] | None
    earlier: Sequence[Said]
    row: Sequence[str]  # The keys of the user's messages in a row that end in this turn.
    openings: Sequence[Said]  # The turn's first message, its first two, and so on but for the last.
    others: Sequence[str]  # The keys of other speakers' words, just before the turn's own.
    turn: Said
    at: int
    follows: str | None
    is_new: bool  # Whether the turn opens the thread.


@dataclass(frozen=True, slots=True)
class Place:
    """Where a turn stands among the notes of its thread."""

    key: str  # The key of the turn's note, which is an earlier note's if the turn replaces it.
    follows: str | None
    hidden: frozenset[str]  # The notes that the model sees already, or that were abandoned.
    after: str | None  # The messages up to this key are a failed turn of another scope.


def place_of(engine: Engine, thread: Thread) -> Place:
    notes = _Notes(engine, thread)
    failed, after = notes.failed_opening()
    keys = notes.earlier_keys()
    follows = keys[-1] if keys else None
    replaced = notes.replaced(follows, failed)
    row = {*thread.row, *([failed.key] if failed else [])}
    # The state knows the last turn even if the application has removed its messages.
    last = thread.follows
    if after and failed:
        follows = failed.key
    elif last == RESTART or (last in notes and last not in row and not replaced):
        follows = last
    key = replaced or thread.turn.key
    abandoned = notes.abandoned({*keys, *row}, key, thread.others[-1] if thread.others else follows)
    shown = {each for each, said in zip(keys, thread.earlier, strict=True) if said.is_shown}
    return Place(key, follows, frozenset({*shown, *row, *abandoned, *notes.repeats, key}), after)


class _Notes:
    """The latest turns that are stored for a thread, newest first."""

    def __init__(self, engine: Engine, thread: Thread) -> None:
        self._engine, self._thread = engine, thread
        in_thread = () if thread.id is None else ((marks.thread(thread.id),),)
        where = Where(thread.namespace, kinds=("episode",), marks=in_thread)
        limit = MAX_TURNS if thread.id else min(MAX_TURNS, 2 * len(thread.earlier) + _SPARE_NOTES)
        latest = engine.records.first(where, Order("created", True), limit)
        found = [note for note in latest if note.thread_id == thread.id]
        self._notes = {note.key: note for note in found if note.key.startswith(KEY_PREFIX)}
        shown = {said.text for said in thread.earlier if said.is_shown and thread.id is None}
        self.repeats = [note.key for note in found if note.text in shown]
        self._by_words: dict[tuple[str, str | None], list[Record]] = defaultdict(list)
        self._follows: dict[str, str | None] = {}
        for note, before in zip(self._notes.values(), [*self._notes, None][1:], strict=False):
            self._by_words[note.text, note.speaker].append(note)
            follows = _metadata(note).get("follows")
            # In earlier releases `redact` could change this key.
            is_intact = follows is None or TURN_KEY.fullmatch(str(follows))
            self._follows[note.key] = follows if is_intact else before
        self._redactions: dict[str, str] = {}

    def __contains__(self, key: object) -> bool:
        return key in self._notes

    def earlier_keys(self) -> list[str]:
        """Return the key of each earlier turn's note, whether or not its message kept its id.

        It goes backwards, so that each note that is found names the one to expect next.
        """
        earlier, keys, expected = self._thread.earlier, [], None
        self._with_words(self._thread.turn)  # It has the first claim on `redact`.
        for position in reversed(range(len(earlier))):
            said, before = earlier[position], earlier[position - 1] if position else None
            key = said.key if said.key in self else self._match(said, before, expected)
            keys.append(key or said.key)
            expected = self._follows.get(keys[-1])
        return keys[::-1]

    def _match(self, said: Said, before: Said | None, expected: str | None) -> str | None:
        same = self._with_words(said)
        if note := self._notes.get(expected or ""):
            is_unchecked = not same and self._stored(said.text) is None
            if note in same or is_unchecked:
                return note.key

        def likeness(note: Record) -> int:
            follows = self._follows[note.key]
            known = [before.key, *(n.key for n in self._with_words(before))] if before else [None]
            return (follows in known) + self._is_stored_as(said.reply, note.reply)

        best = max(same, key=likeness, default=None)
        return best.key if best and likeness(best) else None

    def failed_opening(self) -> tuple[Record | None, str | None]:
        """Find the note of a failed turn whose messages this one begins with.

        If it was said in another scope, also return the key of the last of those messages.
        """
        latest = next(iter(self._notes.values()), None)
        for said in reversed(self._thread.openings):
            note = self._notes.get(said.key)
            if not note and latest and latest.reply is None:
                note = latest if latest in self._with_words(said) else None
            if note and note.reply is None:
                return note, None if self._has_filter(note) and self._has_tags(note) else said.key
        return None, None

    def replaced(self, follows: str | None, failed: Record | None) -> str | None:
        """Return the key of the note that an earlier attempt at this same turn left."""
        thread = self._thread
        if thread.turn.key in self:
            return None
        if failed:  # The user has added to the request.
            return failed.key if self._has_filter(failed) and self._has_tags(failed) else None
        for note in filter(self._has_filter, self._with_words(thread.turn)):
            if note.key in thread.row:
                continue  # The state says that it is another turn's.
            if follows in self and self._follows[note.key] == follows:
                return note.key
            # A first message may also open a new conversation, so it must be a prompt repeat.
            is_latest = note.key == next(iter(self._notes)) and not self._follows[note.key]
            is_recent = thread.at - note.at < _REGENERATED_WITHIN
            if follows is None and is_latest and is_recent and not note.steps:
                return note.key
        return None

    def abandoned(self, shown: set[str], key: str, follows: str | None) -> set[str]:
        """Return the keys of the notes on other branches, and of the facts that only they state."""
        parents = {**self._follows, key: follows}
        branch = set[str]()
        for each in (*shown, key):
            step: str | None = each
            while step and step not in branch:
                branch.add(step)
                step = parents.get(step)
        children = defaultdict(list)
        for child, parent in parents.items():
            children[parent].append(child)
        # A parent with no note may be an example that the application puts before every request.
        forks = {parents.get(each) for each in branch} & {*self._notes, RESTART} | {key}
        if RESTART in forks and self._thread.id is not None:
            forks.add(None)
        left = [child for fork in forks for child in children[fork] if child not in branch]
        for each in left:  # The list grows as the loop runs.
            left += [child for child in children.pop(each, ()) if child not in branch]
        return {*left, *self._facts_of([self._notes[each] for each in left])}

    def _facts_of(self, notes: Sequence[Record]) -> Iterator[str]:
        if refs := [fact for note in notes for fact in note.facts]:
            sources = {note.ref for note in notes}
            for fact in self._engine.records.follow(notes[0].namespace, refs).values():
                if fact.supports and all(each.episode in sources for each in fact.supports):
                    yield fact.key

    def _has_filter(self, note: Record) -> bool:
        return note.filter == self._scope[0]

    def _has_tags(self, note: Record) -> bool:
        return self._scope[1].items() <= _metadata(note).items()

    @functools.cached_property
    def _scope(self) -> tuple[str | None, dict[str, Any]]:
        """The turn's filter and metadata, as its note will have them."""
        redact, thread = self._engine.options.redact, self._thread
        metadata = limits.dump_json(thread.metadata or {}, "metadata", redact)
        return filters.canonical(thread.filter, redact), json.loads(metadata)

    def _with_words(self, said: Said) -> list[Record]:
        if not self._notes or not said.text:
            return []
        if found := self._by_words.get((said.text, said.speaker)):
            return found
        text, speaker = self._stored(said.text), said.speaker and self._stored(said.speaker)
        return self._by_words.get((text or "", speaker), [])

    def _is_stored_as(self, text: str | None, stored: str | None) -> bool:
        return text == stored or bool(text and stored and self._stored(text) == stored)

    def _stored(self, text: str) -> str | None:
        """The text as it would be stored, or None once `redact` has been called often enough."""
        options = self._engine.options
        if text not in self._redactions and (
            options.redact is None or len(self._redactions) < _MAX_REDACTIONS
        ):
            self._redactions[text] = redacted(clip(text, limits.MAX_TEXT_CHARS), "text", options)
        return self._redactions.get(text)


def _metadata(note: Record) -> dict[str, Any]:
    metadata: dict[str, Any] = json.loads(note.metadata or "{}")
    return metadata
