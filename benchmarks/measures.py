"""How a recalled block, or an answer, is scored."""

import functools
import math
import re
from collections import Counter
from collections.abc import Callable, Sequence

from tokenizers import Tokenizer

TOKENISER = "openai-community/gpt2"
FOUND_SHARE = 0.8


@functools.cache
def token_counter(name: str = TOKENISER) -> Callable[[str], int]:
    tokeniser = Tokenizer.from_pretrained(name)
    tokeniser.no_truncation()

    @functools.lru_cache(maxsize=20_000)
    def count(text: str) -> int:
        return len(tokeniser.encode(text, add_special_tokens=False))

    return count


def evidence_recall(evidence: Sequence[str], block: str, share: float = FOUND_SHARE) -> float:
    """The share of the messages that have this `share` of their word triples in `block`."""
    shown = _words(block)
    shown_triples = set(_triples(shown))

    def is_found(message: list[str]) -> bool:
        if triples := _triples(message):
            return sum(triple in shown_triples for triple in triples) >= share * len(triples)
        return f" {' '.join(message)} " in f" {' '.join(shown)} "

    return sum(is_found(_words(message)) for message in evidence) / len(evidence)


def has_lines(text: str, block: str) -> bool:
    """Whether 90% of the text's lines end a line of `block`, with their indentation."""
    lines = [line.rstrip() for line in text.splitlines() if line.strip()]
    shown = "".join(f"{line.rstrip()}\n" for line in block.splitlines())
    return sum(f"{line}\n" in shown for line in lines) >= 0.9 * len(lines)


def f1(answer: str, expected: str) -> float:
    given, wanted = _words(answer), _words(expected)
    shared = _shared(given, wanted)
    return 2 * shared / (len(given) + len(wanted)) if shared else 0.0


def bleu1(answer: str, expected: str) -> float:
    """Clipped unigram precision, with BLEU's penalty for a short answer."""
    given, wanted = _words(answer), _words(expected)
    if not given:
        return 0.0
    return _shared(given, wanted) / len(given) * min(1.0, math.exp(1 - len(wanted) / len(given)))


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())


def _triples(words: list[str]) -> list[tuple[str, str, str]]:
    return list(zip(words, words[1:], words[2:], strict=False))


def _shared(given: list[str], wanted: list[str]) -> int:
    return (Counter(given) & Counter(wanted)).total()
