"""The filters of `search` and `recall`. Qdrant only narrows a search, and this module decides."""

import json
import operator
from collections.abc import Callable, Mapping, Set
from contextlib import suppress
from datetime import date, datetime
from typing import Any

from .clock import to_micros
from .limits import MAX_NESTING, MAX_VALUE_BYTES, Redact

MISSING = object()
_ORDERINGS: dict[str, Callable[[Any, Any], bool]] = {
    "$gt": operator.gt,
    "$gte": operator.ge,
    "$lt": operator.lt,
    "$lte": operator.le,
}
OPERATORS = ("$eq", "$ne", "$in", *_ORDERINGS)


def check(wanted: object, depth: int = 0) -> None:
    if not isinstance(wanted, Mapping) or not all(isinstance(name, str) for name in wanted):
        raise TypeError("filter must be a dict with str keys.")
    if depth > MAX_NESTING:
        raise ValueError(f"The filter is nested deeper than the limit of {MAX_NESTING} levels.")
    for name, condition in wanted.items():
        if name.startswith("$") and (name not in OPERATORS or depth == 0):
            raise ValueError(
                f"Unsupported filter operator {name!r}. Under a field's name, use one of "
                f"{', '.join(OPERATORS)}."
            )
        if name == "$in" and not isinstance(condition, list | tuple | Set):
            raise TypeError(f'$in takes a list, such as ["apollo", None], not {condition!r:.80}.')
        if isinstance(condition, Mapping) and name not in OPERATORS:
            check(condition, depth + 1)


def canonical(wanted: Mapping[str, Any] | None, redact: Redact | None = None) -> str | None:
    """Check a filter, and return the JSON that a note stores: the same text in any order."""
    if wanted is None:
        return None
    check(wanted)

    def plain(part: Any, depth: int, name: str = "") -> Any:
        if depth > MAX_NESTING:
            raise ValueError(f"The filter is nested deeper than the limit of {MAX_NESTING} levels.")
        if isinstance(part, Mapping):
            return {key: plain(each, depth + 1, key) for key, each in part.items()}
        if isinstance(part, list | tuple | Set):
            parts = [plain(each, depth + 1) for each in part]
            if name == "$in":
                return [each for _, each in sorted({_dumps(p): p for p in parts}.items())]
            return parts
        if isinstance(part, str):  # Metadata is redacted, and the filter must still match it.
            return redact(part) if redact else part
        if isinstance(part, date):
            return part.isoformat()
        if part is None or isinstance(part, int | float):
            return part
        raise TypeError(f"filter holds a {type(part).__name__}, which is not JSON. Convert it.")

    text = _dumps(plain(wanted, 0))
    if len(text) > MAX_VALUE_BYTES:
        raise ValueError(f"filter is over the limit of {MAX_VALUE_BYTES:,} bytes of JSON.")
    return text if wanted else None


def _dumps(value: object) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"))


def matches(value: object, wanted: object) -> bool:
    if not isinstance(wanted, Mapping):
        return _equal(value, wanted)
    if not wanted:
        return isinstance(value, dict)
    return all(
        compare(value, name, condition)
        if name in OPERATORS
        else matches(field(value, name), condition)
        for name, condition in wanted.items()
    )


def as_time(value: object) -> datetime | None:
    """Read a date, a datetime, or ISO 8601 text that starts with a whole date."""
    if isinstance(value, date):
        value = value.isoformat()
    if isinstance(value, str) and value[4:5] == value[7:8] == "-":
        with suppress(ValueError):
            return datetime.fromisoformat(value)
    return None


def field(value: object, name: str) -> object:
    """A dotted name is a key if there is one, else a path."""
    if isinstance(value, dict) and name in value:
        return value[name]
    for part in name.split("."):
        value = value.get(part, MISSING) if isinstance(value, dict) else MISSING
    return value


def compare(value: object, name: str, operand: Any) -> bool:
    if name == "$in":
        return any(_equal(None if value is MISSING else value, each) for each in operand)
    if name not in _ORDERINGS:
        return _equal(value, operand) == (name == "$eq")
    pair = value, operand
    if (bound := as_time(operand)) and (moment := as_time(value)):
        if bound.tzinfo and moment.tzinfo:  # As text, times in two zones would sort wrongly.
            return _ORDERINGS[name](moment, bound)
        if isinstance(operand, date):
            return _ORDERINGS[name](to_micros(moment), to_micros(bound))
    comparable = all(isinstance(each, str) for each in pair) or all(map(_is_number, pair))
    return comparable and _ORDERINGS[name](value, operand)


def _equal(value: object, other: object) -> bool:
    """As JSON has it: 5 is 5.0, but True is not 1."""
    if isinstance(value, dict) and isinstance(other, Mapping):
        return value.keys() == other.keys() and all(_equal(v, other[k]) for k, v in value.items())
    if isinstance(value, list) and isinstance(other, list | tuple):
        return len(value) == len(other) and all(map(_equal, value, other))
    return isinstance(value, bool) == isinstance(other, bool) and value == other


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)
