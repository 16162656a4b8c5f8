"""Reading closely, a page at a time: one note with the turns around it, or a period in order."""

import itertools
import re
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import datetime, tzinfo
from typing import Any

from dateutil.parser import isoparse
from dateutil.relativedelta import relativedelta

from ..model import clock
from ..model.filters import compare
from ..model.record import Record
from ..storage import marks
from ..storage.backend import Between, Order, Where
from ..storage.reader import SHORT_KEY_CHARS, Reader, point_id, record_of, short_key
from . import block
from .excerpts import Excerpts
from .pack import WHOLE, Packer, Size, shown
from .pipeline import batch_for, is_hidden
from .result import Recall, Request
from .search import Candidate, narrowed
from .truth import Truth

_SHORT_KEY = re.compile(f"[0-9a-f]{{{SHORT_KEY_CHARS}}}")
_TOKENS_PER_TURN = 80  # A page lists as many turns as can have a line of about this length.
_TURNS_AROUND = 2
_LASTS = {  # By the length of the date as it is written.
    len("2024"): relativedelta(years=1),
    len("2024-05"): relativedelta(months=1),
    len("20240507"): relativedelta(days=1),
    len("2024-05-07"): relativedelta(days=1),
}


@dataclass(frozen=True, slots=True)
class Page:
    """A block, and the keys that lead to what comes before and after it."""

    found: Recall
    earlier: str | None = None
    later: str | None = None


