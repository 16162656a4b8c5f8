"""BM25 term weights for keyword search. Qdrant applies the IDF."""

import re
import unicodedata
import zlib
from collections.abc import Iterable

from qdrant_edge import Bm25, Bm25Config, TokenizerType

Terms = dict[int, float]

# Edge's multilingual tokeniser drops numbers, so other scripts are cut up here instead. Length
# counts for less than BM25's usual 0.75, as a short chat message is seldom the informative one.
_BM25 = Bm25(Bm25Config(tokenizer=TokenizerType.Word, ascii_folding=True, avg_len=30, b=0.5))
_HAN = "\u3400-\u9fff"
# Thai to Myanmar, Khmer, kana, Han and Hangul: no spaces, or particles joined to the word.
_UNSPACED = re.compile(f"[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff{_HAN}\uac00-\ud7af]+")
_HAN_CHARACTER = re.compile(f"[{_HAN}]")
_INFLECTED = re.compile("\\b([\u0370-\u052f]{4})[\u0370-\u052f]*")  # Greek and Cyrillic
_WORD = re.compile(r"\w+")
_CODE = re.compile(r"[a-z0-9]+(?:[-_.][a-z0-9]+)*")
_IDENTIFIER = re.compile(r"(?=.*[\d_.]).{4,}")
_QUANTITY = re.compile(r"(?:19|20)\d\d|\d+\.\d+|\d+(?:st|nd|rd|th|am|pm|-[a-z-]+)")
_AMOUNT = re.compile(r"[$€£¥]\d+")
_CUE_CHARS = 5  # of a word, which stand in for its stem


def document_terms(passages: Iterable[str]) -> Terms:
    """Each term at its best weight in any passage, so that length does not bury a detail."""
    terms: Terms = {}
    for passage in map(folded, passages):
        vector = _BM25.embed_document(_spaced(passage))
        weights = dict(zip(vector.indices, vector.values, strict=True))
        for term, weight in (weights | exact_terms(_codes(passage))).items():
            terms[term] = max(weight, terms.get(term, 0.0))
    return terms


def query_terms(text: str) -> Terms:
    text = folded(text)
    return dict.fromkeys(_BM25.embed_query(_spaced(text)).indices, 1.0) | exact_terms(_codes(text))


def exact_terms(strings: Iterable[str]) -> Terms:
    return {zlib.crc32(string.encode()): 1.0 for string in strings}


def speaker_terms(names: Iterable[str]) -> Terms:
    """Terms that only the notes spoken by these people have."""
    return exact_terms(f"speaker {first}" for name in names for first in name_words(name)[:1])


def name_words(name: str) -> list[str]:
    return _WORD.findall(folded(name))


def identifiers(text: str) -> list[str]:
    """Order numbers, error codes, host names and the like, but not years or amounts."""
    codes = _codes(_AMOUNT.sub("", folded(text)))
    return [code for code in codes if _IDENTIFIER.fullmatch(code) and not _QUANTITY.fullmatch(code)]


def cues(text: str) -> list[str]:
    """Strings by which the content words of `text` can be spotted in another `folded` text."""
    words = dict.fromkeys(_WORD.findall(_spaced(folded(text))))
    content = (word for word in words if _BM25.embed_query(word).indices)
    starts = (word[:_CUE_CHARS] for word in content if len(word) > 1 or not word.isascii())
    return list(dict.fromkeys([*identifiers(text), *starts]))


def folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).lower()


def _codes(text: str) -> list[str]:
    """What must match whole and unstemmed: `a-10293` is not `b-10293`."""
    return [code for code in _CODE.findall(text) if not code.isalpha()]


def _spaced(text: str) -> str:
    """Give the English tokeniser words that it can match in other scripts."""
    if text.isascii():
        return text
    return _UNSPACED.sub(_pairs, _INFLECTED.sub(r"\1", text))


def _pairs(match: re.Match[str]) -> str:
    run = match[0]
    pairs = [run[at : at + 2] for at in range(max(1, len(run) - 1))]
    return f" {' '.join([*pairs, *_HAN_CHARACTER.findall(run)])} "
