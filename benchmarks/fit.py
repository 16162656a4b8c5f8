"""Fit recall's weights and what each size of a note keeps, and cross-validate the weights.

    python -m benchmarks.fit --locomo FILE --beam FOLDER --prefeval FOLDER --tau FILE --keep FOLDER

It prints the fitted part of langgraph_amem/recall/tuning.py. With --signals it also prints the
held-out loss without each signal. One whose removal does not raise it has not earned its place.
"""

import argparse
import functools
import math
import sys
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import accumulate
from pathlib import Path
from statistics import mean

import numpy as np

from langgraph_amem.model.record import Record
from langgraph_amem.recall import pipeline, rank, tuning
from langgraph_amem.recall.excerpts import Excerpts
from langgraph_amem.recall.pack import NONE, WHOLE, Size, shown
from langgraph_amem.recall.query import Query
from langgraph_amem.recall.result import Request
from langgraph_amem.recall.search import Candidate
from langgraph_amem.store.amem_store import internals_of
from langgraph_amem.text.words import stems

from . import datasets, prompts
from .datasets import Conversation, Question
from .measures import evidence_recall
from .memories import NAMESPACE, CachedEmbeddings, remembered
from .tables import markdown

FOLDS = 5
RIDGE = 2e-4
STEPS = (0.25, 0.3, 0.5, 0.7, 1, 1, 1, 1, 1, 1)  # Newton's first steps overshoot unless damped.
RARE_SHARE = 0.15
UNRELATED = "unrelated"
# Each suite's share of the loss. A missed memory is worse than idle tokens, so the unrelated
# prompts are the smaller part.
SHARES = {
    "LoCoMo": 3.0,
    "BEAM": 2.5,
    "requests": 1.0,
    "remarks": 0.7,
    "new users": 0.3,
    "replies": 1.2,
    UNRELATED: 4.0,
}


@dataclass(frozen=True)
class Example:
    """One choice. Each row of `signals` is an alternative, and `wanted` says which were right."""

    suite: str
    fold: int
    signals: np.ndarray
    wanted: np.ndarray


class Examples:
    """What the queries have shown, under the name of the table in `tuning` that it fits."""

    def __init__(self) -> None:
        self.choices: dict[str, list[Example]] = defaultdict(list)
        self.kept: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))

    def add(
        self, suite: str, fold: int, question: Question, query: Query, found: list[Candidate]
    ) -> None:
        wanted = [c for c in found if _is_evidence(c.record, question, suite)]
        if suite == "tickets":  # They are too few, and too alike, to fit any weights.
            for candidate in (c for c in wanted if c.record.steps):
                self._add_sizes("CALLS_KEPT", candidate, query, question.score)
            return
        signals = rank.confidence_signals(found, query)
        either = np.array([[signals[name], 0] for name in tuning.CONFIDENCE], float).T
        needs_memory = np.array([bool(question.evidence), not question.evidence], float)
        self.choices["CONFIDENCE"].append(Example(suite, fold, either, needs_memory))
        if not wanted:
            return
        values = rank.signals(found, query)
        table = np.array([values.get(name, [0] * len(found)) for name in tuning.RANKING]).T
        right = np.array([any(c is each for each in wanted) for c in found]) / len(wanted)
        self.choices["RANKING"].append(Example(suite, fold, table, right))
        for candidate in (c for c in wanted if len(c.record.reply or "") > tuning.PASSAGE):
            if suite == "replies":
                self._add_sizes("REPLY_KEPT", candidate, query, question.score)
            else:
                self._add_rubric(candidate, query, question, found)

    def _add_rubric(
        self, candidate: Candidate, query: Query, question: Question, found: list[Candidate]
    ) -> None:
        """Measure a BEAM turn's sizes, as evidence and by the rubric's rarer words."""
        note = candidate.record
        counts = Counter(word for c in found for word in _stems_of(c.record.text, c.record.reply))
        # A long reply holds any common word by chance.
        needed = stems(question.answer) - stems(question.text)
        needed = frozenset(word for word in needed if counts[word] <= RARE_SHARE * len(found))
        said, replied = (
            needed & stems(note.text),
            needed & stems(note.reply or "") - stems(note.text),
        )

        def weight(words: frozenset[int]) -> float:
            return sum(math.log((len(found) + 1) / counts[word]) for word in words)

        def gist(block: str) -> float:
            return weight(said & stems(block)) / weight(said)

        def of_message(block: str) -> float:
            as_evidence = evidence_recall([note.text], block)
            return (as_evidence + gist(block)) / 2

        def of_reply(block: str) -> float:
            return weight(replied & stems(block)) / weight(replied)

        if said:
            self._add_sizes("SAID_KEPT", candidate, query, of_message)
            self._add_sizes("GIST_KEPT", candidate, query, gist)
        if replied:
            self._add_sizes("REPLY_KEPT", candidate, query, of_reply)

    def _add_sizes(
        self, name: str, candidate: Candidate, query: Query, score: Callable[[str], float]
    ) -> None:
        note, excerpts = candidate.record, Excerpts(query)
        of_message = name in ("SAID_KEPT", "GIST_KEPT")
        length = len(note.text if of_message else note.reply or "")
        for n, width in enumerate(tuning.WIDTHS):
            if length > width + tuning.LINE or name == "CALLS_KEPT":
                size = Size(n, NONE) if of_message else Size(WHOLE, n)
                self.kept[name][n].append(score(shown(candidate, size, excerpts)))


