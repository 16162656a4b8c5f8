"""Estimating what the LLM's work on some notes will cost, before any of it is done."""

from ..evolution.stretch import Estimate, estimate, next_stretch, wants_llm
from ..model.record import Namespace, Record
from ..storage.reader import PAGE


class Forecast:
    """Cuts notes into stretches as the worker will, holding at most a page of each namespace."""

    def __init__(self) -> None:
        self.notes = 0
        self._open: dict[Namespace, list[Record]] = {}
        self._closed = Estimate(0, 0, 0)

    def add(self, note: Record) -> None:
        """Add the next note, in the order of writing. One that no LLM would read is ignored."""
        if not wants_llm(note):
            return
        self.notes += 1
        waiting = self._open.setdefault(note.namespace, [])
        waiting.append(note)
        if len(waiting) == PAGE:
            self._closed, self._open[note.namespace] = _cut(self._closed, waiting)

    def total(self) -> Estimate:
        """The calls are an upper bound, as they assume a second look at every stretch."""
        total = self._closed
        for waiting in self._open.values():
            rest = waiting
            while rest:
                total, rest = _cut(total, rest)
        return total


def _cut(total: Estimate, waiting: list[Record]) -> tuple[Estimate, list[Record]]:
    """The total with the next stretch, and the notes that are left."""
    stretch = next_stretch(waiting)
    taken = {id(note) for note in stretch}
    total = Estimate(*map(sum, zip(total, estimate(stretch), strict=True)))
    return total, [note for note in waiting if id(note) not in taken]
