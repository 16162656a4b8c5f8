"""What an import did, and how far it is."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, TypeVar

T = TypeVar("T")
Verdict = Literal["added", "updated", "unchanged", "conflicts"]
Progress = Callable[[int, int], object]
_PAGE = 64  # one call to a hosted embedder


@dataclass(frozen=True, slots=True, kw_only=True)
class ImportReport:
    """Counts of notes and items. After a dry run, they are what a real run would do."""

    added: int = 0
    updated: int = 0  # the source had more, or something newer
    unchanged: int = 0
    conflicts: int = 0  # left out, as the store has something newer under the key
    undated: int = 0  # added with the time of the import, as they had none
    llm_calls: int = 0  # that the background worker will make, before any retries


def pages(values: Iterable[T], total: int, progress: Progress | None) -> Iterator[list[T]]:
    remaining, done = iter(values), 0
    while page := list(itertools.islice(remaining, _PAGE)):
        yield page
        done += len(page)
        if progress:
            progress(done, total)
