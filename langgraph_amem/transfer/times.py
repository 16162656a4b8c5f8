"""Written times in any locale and several calendars. The order of day and month is not guessed.

The words for months and times of day come from Babel's copy of CLDR.
"""

import functools
import pickle
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from typing import Any, Literal, NamedTuple

from dateutil import parser

from .files import InputError

# The Gregorian year before the first year of each Japanese era that has had chat apps.
_JAPANESE_ERAS = {"R": 2018, "令和": 2018, "H": 1988, "平成": 1988}
_JAPANESE_ERA = "|".join(_JAPANESE_ERAS)
_BUDDHIST_ERA = re.compile(r"BE\b|พ\.ศ\.")
_BUDDHIST_LEAD = 543
_BUDDHIST_YEARS = range(2500, 2700)
_UNREADABLE = {
    "the Islamic or the Persian calendar": r"(?<![\d+-])1[34]\d\d(?!\d)|\bA[HP]\b",
    "the Hebrew calendar": r"(?<!\d)5[78]\d\d(?!\d)",
    "the Minguo calendar": r"^\D*1[0-4]\d[/.年-]|[/.-]1[0-4]\d(?![\d:])",
    "the Ethiopic or the Coptic calendar": r"\bERA[01]\b",
}
_UNIX_EPOCH = ((1969, 12, 31), (1970, 1, 1))  # Phones write it for a time that they have lost.

DateOrder = Literal["dmy", "mdy", "ymd"]
_YEAR_OR_DAY = rf"((?:{_JAPANESE_ERA})?\d{{1,4}})"
NUMERIC_DATE = (
    rf"{_YEAR_OR_DAY}(?:[/.-]| ?[年년]) ?(\d{{1,2}})(?:[/.-]| ?[月월]) ?{_YEAR_OR_DAY}(?: ?[日일])?"
)
CLOCK = r"(\d{1,2})(?:[:.]| ?h ?)(\d\d)(?:(?:[:.]| min )(\d\d))?"
INVISIBLE = re.compile("[\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069\ufeff]")

_DATE = re.compile(rf"(?<![\d:.]){NUMERIC_DATE}(?:(?<=[日일])|(?![\d:]))\.?")
_DATE_WITH_NAME = re.compile(r"(?<![\d:.])(\d{1,2})([^\d:]{3,24})(\d{4}|\d\d)(?![\d:]|\.\d)")
_CLOCK_AMONG_WORDS = re.compile(rf"(\D*){CLOCK}(\D*?)([+-]\d[\d:]*)?")
_DOTTED_ISO = re.compile(r"\d{4}-\d\d-\d\d.\d\d\.\d\d")  # Python reads 14.30 as 14:00:00.30.
_NUMBER = re.compile(r"\d+(\.\d+)?")
_COMPACT_FORMS = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
# These are the years 1973 to 2286 in seconds. Larger numbers count smaller units.
_EPOCH_SECONDS = (10**8, 10**10)
_RESPELLINGS = [
    (re.compile(pattern, re.IGNORECASE), replacement)
    for pattern, replacement in (
        (r"\((?!\d)[^()]*\)$", ""),  # JavaScript ends a date with the name of its zone.
        (r"(?<![^\W\d])([ap])\.? ?m\b\.?", r"\1m"),
        (r"\b(à|às|um|kl|klo|uhr)\b\.?", " "),  # Babel lacks CLDR's words for "at".
        (r"(UTC|GMT) ?(?=[+-]\d)", ""),  # dateutil would read the sign as POSIX does, reversed.
    )
]
_ENGLISH = parser.parserinfo()
_TWO_DEFAULTS = datetime(2000, 1, 1), datetime(2004, 3, 3)

