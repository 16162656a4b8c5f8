"""Compare embedders on the same 40 memories in English, German, Russian and Chinese.

The set in languages.tsv is model-written. Half of its queries share a content word with the memory
that they need. A tokeniser would charge some scripts more than others, so the counter here charges
every memory alike, and a block holds at most five.
"""

import argparse
import csv
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import timedelta
from pathlib import Path
from statistics import mean

from langgraph_amem.storage.embedding import EmbedderSpec

from .datasets import START, Conversation, Turn
from .memories import NAMESPACE, embedder, remembered
from .tables import markdown

Case = dict[str, str]
CASES = Path(__file__).with_name("languages.tsv")
ENGLISH = "English"
LANGUAGES = (ENGLISH, "German", "Russian", "Chinese")
SHOWN, TOKENS_EACH = 5, 40
DEFAULT = "default"


def load_cases() -> list[Case]:
    with CASES.open(encoding="utf-8") as file:
        return list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))


def measure(cases: Sequence[Case], language: str, embeddings: EmbedderSpec) -> Iterator[list[str]]:
    """Store one language's memories. Yield a row for queries in it, and one for English queries."""
    memories = [case[f"{language}: said"] for case in cases]
    turns = (Turn(said, f"told-{n}", START + timedelta(days=n)) for n, said in enumerate(memories))

    def count(text: str) -> int:
        return TOKENS_EACH * sum(said in text for said in memories)

    with remembered(Conversation(language, tuple(turns), ()), embeddings=embeddings) as store:
        for asked_in in dict.fromkeys([language, ENGLISH]):
            found: dict[str, list[bool]] = defaultdict(list)
            for said, case in zip(memories, cases, strict=True):
                query, budget = case[f"{asked_in}: asked"], SHOWN * TOKENS_EACH
                block = store.recall(NAMESPACE, query, max_tokens=budget, token_counter=count).text
                for kind in ("all", case["Kind"]):
                    found[kind].append(said in block)
            shares = (mean(found[kind]) for kind in ("all", "shared word", "paraphrase"))
            yield [language, asked_in, *(f"{share:.3f}" for share in shares)]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.languages", description=__doc__)
    add = parser.add_argument
    add("embedders", nargs="+", metavar="NAME", help=f"{DEFAULT}, or a fastembed name or folder")
    add("--languages", nargs="+", choices=LANGUAGES, default=LANGUAGES, help="only these memories")
    options, cases = parser.parse_args(arguments), load_cases()
    for name in options.embedders:
        rows = [["Memories", "Queries", "Found", "With a shared word", "Paraphrased"]]
        for language in options.languages:
            rows += measure(cases, language, embedder(None if name == DEFAULT else name))
        print(f"## {name}", markdown(rows), sep="\n\n", end="\n\n", flush=True)


if __name__ == "__main__":
    main()
