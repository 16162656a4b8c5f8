"""Cutting long text into passages."""

import re

PASSAGE_CHARS = 500
_BREAKS = (re.compile(r"\n\s*"), re.compile(r"[.!?]\s+|[。！？]"), re.compile(r"\s+"))


def split(text: str) -> list[str]:
    """Passages that end at a line, a sentence or a word, whichever the text offers."""
    passages, start = [], 0
    while start < len(text):
        end = _cut(text, start)
        if passage := text[start:end].strip():
            passages.append(passage)
        start = end
    return passages


def _cut(text: str, start: int) -> int:
    limit = start + PASSAGE_CHARS
    if limit >= len(text):
        return len(text)
    for pattern in _BREAKS:
        if breaks := list(pattern.finditer(text, start + PASSAGE_CHARS // 2, limit)):
            return breaks[-1].end()
    return limit
