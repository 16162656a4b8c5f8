"""Questions about the memory itself, which resemble none of their answers."""

import re

from ..text.words import words

_ASKS = re.compile(
    r"\b(?:(?:know|remember|recall|learn(?:ed|t)|tell me)\b.*\b(?:about (?:me|myself|us)|who i am)"
    r"|you (?:still )?(?:know|remember) me|what (?:\w+ ){1,3}(?:remember|recall)|who am i"
    r"|(?:what|where) (?:\w+ )?we\b.*\b(?:talk\w*|discuss\w*|chat\w*|off)|where were we"
    r"|what (?:\w+ )?i (?:say|said|tell|told|ask\w*)"
    r"|our (?:\w+ )?(?:conversation|chat|discussion)s?)\b"
)
# Any other word is a subject, which the search can go by.
_VOCABULARY = """
    about again all already am and anything ask asked before can chat chats chatted chatting
    conversation conversations could did discuss discussed discussing discussion do earlier else
    everything far from had have hello hey hi i in know last learned learnt leave left me myself
    of off ok okay our past please previous previously recall recap remember remind said say so
    still summarise summarize talk talked talking tell the time to told us ve was we were what
    where who you
"""
_WORDS = frozenset(_VOCABULARY.split())
_MAX_CHARS = 200


def asks_for_overview(text: str) -> bool:
    """Such as "what do you know about me?" or "where did we leave off?"."""
    said = words(text) if len(text) <= _MAX_CHARS else []
    return _WORDS.issuperset(said) and _ASKS.search(" ".join(said)) is not None
