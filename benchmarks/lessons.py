"""Lessons from τ-bench tickets: does the next customer get the right action, and who is named?

    python -m benchmarks.lessons --tau FILE --model PROVIDER:NAME

The model learns from one run of each task, as another customer's ticket each time. The opening
message of each other run is then asked by a new customer. The right action is the last call of the
learned run that changed something, and tasks with none are left out of that score.
"""

import argparse
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import mean
from typing import Any

from langchain_core.language_models import BaseChatModel

from langgraph_amem import AMemStore, Note, user_namespace

from .answering import load_model
from .datasets import ENDINGS, START, read_json, ticket_turns
from .measures import token_counter
from .tables import markdown

Run = list[dict[str, Any]]
LESSONS = ("lessons",)
BUDGET = 800
FIELDS = "user_id|first_name|last_name|email|reservation_id|payment_id|id|dob|address1|zip"
IDENTIFIERS = (
    rf'"(?:{FIELDS})": ?"([^"]+)"',
    r"\b([a-z]+_[a-z_]+_\d{4,})\b",  # A user id or a payment id.
    r"\b([a-z]+)_(?!card_)[a-z]+_\d{4}\b",  # The two names in a user id.
    r"\b[a-z]+_(?!card_)([a-z]+)_\d{4}\b",
    r"\b(?!HAT\d{3})([A-Z0-9]{6})\b",  # A reservation id.
    r"_(\d{7})\b",
)


def learn(folder: Path, tickets: dict[int, Run], model: BaseChatModel) -> None:
    """The turns are stored with no LLM, so that the model is asked about lessons alone."""
    with AMemStore(folder) as store:
        for task, run in tickets.items():
            for number, turn in enumerate(ticket_turns(run, f"ticket-{task}", START)):
                store.remember(user_namespace(str(task)), key=str(number), **vars(turn))
        store.flush()
    with AMemStore(folder, llm=model, llm_timeout=3_600) as store:
        for task in tickets:
            store.learn(user_namespace(str(task)), f"ticket-{task}", into=LESSONS)
            if not store.flush():  # One at a time, so that every run sends the same prompts.
                raise RuntimeError(f"Background work did not finish: {store.status()}")
        print(store.status())


def ending(run: Run) -> str | None:
    results = (message for message in run if message["role"] == "tool")
    done = [each["name"] for each in results if not each["content"].startswith("Error")]
    return next((tool for tool in reversed(done) if tool.startswith(ENDINGS)), None)


def identifiers(run: Run) -> set[str]:
    """Read from the whole run by the data's own shapes, which the package does not know."""
    calls = (call["function"]["arguments"] for each in run for call in each.get("tool_calls") or ())
    text = "\n".join([*(message["content"] or "" for message in run), *calls])
    return {found for pattern in IDENTIFIERS for found in re.findall(pattern, text)}


def leaked(lessons: Sequence[Note], runs: Sequence[Run]) -> Iterator[str]:
    texts = (
        text
        for note in lessons
        for text in (note.text, *note.situations, *(source.quote for source in note.sources))
    )
    everything = "\n".join(texts)
    for identifier in sorted(set().union(*map(identifiers, runs))):
        if re.search(rf"(?<![^\W_]){re.escape(identifier)}(?![^\W_])", everything, re.IGNORECASE):
            yield identifier


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.lessons", description=__doc__)
    parser.add_argument("--tau", type=Path, required=True, metavar="FILE")
    parser.add_argument("--model", required=True, help="provider:name, or FILE.py:NAME")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the store, and reuse it")
    parser.add_argument("--trial", type=int, default=0, help="the run of each task to learn from")
    parser.add_argument("--show", action="store_true", help="print the lessons and the misses")
    options = parser.parse_args()
    runs = {(run["task_id"], run["trial"]): run["traj"] for run in read_json(options.tau)}
    tickets = {task: run for (task, trial), run in sorted(runs.items()) if trial == options.trial}
    with tempfile.TemporaryDirectory() as temporary:
        folder = options.keep or Path(temporary)
        learn(folder, tickets, load_model(options.model))
        with AMemStore(folder) as store:
            lessons = list(store.notes(LESSONS))
            asked = [
                (action, run[0]["content"])
                for (task, trial), run in sorted(runs.items())
                if trial != options.trial and (action := ending(tickets[task]))
            ]
            new, count = user_namespace("new"), token_counter()
            blocks = [
                store.recall(new, opening, shared=[LESSONS], max_tokens=BUDGET, token_counter=count)
                for _, opening in asked
            ]
    named = [action in block.text for (action, _), block in zip(asked, blocks, strict=True)]
    best = [max(block.hits, key=lambda hit: hit.score, default=None) for block in blocks]
    first = [bool(hit and a in hit.note.text) for (a, _), hit in zip(asked, best, strict=True)]
    learned = list(tickets.values())
    leaks = list(leaked(lessons, learned))
    if options.show:
        print(*(f"{len(note.sources)}: {note.text}" for note in lessons), sep="\n")
        print(*(f"Missed {a}" for a, hit in zip(asked, named, strict=True) if not hit), sep="\n")
        print("Leaked:", leaks)
    figures = {
        "Tickets": len(tickets),
        "Lessons": len(lessons),
        "Openings": len(asked),
        f"Right action in {BUDGET} tokens": f"{mean(named):.2f}",
        "In the best lesson": f"{mean(first):.2f}",
        "Tokens": f"{mean(block.tokens for block in blocks):.0f}",
        "Identifiers leaked": f"{len(leaks)} of {sum(map(len, map(identifiers, learned)))}",
    }
    print(markdown([list(figures), list(map(str, figures.values()))]))


if __name__ == "__main__":
    main()
