"""Rubric support on BEAM: does a block hold what a good answer needs?

    python -m benchmarks.rubric blocks --beam FOLDER --out plain.json
    python -m benchmarks.rubric blocks --beam FOLDER --out evolved.json --model PROVIDER:NAME
    python -m benchmarks.rubric judge plain.json evolved.json --model PROVIDER:NAME

Blocks are saved first, so that those of two releases can go before one judge.
"""

import argparse
import itertools
import json
import random
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path
from statistics import mean, stdev
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.utils.json import parse_json_markdown

from .answering import load_model
from .datasets import beam_conversation, read_json
from .measures import token_counter
from .memories import NAMESPACE, remembered
from .tables import markdown

BUDGETS = (600, 1_500)
CONCURRENCY = 4
INSTRUCTIONS = """\
An assistant must answer a question about earlier conversations, and has only one memory block to \
go by. You get the question, a numbered rubric for a good answer, and several blocks. Judge each \
block on its own. For each item of the rubric, mark whether a capable model with only that block \
would have what it needs to meet the item: 1 if so, 0.5 if in part, and 0 if not. The model can \
count, compare dates and follow a preference that it is shown, but cannot know what the block \
leaves out. Answer with one JSON object that gives each block's marks in the rubric's order, such \
as {"A": [1, 0.5], "B": [0, 0]}."""

Asked = dict[str, Any]  # A question with its kind, its rubric, and its block at each budget.


def save_blocks(options: argparse.Namespace) -> None:
    llm, asked = options.model and load_model(options.model), []
    for chat in sorted(options.beam.glob("*/chat.json")):
        if options.chats and chat.parent.name not in options.chats:
            continue
        conversation = beam_conversation(chat.parent)
        now = conversation.turns[-1].at + timedelta(days=1)
        kinds = read_json(chat.parent / "probing_questions/probing_questions.json")
        del kinds["abstention"]
        with remembered(conversation, options.keep, llm=llm, llm_timeout=3_600) as store:
            print(conversation.name, f"{len(conversation.turns)} turns", store.status())
            for kind, item in ((kind, item) for kind, items in kinds.items() for item in items):
                question, count = item["question"], token_counter()
                blocks = {
                    budget: store.recall(
                        NAMESPACE, question, max_tokens=budget, token_counter=count, now=now
                    ).text
                    for budget in BUDGETS
                }
                asked.append({"kind": kind, "text": question, "rubric": item["rubric"], **blocks})
    options.out.write_text(json.dumps(asked, ensure_ascii=False), encoding="utf-8")


def judged(judge: BaseChatModel, versions: Sequence[Asked], budget: int) -> list[float]:
    """One question's score under each condition. The judge sees them shuffled and unnamed."""
    question, rubric = versions[0]["text"], versions[0]["rubric"]
    order = random.Random(f"{question}{budget}").sample(range(len(versions)), len(versions))
    letters = {at: chr(ord("A") + place) for place, at in enumerate(order)}
    parts = [
        f"Question: {question}",
        "Rubric:\n" + "\n".join(f"{number}. {item}" for number, item in enumerate(rubric, 1)),
        *(f"=== Block {letters[at]} ===\n{versions[at][str(budget)]}" for at in order),
    ]
    reply = judge.invoke([("system", INSTRUCTIONS), ("user", "\n\n".join(parts))]).text
    marks = [parse_json_markdown(reply)[letters[at]] for at in range(len(versions))]
    if any(len(each) != len(rubric) for each in marks):
        raise ValueError(f"The judge did not mark each of {len(rubric)} items: {reply}")
    return [mean(each) for each in marks]


def judge_blocks(options: argparse.Namespace) -> None:
    judge, names = load_model(options.model), [path.stem for path in options.files]
    questions = list(zip(*map(read_json, options.files), strict=True))
    pairs = list(itertools.combinations(range(len(names)), 2))
    rows = [["Budget", "Questions", *names, *(f"{names[b]} - {names[a]}" for a, b in pairs)]]
    for budget in BUDGETS:
        with ThreadPoolExecutor(CONCURRENCY) as pool:
            scores = list(pool.map(lambda each, at=budget: judged(judge, each, at), questions))
        kinds: dict[str, list[list[float]]] = {"all": scores}
        for versions, score in zip(questions, scores, strict=True):
            kinds.setdefault(versions[0]["kind"], []).append(score)
        for kind, group in kinds.items():
            means = [f"{mean(column):.3f}" for column in zip(*group, strict=True)]
            gains = [_with_error([score[b] - score[a] for score in group]) for a, b in pairs]
            rows.append([f"{budget:,}", f"{kind} ({len(group)})", *means, *gains])
    print(markdown(rows))


def _with_error(differences: Sequence[float]) -> str:
    return f"{mean(differences):+.3f} ± {stdev(differences) / len(differences) ** 0.5:.3f}"


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.rubric", description=__doc__)
    commands = parser.add_subparsers(required=True)
    blocks, judge = commands.add_parser("blocks"), commands.add_parser("judge")
    blocks.set_defaults(run=save_blocks)
    blocks.add_argument("--beam", type=Path, required=True, metavar="FOLDER")
    blocks.add_argument("--out", type=Path, required=True, metavar="FILE")
    blocks.add_argument("--chats", nargs="+", metavar="NAME", help="use only these")
    blocks.add_argument("--model", help="evolve the notes with PROVIDER:NAME, or FILE.py:NAME")
    blocks.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the stores here")
    judge.set_defaults(run=judge_blocks)
    judge.add_argument("files", nargs="+", type=Path, help="one file of blocks for each condition")
    judge.add_argument("--model", required=True, help="PROVIDER:NAME, or FILE.py:NAME")
    options = parser.parse_args(arguments)
    options.run(options)


if __name__ == "__main__":
    main()
