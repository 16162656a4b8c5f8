"""Where a proposed fact's words came from. These checks hold in any language.

Whether the fact means what the user meant is left to the LLM's second look.
"""

import re
from collections.abc import Sequence

from ..model.record import AGENT, Record, Ref
from ..text.vocabulary import is_german, plain
from ..text.words import stems, words

_QUOTED_LINE = re.compile(r"^[ \t]*>.*$", re.MULTILINE)
_QUESTION_MARK = re.compile("[?\uff1f\u061f]")
# A year with its day and month, as in 2026-12-28, 28.12.2026, 2026年12月28日 or 28 May 2026.
_DATE = re.compile(
    r"(?:\b\d\d?[./]? ?){0,2}(?:\b[^\W\d]+,? (?:\d\d?,? )?)?"
    r"(?<![\d-])(?:19|20)\d\d(?:[^\d\s]\d\d?){0,2}(?!\d)"
)
_NUMBER = re.compile(r"\d+(?:[.,:]\d+)*")
_CODE = re.compile(r"(?=[a-z\d-]*\d)[a-z][a-z\d]*(?:-[a-z\d]+)*")
_INNER_WORD = re.compile(r"(?<=[\w,] )[^\W\d_]{2,}")
_SHORT_ANSWER_TERMS = 4
_NAME_START_CHARS = 4  # Many languages inflect the end of a name.


class UnfoundedError(Exception):
    """The reason why a proposed fact cannot be the speaker's. It quotes nobody."""


def trace(
    text: str, quote: str, note: Record, previous: Record | None, others: Sequence[Record]
) -> dict[Ref, str]:
    """Find the source of a fact's words, and return what it takes from other notes.

    Args:
        text: The proposed fact.
        quote: The words of the note that are said to state it.
        note: The turn that it comes from.
        previous: The turn before that one in its thread.
        others: The other notes that the LLM saw, the likeliest source of a name first.

    Raises:
        UnfoundedError: If the fact rests on anything but what the speaker said or answered.
    """
    if not is_users(note):
        raise UnfoundedError("the note is not a user's own message")
    own = _QUOTED_LINE.sub("", note.text)
    if find_quote(own, quote) is None:
        raise UnfoundedError("the quote is not in the speaker's own words")
    speakers = " ".join(record.speaker or "" for record in (note, *others))
    said = f"{speakers}\n{own}"
    known = stems(said)
    lent: dict[Ref, str] = {}
    asked = _put_to(note, previous) if previous else ""
    unsaid = " ".join(word for word in words(text) if stems(word) - known)
    # A short answer means little without its question, even if the fact takes no word from that.
    answers = asks(asked) and len(stems(own)) <= _SHORT_ANSWER_TERMS
    if previous and unsaid and (answers or _shares_a_word(unsaid, asked)):
        lent[previous.ref] = asked
    sources = [r for r in others if r.speaker == note.speaker and is_users(r)]
    for detail in unsaid_details(text, " ".join([said, *lent.values()])):
        source = next((r for r in sources if _holds(plain(r.text), detail)), None)
        if source is None and not (detail.isalpha() and is_german(own)):
            raise UnfoundedError("it has a name or number that the speaker did not say")
        if source and source.text not in lent.get(source.ref, ""):
            lent[source.ref] = f"{source.text}\n{lent.get(source.ref, '')}".strip()
    behind = " ".join([own, *lent.values()])
    if not _shares_a_word(text, behind):
        raise UnfoundedError("it shares no word with what the speaker said")
    results = (step.result for turn in (note, previous) if turn for step in turn.steps)
    if (stems(text) - stems(f"{speakers} {behind}")) & stems(" ".join(results)):
        raise UnfoundedError("it has words that only a tool's output has")
    return lent


def is_users(note: Record) -> bool:
    """An item that was `put` may be the agent's writing, so it is no source of facts."""
    return note.value is None and note.speaker != AGENT and note.kind != "digest"


def find_quote(text: str, quote: str) -> re.Match[str] | None:
    """Find the same words in the same order, whatever their case and punctuation."""
    parts = re.findall(r"\w+", quote)
    if not parts:
        return None
    edge = r"\b" if quote.isascii() else ""  # Some scripts put no space between words.
    return re.search(edge + r"\W*".join(map(re.escape, parts)) + edge, text, re.IGNORECASE)


def unsaid_details(text: str, said: str) -> list[str]:
    """The names, numbers and codes in `text` that `said` lacks. Dates may be worked out."""
    said = plain(said)
    return [detail for detail in _details(text) if not _holds(said, detail)]


def asks(text: str) -> bool:
    return bool(_QUESTION_MARK.search(text))


def same_claim(one: str, other: str) -> bool:
    return words(one) == words(other)


def _details(text: str) -> list[str]:
    """The names, codes and numbers in a text, but not its dates."""
    undated = _DATE.sub(" ", text)
    names = [plain(word) for word in _INNER_WORD.findall(undated) if word[0].isupper()]
    return [*names, *_CODE.findall(plain(undated)), *_NUMBER.findall(plain(undated))]


def _holds(said: str, detail: str) -> bool:
    """Whether a text, as `plain` gives it, has a detail."""
    if _NUMBER.fullmatch(detail):
        return _digits(detail) in map(_digits, _NUMBER.findall(said))
    if detail.isalpha():
        return detail[:_NAME_START_CHARS] in said
    return re.sub(r"\W", "", detail) in re.sub(r"\W", "", said)


def _digits(number: str) -> str:
    """Equal for 1,500 and 1500, and for 2,5 and 2.5, but not for 2.5 and 25."""
    return re.sub(r"[.,:]", ".", re.sub(r"[.,](?=\d{3}(?!\d))|:00$", "", number))


def _shares_a_word(text: str, said: str) -> bool:
    """The stemmer knows only English, so the endings of other languages need a looser match."""
    long_words = (word for word in words(plain(said)) if len(word) > 2 and stems(word))
    claimed = plain(text)
    starts = (word[:_NAME_START_CHARS] for word in long_words)
    return bool(stems(text) & stems(said)) or any(start in claimed for start in starts)


def _put_to(note: Record, previous: Record) -> str:
    """What the speaker was answering: the assistant's question, or another person's message."""
    if previous.reply:
        return previous.reply if asks(previous.reply) else ""
    if previous.speaker == AGENT and not asks(previous.text):
        return ""
    return previous.text
