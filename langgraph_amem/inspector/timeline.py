"""A user's notes, newest first and a page at a time, and the literal search through them."""

import dataclasses
import json
import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from datetime import date, datetime, time
from functools import lru_cache
from itertools import accumulate, groupby, islice
from typing import NamedTuple, Self

from ..model import clock
from ..model.record import Namespace, Record
from ..storage.backend import Between, Order, Where
from ..storage.reader import NOTE_KINDS, Reader, point_id, short_key

PAGE_SIZE = 50
_CURSOR = re.compile(r"(-?\d{1,18})_([0-9a-f-]{36})")
_DAY = 24 * 60 * clock.MINUTE

_CONTEXT_CHARS = 36  # These many are shown on each side of a match.
# Keyboards and autocorrect swap these for one another, and for the curly quotation marks.
_QUOTES = '"`\N{ACUTE ACCENT}\N{MODIFIER LETTER APOSTROPHE}\N{PRIME}'
# A phrase in double quotation marks may still be open. A single mark may be an apostrophe.
_TERM = re.compile(r"""["“”„«»「]([^"“”«»」]*)["“”«»」]?|['‘‚](.{1,200}?)['’‘](?!\S)|(\S+)""")


class Cursor(NamedTuple):
    """A note's place in the timeline. Unlike an offset, it holds while the app keeps writing."""

    age: int  # The note's time, negated so that cursors sort as the timeline does.
    point: str

    @classmethod
    def of(cls, note: Record) -> Self:
        return cls(-note.said_at, point_id(note.namespace, note.key))

    @classmethod
    def parse(cls, text: str) -> Self | None:
        match = _CURSOR.fullmatch(text)
        return cls(-int(match[1]), match[2]) if match else None

    def __str__(self) -> str:
        return f"{-self.age}_{self.point}"


class Page(NamedTuple):
    notes: list[Record]
    has_newer: bool = False
    has_older: bool = False


@dataclasses.dataclass(frozen=True, slots=True)
class Timeline:
    """The live notes under `where` that `accepts` lets through."""

    records: Reader
    where: Where
    accepts: Callable[[Record], bool]

    def after(self, cursor: Cursor | None) -> Page:
        """The notes that are older than the cursor, or the newest notes if there is none."""
        older = self._walk(high=-cursor.age if cursor else None)
        notes, more = _take(note for note in older if not cursor or Cursor.of(note) > cursor)
        return Page(notes, has_older=more)

    def before(self, cursor: Cursor) -> Page:
        newer = self._walk(low=-cursor.age, descending=False)
        # Notes of the same time come in id order either way, so each such run is turned round.
        runs = (reversed(list(run)) for _, run in groupby(newer, lambda note: note.said_at))
        notes, more = _take(note for run in runs for note in run if Cursor.of(note) < cursor)
        return Page(notes[::-1], has_newer=more)

    def around(self, cursor: Cursor) -> Page:
        """A page on each side of the cursor. The note that it names may have been erased."""
        newer = self.before(cursor)
        older, more = _take(n for n in self._walk(high=-cursor.age) if Cursor.of(n) >= cursor)
        return Page(newer.notes + older, newer.has_newer, more)

    def on(self, day: date) -> Record | None:
        """The last note of a day in the note's own zone, or the last before it, or the oldest."""
        end = clock.to_micros(datetime.combine(day, time.max))
        earlier = None
        # Times in different zones interleave, and no zone is as much as a day from UTC.
        for note in self._walk(high=end + _DAY):
            local = note.said_at + note.utc_offset * clock.SECOND
            if end - _DAY < local <= end:
                return note
            if local <= end:
                earlier = earlier or note
            if note.said_at < end - 2 * _DAY:
                break
        return earlier or next(self._walk(descending=False), None)

    def find(self, note: Record | None) -> Record | None:
        """The note, if it is in this timeline."""
        return note and next(
            (n for n in self._walk(note.said_at, note.said_at) if n.ref == note.ref), None
        )

    def _walk(
        self, low: int | None = None, high: int | None = None, *, descending: bool = True
    ) -> Iterator[Record]:
        where, now = self.where, clock.now()
        if (low, high) != (None, None):
            where = dataclasses.replace(where, times=(Between("at", low, high),))
        notes = self.records.ordered(where, Order("at", descending), 2 * PAGE_SIZE)
        return (note for note in notes if note.is_live(now) and self.accepts(note))


def count(records: Reader, namespace: Namespace, kinds: tuple[str, ...] = NOTE_KINDS) -> int:
    stored = Where(namespace, kinds=kinds)
    expired = dataclasses.replace(stored, times=(Between("expires", high=clock.now()),))
    return records.count(stored) - records.count(expired)


def _take(notes: Iterator[Record]) -> tuple[list[Record], bool]:
    """One page, and whether more notes follow it."""
    return list(islice(notes, PAGE_SIZE)), next(notes, None) is not None


