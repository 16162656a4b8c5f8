"""Reading a query: what to search for, and what it says about who and when."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np

from ..storage.backend import Search, Where
from ..storage.records import Records
from ..text import terms
from ..text.words import clip, is_small_talk, stems
from . import dates, tuning
from .overview import asks_for_overview

_POINTS_BACK = re.compile(
    r"^\W*(?:and|but|so|also|then|what about|how about)\b"
    r"|\b(?:it|its|that|those|these|they|them|their|he|him|his|she|her|ones?|same|other|else)\b",
    re.IGNORECASE,
)
_PERSONAL = re.compile(
    r"\b(?:my|mine|our|we|about me|(?:did|have|had|am|was|were) (?:i|you)|(?<!how )(?:do|should) i"
    r"|you (?:said|told|gave|suggested|recommended|mentioned)|remember|remind|last time)\b",
    re.IGNORECASE,
)
_WORD = re.compile(r"(\w+)(?:['’]s\b)?\s*")
# As speakers these are roles, and in a query they are ordinary words.
_ROLES = frozenset({"user", "human", "customer", "assistant", "ai", "agent", "system", "support"})


@dataclass(frozen=True, slots=True, kw_only=True)
class Query:
    text: str  # with the earlier messages that it leans on
    vector: list[float]
    terms: terms.Terms
    cues: list[str]
    identifiers: list[str]
    speakers: frozenset[str]
    period: dates.Period | None
    asks_when: bool
    personal: bool
    overview: bool  # it asks what is remembered, and names no subject
    pool: int = tuning.POOL

    def coverage(self, text: str) -> float:
        """The share of the query's content words that are in `text`."""
        lowered = terms.folded(text)
        return sum(map(lowered.__contains__, self.cues)) / max(1, len(self.cues))


def read_query(
    records: Records,
    scopes: Sequence[Where],
    text: str,
    now: datetime,
    recent: Sequence[str] = (),
    vector: list[float] | None = None,
) -> Query:
    """`vector` is that of `text`, if the caller has it already."""
    text = clip(text, tuning.MAX_QUERY_CHARS)
    context = _context(text, recent)
    whole = f"{context} {text}".strip()
    speakers = frozenset(name for where in scopes for name in _named(records, where, whole))
    # A name pulls the search towards greetings ("Hi Ann!"), and away from the subject.
    subject, context = _without(text, speakers), _without(context, speakers)
    if vector is None or subject != text:
        vector = records.embedder.query(subject).tolist()
    if context:
        blend = records.embedder.query(context) + np.array(vector)
        vector = (blend / (np.linalg.norm(blend) or 1.0)).tolist()
    borrowed = dict.fromkeys(terms.query_terms(context), tuning.FOLLOW_UP_TERM_WEIGHT)
    return Query(
        text=whole,
        vector=vector,
        terms=borrowed | terms.query_terms(subject),
        cues=terms.cues(f"{context} {subject}"),
        identifiers=terms.identifiers(text) or terms.identifiers(context),
        speakers=speakers,
        period=dates.named_period(text, now),
        asks_when=dates.asks_when(text),
        personal=bool(speakers or _PERSONAL.search(whole)),
        overview=asks_for_overview(text),
    )


def _context(text: str, recent: Sequence[str]) -> str:
    """The earlier messages that a follow-up leans on, back to one that stands alone."""
    context: list[str] = []
    for message in reversed(recent[-tuning.FOLLOW_UP_DEPTH :]):
        if not _is_follow_up(context[0] if context else text):
            break
        if not is_small_talk(message):
            context.insert(0, clip(message, tuning.MAX_QUERY_CHARS // tuning.FOLLOW_UP_DEPTH))
    return " ".join(context)


def _is_follow_up(text: str) -> bool:
    if len(text) <= tuning.FOLLOW_UP_CHARS:
        return True
    return bool(_POINTS_BACK.search(text)) and len(terms.cues(text)) <= tuning.FOLLOW_UP_CUES


def _named(records: Records, where: Where, text: str) -> list[str]:
    """The speakers under `where` whom `text` calls by their first name."""
    # "Will" may be a name, but "will" is not.
    words = (word for word in _WORD.findall(text) if word[0].isupper() or stems(word))
    wanted = terms.speaker_terms(word for word in words if word.lower() not in _ROLES)
    names: list[str] = []
    while wanted and len(names) < tuning.MAX_SPEAKERS:
        [found] = records.backend.search([Search("terms", wanted, where, 1, scored=False)])
        name = next((note.speaker for note in records.read(found).values()), None)
        if name is None or wanted.keys().isdisjoint(own := terms.speaker_terms([name])):
            break
        names.append(name)
        wanted = {term: weight for term, weight in wanted.items() if term not in own}
    return names


def _without(text: str, speakers: frozenset[str]) -> str:
    names = {word for speaker in speakers for word in terms.name_words(speaker)}
    rest = _WORD.sub(lambda word: "" if terms.folded(word[1]) in names else word[0], text)
    return rest if _WORD.search(rest) else text
