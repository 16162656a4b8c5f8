"""Reading a query: what to search for, and what it says about who and when."""

import math
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from weakref import WeakKeyDictionary

import numpy as np

from ..model import clock
from ..model.errors import EmbedderDownError
from ..storage.embedding import Embedder, Matrix
from ..text import english, terms
from ..text.words import asks_for_overview, clip, is_small_talk
from . import tuning

_WORD = re.compile(r"(\w+)(?:['’]s\b)?\s*")
_INSIDE_A_SENTENCE = re.compile(r"(?<=[\w,] )[^\W\d_]\w+")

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


@dataclass(frozen=True, slots=True)
class Axis:
    """A line through two groups of examples, which lie at 0.5 and -0.5 whatever the embedder."""

    direction: Matrix
    middle: float

    @classmethod
    def between(cls, high: Matrix, low: Matrix) -> "Axis":
        top, bottom = high.mean(axis=0), low.mean(axis=0)
        direction = (top - bottom) / max(float((top - bottom) @ (top - bottom)), 1e-6)
        return cls(direction, float(direction @ (top + bottom)) / 2)

    def place(self, vector: Matrix) -> float:
        return float(self.direction @ vector) - self.middle


@dataclass(frozen=True, slots=True)
class Landmarks:
    """Where kinds of sentences lie in an embedder's space, found by embedding examples."""

    about_oneself: Axis  # What people say about themselves, against their questions and orders.
    depends_on_who_asks: Axis  # Plans and requests for advice, against general knowledge.
    without_a_subject: Matrix  # One row for each example.


_GROUPS = (
    english.ABOUT_ONESELF,
    english.NOT_ABOUT_ONESELF,
    english.DEPENDS_ON_WHO_ASKS,
    english.SAME_FOR_EVERYONE,
    english.WITHOUT_A_SUBJECT,
)
_known: WeakKeyDictionary[Embedder, Landmarks] = WeakKeyDictionary()


def _landmarks(embedder: Embedder) -> Landmarks | None:
    """The first call for an embedder costs one batch of about 50 short sentences."""
    if embedder not in _known:
        try:
            vectors = embedder.documents([sentence for group in _GROUPS for sentence in group])
        except EmbedderDownError:
            return None
        ends = np.cumsum([len(group) for group in _GROUPS[:-1]])
        own, other, personal, general, vague = np.split(vectors, ends)
        _known[embedder] = Landmarks(
            Axis.between(own, other), Axis.between(personal, general), vague
        )
    return _known[embedder]


@dataclass(frozen=True, slots=True, kw_only=True)
class Query:
    text: str  # It includes the earlier messages that a follow-up leans on.
    vector: Matrix | None  # There is none while the embedder is down.
    landmarks: Landmarks | None
    terms: terms.Terms
    cues: list[str]
    identifiers: list[str]
    speakers: frozenset[str]  # The first names of those whom it asks about, folded.
    period: Period | None
    vagueness: float  # How close it is to a message that has no subject.
    asks_when: bool
    asks_of_reply: bool  # It asks what the assistant said.
    asks_of_past: bool  # It asks what was said or done before.
    broad: bool  # It asks for many notes, as a request for a summary does.
    overview: bool  # It asks what is remembered, and names no subject.

    @property
    def personal(self) -> bool:
        """Whether it speaks of the user, a speaker or an earlier conversation."""
        return bool(self.speakers or english.PERSONAL.search(self.text))

    @property
    def favours_self(self) -> bool:
        """Whether what the user said about themselves counts for more."""
        of_the_past = self.overview and english.OF_THE_CONVERSATION.search(self.text)
        return not (self.speakers or of_the_past)

    def coverage(self, text: str) -> float:
        """Return the share of the query's content words that are in `text`."""
        return sum(map(terms.folded(text).__contains__, self.cues)) / max(1, len(self.cues))


def needs_search(text: str, recent: Sequence[str]) -> bool:
    """Small talk needs none, except for a "yes, please" that sets the thread's request going."""
    if not is_small_talk(text):
        return True
    return bool(english.ASSENT.search(text) and _context(recent))


