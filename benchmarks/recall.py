"""Measure recall on LoCoMo and BEAM, through `remember`, `flush` and `recall`."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from langchain.chat_models import init_chat_model

from . import answering
from .datasets import Conversation, load_beam, load_locomo, shortened
from .memories import ABLATIONS, cross_encoder, embedder, remembered
from .retrieval import Results
from .tables import markdown


def main(arguments: Sequence[str] | None = None) -> None:
    options = _parse(arguments)
    sources = {"LoCoMo": (load_locomo, options.locomo), "BEAM": (load_beam, options.beam)}
    results = {}
    for name, (load, path) in sources.items():
        if path is None:
            continue
        conversations = _selected(load(path), options)
        if not conversations:
            sys.exit(f"No {name} question has its evidence in the turns read from {path}.")
        if options.model:
            model = init_chat_model(options.model, temperature=0)
            tables = answering.compare(model, conversations, max(options.budgets))
        else:
            results[name] = _retrieve(conversations, options)
            tables = [results[name].rows(), results[name].unrelated_rows()]
        print(f"## {name}", *map(markdown, tables), sep="\n\n", end="\n\n", flush=True)
    if options.plot:
        from .plot import draw

        draw(results, options.plot)


def _selected(conversations: list[Conversation], options: argparse.Namespace) -> list[Conversation]:
    chosen = conversations[: options.conversations]
    cut = (shortened(each, options.turns, options.questions) for each in chosen)
    return [conversation for conversation in cut if conversation.questions]


def _retrieve(conversations: Sequence[Conversation], options: argparse.Namespace) -> Results:
    results = Results(options.budgets)
    reranker = cross_encoder(options.reranker) if options.reranker else None
    chosen = {"reranker": reranker, "embeddings": embedder(options.embeddings)}
    for conversation in conversations:
        print(f"{conversation.name}: {len(conversation.turns)} turns", file=sys.stderr)
        with remembered(conversation, options.keep, **chosen) as store:
            results.add_store(store, conversation)
            results.add_unrelated_prompts(store)
            for ablation in ABLATIONS if options.ablations else ():
                results.add_store(store, conversation, ablation)
        if options.peers:
            results.add_peers(conversation)
    return results


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.recall", description=__doc__)
    add = parser.add_argument
    add("--locomo", type=Path, metavar="FILE", help="LoCoMo's JSON file")
    add("--beam", type=Path, metavar="FOLDER", help="the folder that holds BEAM's numbered chats")
    add("--budgets", type=int, nargs="+", default=[1_000, 2_500], metavar="TOKENS")
    add("--peers", action="store_true", help="also measure a plain vector store")
    add("--ablations", action="store_true", help="also measure with each part taken away")
    add("--plot", type=Path, metavar="FILE", help="draw recall against budget (needs matplotlib)")
    add("--reranker", metavar="NAME", help="a fastembed cross-encoder's name or folder")
    add("--embeddings", metavar="NAME", help="a fastembed embedder's name or folder")
    add("--keep", type=Path, metavar="FOLDER", help="keep the stores here for the next run")
    add("--model", metavar="PROVIDER:NAME", help="evolve and answer with this LLM instead")
    add("--conversations", type=int, metavar="N", help="only the first N of each set")
    add("--turns", type=int, metavar="N", help="only the first N of each conversation")
    add("--questions", type=int, metavar="N", help="only the first N about each conversation")
    options = parser.parse_args(arguments)
    paths = [path for path in (options.locomo, options.beam) if path]
    if not paths:
        parser.error("give --locomo, --beam or both")
    if missing := [str(path) for path in paths if not path.exists()]:
        parser.error(f"not found: {', '.join(missing)}")
    retrieval_only = (options.peers, options.ablations, options.plot, options.reranker)
    if options.model and (any(retrieval_only) or options.keep):
        parser.error("--model takes none of --peers, --ablations, --plot, --reranker and --keep")
    if options.embeddings and (options.model or options.peers):
        parser.error("--model and --peers use the default embedder, so they take no --embeddings")
    if options.keep and options.turns:
        parser.error("--keep holds whole conversations, so it cannot go with --turns")
    return options


if __name__ == "__main__":
    main()
