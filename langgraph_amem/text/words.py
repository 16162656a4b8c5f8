"""What a text says, word by word."""

import re

from . import english
from .terms import query_terms

_WORD = re.compile(r"\w+")
_MAX_PHRASE_CHARS = 200


def words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


def stems(text: str) -> frozenset[int]:
    """Hashes of the stemmed words, without stop words."""
    return frozenset(query_terms(text))


def is_small_talk(text: str) -> bool:
    """Whether the text consists only of whole known greetings and acknowledgements."""
    if len(text) >= _MAX_PHRASE_CHARS:
        return False
    said = " ".join(words(text))
    if said and "?" in text and not english.ASKS_AFTER.search(said):
        return False
    return english.SMALL_TALK.fullmatch(said) is not None


def is_farewell(text: str) -> bool:
    """Whether the text only thanks or takes leave, in known phrases, and agrees to nothing."""
    said = " ".join(words(text)) if len(text) < _MAX_PHRASE_CHARS and "?" not in text else ""
    rest, partings = english.PARTING.subn("", said)
    if not partings or english.ASSENT.search(said):
        return False
    return is_small_talk(said) or is_small_talk(english.PARTING_FILLER.sub("", rest))


def asks_for_overview(text: str) -> bool:
    """Whether the text asks about the memory itself, as "what do you know about me?" does."""
    said = words(text) if len(text) < _MAX_PHRASE_CHARS else []
    return english.OVERVIEW_WORDS.issuperset(said) and bool(english.OVERVIEW.search(" ".join(said)))


def clip(text: str, limit: int) -> str:
    """At most `limit` characters, from both ends: a request often follows what was pasted."""
    if len(text) <= limit:
        return text
    tail = limit // 3
    return f"{text[: limit - tail - 3]} … {text[len(text) - tail :]}"
