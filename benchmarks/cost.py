"""Count the background LLM's calls and input tokens for each turn of a live chat.

The turns are replayed on a moved clock, with pauses of one to three minutes. Without `--model`, a
stand-in answers with text of the usual size, so the counts are real and the memory is not.
"""

import argparse
import json
import random
import time
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any
from unittest import mock

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage

from langgraph_amem import AMemStore
from langgraph_amem.cli.arguments import chat_model
from langgraph_amem.evolution.advisor import schema_of
from langgraph_amem.evolution.prompts import Proposal, Verdicts
from langgraph_amem.model import clock
from langgraph_amem.testing import InstantEmbeddings, ScriptedChatModel

from .datasets import Turn, load_beam, read_json
from .measures import token_counter
from .tables import markdown

USER = ("memories", "user")
PAUSE_SECONDS = (60, 180)
FACT_EVERY = 3  # The stand-in finds a fact in every third turn, so each stretch has a second look.


class Meter(BaseCallbackHandler):
    """Counts every prompt that the store sends."""

    def __init__(self) -> None:
        self.calls = self.tokens = self.schema_tokens = 0

    def on_chat_model_start(
        self, serialized: dict[str, Any], messages: list[list[BaseMessage]], **kwargs: Any
    ) -> None:
        count = token_counter()
        shape = Proposal if "new_notes" in json.loads(messages[0][-1].text) else Verdicts
        self.calls += 1
        self.tokens += sum(count(message.text) for message in messages[0])
        self.schema_tokens += count(json.dumps(schema_of(shape), separators=(",", ":")))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cost", description=__doc__)
    parser.add_argument("--history", type=Path, metavar="FILE", help="a JSON list of messages")
    parser.add_argument("--beam", type=Path, metavar="FOLDER")
    parser.add_argument("--chats", type=int, help="only the first BEAM chats")
    parser.add_argument("--model", help="PROVIDER:NAME or FILE.py:NAME")
    options = parser.parse_args()
    chats: dict[str, Sequence[Turn]] = {}
    if options.history:
        chats[options.history.name] = _history(options.history)
    if options.beam:
        chats |= {chat.name: chat.turns for chat in load_beam(options.beam)[: options.chats]}
    rows = [["A turn of", "Calls", "Own tokens", "Input tokens", "With schemas", "1.3 own + 200"]]
    for name, turns in chats.items():
        meter, count = (
            replay(turns, chat_model(options.model) if options.model else None),
            len(turns),
        )
        own = sum(token_counter()(text) for t in turns for text in (t.text, t.reply or "")) / count
        tokens = own, meter.tokens / count, (meter.tokens + meter.schema_tokens) / count
        figures = (f"{figure:,.0f}" for figure in (*tokens, 1.3 * own + 200))
        rows.append([name, f"{meter.calls / count:.2f}", *figures])
    print(markdown(rows))


def replay(turns: Sequence[Turn], llm: BaseChatModel | None) -> Meter:
    """Threads are as far apart as their dates. Nothing is flushed before the last turn."""
    meter, chance, real = Meter(), random.Random(0), clock.now
    ahead = clock.to_micros(turns[0].at) - real()
    with (
        mock.patch.object(clock, "now", lambda: real() + ahead),
        AMemStore(
            ":memory:",
            llm=llm or ScriptedChatModel(script=_stand_in),
            embeddings=None if llm else InstantEmbeddings(),
            llm_callbacks=[meter],
            llm_timeout=3_600,
        ) as store,
    ):
        for previous, turn in zip([turns[0], *turns], turns, strict=False):
            ahead += chance.randint(*PAUSE_SECONDS) * clock.SECOND
            if turn.thread_id != previous.thread_id:
                ahead = max(ahead, clock.to_micros(turn.at) - real())
            _do_what_is_due(store)
            store.remember(USER, turn.text, reply=turn.reply, thread_id=turn.thread_id, at=turn.at)
            _do_what_is_due(store)
        store.flush()
    return meter


def _do_what_is_due(store: AMemStore) -> None:
    """The worker's timers run on the real clock, so it is woken and then waited for."""
    worker = store._engine.worker
    queue, stretches = worker._dispatcher.queue, worker._dispatcher.stretches
    while queue.oldest("index") or (
        (line := queue.line(USER)).head
        and stretches.next(line.head, line.window).due <= clock.now()
    ):
        worker.notify(USER, "evolve")
        time.sleep(0.02)


def _history(path: Path) -> list[Turn]:
    messages = read_json(path)
    return [
        Turn(
            message["content"],
            message["thread_id"],
            datetime.fromisoformat(message["timestamp"]),
            reply=following["content"] if following.get("role") == "assistant" else None,
        )
        for message, following in zip(messages, [*messages[1:], {}], strict=True)
        if message["role"] == "user"
    ]


def _stand_in(messages: list[BaseMessage]) -> str:
    def start(text: str, words: int) -> str:
        return " ".join(text.split()[:words])

    request = json.loads(messages[-1].text)
    if "new_notes" not in request:
        claims = (claim for turn in request["turns"] for claim in turn["claims"])
        return json.dumps({"claims": [{"id": claim["id"], "supported": True} for claim in claims]})
    notes, cards = request["new_notes"], []
    for number, note in enumerate(notes):
        quote, topic = start(note["text"], 7), max(note["text"].split(), key=len)
        fact = {"quote": quote, "fact": quote, "subject": topic}
        summary = f"{start(note['text'], 22)} {start(note.get('reply', ''), 23)}"
        facts = [] if number % FACT_EVERY else [fact]
        cards.append({"id": note["id"], "summary": summary, "tags": [topic], "facts": facts})
    told = " ".join(f"{note['text']} {note.get('reply', '')}" for note in notes)
    digests = [{"id": d["id"], "text": start(told, d["words"])} for d in request["digest_wanted"]]
    return json.dumps({"notes": cards, "digests": digests})


if __name__ == "__main__":
    main()
