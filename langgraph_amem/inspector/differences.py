"""What a revision changed."""

from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import Literal

Piece = tuple[Literal["kept", "removed", "added"], str]


def of_words(old: str, new: str) -> list[Piece]:
    before, after = old.split(), new.split()
    pieces: list[Piece] = []
    for change, start, end, new_start, new_end in SequenceMatcher(a=before, b=after).get_opcodes():
        was, now = " ".join(before[start:end]), " ".join(after[new_start:new_end])
        pieces += [("kept", now)] if change == "equal" else [("removed", was), ("added", now)]
    return [piece for piece in pieces if piece[1]]


def of_terms(old: Sequence[str], new: Sequence[str]) -> list[Piece]:
    """Keywords and tags are sets, so a new order is no change."""
    pieces: list[Piece] = [("kept" if term in new else "removed", term) for term in old]
    return pieces + [("added", term) for term in new if term not in old]
