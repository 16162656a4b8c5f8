"""What is indexed for a record. Its vectors follow from the record and the store's window."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from langgraph.store.base import get_text_at_path

from ..model import limits
from ..model.limits import as_unicode
from ..model.record import Record
from ..text.passages import PASSAGE_CHARS, opening, split
from ..text.terms import document_terms, speaker_terms
from ..text.vocabulary import cue_terms
from .backend import Vectors

HEAD_CHARS = 1_000  # This much of a note's text is embedded on the turn's path.
MAX_PASSAGES = 64  # This many are embedded for a note, and keyword search covers the rest.
_WHOLE_STEP_TOKENS = 512  # With a window this wide, a tool call is one passage.

Known = dict[str, list[float]]  # The vector of each text.


class Texts(NamedTuple):
    """The texts behind each named vector."""

    dense: Sequence[str] = ()
    passages: Sequence[str] = ()
    terms: Sequence[str] = ()
    passage_terms: Sequence[str] = ()
    speakers: Sequence[str] = ()
    cued: Sequence[str] = ()  # Every text that a forgotten fact may have to be cut out of.

    @property
    def embedded(self) -> list[str]:
        return [*self.dense, *self.passages]


def texts_at(value: str, paths: Iterable[str]) -> list[str]:
    if not (paths := list(paths)):
        return []
    loaded = limits.load_json(value)

    def at(path: str) -> list[str]:
        if path == "$" and limits.has_many_parts(value):  # LangGraph would write it in one call.
            return [limits.encode_json(loaded, many_parts=True, sort_keys=True)]
        return get_text_at_path(loaded, path)

    found = (text for path in paths for text in at(path))
    return [as_unicode(text) for text in found if text.strip()]


def texts_of(record: Record, window: int) -> Texts:
    fields = texts_at(record.value, record.paths) if record.value else []
    if not record.is_note:
        return Texts(fields)
    said = f"{record.speaker}: {record.text}" if record.speaker else record.text
    head, described = opening(said[:HEAD_CHARS], window), _described(record)
    dense = fields if len(fields) > 1 else [head]
    if record.deep and (len(record.text) > HEAD_CHARS or head != said[:HEAD_CHARS]):
        dense = [*dense, *_spread(split(record.text, window))]
    if described:  # They get a vector of their own, so poor descriptors never hide the words.
        dense = [*dense, f"{opening(said[:PASSAGE_CHARS], window // 2)}\n{described}"]
    steps = step_texts(record)
    passages = [*split(record.reply or ""), *steps]
    embedded = passages if record.deep else []
    if record.deep and 0 < window < _WHOLE_STEP_TOKENS:
        embedded = [part for text in (record.reply or "", *steps) for part in split(text, window)]
    speakers = [record.speaker] if record.speaker else []
    cued = [record.text, record.reply or "", *steps, *_remarks(record)]
    return Texts(dense, _spread(embedded), [*split(said), described], passages, speakers, cued)


def step_texts(record: Record) -> list[str]:
    return [f"{step.tool} {step.arguments} {step.result}" for step in record.steps]


def same_texts(old: Record, new: Record, window: int) -> bool:
    def inputs(record: Record) -> object:
        return (
            record.stamp,
            record.text,
            record.value,
            record.paths,
            record.deep,
            _described(record),
            _remarks(record),
        )

    return inputs(old) == inputs(new) or texts_of(old, window) == texts_of(new, window)


def known_vectors(record: Record, vectors: Vectors, window: int) -> Known:
    """The stored vector of each text. An unembedded record has only the first few of each list."""
    texts, known = texts_of(record, window), Known()
    for sources, stored in ((texts.dense, "dense"), (texts.passages, "passages")):
        rows = vectors.get(stored)
        if isinstance(rows, list) and (record.unembedded or len(rows) == len(sources)):
            known.update(zip(sources, rows, strict=False))
    return known


def vectors_of(texts: Texts, known: Mapping[str, list[float]]) -> Vectors:
    """A row is matched to its text by position, so each list ends at the first text not `known`."""

    def rows(sources: Sequence[str]) -> list[list[float]]:
        return [known[text] for text in itertools.takewhile(known.__contains__, sources)]

    vectors: Vectors = {
        "dense": rows(texts.dense),
        "passages": rows(texts.passages),
        "terms": document_terms(texts.terms)
        | speaker_terms(texts.speakers)
        | cue_terms(texts.cued),
        "passage_terms": document_terms(texts.passage_terms),
    }
    return {name: vector for name, vector in vectors.items() if vector}


def _described(record: Record) -> str:
    """The descriptors that an LLM wrote. Statistical keywords would only repeat the text."""
    edit = record.description
    return edit.descriptors.text if edit and edit.descriptors and edit.change != "indexed" else ""


def _remarks(record: Record) -> list[str]:
    """What has been written about a note, at any time."""
    revisions = (e.descriptors for e in record.edits if e.change != "indexed")
    proposals = (rejection.proposed for rejection in record.rejections)
    return [record.comment or "", *(each.text for each in revisions if each), *proposals]


def _spread(passages: list[str]) -> list[str]:
    if len(passages) <= MAX_PASSAGES:
        return passages
    return [passages[n * len(passages) // MAX_PASSAGES] for n in range(MAX_PASSAGES)]
