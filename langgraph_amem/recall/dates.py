"""Time expressions in English text, resolved to the periods that they name."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta

_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTHS = _MONTH_NAMES.split()
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_NUMBERS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_COUNTS = {"a": 1, "a couple of": 2, "a few": 3} | {name: n for n, name in enumerate(_NUMBERS, 1)}
_DAYS_IN = {"day": 1, "week": 7, "month": 30, "year": 365}
_DAY = timedelta(days=1)

_MONTH = rf"(?P<month>{'|'.join(_MONTHS)}|(?:{'|'.join(m[:3] for m in _MONTHS)}|sept)\.?)"
_DAY_OF_MONTH = r"(?P<day>\d{1,2})(?:st|nd|rd|th)?"
_YEAR = r"(?P<year>(?:19|20)\d\d)"
_COUNT = rf"(?P<count>\d{{1,3}}|{'|'.join(_COUNTS)})"
_UNIT = rf"(?P<unit>{'|'.join(_DAYS_IN)})"
_WEEKDAY = rf"(?P<weekday>{'|'.join(_WEEKDAYS)})"

_ASKS_WHEN = re.compile(
    r"^\W*when\b|\bhow long\b|\b(?:what|which) (?:year|month|week|day|date|time)\b"
    r"|\bhow many (?:days|weeks|months|years)\b"
)
_TIME_WORDS = frozenset(
    {"yesterday", "today", "tonight", "tomorrow", "ago", "recently", "last", "next", "since"}
    | {"week", "weeks", "weekend", "month", "months", "year", "years", *_WEEKDAYS, *_MONTHS}
) - {"may"}


@dataclass(frozen=True)
class Period:
    """The times from `start` up to, but not including, `end`."""

    start: datetime
    end: datetime


def named_period(query: str, now: datetime) -> Period | None:
    """Return the most exact period that `query` names, counted from `now`, in its zone."""
    today = now.replace(hour=0, minute=0, second=0, microsecond=0)
    lowered = query.lower()
    for pattern, resolve in _EXPRESSIONS:
        if match := pattern.search(lowered):
            try:
                return resolve({k: v for k, v in match.groupdict().items() if v}, today)
            except (ValueError, OverflowError):  # not a date after all, such as 31 February
                continue
    return None


def asks_when(query: str) -> bool:
    """Whether the answer to `query` is a time or a duration."""
    return _ASKS_WHEN.search(query.lower()) is not None


def mentions_time(text: str) -> bool:
    """Whether `text` says when something happened or will happen."""
    return not _TIME_WORDS.isdisjoint(re.findall(r"[a-z]+", text.lower()))


def _calendar(parts: dict[str, str], today: datetime) -> Period:
    """Resolve a day, a month or a year. With no year, take the latest that has begun."""
    month, day = _month_number(parts.get("month", "1")), int(parts.get("day", 1))
    latest_year = today.year - ((month, day) > (today.month, today.day))
    start = datetime(int(parts.get("year", latest_year)), month, day, tzinfo=today.tzinfo)
    unit = next(unit for unit in ("day", "month", "year") if unit in parts)
    return _unit_around(start, unit)


def _month_number(name: str) -> int:
    return int(name) if name.isdigit() else [month[:3] for month in _MONTHS].index(name[:3]) + 1


def _unit_around(day: datetime, unit: str) -> Period:
    if unit == "year":
        start = day.replace(month=1, day=1)
        return Period(start, start.replace(year=start.year + 1))
    if unit == "month":
        start = day.replace(day=1)
        return Period(start, (start + 31 * _DAY).replace(day=1))
    start = day - day.weekday() * _DAY if unit == "week" else day
    return Period(start, start + _DAYS_IN[unit] * _DAY)


def _span(parts: dict[str, str]) -> timedelta:
    count = parts.get("count", "1")
    return (_COUNTS.get(count) or int(count)) * _DAYS_IN[parts["unit"]] * _DAY


def _ago(parts: dict[str, str], today: datetime) -> Period:
    return _unit_around(today - _span(parts), parts["unit"])


def _past(parts: dict[str, str], today: datetime) -> Period:
    return Period(today - _span(parts), today + _DAY)


def _this(parts: dict[str, str], today: datetime) -> Period:
    return _unit_around(today, parts.get("unit", "day"))


def _last(parts: dict[str, str], today: datetime) -> Period:
    return _this(parts, _this(parts, today).start - _DAY)


def _last_weekday(parts: dict[str, str], today: datetime) -> Period:
    days_back = (today.weekday() - _WEEKDAYS.index(parts["weekday"])) % 7 or 7
    return _unit_around(today - days_back * _DAY, "day")


def _last_weekend(_: dict[str, str], today: datetime) -> Period:
    monday = _unit_around(today, "week").start
    return Period(monday - 2 * _DAY, monday)


_Resolver = Callable[[dict[str, str], datetime], Period]
# Most exact first. A bare month or year needs its preposition: "may" is a verb, 2048 a number.
_EXPRESSIONS: list[tuple[re.Pattern[str], _Resolver]] = [
    (re.compile(rf"\b(?:{pattern})\b"), resolve)
    for pattern, resolve in [
        (rf"{_YEAR}-(?P<month>\d\d)-(?P<day>\d\d)", _calendar),
        (rf"{_DAY_OF_MONTH} (?:of )?{_MONTH}(?:,? ?{_YEAR})?", _calendar),
        (rf"{_MONTH} {_DAY_OF_MONTH}(?:,? ?{_YEAR})?", _calendar),
        (rf"{_MONTH},? (?:of )?{_YEAR}", _calendar),
        (rf"(?:in|during|of|last|early|late|mid)[ -]{_MONTH}", _calendar),
        (rf"{_COUNT} {_UNIT}s? ago", _ago),
        (rf"(?:last|past) {_COUNT} {_UNIT}s", _past),
        (rf"past {_UNIT}", _past),
        (rf"last {_WEEKDAY}", _last_weekday),
        (r"last weekend", _last_weekend),
        (rf"yesterday|last night|(?<!the )last {_UNIT}", _last),
        (rf"(?:earlier|said?|told you|tell you) today|this morning|this {_UNIT}", _this),
        (rf"(?:in|during|of|spring|summer|autumn|fall|winter) {_YEAR}", _calendar),
    ]
]
