"""Answer quality on LoCoMo with a real LLM, with and without evolution, as in the A-MEM paper.

    python -m benchmarks.answering --locomo FILE --model PROVIDER:NAME

The model evolves the notes, and then answers each question from its memory block alone.
"""

import argparse
import random
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from statistics import mean

from langchain.chat_models import init_chat_model
from langchain_core.language_models import BaseChatModel

from langgraph_amem import AMemStore
from langgraph_amem.cli.arguments import resolved

from .datasets import Conversation, Question, load_locomo
from .measures import bleu1, evidence_recall, f1
from .memories import ABLATIONS, ablated, recall, remembered
from .tables import markdown

INSTRUCTIONS = (
    "Answer each numbered question from the memory just above it, and from no other. Use as few "
    "words as you can, and the memory's exact words where possible. Work out relative dates from "
    'the date above each note, and write a date as "7 May 2023". If the memory does not say, give '
    'your best guess. Reply with one line for each question, such as "1. Oslo".'
)
EVOLVED, NO_LLM, ALL = "evolved", "no LLM", "all"
CONCURRENCY = 4
HEADER = ["Memory", "Category", "Questions", "F1", "BLEU-1", "Evidence recall", "Memory tokens"]


def load_model(name: str) -> BaseChatModel:
    model = resolved(name)
    return init_chat_model(model, temperature=0) if isinstance(model, str) else model


class Trial:
    """One condition: no LLM, evolved notes, or evolved notes with a part of recall taken away."""

    def __init__(self, name: str, model: BaseChatModel, options: argparse.Namespace) -> None:
        self._name, self._model = name, model
        self._budget, self._batch = options.budget, options.batch
        self._folder = options.keep and options.keep / ("plain" if name == NO_LLM else "evolved")
        self._scores: dict[str, list[tuple[float, ...]]] = defaultdict(list)
        self.usage: Counter[str] = Counter()

    def run(self, conversation: Conversation, questions: Sequence[Question]) -> None:
        llm = None if self._name == NO_LLM else self._model
        with remembered(conversation, self._folder, llm=llm, llm_timeout=3_600) as store:
            status = store.status()
            self.usage.update(
                turns=len(conversation.turns),
                calls=status.llm_calls,
                input_tokens=status.input_tokens,
                output_tokens=status.output_tokens,
                failed=status.failed,
            )
            with ablated(self._name) if self._name in ABLATIONS else nullcontext():
                self._answer(store, questions)

    def _answer(self, store: AMemStore, questions: Sequence[Question]) -> None:
        blocks = [recall(store, question.text, self._budget) for question in questions]
        asked = [(block.text, q.text) for block, q in zip(blocks, questions, strict=True)]
        batches = [asked[at : at + self._batch] for at in range(0, len(asked), self._batch)]
        with ThreadPoolExecutor(CONCURRENCY) as pool:
            answers = [answer for batch in pool.map(self._ask, batches) for answer in batch]
        for question, block, answer in zip(questions, blocks, answers, strict=True):
            overlaps = (measure(answer, question.answer) for measure in (f1, bleu1))
            score = (*overlaps, evidence_recall(question.evidence, block.text), block.tokens)
            self._scores[ALL].append(score)
            self._scores[question.category].append(score)

    def _ask(self, batch: Sequence[tuple[str, str]]) -> list[str]:
        parts = (
            f"{block}\nQuestion {n}: {question}" for n, (block, question) in enumerate(batch, 1)
        )
        reply = self._model.invoke([("system", INSTRUCTIONS), ("user", "\n\n".join(parts))]).text
        answers = dict(re.findall(r"^(\d+)\. *(.*)$", reply, re.MULTILINE))
        return [answers.get(str(number), "") for number in range(1, len(batch) + 1)]

    def rows(self) -> list[list[str]]:
        rows = []
        for category, scores in sorted(self._scores.items()):
            *shares, tokens = map(mean, zip(*scores, strict=True))
            figures = [*(f"{share:.3f}" for share in shares), f"{tokens:,.0f}"]
            rows.append([self._name, category, str(len(scores)), *figures])
        return rows


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.answering", description=__doc__)
    add = parser.add_argument
    add("--locomo", type=Path, required=True, metavar="FILE", help="LoCoMo's JSON file")
    add("--model", required=True, help="PROVIDER:NAME, or FILE.py:NAME")
    add("--budget", type=int, default=1_000, metavar="TOKENS")
    conditions = [NO_LLM, EVOLVED]
    add("--conditions", nargs="+", default=conditions, choices=[*conditions, *ABLATIONS])
    add("--conversations", type=int, default=2, metavar="N", help="use the N shortest")
    add("--questions", type=int, default=50, metavar="N", help="a fixed sample of N from each")
    add("--batch", type=int, default=1, metavar="N", help="ask N questions in one prompt")
    add("--keep", type=Path, metavar="FOLDER", help="keep the stores here for the next run")
    options = parser.parse_args(arguments)
    model = load_model(options.model)
    by_length = sorted(load_locomo(options.locomo), key=lambda each: len(each.turns))
    rows = [HEADER]
    for name in options.conditions:
        trial = Trial(name, model, options)
        for conversation in by_length[: options.conversations]:
            count = min(options.questions, len(conversation.questions))
            trial.run(conversation, random.Random(0).sample(conversation.questions, count))
        rows += trial.rows()
        print(f"{name}:", ", ".join(f"{count:,} {what}" for what, count in trial.usage.items()))
    print(markdown(rows))


if __name__ == "__main__":
    main()
