"""Cases, each a query and text that its block must or must not hold, and their scores."""

import os
import statistics
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..agent.identity import user_namespace
from ..model import limits
from ..model.note import Note
from ..model.record import Namespace
from ..store.amem_store import internals_of
from ..text.terms import folded
from ..transfer.files import InputError, blamed_on, open_documents
from .memories import KINDS, OURS, Memories, messages_of
from .report import CaseMiss, CaseScore

CaseSource = str | os.PathLike[str] | Iterable[Mapping[str, Any]]
_FIELDS = ("query", "expect", "reject", "user")
_SHAPE = 'A case is {"query": "...", "expect": ["..."], "reject": ["..."]}.'
_PLAIN_QUOTES = str.maketrans(dict.fromkeys("‘’", "'") | dict.fromkeys("“”«»", '"'))

_BUDGET_FACTORS = (0.125, 0.25, 0.5, 1, 2)


@dataclass(frozen=True, slots=True)
class Case:
    place: str
    query: str
    expect: tuple[str, ...]
    reject: tuple[str, ...]
    namespace: Namespace | None


def read_cases(source: CaseSource) -> list[Case]:
    cases = []
    for place, value in _values(source):
        with blamed_on(place):
            cases.append(_case(place, value))
    if not cases:
        name = os.fspath(source) if isinstance(source, str | os.PathLike) else "cases"
        raise InputError(name, f"there are no cases in it. {_SHAPE}")
    return cases


def _comparable(text: str) -> str:
    """The text without the differences of case, spacing and quotation marks that a case ignores."""
    return " ".join(folded(text).translate(_PLAIN_QUOTES).split())


def _values(source: CaseSource) -> Iterator[tuple[str, object]]:
    if not isinstance(source, str | os.PathLike):
        yield from ((f"Case {number}", value) for number, value in enumerate(source, 1))
        return
    with open_documents(os.fspath(source)) as documents:
        for document in documents:
            yield from document.json_items()


def _case(place: str, value: object) -> Case:
    if not isinstance(value, Mapping):
        raise ValueError(f"expected a case, not {value!r:.80}. {_SHAPE}")
    fields = {str(name).strip().lower(): field for name, field in value.items()}
    # A misspelt "expect" would make a case that always passes.
    if unknown := sorted(fields.keys() - set(_FIELDS)):
        raise ValueError(f"a case has no field {unknown[0]!r:.80}. {_SHAPE}")
    query, user = fields.get("query"), fields.get("user")
    if not isinstance(query, str) or not query.strip():
        raise ValueError(f'the case has no "query". {_SHAPE}')
    return Case(
        place,
        limits.check_text(query, "query"),
        _texts(fields, "expect"),
        _texts(fields, "reject"),
        None if user is None else user_namespace(user),
    )


def _texts(fields: Mapping[str, Any], name: str) -> tuple[str, ...]:
    given = fields.get(name)
    texts = given if isinstance(given, list | tuple) else [] if given is None else [given]
    if not all(type(text) in (str, int, float) and str(text).strip() for text in texts):
        raise ValueError(f'"{name}" must be a list of texts, none of them empty. {_SHAPE}')
    return tuple(map(str, texts))


@dataclass
class _Tally:
    hits: Counter[int] = field(default_factory=Counter)
    tokens: list[int] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    misses: list[CaseMiss] = field(default_factory=list)


class Scoring:
    def __init__(self, max_tokens: int) -> None:
        self._max_tokens = max_tokens
        self._budgets = sorted({int(max_tokens * factor) for factor in _BUDGET_FACTORS})
        self._tallies = {kind: _Tally() for kind in KINDS}

    def add(self, case: Case, memories: Memories, notes: Sequence[Note]) -> None:
        """The query is asked as the history ends, so that its result does not change by the day."""
        now = notes[-1].at
        for kind, tally in self._tallies.items():
            for budget in self._budgets:
                start = time.perf_counter()
                block = memories.block(kind, case.query, budget, now).text
                seconds = time.perf_counter() - start
                missing = tuple(text for text in case.expect if not _holds(block, text))
                unwanted = tuple(text for text in case.reject if _holds(block, text))
                tally.hits[budget] += not (missing or unwanted)
                if budget != self._max_tokens:
                    continue
                tally.tokens.append(memories.count(block) if block else 0)
                tally.seconds.append(seconds)
                if missing or unwanted:
                    explained = missing if kind == OURS else ()
                    why = tuple(self._why(text, case, memories, notes) for text in explained)
                    tally.misses.append(
                        CaseMiss(
                            query=case.query,
                            missing=missing,
                            unwanted=unwanted,
                            why=why,
                            block=block,
                        )
                    )

    def scores(self) -> tuple[CaseScore, ...]:
        return tuple(
            CaseScore(
                memory=kind,
                cases=len(tally.tokens),
                hits=tally.hits[self._max_tokens],
                tokens=statistics.fmean(tally.tokens),
                milliseconds=1000 * statistics.median(tally.seconds),
                hits_by_budget={budget: tally.hits[budget] for budget in self._budgets},
                misses=tuple(tally.misses),
            )
            for kind, tally in self._tallies.items()
            if tally.tokens
        )

    def _why(self, text: str, case: Case, memories: Memories, notes: Sequence[Note]) -> str:
        holders = (n for n in reversed(notes) if _holds("\n".join(messages_of(n)), text))
        if (note := next(holders, None)) is None:
            return "No note holds this text. Check its spelling against the history."
        why = internals_of(memories.store).why(
            memories.namespace,
            case.query,
            note.key,
            max_tokens=self._max_tokens,
            token_counter=memories.count,
            now=notes[-1].at,
        )
        if why.verdict == "shown":
            return f"The note {note.key} is in the block, but that part of it is cut."
        return f"It is in the note {note.key} ({why.verdict}). {why.detail}"


def _holds(block: str, text: str) -> bool:
    return _comparable(text) in _comparable(block)