class Match(NamedTuple):
    """An excerpt of one field. Every second piece, from the second on, is a matched word."""

    field: str
    pieces: list[str]


class _Term(NamedTuple):
    in_text: re.Pattern[str]
    in_id: re.Pattern[str]


class Search:
    """Words and quoted phrases that must all be in a note, whatever their case and accents."""

    def __init__(self, text: str) -> None:
        typed = (next(filter(None, found.groups()), "") for found in _TERM.finditer(text))
        terms = (r"\s+".join(map(re.escape, folded(term).split())) for term in typed)
        # An id matches only by whole words, or a search for a number would find it in random keys.
        self._terms = [
            _Term(re.compile(term), re.compile(rf"(?<![a-z0-9_-]){term}(?![a-z0-9_-])"))
            for term in dict.fromkeys(filter(None, terms))
        ]

    def accepts(self, note: Record) -> bool:
        if not self._terms:
            return True
        text, ids = (folded("\0".join(t for _, t in each(note))) for each in (_texts, _ids))
        return all(term.in_text.search(text) or term.in_id.search(ids) for term in self._terms)

    def matches(self, note: Record) -> list[Match]:
        """Where each term first occurs."""
        missing, matches = self._terms, []
        for fields, is_id in ((_texts(note), False), (_ids(note), True)):
            for field, text in fields if missing else ():
                plain = folded(text)
                found = {t: (t.in_id if is_id else t.in_text).search(plain) for t in missing}
                if spans := sorted(each.span() for each in found.values() if each):
                    missing = [term for term in missing if not found[term]]
                    matches.append(Match(field, _excerpt(text, _unfolded(text, spans))))
        return matches


def folded(text: str) -> str:
    return text.translate({ord(character): _fold(character) for character in set(text)})


@lru_cache(maxsize=16_384)
def _fold(character: str) -> str:
    category = unicodedata.category(character)
    if category in ("Pi", "Pf") or character in _QUOTES:
        return "'"
    if category == "Pd":
        return "-"
    if category == "Cf":  # An invisible character, such as a soft hyphen.
        return ""
    parts = unicodedata.normalize("NFKD", character).casefold()
    return "".join(_base_letter(part) for part in parts if not unicodedata.combining(part))


def _base_letter(letter: str) -> str:
    """Unicode does not decompose "ø" or "ł", but their names say which letter they are."""
    name = unicodedata.name(letter, "")
    base = name.removeprefix("LATIN SMALL LETTER ").removeprefix("DOTLESS ").partition(" WITH ")[0]
    return base.lower() if name.startswith("LATIN ") and len(base) == 1 else letter


def _texts(note: Record) -> Iterator[tuple[str, str]]:
    descriptors = note.descriptors
    fields = (
        ("Text", note.text),
        ("Reply", note.reply),
        ("Speaker", note.speaker),
        *(("Tool step", f"{step.tool} {step.arguments} {step.result}") for step in note.steps),
        ("Feedback", note.comment),
        ("Subject", note.subject),
        ("Summary", descriptors.summary),
        ("Context", descriptors.context),
        ("Keywords", ", ".join(descriptors.keywords)),
        ("Tags", ", ".join(descriptors.tags)),
        ("Matters when", "; ".join(descriptors.situations)),
        *(("Rejected", f"{each.proposed} ({each.reason})") for each in note.rejections),
    )
    return ((field, text) for field, text in fields if text)


def _ids(note: Record) -> Iterator[tuple[str, str]]:
    yield "Key", note.key
    yield "Key in the block", short_key(note)
    if note.thread_id:
        yield "Thread", note.thread_id
    for name, value in json.loads(note.metadata or "{}").items():
        yield name, ", ".join(_scalars(value))


def _scalars(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _scalars(each)
    elif value is not None:
        yield str(value)


def _unfolded(text: str, spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Where spans of the folded text are in `text`. Folding changes lengths: "ß" becomes "ss"."""
    offsets = [0, *accumulate(len(_fold(character)) for character in text)]
    # The second search for an end takes in an accent that was typed as a character of its own.
    places = ((start, offsets[bisect_left(offsets, end)]) for start, end in spans)
    return [(bisect_right(offsets, a) - 1, bisect_right(offsets, b) - 1) for a, b in places]


def _excerpt(text: str, spans: list[tuple[int, int]]) -> list[str]:
    pieces: list[str] = []
    shown = 0
    for start, end in spans:
        if end > shown:
            between = text[shown:start]
            if len(between) > 2 * _CONTEXT_CHARS:
                between = (
                    f"{between[:_CONTEXT_CHARS] if pieces else ''}…{between[-_CONTEXT_CHARS:]}"
                )
            pieces += [between, text[max(start, shown) : end]]
            shown = end
    rest = text[shown:]
    return [*pieces, f"{rest[:_CONTEXT_CHARS]}…" if len(rest) > 2 * _CONTEXT_CHARS else rest]
