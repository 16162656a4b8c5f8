"""Scripted chat models, and an embedder for tests that are not about relevance."""

import json
import re
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
from langchain_core.embeddings import Embeddings
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult


class WordEmbeddings(Embeddings):
    """Hashed word counts: quick, and repeatable across processes."""

    def __init__(self, dims=64):
        self.dims = dims
        self.batches = []

    def embed_documents(self, texts):
        self.batches.append(len(texts))
        return [self.embed_query(text) for text in texts]

    def embed_query(self, text):
        vector = np.full(self.dims, 0.01)
        for word in re.findall(r"\w+", text.lower()):
            vector[zlib.crc32(word.encode()) % self.dims] += 1
        return vector.tolist()


class Scripted(BaseChatModel):
    """Answers with `script(messages)`, and keeps every prompt."""

    script: Callable[[list], Any] = lambda messages: "Noted."
    prompts: list = []

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **kwargs):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        self.prompts.append(messages)
        answer = self.script(messages)
        message = answer if isinstance(answer, AIMessage) else AIMessage(answer)
        return ChatResult(generations=[ChatGeneration(message=message)])

    @property
    def last_prompt(self):
        return "\n".join(message.text for message in self.prompts[-1])


def chat(*answers):
    """A model that gives these answers in turn, then "Noted."; an exception is raised."""
    remaining = list(answers)

    def script(messages):
        answer = remaining.pop(0) if remaining else "Noted."
        if isinstance(answer, Exception):
            raise answer
        return answer

    return Scripted(script=script)


def calling(tool, call_id="call-1", **arguments):
    return AIMessage("", tool_calls=[{"name": tool, "args": arguments, "id": call_id}])


def evolver(propose=lambda shown: {}):
    """The worker's model. `propose` gets the JSON that it was shown, and returns a proposal."""

    def script(messages):
        proposal = propose(json.loads(messages[-1].text))
        usage = {"input_tokens": 100, "output_tokens": 20, "total_tokens": 120}
        return AIMessage(json.dumps({"context": "", **proposal}), usage_metadata=usage)

    return Scripted(script=script)


def fact_finder(*rules, standing=True):
    """Proposes the (quote, fact, subject) of each rule whose quote is in the note.

    Like a poor LLM, it claims that each fact replaces every known fact.
    """

    def propose(shown):
        known = [fact["id"] for fact in shown["known_facts"]]
        found = [rule for rule in rules if rule[0] in shown["new_note"]["text"]]
        return {
            "facts": [
                {"quote": q, "fact": f, "subject": s, "standing": standing, "replaces": known}
                for q, f, s in found
            ]
        }

    return evolver(propose)
