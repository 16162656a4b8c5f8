"""Reading a query: what to search for, and what it says about who and when."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from weakref import WeakKeyDictionary

import numpy as np

from ..model.errors import EmbedderDownError
from ..storage.embedding import Embedder, Matrix
from ..text import english, terms
from ..text.words import asks_for_overview, clip, is_small_talk
from . import dates, tuning

_WORD = re.compile(r"(\w+)(?:['’]s\b)?\s*")
_INSIDE_A_SENTENCE = re.compile(r"(?<=[\w,] )[^\W\d_]\w+")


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
    period: dates.Period | None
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
        period=dates.named_period(text, now),
        vagueness=0.0 if earlier else vagueness,
        asks_when=dates.asks_when(text),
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
