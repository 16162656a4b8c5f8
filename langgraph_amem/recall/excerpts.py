"""The parts of a long text or a tool call that bear on the query.

A text is cut into whole sentences, list items, rows or code blocks, and JSON into fields.
"""

import bisect
import itertools
import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from ..model.limits import as_unicode
from ..model.record import ToolUse
from ..storage.reader import Passage
from ..text.english import NAME, ORDINALS
from ..text.terms import folded
from . import quoting, tuning
from .query import Query

GAP = "…"

_FENCE = re.compile(r"\s*(```+|~~~+)")
_ITEM = re.compile(r"\s*(?:[-*+•]|\d+[.)])\s")
_TITLE = re.compile(r"\s*(?:#+ |\*\*[^*]+\*\*:?\s*$)")
_RULE = re.compile(r"[\s|:-]+")  # The line under a table's header.
_NUMBERED = re.compile(r"\W*(?:\w+ )?(\d{1,2})(?:[.:)]\D| ?[|*–-])")
_SMALL_NUMBER = re.compile(rf"(?<![\w.,-])(\d{{1,2}}|{'|'.join(ORDINALS)})(?:st|nd|rd|th)?\b")
_SPECIFIC = re.compile(rf"\d|{NAME.pattern}")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+(?![a-z])|(?<=[。！？])")
_CLAUSE_END = re.compile(r"(?<=[,;:])\s+|\s+(?=[-–—] )|(?<=[，；])")

_NAME = re.compile(r"[\w.-]{1,80}", re.ASCII)
_DIGIT = re.compile(r"\d")
_VALUE_CHARS = 40  # A name or a value is not cut shorter than this.
_CUT = " … "  # `text.words.clip` leaves this where it removed the middle.
_STRING = r'"(?P<string>(?:[^"\\]|\\.)*+)(?:"|\\?$)'
_KEY = r'"(?P<key>(?:[^"\\]|\\.){0,80}+)"\s*:'
_TOKEN = re.compile(rf"{_KEY}|{_STRING}|(?P<bare>[-\w.+]+)|(?P<bracket>[][{{}}])", re.DOTALL)
_STARTS_AS_JSON = re.compile(r'\s*(?:\[\s*)*(?:\{\s*["}]|\[\s*["\]])')
_NEXT_KEY = re.compile(r'[,{]\s*(?="[\w -]+"\s*:)')


class _Part(NamedTuple):
    """A span of a text that is shown whole or not at all."""

    start: int
    end: int
    frame: int | None  # The part that introduces it: a title, a lead-in or a table's header.
    is_prose: bool = False  # Prose that has no breaks can be cut between any words.


