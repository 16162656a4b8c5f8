"""The three kinds of memory that are compared: none, a plain vector store, and ours."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

import numpy as np

from ..model.note import Note
from ..model.record import Namespace
from ..recall.result import TokenCounter
from ..storage.embedding import Embedder, Matrix
from ..store.amem_store import AMemStore, internals_of

_SEARCH_LIMIT = 300

NO_MEMORY, VECTOR_STORE, OURS = KINDS = ("no memory", "vector store", "langgraph-amem")


class PlainStore:
    """Ranks texts by cosine, as LangGraph's own stores do, and fills a budget in that order.

    It pays no tokens for a wrapper, and it skips a text that does not fit and tries the next.
    """

    def __init__(self, embedder: Embedder, count: Callable[[str], int]) -> None:
        self._embedder, self._count = embedder, count
        self._entries: list[tuple[str, str, int]] = []
        self._vectors: Matrix = np.empty((0, embedder.profile.dims), np.float32)

    def add(self, entries: Iterable[tuple[str, str]]) -> None:
        """Add texts, each after the key of the note that it belongs to."""
        if new := [(key, text, self._count(f"{text}\n")) for key, text in entries]:
            vectors = self._embedder.documents([text for _, text, _ in new])
            self._vectors = np.concatenate([self._vectors, vectors])
            self._entries += new

    def search(
        self, query: str, budget: int, exclude: Collection[str] = ()
    ) -> list[tuple[str, str]]:
        """The keys and texts that fill the budget, best first."""
        order = np.argsort(-(self._vectors @ self._embedder.query(query)), kind="stable")
        chosen = []
        for key, text, tokens in (self._entries[place] for place in order[:_SEARCH_LIMIT]):
            if tokens <= budget and key not in exclude:
                chosen.append((key, text))
                budget -= tokens
        return chosen

    def block(self, query: str, budget: int) -> str:
        return "".join(f"{text}\n" for _, text in self.search(query, budget))


class Block(NamedTuple):
    text: str = ""
    keys: Sequence[str] = ()


class Memories:
    def __init__(self, store: AMemStore, namespace: Namespace, count: TokenCounter) -> None:
        self.store, self.namespace, self.count = store, namespace, count
        self._plain = PlainStore(internals_of(store).reader.embedder, count)

    def add_to_vector_store(self, notes: Sequence[Note]) -> None:
        self._plain.add((note.key, text) for note in notes for text in messages_of(note))

    def block(
        self, kind: str, query: str, budget: int, now: datetime, visible: Sequence[Note] = ()
    ) -> Block:
        """What one kind of memory gives a model that can already see the `visible` turns."""
        exclude = {note.key for note in visible}
        if kind == NO_MEMORY:
            return Block()
        if kind == VECTOR_STORE:
            found = self._plain.search(query, budget, exclude)
            return Block("".join(f"{text}\n" for _, text in found), [key for key, _ in found])
        recall = self.store.recall(
            self.namespace,
            query,
            max_tokens=budget,
            token_counter=self.count,
            recent=[note.text for note in visible],
            exclude=exclude,
            now=now,
        )
        return Block(recall.text, [hit.note.key for hit in recall.hits])


def messages_of(note: Note) -> Iterator[str]:
    """One dated text for each message, so that a long reply does not crowd out a short remark."""
    day = f"[{note.at.date()}]"
    yield f"{day} {note.speaker or 'user'}: {note.text}"
    for step in note.steps:
        yield f"{day} tool: {step.tool}({step.arguments}) -> {step.result}"
    if note.reply:
        yield f"{day} assistant: {note.reply}"
