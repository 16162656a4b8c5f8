"""Showing tool calls: which of them, and which parts of their arguments and results."""

import itertools
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from ..model.limits import as_unicode
from ..model.record import ToolUse
from . import quoting
from .excerpts import GAP, Excerpts

_NAME = re.compile(r"[\w.-]{1,80}", re.ASCII)
_DIGIT = re.compile(r"\d")
_VALUE_CHARS = 40  # A name or a value is not cut shorter than this.
_CUT = " … "  # `text.words.clip` leaves this where it removed the middle.
_STRING = r'"(?P<string>(?:[^"\\]|\\.)*+)(?:"|\\?$)'
_KEY = r'"(?P<key>(?:[^"\\]|\\.){0,80}+)"\s*:'
_TOKEN = re.compile(rf"{_KEY}|{_STRING}|(?P<bare>[-\w.+]+)|(?P<bracket>[][{{}}])", re.DOTALL)
_STARTS_AS_JSON = re.compile(r'\s*(?:\[\s*)*(?:\{\s*["}]|\[\s*["\]])')
_NEXT_KEY = re.compile(r'[,{]\s*(?="[\w -]+"\s*:)')


class Field(NamedTuple):
    parent: str  # The key of the object or list that holds it, if that is not the outermost.
    key: str
    value: str
    group: int  # The fields of one nested object share a number above 0.


def call_lines(steps: Sequence[ToolUse], excerpts: Excerpts, limit: int, width: int) -> list[str]:
    """Return lines for the last call and those that bear most on the query, and count the rest."""
    shown = list(range(len(steps)))
    if left_out := max(0, len(steps) - limit):
        relevance = excerpts.relevance([f"{s.tool} {s.arguments} {s.result}" for s in steps])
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