class Excerpts:
    """Cuts texts for one query. Without a query, an excerpt is the text's opening."""

    def __init__(self, query: Query | None) -> None:
        self._query = query
        self._scored: dict[str, tuple[list[_Part], list[float]]] = {}  # For cuts to other widths.

    def of(
        self, text: str, width: int, passages: Sequence[Passage] = (), *, answers: str | None = None
    ) -> str:
        """Return about `width` characters of a message, or of the reply that `answers` one.

        A message keeps its first sentence, which often says whose words follow.
        """
        if len(text) <= width or not text.strip():
            return text
        if text not in self._scored:
            parts = _parts(text)
            self._scored[text] = parts, self._scores(text, parts, passages, answers or "")
        parts, scores = self._scored[text]
        order = sorted(range(len(parts)), key=lambda n: -scores[n])

        def cut(n: int) -> str:
            whole = text[parts[n].start : parts[n].end]
            if not parts[n].is_prose or len(whole) <= width + min(width, tuning.LINE) // 2:
                return whole
            window = self.within(whole, width)
            lacks_frame = n == 0 and answers is None and window.startswith(GAP)
            return _window(whole, 0, min(width, tuning.LINE)) + window if lacks_frame else window

        best, shown = order[0], {0: cut(0)} if answers is None else {}
        if scores[best] > 0 or not shown:
            shown |= {n: cut(n) for n in _with_frames(parts, best)}
        room = width - sum(map(len, shown.values()))
        for n in order[1:]:
            if room <= 0 or scores[n] <= scores[best] / 2:
                break
            new = {each: cut(each) for each in _with_frames(parts, n) if each not in shown}
            if (size := sum(map(len, new.values()))) <= room:
                shown, room = shown | new, room - size
        # What follows a match often completes it. With no match, this gives the text's opening.
        room -= max(0, width - tuning.PASSAGE) if scores[best] >= 2 * tuning.UNRELATED else 0
        for n in range(best + 1, len(parts)):
            if n not in shown:
                if (room := room - (parts[n].end - parts[n].start)) < 0:
                    break
                shown[n] = cut(n)
        return _joined(text, parts, shown)

    def within(self, text: str, width: int) -> str:
        """Return about `width` characters around the query's rarest word."""
        if len(text) <= width:
            return text
        lowered, query = folded(text), self._query
        present = [cue for cue in (query.cues if query else ()) if cue in lowered]
        rarest = min(present, key=lowered.count, default="")  # Identifiers come first.
        return _window(text, min(lowered.find(rarest), len(text)), width)

    def relevance(self, texts: Sequence[str]) -> list[float]:
        """Return each text's share of the query's words, in which the rare ones count most."""
        lowered, shares, total = [folded(text) for text in texts], [0.0] * len(texts), 0.0
        for cue in self._query.cues if self._query else ():
            if holders := [n for n, each in enumerate(lowered) if cue in each]:
                weight = math.log((len(texts) + 1) / len(holders))
                if self._query and cue in self._query.identifiers:
                    weight *= tuning.IDENTIFIER_WEIGHT
                total += weight
                for n in holders:
                    shares[n] += weight
        return [share / total for share in shares] if total else shares

    def _scores(
        self, text: str, parts: list[_Part], passages: Sequence[Passage], message: str
    ) -> list[float]:
        texts = [text[part.start : part.end] for part in parts]
        scores = self.relevance(texts)
        if self._query is None:
            return scores
        for n, part in enumerate(parts):  # Figures and names are what a model cannot guess.
            scores[n] += tuning.UNRELATED * bool(part.is_prose and _SPECIFIC.search(texts[n]))
        # "Step 3" names an item, unless the 3 is quoted from the message.
        wanted = _numbers(self._query.text) - _numbers(message[: tuning.MAX_QUERY_CHARS])
        for n, each in enumerate(texts if wanted else ()):
            scores[n] += 2 * bool((number := _NUMBERED.match(each)) and number[1] in wanted)
        for n, part in enumerate(parts):  # What a title is about, its parts are about.
            if part.frame is not None:
                scores[n] += scores[part.frame] * tuning.TURN_FLOW
        if (vector := self._query.vector) is not None and any(p.vector for p in passages):
            starts, cosines = list[int](), list[float]()
            for passage in passages:
                starts.append(text.find(passage.text, starts[-1] if starts else 0))
                cosines.append(float(vector @ passage.vector) if passage.vector else 0.0)
            usual = sorted(cosines)[(len(cosines) - 1) // 2]
            for n, part in enumerate(parts):
                cosine = cosines[bisect.bisect(starts, (part.start + part.end) // 2) - 1]
                # Meaning never outweighs all of the query's words.
                scores[n] += min(tuning.SURE, max(0.0, cosine - usual) / tuning.KEYWORD_CLOSENESS)
        return scores


def _numbers(text: str) -> Counter[str]:
    return Counter(ORDINALS.get(each, each) for each in _SMALL_NUMBER.findall(text.lower()))


def _parts(text: str) -> list[_Part]:
    parts: list[_Part] = []
    title = lead_in = header = None
    for start, end, kind in _blocks(text):
        block = text[start:end]
        header = header if kind == "row" else None
        if kind == "title":
            title, lead_in = len(parts), None
            parts.append(_Part(start, end, None, True))
            continue
        frame = next((each for each in (header, lead_in, title) if each is not None), None)
        if kind == "row" and header is None:
            header = len(parts)
        if kind != "prose" and len(block) <= tuning.WIDTHS[-1]:
            parts.append(_Part(start, end, frame))
            continue
        # An item or a listing that is longer than any excerpt is cut between its lines.
        first, frame = len(parts), title if kind == "prose" else frame
        for span in _sentences(text, start, end) if kind == "prose" else _lines(text, start, end):
            parts.append(_Part(*span, frame, True))
            frame = frame if kind == "prose" else first
        if kind == "prose":
            lead_in = len(parts) - 1 if block.rstrip("* ").endswith((":", "：")) else None
    return parts


def _blocks(text: str) -> Iterator[tuple[int, int, str]]:
    """Yield each title, row, line of prose, code block, and item with what is indented under it."""
    start = end = depth = 0
    kind = fence = ""
    for first, last in _lines(text, 0, len(text)):
        line = text[first:last]
        indent, opens = len(line) - len(line.lstrip()), _FENCE.match(line)
        is_inside = fence or (kind == "item" and indent > depth)
        if not (is_inside or (kind == "row" and _RULE.fullmatch(line))):
            if kind:
                yield start, end, kind
            start, depth = first, indent
            kind = "item" if _ITEM.match(line) else "row" if line[indent] == "|" else "prose"
            kind = "code" if opens else "title" if _TITLE.match(line) else kind
        if opens and line.count(opens[1]) == 1:
            fence = opens[1] if not fence else "" if opens[1].startswith(fence) else fence
        end = last
    if kind:
        yield start, end, kind


def _lines(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    for line in text[start:end].splitlines(keepends=True):
        if kept := len(line.rstrip()):
            yield start, start + kept
        start += len(line)


def _sentences(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    """A sentence that is longer than a line counts as its clauses."""
    for first, last in _split(_SENTENCE_END, text, start, end):
        is_long = last - first > tuning.LINE
        yield from _split(_CLAUSE_END, text, first, last) if is_long else [(first, last)]


def _split(pattern: re.Pattern[str], text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    """A piece of a few words says nothing by itself, and so stays with the next."""
    for gap in pattern.finditer(text, start, end):
        if gap.start() - start > tuning.LINE // 4:
            yield start, gap.start()
            start = gap.end()
    if start < end:
        yield start, end


def _with_frames(parts: list[_Part], n: int | None) -> Iterator[int]:
    while n is not None:
        yield n
        n = parts[n].frame


def _joined(text: str, parts: list[_Part], shown: dict[int, str]) -> str:
    """The parts with what stood between them, or with a mark where others were left out."""
    pieces, span = list[str](), text[parts[min(shown)].start : parts[max(shown)].end]
    in_lines = "\n" in span or not all(parts[n].is_prose for n in shown)
    for before, after in itertools.pairwise([-1, *sorted(shown), len(parts)]):
        is_inner = before >= 0 and after < len(parts)
        gap = text[parts[before].end : parts[after].start] if is_inner else ""
        if after > before + 1:
            space = "\n" if in_lines else " " * is_inner
            gap = f"{space * (before >= 0)}{GAP}{space * (after < len(parts))}"
        pieces += gap, shown.get(after, "")
    return re.sub(rf"{GAP}\s?{GAP}", GAP, "".join(pieces))


def _window(text: str, centre: int, width: int) -> str:
    """At most `width` characters around `centre`, cut at spaces where there are any."""
    start = max(0, min(centre - width // 3, len(text) - width))
    end = start + width
    if start > 0:
        start = text.find(" ", start - 1, centre) + 1 or start
    if end < len(text) and (space := text.rfind(" ", centre, end + 1)) > centre:
        end = space
    return f"{GAP * (start > 0)}{text[start:end].strip()}{GAP * (end < len(text))}"


class Field(NamedTuple):
    parent: str  # The key of the object or list that holds it, if that is not the outermost.
    key: str
    value: str
    group: int  # The fields of one nested object share a number above 0.


def call_lines(steps: Sequence[ToolUse], excerpts: Excerpts, limit: int, width: int) -> list[str]:
    """Return lines for the last call and those that bear most on the query, and count the rest."""
    shown = list(range(len(steps)))
    if left_out := max(0, len(steps) - limit):
        # A call that is about a thing counts for more than one whose result only mentions it.
        about = excerpts.relevance([f"{s.tool} {s.arguments}" for s in steps])
        anywhere = excerpts.relevance([f"{s.tool} {s.arguments} {s.result}" for s in steps])
        relevance = [(one + other) / 2 for one, other in zip(about, anywhere, strict=True)]
        relevance[-1] += 0.5 if limit == 1 else 1.0
        shown.sort(key=relevance.__getitem__)
    lines = [_line(steps[place], excerpts, width) for place in sorted(shown[left_out:])]
    count = f"({left_out} tool call{'s' if left_out > 1 else ''} not shown)"
    return [count, *lines] if left_out else lines


def _line(step: ToolUse, excerpts: Excerpts, width: int) -> str:
    given = _fields_of(step.arguments)
    arguments = _excerpt(step.arguments, given, excerpts, width, keep_first=True)
    returned = _fields_of(step.result)
    if given and returned:  # A result often starts by repeating the arguments.
        known = {(field.key, field.value) for field in given if not field.group}
        returned = [f for f in returned if f.group or (f.key, f.value) not in known] or returned
    result = _excerpt(step.result, returned, excerpts, width)
    outcome = f" failed: {result}" if step.failed else f" -> {result}" if result else ""
    return f"tool {_name(step.tool)}({arguments}){outcome}"


def _excerpt(
    text: str, fields: list[Field] | None, excerpts: Excerpts, width: int, keep_first: bool = False
) -> str:
    """`keep_first` is for arguments, the first of which usually names what the call is about."""
    if not fields:
        return "" if text.strip() in ("", "{}") else quoting.value(excerpts.within(text, width))
    matches = excerpts.relevance([f"{f.parent} {f.key} {f.value}" for f in fields])
    # A word that many fields hold, as "flight" in a list of flights, singles out none of them.
    counts, many = Counter(matches), max(4, len(fields) // 4)
    matches = [match if counts[match] <= many else 0.0 for match in matches]
    taken: dict[int, str] = {}
    room = width
    for place in dict.fromkeys([0] * keep_first + _by_worth(fields, matches)):
        key, value = fields[place].key, fields[place].value
        if not taken or matches[place] or (len(value) > width and room >= _VALUE_CHARS):
            value = excerpts.within(value, max(room, _VALUE_CHARS))
        elif len(key) + len(value) > room:
            continue
        taken[place] = (f"{_name(key)}=" if key else "") + quoting.value(value)
        if (room := room - len(taken[place]) - len(", ")) <= 0:
            break
    parts = []
    for group, places in itertools.groupby(sorted(taken), key=lambda place: fields[place].group):
        first, *others = places
        shown = ", ".join(taken[place] for place in (first, *others))
        parent = fields[first].parent
        parts.append(f"{parent and _name(parent)}{{{shown}}}" if group else shown)
    return ", ".join(parts if len(taken) == len(fields) else [*parts, GAP])


def _by_worth(fields: list[Field], matches: list[float]) -> list[int]:
    """Put first the fields that match, then their neighbours, then short figures and codes."""
    best_of_group: dict[int, float] = {}
    for field, match in zip(fields, matches, strict=True):
        if field.group:
            best_of_group[field.group] = max(match, best_of_group.get(field.group, 0.0))

    def worth(place: int) -> tuple[float, bool, bool, bool, int]:
        field = fields[place]
        match = matches[place] + best_of_group.get(field.group, 0.0) / 2
        is_short = len(field.value) <= _VALUE_CHARS
        # Of a list's entries the last is the most recent, as in a history of payments.
        order = place if field.group else -place
        return match, is_short, not field.group, bool(_DIGIT.search(field.value)), order

    return sorted(range(len(fields)), key=worth, reverse=True)


def _name(name: str) -> str:
    return name if _NAME.fullmatch(name) else quoting.literal(name[:_VALUE_CHARS])


def _fields_of(text: str) -> list[Field] | None:
    """Return the scalar fields in order, or None if the text is not a JSON object or list.

    A stored result may have lost its middle, so it is scanned and never parsed as a whole.
    """
    if not _STARTS_AS_JSON.match(text):
        return None
    head, cut, tail = text.partition(_CUT)
    if cut and (resumed := _NEXT_KEY.search(tail)):
        return [*_scan(head, 0), *_scan(tail[resumed.start() :], len(head))]
    return list(_scan(text, 0))


def _scan(text: str, offset: int) -> Iterator[Field]:
    key = ""
    enclosing: list[tuple[str, int]] = []  # The key and the group of each open bracket.
    for token in _TOKEN.finditer(text):
        if token["key"] is not None:
            key = _unescaped(token["key"])
        elif token["bracket"] in ("{", "["):
            is_object = token["bracket"] == "{" and token.start() > 0
            enclosing.append((key, offset + token.start() if is_object else 0))
        elif token["bracket"]:
            key = enclosing.pop()[0] if enclosing else ""
        else:
            parent, group = enclosing[-1] if enclosing else ("", 0)
            value = token["bare"] or _unescaped(token["string"])
            yield Field(parent if parent != key else "", key, value, group)


def _unescaped(string: str) -> str:
    if "\\" in string:
        with suppress(ValueError):  # The cut may have fallen inside an escape.
            return as_unicode(json.loads(f'"{string}"', strict=False))
    return string
