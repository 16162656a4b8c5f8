"""Measure recall through `remember`, `flush` and `recall`, beside plain vector stores.

LangGraph's stores all rank by cosine, so with one embedder they recall the same, and `PlainStore`
stands for them. It is charged no tokens for dates or for a wrapper.
"""

import argparse
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from statistics import mean

from langgraph_amem import AMemStore
from langgraph_amem.evaluation.memories import PlainStore
from langgraph_amem.storage.embedding import Embedder

from . import datasets, prompts
from .datasets import Conversation, Turn, shortened
from .measures import token_counter
from .memories import (
    ABLATIONS,
    CachedEmbeddings,
    ablated,
    cross_encoder,
    embedder,
    recall,
    remembered,
)
from .tables import markdown

BUDGETS = {
    "LoCoMo": (1_000, 2_500),
    "BEAM": (1_000, 2_500),
    "Requests": (500, 1_500),
    "Remarks": (500, 1_500),
    "Replies": (1_500,),
    "Tickets": (800,),
}
OURS = "langgraph-amem"
ALL = "all"
UNRELATED_PROMPTS = {"off-topic": prompts.OFF_TOPIC, "small talk": prompts.SMALL_TALK}
DEFAULT_BUDGET = 1_500


def user_words(turn: Turn) -> str:
    return f"{turn.speaker or 'User'}: {turn.text}"


def whole_turn(turn: Turn) -> str:
    calls = (f"Tool: {step.tool}({step.arguments}) -> {step.result}" for step in turn.steps)
    reply = [f"Assistant: {turn.reply}"] if turn.reply else []
    return "\n".join([user_words(turn), *calls, *reply])


PEERS = {"vector store, whole turns": whole_turn, "vector store, no replies": user_words}


def plain_store(conversation: Conversation, text_of: Callable[[Turn], str]) -> PlainStore:
    store = PlainStore(Embedder(CachedEmbeddings.shared()), token_counter())
    store.add((str(number), text_of(turn)) for number, turn in enumerate(conversation.turns))
    return store


@dataclass
class Results:
    """One data set's results, gathered a conversation at a time."""

    budgets: Sequence[int]
    # By system and category, a row for each question with a figure for each budget.
    found: dict[tuple[str, str], list[list[float]]] = field(
        default_factory=lambda: defaultdict(list)
    )
    spent: list[list[int]] = field(default_factory=list)
    unrelated: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))

    def add_store(
        self, store: AMemStore, conversation: Conversation, ablation: str | None = None
    ) -> None:
        with ablated(ablation) if ablation else nullcontext():
            self._add(ablation or OURS, conversation, lambda *asked: recall(store, *asked).text)

    def add_peers(self, conversation: Conversation) -> None:
        for name, text_of in PEERS.items():
            self._add(name, conversation, plain_store(conversation, text_of).block)

    def add_unrelated_prompts(self, store: AMemStore) -> None:
        for kind, texts in UNRELATED_PROMPTS.items():
            self.unrelated[kind] += [recall(store, text, DEFAULT_BUDGET).tokens for text in texts]

    def curve(self, system: str, category: str = ALL) -> list[float]:
        return _column_means(self.found[system, category])

    def rows(self) -> list[list[str]]:
        """A table of evidence recall against budget."""
        rows = [["Evidence recall", "Questions", *(f"{budget:,}" for budget in self.budgets)]]
        for system, category in sorted(self.found, key=lambda k: (k[0] != OURS, k[0], k[1] != ALL)):
            label = system if category == ALL else f"{system}: {category}"
            figures = (f"{figure:.3f}" for figure in self.curve(system, category))
            rows.append([label, str(len(self.found[system, category])), *figures])
        spent = (f"{tokens:,.0f}" for tokens in _column_means(self.spent))
        return [*rows, [f"{OURS}: mean tokens used", str(len(self.spent)), *spent]]

    def unrelated_rows(self) -> list[list[str]]:
        rows = [["Prompts", "Recalls", "Given nothing", f"Mean share of {DEFAULT_BUDGET:,} tokens"]]
        for kind, tokens in self.unrelated.items():
            empty, share = tokens.count(0) / len(tokens), mean(tokens) / DEFAULT_BUDGET
            rows.append([kind, str(len(tokens)), f"{empty:.0%}", f"{share:.1%}"])
        return rows

    def _add(
        self, system: str, conversation: Conversation, block_for: Callable[[str, int], str]
    ) -> None:
        for question in conversation.questions:
            blocks = [block_for(question.text, budget) for budget in self.budgets]
            row = [question.score(block) for block in blocks]
            self.found[system, ALL].append(row)
            self.found[system, question.category].append(row)
            if system == OURS:
                self.spent.append([token_counter()(block) for block in blocks])