@functools.cache
def _stems_of(text: str, reply: str | None) -> frozenset[int]:
    return stems(text) | stems(reply or "")


def _is_evidence(note: Record, question: Question, suite: str) -> bool:
    if suite in ("replies", "tickets"):
        return any(each.strip() in (note.reply or "") for each in question.evidence)
    if note.kind == "fact":
        return any(s.quote in each for s in note.supports for each in question.evidence)
    return note.text.strip().startswith(tuple(each.strip() for each in question.evidence))


class Softmax:
    """A linear model that picks among each example's alternatives."""

    def __init__(self, data: Sequence[Example], columns: Sequence[int]) -> None:
        counts = Counter(e.suite for e in data)
        share = np.array([SHARES[e.suite] / counts[e.suite] for e in data])
        self._share, self._sizes = share / share.sum(), np.array([len(e.wanted) for e in data])
        self._starts = np.cumsum(self._sizes) - self._sizes
        self._x = np.concatenate([e.signals[:, columns] for e in data])
        self._y = np.concatenate([e.wanted for e in data])
        self._row_share = np.repeat(self._share, self._sizes)

    def fit(self) -> np.ndarray:
        x, fitted = self._x, np.zeros(self._x.shape[1])
        for step in STEPS:
            p = self._probabilities(fitted)
            means = np.add.reduceat(x * p[:, None], self._starts)
            curvature = (x.T * p * self._row_share) @ x - (means.T * self._share) @ means
            slope = x.T @ ((self._y - p) * self._row_share) - RIDGE * fitted
            fitted += step * np.linalg.solve(curvature + RIDGE * np.eye(len(fitted)), slope)
        return fitted

    def loss(self, fitted: np.ndarray) -> float:
        return float(-(self._row_share * self._y) @ np.log(self._probabilities(fitted) + 1e-12))

    def _probabilities(self, fitted: np.ndarray) -> np.ndarray:
        def per_example(reduce: Callable[..., np.ndarray], values: np.ndarray) -> np.ndarray:
            return np.repeat(reduce(values, self._starts), self._sizes)

        scores = self._x @ fitted
        odds = np.exp(scores - per_example(np.maximum.reduceat, scores))
        return odds / per_example(np.add.reduceat, odds)


def held_out_loss(data: Sequence[Example], columns: Sequence[int]) -> float:
    losses = []
    for fold in range(FOLDS):
        train, test = ([e for e in data if (e.fold == fold) == held] for held in (False, True))
        if train and test:
            losses.append(Softmax(test, columns).loss(Softmax(train, columns).fit()))
    return float(np.mean(losses))