_HOUR = 3_600
_DAY = 24 * _HOUR
_HALVES = {"am": (0, _DAY // 2), "pm": (_DAY // 2, _DAY)}
_PATTERN_FIELD = re.compile(r"'([^']*)'|[A-Za-z]+|\{\d\}")


class _CalendarError(ValueError):
    """A date in a calendar that cannot be read. The argument names the calendar."""


def _gregorian(year: str, month: int, day: int, *, buddhist: bool = False) -> date:
    """The date for a year as it was written, such as "24", "2024", "2567" or "R6"."""
    if era := re.match(_JAPANESE_ERA, year):
        return date(_JAPANESE_ERAS[era[0]] + int(year[era.end() :]), month, day)
    if buddhist and len(year) == 2:
        year = f"25{year}"
    if int(year) in _BUDDHIST_YEARS:
        return date(int(year) - _BUDDHIST_LEAD, month, day)
    full = datetime.strptime(year, "%y" if len(year) == 2 else "%Y").year
    if len(year) == 2 and 52 <= int(year) < 80 and (full, month, day) not in _UNIX_EPOCH:
        # No chat is from 2067 or 1969, but a Thai phone writes 2024 as 67.
        raise _CalendarError("the Buddhist calendar with a two-digit year")
    return date(full, month, day)


def _unreadable_calendar(text: str) -> str | None:
    """The calendar that a date which could not be read appears to be in."""
    return next((name for name, sign in _UNREADABLE.items() if re.search(sign, text)), None)


class Dates:
    """The times of one source. Any date such as 25/03/2024 settles the order of the others."""

    def __init__(self, order: DateOrder | None) -> None:
        self._orders: tuple[DateOrder, ...] = (order,) if order else ("dmy", "mdy")
        self._settled_by = "the date order that was given"

    def observe(self, written: object, place: str) -> None:
        possible = self._readings(written, place)
        if len(possible) < len(self._orders):
            self._orders, self._settled_by = tuple(possible), place

    def read(self, written: object, place: str) -> datetime:
        """The time that was written. Call this only after observing all the source's times."""
        first, *others = self._readings(written, place).values()
        if others and others[0] != first:
            raise InputError(
                place,
                f"{written!r} could be {first:%d %B} or {others[0]:%d %B}, and no other date "
                'settles it. Pass --date-order dmy or mdy (in Python, date_order="dmy").',
            )
        return first

    def _readings(self, written: object, place: str) -> dict[DateOrder, datetime]:
        try:
            found = {order: time for order in self._orders if (time := _parsed(written, order))}
            if found:
                return found
            cause = self._why_unreadable(written)
        except _CalendarError as calendar:
            cause = (
                f"seems to be in {calendar}, which cannot be read. Set the device to the "
                "Gregorian calendar, and export again."
            )
        raise InputError(place, f"{written!r:.80} {cause}")

    def _why_unreadable(self, written: object) -> str:
        if _parsed(written, "dmy") or _parsed(written, "mdy"):
            return f"is not in {self._orders[0]} order, which follows from {self._settled_by}."
        text = _plain(str(written))
        if not _NUMBER.fullmatch(text) and (calendar := _unreadable_calendar(text)):
            raise _CalendarError(calendar)
        fault = ", as it has no year" if _lacks_only_year(text) else " that can be read"
        return f"is not a whole date{fault}. Write it as 2024-03-25T14:30:00+01:00."


def time_in_keys(written: object, time: datetime) -> datetime:
    """The time as release 0.1 read it, which the key of a note still comes from."""
    text = str(written).strip()
    return datetime.fromisoformat(text) if text.isascii() and _DOTTED_ISO.fullmatch(text) else time


def _plain(text: str) -> str:
    """The text with ASCII digits and spaces, and without direction marks."""
    text = unicodedata.normalize("NFKC", INVISIBLE.sub("", text)).strip()
    return text if text.isascii() else re.sub(r"\d", lambda digit: str(int(digit[0])), text)


def _parsed(written: object, order: DateOrder) -> datetime | None:
    if isinstance(written, datetime):
        return written
    text = _plain(str(written))
    try:
        time = _from_number(text) if _NUMBER.fullmatch(text) else _from_text(text, order)
    except _CalendarError:
        raise
    except (ValueError, OverflowError):
        return None
    return time if 1900 <= time.year < 2300 else None  # Some programs write year 1 for "none".


def _from_number(text: str) -> datetime:
    if text.isdigit() and text.startswith("20") and len(text) in _COMPACT_FORMS:
        return datetime.strptime(text, _COMPACT_FORMS[len(text)])
    low, high = _EPOCH_SECONDS
    for per_second in (1, 10**3, 10**6, 10**9):
        if low <= (seconds := float(text) / per_second) < high:
            return datetime.fromtimestamp(0, UTC) + timedelta(seconds=seconds)
    raise ValueError("not a Unix time")


def _from_text(text: str, order: DateOrder) -> datetime:
    with suppress(ValueError):
        if (time := datetime.fromisoformat(text)).year < 2300 and not _DOTTED_ISO.fullmatch(text):
            return time
    for pattern, replacement in _RESPELLINGS:
        text = pattern.sub(replacement, text)
    day, text = _split_off_date(text, order)
    if day and (clock := _local_clock(text)):
        return datetime.fromisoformat(f"{day}T{clock}")
    text = re.sub(
        rf"(?<![\d:.]){CLOCK}(?![\d.])", lambda c: ":".join(filter(None, c.groups())), text
    )
    text = f"{day or ''} {text}"
    one, other = (parser.parse(text, default=d, tzinfos=_zone) for d in _TWO_DEFAULTS)
    if one != other:
        raise ValueError("a part of the date is missing")
    return one


def _lacks_only_year(text: str) -> bool:
    try:
        one, other = (parser.parse(text, default=d, ignoretz=True) for d in _TWO_DEFAULTS)
    except (ValueError, OverflowError):
        return False
    return one != other and (one.month, one.day) == (other.month, other.day)


def _split_off_date(text: str, order: DateOrder) -> tuple[date | None, str]:
    """The date and the remaining text. A date with an English month is left for dateutil."""
    text, eras = _BUDDHIST_ERA.subn("", text)
    if found := _DATE.search(text):
        year_first = len(found[1]) > 2 or not found[1].isdigit()
        parts = dict(zip("ymd" if year_first else order, found.groups(), strict=True))
        year, month, day = parts["y"], int(parts["m"]), int(parts["d"])
    elif (found := _DATE_WITH_NAME.search(text)) and (named := _foreign_month(found[2])):
        year, month, day = found[3], named, int(found[1])
    else:
        return None, text
    rest = f"{text[: found.start()]} {text[found.end() :]}"
    return _gregorian(year, month, day, buddhist=bool(eras)), rest


def _foreign_month(text: str) -> int | None:
    words = _words_in(text)
    if all(_ENGLISH.month(word) or _ENGLISH.jump(word) for word in words):
        return None
    return _month_named(words)


def _local_clock(text: str) -> str | None:
    """A clock time among the words of any locale, in ISO form. None if the text holds more."""
    if not (found := _CLOCK_AMONG_WORDS.fullmatch(text.strip())):
        return None
    before, written, minute, second, after, offset = found.groups("")
    words = _words_in(f"{before} {after}")
    words = [word for word in words if word != "at" and _ENGLISH.weekday(word) is None]
    hour: int | None = int(written)
    if any(map(_ENGLISH.utczone, words)) or len(offset) not in (0, 3, 5, 6):
        return None
    if len(words) == 1 and (half := _ENGLISH.ampm(words[0])) is not None:
        hour = int(written) if int(written) > 12 else int(written) % 12 + 12 * half
    elif words:
        hour = _hour_of_day(int(written), int(minute), words)
    return None if hour is None else f"{hour:02}:{minute}:{second or '00'}{offset}"


def _zone(name: str | None, offset: int | None) -> int | None:
    if name and offset is None:
        raise ValueError("a name such as CST or IST stands for several zones")
    return offset


class _Period(NamedTuple):
    """A part of the day, in seconds from midnight. A night ends before it starts."""

    start: int
    end: int
    is_minor: bool = False  # CLDR has only basic data for its locale.

    def distance(self, second: int) -> int:
        since_start, length = (second - self.start) % _DAY, (self.end - self.start) % _DAY
        return 0 if since_start < length else min(since_start - length + 1, _DAY - since_start)


@dataclass
class _Vocabulary:
    periods: defaultdict[str, set[_Period]] = field(default_factory=lambda: defaultdict(set))
    months: defaultdict[str, set[int]] = field(default_factory=lambda: defaultdict(set))
    fillers: set[str] = field(default_factory=set)  # Such as the "kl." of "kl. 14.30".


def _words_in(text: str) -> list[str]:
    """The words in lower case, without punctuation. Vowel signs count as letters."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    return "".join(c if unicodedata.category(c)[0] in "LM" else " " for c in folded).split()


def _hour_of_day(hour: int, minute: int, words: list[str]) -> int | None:
    """The hour from 0 to 23, given the words around a clock time, such as "8:15 abends".

    The result is None if no locale has the words. If locales disagree, this raises ValueError.
    """
    known = _vocabulary()
    periods = known.periods.get("".join(words))
    if not periods:
        if not (words := [word for word in words if word not in known.fillers]):
            return hour
        periods = known.periods.get("".join(words), set())
    if not periods or hour > 12:
        return hour if periods else None
    # A meaning that fits the time comes first, then a major locale's, then a.m. or p.m.
    fits = [
        ((p.distance(each * _HOUR + minute * 60), p.is_minor, p[:2] not in _HALVES.values()), each)
        for p in periods
        for each in (hour % 12, hour % 12 + 12)
    ]
    best, chosen = min(fits)
    if any(fit == best and each != chosen for fit, each in fits):
        raise ValueError("the time of day has two meanings")
    return chosen


def _month_named(words: list[str]) -> int | None:
    """The month that the words name, if every locale that has them agrees."""
    known = _vocabulary()
    name = "".join(word for word in words if word not in known.fillers)
    months = known.months.get("".join(words)) or known.months.get(name, set())
    return next(iter(months)) if len(months) == 1 else None


@functools.cache
def _vocabulary() -> _Vocabulary:
    known, rules_of = _Vocabulary(), dict[str, Any]()
    for locale, data in _locales():
        rules = rules_of[locale] = data.get("day_period_rules", {}).get(None)
        rules = rules or rules_of.get(locale.partition("_")[0]) or {}
        for period, name in _names(data.get("day_periods", {})):
            known.periods[name].update(_periods(period, rules))
        for month, name in _names(data.get("months", {}), widths=("abbreviated", "wide")):
            known.months[name].add(month)
        for group in ("date_formats", "time_formats", "datetime_formats"):
            for pattern in data.get(group, {}).values():
                text = getattr(pattern, "pattern", pattern)
                if isinstance(text, str):
                    known.fillers.update(_words_in(_PATTERN_FIELD.sub(r" \1 ", text)))
    return known


def _locales() -> Iterator[tuple[str, dict[str, Any]]]:
    """Each locale's own data, with a language before its regions.

    Babel's `Locale` would keep all of them in memory for good, so the files are read directly.
    """
    from babel import localedata

    for locale in sorted(localedata.locale_identifiers()):
        with open(localedata.resolve_locale_filename(locale), "rb") as file:
            yield locale, pickle.load(file)


def _names(
    contexts: Mapping[str, Any], widths: tuple[str, ...] = ("abbreviated", "wide", "narrow")
) -> Iterator[tuple[Any, str]]:
    for context in contexts.values():
        for names in (context.get(width) for width in widths):
            for meaning, name in names.items() if isinstance(names, dict) else ():
                if isinstance(name, str) and (letters := "".join(_words_in(name))):
                    yield meaning, letters


def _periods(name: str, rules: Mapping[str, Any]) -> Iterator[_Period]:
    if name in _HALVES:
        yield _Period(*_HALVES[name], is_minor=not rules)
    for rule in rules.get(name, ()):
        if "at" in rule:  # Noon or midnight.
            yield _Period(rule["at"], rule["at"] + 1)
        elif "from" in rule and "before" in rule:
            yield _Period(rule["from"], rule["before"])
