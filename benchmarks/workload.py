"""The notes and the stand-in LLM that the benchmarks of speed and of a server share."""

import json
import random
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from langchain_core.messages import BaseMessage

from langgraph_amem import AMemStore
from langgraph_amem.testing import ScriptedChatModel

from .datasets import Turn, load_locomo

USER = ("memories", "user")
DIMS = 384  # As the default embedder has.
QUESTIONS = 200
FACT_EVERY = 3


def notes_and_questions(locomo: Path, count: int) -> tuple[list[Turn], list[str]]:
    """LoCoMo's messages; past their number, each with another's second half, a year later."""
    conversations, rng = load_locomo(locomo), random.Random(0)
    turns = [
        replace(turn, thread_id=f"{conversation.name}/{turn.thread_id}")
        for conversation in conversations
        for turn in conversation.turns
    ]
    notes = turns[:count]
    while len(notes) < count:
        lap, position = divmod(len(notes), len(turns))
        turn, other = turns[position], rng.choice(turns).text.split()
        words = turn.text.split()
        text = " ".join(words[: len(words) // 2 + 1] + other[len(other) // 2 :])
        at = turn.at + timedelta(days=365 * lap)
        notes.append(replace(turn, text=text, thread_id=f"{turn.thread_id}/{lap}", at=at))
    # About the first thousand notes, so that no store is quick by having nothing to say.
    questions = [q.text for conversation in conversations[:2] for q in conversation.questions]
    return notes, rng.sample(questions, min(QUESTIONS, len(questions)))


def remember(store: AMemStore, turn: Turn, namespace: tuple[str, ...] = USER) -> None:
    store.remember(
        namespace,
        turn.text,
        reply=turn.reply,
        speaker=turn.speaker,
        thread_id=turn.thread_id,
        at=turn.at,
    )


def busy_llm() -> ScriptedChatModel:
    """Answers at once, and gives the store more to write than a real model does.

    It describes every note, links it to two older ones, revises one, finds a fact in every third
    that replaces a known one, and writes every digest that is asked for.
    """
    return ScriptedChatModel(script=_answer)


def _answer(messages: list[BaseMessage]) -> str:
    request = json.loads(messages[-1].text)
    if "new_notes" not in request:
        claims = (claim for turn in request["turns"] for claim in turn["claims"])
        return json.dumps(
            {
                "claims": [{"id": claim["id"], "supported": True} for claim in claims],
                "pairs": [{"id": p["id"], "old_still_holds": False} for p in request["pairs"]],
            }
        )
    cards, notes = [], request["new_notes"]
    for number, note in enumerate(notes):
        words = note["text"].split()
        quote, topic = " ".join(words[:8]), max(words, key=len)
        older, known = (
            [each["id"] for each in request[part][number:]]
            for part in ("older_notes", "known_facts")
        )
        fact = {"quote": quote, "fact": quote, "subject": topic, "replaces": known[:1]}
        cards.append(
            {
                "id": note["id"],
                "summary": " ".join(words[:20]),
                "tags": [topic],
                "links": older[:2],
                "revisions": [{"id": id_, "context": f"Before {topic}"} for id_ in older[:1]],
                "facts": [] if number % FACT_EVERY else [fact],
            }
        )
    digests = [{"id": each["id"], "text": cards[0]["summary"]} for each in request["digest_wanted"]]
    return json.dumps({"notes": cards, "digests": digests})