def _column_means(rows: Sequence[Sequence[float]]) -> list[float]:
    return [mean(column) for column in zip(*rows, strict=True)]


def main(arguments: Sequence[str] | None = None) -> None:
    options = _parse(arguments)
    for name, loaded in _suites(options):
        if options.suites and name not in options.suites:
            continue
        conversations = _selected(loaded, options)
        if not conversations:
            sys.exit(f"No {name} question has its evidence in the turns that were read.")
        results = _retrieve(conversations, options.budgets or BUDGETS[name], options)
        tables = [results.rows(), results.unrelated_rows()]
        print(f"## {name}", *map(markdown, tables), sep="\n\n", end="\n\n", flush=True)


def _suites(options: argparse.Namespace) -> Iterator[tuple[str, list[Conversation]]]:
    if options.locomo:
        yield "LoCoMo", datasets.load_locomo(options.locomo)
    if options.beam:
        yield "BEAM", datasets.load_beam(options.beam)
    if options.prefeval:
        yield "Requests", datasets.load_requests(options.prefeval, options.beam)
        past = datasets.history(options.prefeval, options.beam)
        yield "Remarks", datasets.load_remarks(past)
        yield "Replies", datasets.load_replies(past)
    if options.tau:
        yield "Tickets", datasets.load_tickets(options.tau)


def _selected(conversations: list[Conversation], options: argparse.Namespace) -> list[Conversation]:
    chosen = conversations[: options.conversations]
    cut = (shortened(each, options.turns, options.questions) for each in chosen)
    return [conversation for conversation in cut if conversation.questions]


def _retrieve(
    conversations: Sequence[Conversation], budgets: Sequence[int], options: argparse.Namespace
) -> Results:
    results = Results(budgets)
    reranker = cross_encoder(options.reranker) if options.reranker else None
    chosen = {"reranker": reranker, "embeddings": embedder(options.embeddings)}
    for conversation in conversations:
        print(f"{conversation.name}: {len(conversation.turns)} turns", file=sys.stderr)
        with remembered(conversation, options.keep, **chosen) as store:
            results.add_store(store, conversation)
            results.add_unrelated_prompts(store)
            for ablation in ABLATIONS if options.ablations == [] else options.ablations or ():
                results.add_store(store, conversation, ablation)
        if options.peers:
            results.add_peers(conversation)
    return results


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.recall", description=__doc__)
    add = parser.add_argument
    add("--locomo", type=Path, metavar="FILE", help="LoCoMo's JSON file")
    add("--beam", type=Path, metavar="FOLDER", help="the folder that holds BEAM's numbered chats")
    add("--prefeval", type=Path, metavar="FOLDER", help="PrefEval's data; it needs --beam too")
    add("--tau", type=Path, metavar="FILE", help="τ-bench's runs of its airline tasks")
    add("--suites", nargs="+", choices=list(BUDGETS), help="only these")
    add("--budgets", type=int, nargs="+", metavar="TOKENS", help="in place of each suite's own")
    add("--peers", action="store_true", help="also measure a plain vector store")
    add("--ablations", nargs="*", choices=list(ABLATIONS), help="also measure these, or all")
    add("--reranker", metavar="NAME", help="a fastembed cross-encoder's name or folder")
    add("--embeddings", metavar="NAME", help="a fastembed embedder's name or folder")
    add("--keep", type=Path, metavar="FOLDER", help="keep the stores here for the next run")
    add("--conversations", type=int, metavar="N", help="only the first N of each set")
    add("--turns", type=int, metavar="N", help="only the first N of each conversation")
    add("--questions", type=int, metavar="N", help="only the first N about each conversation")
    options = parser.parse_args(arguments)
    paths = [path for path in (options.locomo, options.beam, options.prefeval, options.tau) if path]
    if not paths:
        parser.error("give at least one of --locomo, --beam and --tau")
    if missing := [str(path) for path in paths if not path.exists()]:
        parser.error(f"not found: {', '.join(missing)}")
    if options.prefeval and not options.beam:
        parser.error("--prefeval needs --beam, as one of BEAM's chats is part of each history")
    if options.embeddings and options.peers:
        parser.error("--peers uses the default embedder, so it takes no --embeddings")
    if options.keep and options.turns:
        parser.error("--keep holds whole conversations, so it cannot go with --turns")
    return options


if __name__ == "__main__":
    main()
