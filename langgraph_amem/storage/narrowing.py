"""The part of a filter that Qdrant's index can apply."""

from collections.abc import Iterator, Mapping
from typing import Any

from ..model.filters import OPERATORS
from . import marks

_MAX_NARROWING = 4
_MAX_CHOICES = 256


def required_marks(wanted: Mapping[str, Any]) -> tuple[tuple[str, ...], ...]:
    """Groups of marks. Every matching item has one mark from each."""
    return tuple((*group, marks.MANY_VALUES) for group in _choices(wanted, ""))[:_MAX_NARROWING]


def _choices(wanted: Mapping[str, Any], path: str) -> Iterator[list[str]]:
    for name, condition in wanted.items():
        if name == "$in":
            if len(condition) > _MAX_CHOICES or None in condition:  # A missing field has no mark.
                continue
            found = [marks.value(path[:-1], each) for each in condition]
        elif name == "$eq":
            found = [marks.value(path[:-1], condition)]
        elif name in OPERATORS:
            continue
        elif isinstance(condition, Mapping):
            yield from _choices(condition, f"{path}{name}.")
            continue
        else:
            found = [marks.value(path + name, condition)]
        if all(found):
            yield list(filter(None, found))
