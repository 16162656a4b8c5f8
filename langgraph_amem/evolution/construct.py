"""Construct: the descriptors of a note, from its word counts or from the LLM's card."""

from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from ..facts.consolidation import tag_form
from ..model.limits import as_unicode
from ..model.record import Descriptors
from ..text.words import clip, is_small_talk, stems, words
from . import tuning
from .llm.answers import Card, Description

_KEYWORD_SOURCE_CHARS = 4_000


def keywords(text: str) -> tuple[str, ...]:
    """The most frequent content words. Ties go to the longest, which tend to be the rarest."""
    counts = Counter(words(clip(text, _KEYWORD_SOURCE_CHARS)))
    content = [w for w in counts if len(w) > 1 and stems(w) and not is_small_talk(w)]
    content.sort(key=lambda word: (-counts[word], -len(word)))
    return tuple(word[: tuning.MAX_TERM_CHARS] for word in content[: tuning.MAX_KEYWORDS])


def described(old: Descriptors, card: Card, tags_in_use: Sequence[str]) -> Descriptors:
    summary = line(card.summary, tuning.MAX_SUMMARY_CHARS + 1)
    return replace(
        revised(old, card, tags_in_use),
        situations=_terms(card.situations, tuning.MAX_SITUATIONS, tuning.MAX_SITUATION_CHARS),
        # A summary is read in place of the note, and one that was cut short may be false.
        summary=summary if len(summary) <= tuning.MAX_SUMMARY_CHARS else "",
        covers_reply=0 < len(summary) <= tuning.MAX_SUMMARY_CHARS,
    )


def revised(old: Descriptors, new: Description, tags_in_use: Sequence[str]) -> Descriptors:
    """Whatever the LLM left empty stays as it was."""
    usual = {tag_form(tag): tag for tag in reversed(tags_in_use)}
    tags = [usual.get(tag_form(tag), tag.casefold()) for tag in new.tags]
    return replace(
        old,
        keywords=_terms(new.keywords, tuning.MAX_KEYWORDS) or old.keywords,
        tags=_terms(tags, tuning.MAX_TAGS) or old.tags,
        context=line(new.context, tuning.MAX_CONTEXT_CHARS) or old.context,
    )


def line(text: str, limit: int) -> str:
    """The LLM's text as one line of at most `limit` characters."""
    return " ".join(as_unicode(text[: 2 * limit]).split())[:limit]


def _terms(terms: Iterable[str], limit: int, chars: int = tuning.MAX_TERM_CHARS) -> tuple[str, ...]:
    cleaned = dict.fromkeys(line(term, chars) for term in terms)
    return tuple(term for term in cleaned if term)[:limit]
