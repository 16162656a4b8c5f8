"""Which notes the LLM's words may have come from, so that erasure can follow them."""

import functools

from ..model.record import Record, Ref
from ..text.words import stems
from .candidates import Briefing, turn_view

_CLOSE_TURNS = 2
_CLOSE_CANDIDATES = 4


class Origins:
    """A word is traced to any note that was shown. A paraphrase is put down to the close ones."""

    def __init__(self, briefing: Briefing) -> None:
        self._briefing = briefing
        self._shown = {record.ref: record for record in briefing.shown.values()}
        self._own = functools.cache(lambda ref: stems(own_words(self._shown[ref])))
        self._described = functools.cache(lambda ref: stems(self._shown[ref].descriptors.text))

    def close_to(self, note: Record) -> list[Record]:
        """The turns around a new note, and the best candidates that were shown for it."""
        turns = self._briefing.thread_of(note)[1].turns
        at = turns.index(note)
        around = [*reversed(turns[max(0, at - _CLOSE_TURNS) : at]), *turns[at + 1 : at + 2]]
        found = [r for r in self._briefing.found_for[note.ref] if r.ref in self._shown]
        facts = [record for record in found if record.kind == "fact"]
        episodes = [record for record in found if record.kind != "fact"]
        return [*around, *episodes[:_CLOSE_CANDIDATES], *facts[:_CLOSE_CANDIDATES]]

    def of(self, text: str, target: Record, note: Record) -> dict[int, Ref]:
        """For each stem of `text` that is not the target's own, the note that first had it."""
        borrowed = stems(text) - self._own(target.ref)
        donors = [note, *self.close_to(note), *reversed(self._shown.values())]
        origins: dict[int, Ref] = {}
        for donor in reversed(donors):  # The likeliest donor is the last to write.
            held = borrowed & (self._own(donor.ref) | self._described(donor.ref))
            inherited = donor.description.origins if donor.description else {}
            origins.update({stem: inherited.get(stem, donor.ref) for stem in held})
        inherited = target.description.origins if target.description else {}
        return origins | {stem: inherited[stem] for stem in borrowed & inherited.keys()}


def own_words(record: Record) -> str:
    view = turn_view(record)
    texts = (view.get(field, "") for field in ("speaker", "text", "reply"))
    return " ".join([*texts, record.subject, *view.get("tools", ())])