def report(name: str, data: Sequence[Example], each_signal: bool) -> str:
    names = list(getattr(tuning, name))
    everything = list(range(len(names)))
    model, held_out = Softmax(data, everything), held_out_loss(data, everything)
    fitted = model.fit()
    lines = [
        f"# {len(data):,} examples. Loss: {model.loss(fitted):.3f}, or {held_out:.3f} held out.",
        f"{name} = {dict(zip(names, fitted.round(2).tolist(), strict=True))}",
    ]
    if each_signal:
        losses = (held_out_loss(data, [n for n in everything if n != c]) for c in everything)
        rows = [[each, f"{loss - held_out:+.3f}"] for each, loss in zip(names, losses, strict=True)]
        lines.append(markdown([["Signal", "Held-out loss without it"], *rows]))
    return "\n".join(lines)


def suites(options: argparse.Namespace) -> dict[str, list[Conversation]]:
    past = datasets.history(options.prefeval, options.beam)
    requests = datasets.load_requests(options.prefeval, options.beam)
    remarks = datasets.load_remarks(past)
    return {
        "LoCoMo": datasets.load_locomo(options.locomo),
        "BEAM": datasets.load_rubrics(options.beam),
        "requests": requests,
        "remarks": remarks,
        "new users": [_as_new_user(person) for person in (*requests, *remarks)],
        "replies": datasets.load_replies(past),
        "tickets": datasets.load_tickets(options.tau),
    }


def _as_new_user(person: Conversation, notes: int = 8) -> Conversation:
    """The same person with only a few notes, among which a chance match is far weaker."""
    turns, questions = person.turns[-notes:], person.questions[-notes:]
    return replace(person, name=f"new-{person.name}", turns=turns, questions=questions)


def ask(examples: Examples, suite: str, number: int, each: Conversation, keep: Path | None) -> None:
    """Put a conversation's own questions to its store, and to every third the unrelated prompts."""
    unrelated = (*prompts.FITTING, *prompts.SMALL_TALK, *prompts.RESUMING)
    extra = () if number % 3 or suite == "tickets" else unrelated
    with remembered(each, keep, embeddings=CachedEmbeddings.shared()) as store:
        for question in (*each.questions, *(Question(text, "", "", ()) for text in extra)):
            request = Request(
                namespace=NAMESPACE,
                query=question.text,
                max_tokens=0,
                count=len,
                now=datetime.now(UTC),
            )
            gathered = pipeline.gather(internals_of(store).reader, request)
            if not (gathered.query and gathered.found[0].candidates):
                continue
            # What many stores are asked, or one store alone, is held out by its text.
            by_text = suite == "replies" or question.text in extra
            fold = (zlib.crc32(question.text.encode()) if by_text else number) % FOLDS
            found = list(gathered.found[0].candidates.values())
            name = UNRELATED if question.text in extra else suite
            examples.add(name, fold, question, gathered.query, found)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fit", description=__doc__)
    for name in ("locomo", "beam", "prefeval", "tau"):
        parser.add_argument(f"--{name}", type=Path, required=True, metavar="PATH")
    add = parser.add_argument
    add("--keep", type=Path, metavar="FOLDER", help="keep the stores here")
    add("--evolved", type=Path, metavar="FOLDER", help="what benchmarks.rubric kept with a model")
    add("--signals", action="store_true", help="also measure what each signal adds")
    options, examples = parser.parse_args(arguments), Examples()
    for suite, conversations in suites(options).items():
        for number, conversation in enumerate(conversations):
            print(conversation.name, file=sys.stderr)
            ask(examples, suite, number, conversation, options.keep)
    for number, conversation in enumerate(datasets.load_rubrics(options.beam)):
        if options.evolved and (options.evolved / conversation.name).exists():
            ask(examples, "BEAM", number, conversation, options.evolved)
    for name, data in examples.choices.items():
        print(report(name, data, options.signals))
    for name, sizes in examples.kept.items():
        kept = [round(mean(sizes[n]), 2) for n in sorted(sizes)]
        # Few texts are longer than the largest width, and a larger size cannot keep less.
        print(f"{name} = {tuple(accumulate(kept, max))}")


if __name__ == "__main__":
    main()