class Pages:
    """Shows only what recall would for the same request, apart from matching a query."""

    def __init__(self, reader: Reader, request: Request) -> None:
        self._reader, self._request = reader, request
        self._truth = Truth(batch_for(reader, request), clock.to_micros(request.now))

    def named(self, key: str) -> list[Record]:
        """Return the note with this key, or else all that have it as their short key."""
        request = self._request
        if (note := self._reader.get(request.namespace, key)) and self._is_visible(note):
            return [note]
        if not _SHORT_KEY.fullmatch(short := key.lower()):
            return []
        start = str(uuid.UUID(short.ljust(32, "0")))
        points = (
            point
            for namespace in (request.namespace, *request.shared)
            for point in self._reader.backend.page(Where(namespace), 2, start)[0]
        )
        notes = (record_of(point) for point in points if point.id.startswith(short))
        return list(filter(self._is_visible, notes))

    def of_note(self, note: Record, number: int) -> Page | None:
        """Return one page of a note in full, or None if it has fewer pages or no longer holds."""
        current = self._truth.current(Candidate(note, 1.0, lean=0.5))
        if current is None:
            return None
        note, room = current.record, self._request.max_tokens
        before, after = self._around(note)
        near = [Candidate(turn, 0.1, "linked", note.key, 0.5) for turn in (*before, *after)]
        keys = [short_key(turns[0]) if turns else None for turns in (before, after)]
        packer, whole = self._packer(), shown(current, Size(WHOLE, WHOLE), Excerpts(None))
        packer.fill([current], room)
        if whole in packer.result().text:
            packer.fill(near, room)
            return Page(packer.result(), *keys) if number == 1 else None
        pages = list(itertools.islice(self._parts(note, whole), number - 1, number + 1))
        if not pages:
            return None
        later = f"{short_key(note)}/{number + 1}" if pages[1:] else keys[1]
        return Page(Recall(text=pages[0], tokens=self._request.count(pages[0])), keys[0], later)

    def of_period(self, start: Record | None = None) -> Page:
        """Return the first turns that the filter allows, or those from `start` on."""
        request = self._request
        where = replace(narrowed(request.namespace, request.filter), kinds=("episode",))
        if start:
            where = replace(where, times=(*where.times, Between("at", low=start.at)))
        # Imported turns may share one time, and then the order of writing decides.
        turns = (
            turn
            for _, tied in itertools.groupby(self._turns(where, Order("at")), lambda turn: turn.at)
            for turn in sorted(tied, key=lambda turn: turn.created)
            if not start or (turn.at, turn.created) >= (start.at, start.created)
        )
        count = max(1, request.max_tokens // _TOKENS_PER_TURN)
        first = list(itertools.islice(turns, count + 1))
        while True:
            packer = self._packer()
            packer.fill([Candidate(n, 1.0, lean=0.5) for n in first[:count]], request.max_tokens)
            found = packer.result()
            if count == 1 or {hit.note.key for hit in found.hits} >= {n.key for n in first[:count]}:
                return Page(found, later=short_key(first[count]) if first[count:] else None)
            count -= 1  # No turn may fall between two pages.

    def _packer(self) -> Packer:
        return Packer(self._request, Excerpts(None), self._truth.corrections)

    def _is_visible(self, note: Record) -> bool:
        return note.is_note and note.is_live(clock.now()) and not is_hidden(note, self._request)

    def _turns(self, where: Where, order: Order) -> Iterator[Record]:
        return filter(self._is_visible, self._reader.ordered(where, order, page=32))

    def _around(self, note: Record) -> tuple[list[Record], list[Record]]:
        """The turns before and after a turn, nearest first. Other notes lead to their sources."""
        if note.kind != "episode":
            ids = [point_id(note.namespace, each.episode.key) for each in note.supports]
            sources = self._reader.read(ids[: 2 * _TURNS_AROUND]).values()
            return [], sorted(filter(self._is_visible, sources), key=lambda turn: turn.created)
        if note.thread_id is None:
            return [], []

        def side(span: Between) -> list[Record]:
            thread = ((marks.thread(note.thread_id or ""),),)
            where = Where(note.namespace, marks=thread, times=(span,))
            turns = self._turns(where, Order("created", descending=span.low is None))
            return list(itertools.islice(turns, _TURNS_AROUND))

        return (
            side(Between("created", high=note.created - 1)),
            side(Between("created", low=note.created + 1)),
        )

    def _parts(self, note: Record, whole: str) -> Iterator[str]:
        """Cut a note that is too long for one block into several, at the ends of its lines."""
        request = self._request
        placed = block.Placed(note, request.now.tzinfo, is_wish=False, is_last=False)
        room = request.max_tokens - request.count(block.render([placed], ""))
        used = 0
        for line in _wrapped(whole, max(room // 4, _TOKENS_PER_TURN)):
            tokens = request.count(line)
            if placed.text and used + tokens > room:
                yield block.render([placed], "")
                placed.text, used = "", 0
            placed.text, used = placed.text + line, used + tokens
        yield block.render([placed], "")


def _wrapped(entry: str, width: int) -> Iterator[str]:
    """An entry's lines, broken at `width` characters. Each further piece is marked as quoted."""
    for line in entry.splitlines():
        for start in range(0, len(line), width):
            yield f"{'> ' if start else ''}{line[start : start + width]}\n"


def during(
    wanted: Mapping[str, Any] | None, since: str | None, until: str | None, zone: tzinfo | None
) -> Mapping[str, Any] | None:
    """Narrow a filter to the time from the start of `since` to the end of `until`."""
    bounds = {"$gte": _span(since, zone)[0]} if since else {}
    bounds |= {"$lt": _span(until, zone)[1]} if until else {}
    if not bounds:
        return wanted
    if since and until and bounds["$gte"] >= bounds["$lt"]:
        raise ValueError("since is after until. Swap them.")
    own = (wanted or {}).get("at", {})
    own = own if isinstance(own, Mapping) else {"$eq": own}
    # Where the filter has the same bound, the tighter one holds.
    tighter = {n: b for n, b in bounds.items() if n not in own or compare(b, n, own[n])}
    return {**(wanted or {}), "at": {**own, **tighter}}


def _span(text: str, zone: tzinfo | None) -> tuple[datetime, datetime]:
    """The start and end of a year, a month, a day or a second that is written in ISO 8601."""
    text = text.strip()
    try:
        start = isoparse(text)
        start = start if start.tzinfo else start.replace(tzinfo=zone)
        start = start.replace(year=min(max(start.year, 2), 9997))  # Zones overflow at the ends.
    except (ValueError, OverflowError):
        raise ValueError(f"Write a date as 2024-05-07, not as {text[:40]!r}.") from None
    return start, start + _LASTS.get(len(text), relativedelta(seconds=1))