def written_as_names(text: str, recent: Sequence[str]) -> list[str]:
    """Return the words, folded, that have a capital letter inside a sentence."""
    said = _INSIDE_A_SENTENCE.findall(f"{clip(text, tuning.MAX_QUERY_CHARS)}\n{_context(recent)}")
    names = dict.fromkeys(terms.folded(word) for word in said if word[0].isupper())
    return [name for name in names if name not in english.ROLES][: tuning.SEEDS]


def read_query(
    embedder: Embedder,
    text: str,
    now: datetime,
    *,
    names: Collection[str] = (),
    recent: Sequence[str] = (),
    vector: Matrix | None = None,
) -> Query:
    """`names` are known to be speakers'. `vector` is that of `text`, if the caller has it."""
    text = clip(text, tuning.MAX_QUERY_CHARS)
    # A name pulls the search towards greetings ("Hi Ann!"), and away from the subject.
    subject = _without(text, names)
    broad = bool(english.BROAD.search(text))
    if broad and terms.query_terms(rest := english.ABOUT_THE_TASK.sub("", subject)):
        subject = rest
    if vector is None or subject != text:
        vector = _embedded(embedder, subject)
    landmarks, vagueness = None, 0.0
    if vector is not None and (landmarks := _landmarks(embedder)):
        vagueness = embedder.query_closeness(float((landmarks.without_a_subject @ vector).max()))
    lean = _lean(text, vagueness) if recent else 0.0
    earlier = _context(recent) if lean else ""
    context = _without(earlier, names)
    if context and vector is not None and (topic := _embedded(embedder, context)) is not None:
        blend = vector + lean * topic
        vector = (blend / (np.linalg.norm(blend) or 1.0)).astype(np.float32)
    whole = f"{earlier} {text}".strip()
    borrowed = dict.fromkeys(terms.query_terms(context), 1 / tuning.FOLLOW_UP_LEAN)
    # "The bill" must not match all that Bill has said.
    labels = dict.fromkeys(terms.speaker_terms(terms.name_words(subject)), tuning.LABEL_WEIGHT)
    searched = borrowed | terms.query_terms(subject)
    return Query(
        text=whole,
        vector=vector,
        landmarks=landmarks,
        terms=searched and labels | searched,
        cues=terms.cues(f"{subject} {context}")[: tuning.MAX_CUES],
        identifiers=terms.identifiers(text) or terms.identifiers(context),
        speakers=frozenset(names).intersection(terms.name_words(whole)),
        period=named_period(text, now),
        vagueness=0.0 if earlier else vagueness,
        asks_when=asks_when(text),
        asks_of_reply=bool(english.ASKS_OF_REPLY.search(text)),
        asks_of_past=bool(english.ASKS_OF_THE_PAST.search(text)),
        broad=broad,
        overview=asks_for_overview(text),
    )


def _embedded(embedder: Embedder, text: str) -> Matrix | None:
    try:
        return embedder.query(text)
    except EmbedderDownError:  # The embedder has reported it, and keywords still work.
        return None


def _lean(text: str, vagueness: float = 0.0) -> float:
    """How much a message leans on the earlier ones, as their weight against its own."""
    content = len(terms.cues(text))
    if vagueness >= tuning.FOLLOW_UP_VAGUENESS or not content or is_small_talk(text):
        return tuning.FOLLOW_UP_LEAN
    is_short = content == 1 or len(text) <= 5 * tuning.FOLLOW_UP_WORDS  # This suits any language.
    points_back = content <= tuning.FOLLOW_UP_WORDS and english.POINTS_BACK.search(text)
    return tuning.FOLLOW_UP_LEAN / 2 if is_short or points_back else 0.0


def _context(recent: Sequence[str]) -> str:
    """The latest messages, back to one that stands alone."""
    context: list[str] = []
    for message in reversed(recent[-tuning.FOLLOW_UP_DEPTH :]):
        if not is_small_talk(message):
            context.insert(0, clip(message, tuning.MAX_QUERY_CHARS // tuning.FOLLOW_UP_DEPTH))
            if not _lean(context[0]):
                break
    return " ".join(context)


def _without(text: str, names: Collection[str]) -> str:
    """The text without these names, unless they are all that it is about."""
    if not names:
        return text
    rest = _WORD.sub(lambda word: "" if terms.folded(word[1]) in names else word[0], text)
    return rest if terms.query_terms(rest) else text
