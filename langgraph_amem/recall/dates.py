"""Resolving the time expressions of `text.english` to the periods that they name."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta

from ..model import clock
from ..text import english
from . import tuning

_DAY = timedelta(days=1)
_DAY_MICROS = 24 * 60 * clock.MINUTE
_LETTERS = re.compile("[a-z]+")
_Parts = dict[str, str]


@dataclass(frozen=True)
class Period:
    """The times from `start` up to, but not including, `end`."""

    start: datetime
    end: datetime

    def nearness(self, times: list[int]) -> list[float]:
        """Give each time 1 if it is inside the period, and less the further outside it is."""
        start, end = clock.to_micros(self.start), clock.to_micros(self.end)

        def faded(at: int) -> float:
            away = max((start - at) / tuning.DAYS_BEFORE, (at - end) / tuning.DAYS_AFTER)
            return math.exp(-(away / _DAY_MICROS + 1 / tuning.DAYS_AFTER))

        return [1.0 if start <= at < end else faded(at) for at in times]


def named_period(query: str, now: datetime) -> Period | None:
    """Return the most exact period that `query` names, counted from `now`, in its zone.

    "On Friday" or "in May" can also lie ahead, so it counts only in a query that looks back.
    """
    today = now.replace(hour=0, minute=0, second=0, microsecond=0)
    lowered = query.lower()
    for pattern, kind in english.PERIODS:
        if match := pattern.search(lowered):
            try:
                period = _RESOLVERS[kind]({k: v for k, v in match.groupdict().items() if v}, today)
            except (ValueError, OverflowError):  # It is no date after all, such as 31 February.
                continue
            if english.FIXES_A_TIME.search(match[0]) or english.LOOKS_BACK.search(lowered):
                return period
    return None


def asks_when(query: str) -> bool:
    """Whether the answer to `query` is a time or a duration."""
    return english.ASKS_WHEN.search(query.lower()) is not None


def mentions_time(text: str) -> bool:
    """Whether `text` says when something happened or will happen."""
    return not english.TIME_WORDS.isdisjoint(_LETTERS.findall(text.lower()))


def _calendar(parts: _Parts, today: datetime) -> Period:
    """Resolve a day, a month or a year. With no year, take the latest that has begun."""
    month, day = _month_number(parts.get("month", "1")), int(parts.get("day", 1))
    latest_year = today.year - ((month, day) > (today.month, today.day))
    start = datetime(int(parts.get("year", latest_year)), month, day, tzinfo=today.tzinfo)
    unit = next(unit for unit in ("day", "month", "year") if unit in parts)
    return _unit_around(start, unit)


def _month_number(name: str) -> int:
    if name.isdigit():
        return int(name)
    return [month[:3] for month in english.MONTHS].index(name[:3]) + 1


def _unit_around(day: datetime, unit: str) -> Period:
    if unit == "year":
        start = day.replace(month=1, day=1)
        return Period(start, start.replace(year=start.year + 1))
    if unit == "month":
        start = day.replace(day=1)
        return Period(start, (start + 31 * _DAY).replace(day=1))
    if unit == "day":
        return Period(day, day + _DAY)
    monday = day - day.weekday() * _DAY
    return Period(monday, monday + 7 * _DAY)


def _earlier(parts: _Parts, today: datetime) -> datetime:
    """The day that lies the given count of units before today."""
    said, unit = parts.get("count", "1"), parts["unit"]
    spelled = sum(english.NUMBERS.get(word, 0) for word in _LETTERS.findall(said))
    count = int(said) if said.isdigit() else spelled or 1
    if unit not in ("month", "year"):
        return today - count * english.DAYS_IN[unit] * _DAY
    months = 12 * today.year + today.month - 1 - count * (12 if unit == "year" else 1)
    return today.replace(year=months // 12, month=months % 12 + 1, day=min(today.day, 28))


def _this(parts: _Parts, today: datetime) -> Period:
    return _unit_around(today, parts.get("unit", "day"))


def _last(parts: _Parts, today: datetime) -> Period:
    return _this(parts, _this(parts, today).start - _DAY)


def _weekday(parts: _Parts, today: datetime) -> Period:
    """The latest such day before today. Said on a Monday, "on Monday" is a week ago."""
    days_back = (today.weekday() - english.WEEKDAYS.index(parts["weekday"])) % 7 or 7
    return _unit_around(today - days_back * _DAY, "day")


def _weekend(_: _Parts, today: datetime) -> Period:
    monday = _unit_around(today, "week").start
    return Period(monday - 2 * _DAY, monday)


def _season(parts: _Parts, today: datetime) -> Period:
    """With no year, take the latest that has begun, or for "last" the latest that has ended."""

    def starting_in(year: int) -> Period:
        start = datetime(year, english.SEASONS[parts["season"]], 1, tzinfo=today.tzinfo)
        return Period(start, (start + 93 * _DAY).replace(day=1))

    if "year" in parts:
        return starting_in(int(parts["year"]))
    seasons = (starting_in(today.year - back) for back in range(3))
    return next(s for s in seasons if (s.end if "last" in parts else s.start) <= today)


_RESOLVERS: dict[str, Callable[[_Parts, datetime], Period]] = {
    "calendar": _calendar,
    "ago": lambda parts, today: _unit_around(_earlier(parts, today), parts["unit"]),
    "past": lambda parts, today: Period(_earlier(parts, today), today + _DAY),
    "this": _this,
    "last": _last,
    "before last": lambda parts, today: _last(parts, _last(parts, today).start),
    "weekday": _weekday,
    "weekday of last week": lambda parts, today: _weekday(parts, _unit_around(today, "week").start),
    "weekend": _weekend,
    "season": _season,
}
