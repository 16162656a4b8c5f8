"""BM25 term weights for keyword search. Qdrant applies the IDF."""

import re
import zlib
from collections.abc import Iterable

from qdrant_edge import Bm25, Bm25Config, TokenizerType

Terms = dict[int, float]

_BM25 = Bm25(Bm25Config(tokenizer=TokenizerType.Multilingual, ascii_folding=True, avg_len=32))
_COMPOUND = re.compile(r"\b[a-z0-9]{1,64}(?:[-_./:][a-z0-9]{1,64}){1,12}")


def document_terms(passages: Iterable[str]) -> Terms:
    """Each term at its best weight in any passage, so that length does not bury a detail."""
    terms: Terms = {}
    for passage in passages:
        vector = _BM25.embed_document(passage)
        weights = dict(zip(vector.indices, vector.values, strict=True)) | _identifiers(passage)
        for term, weight in weights.items():
            terms[term] = max(weight, terms.get(term, 0.0))
    return terms


def query_terms(text: str) -> Terms:
    return dict.fromkeys(_BM25.embed_query(text).indices, 1.0) | _identifiers(text)


def _identifiers(text: str) -> Terms:
    return {zlib.crc32(found.encode()): 1.0 for found in _COMPOUND.findall(text.lower())}
