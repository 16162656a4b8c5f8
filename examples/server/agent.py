"""Run `langgraph dev` in this folder. Set MODEL=provider:name for a real model.

Send requests with the header `Authorization: Bearer al-token`, which auth.py knows.
"""

import os
from dataclasses import dataclass
from typing import Any

from langchain.agents import create_agent
from langchain_core.language_models import SimpleChatModel
from langchain_core.messages import BaseMessage

from langgraph_amem import AMemMiddleware


class Echo(SimpleChatModel):
    """A stand-in, not an LLM: it answers with what it was given."""

    @property
    def _llm_type(self) -> str:
        return "stand-in"

    def _call(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> str:
        return f"(stand-in) I was given: {messages[-1].text}"


@dataclass
class Context:
    user_id: str | None = None  # This counts only if you take "auth" out of langgraph.json.
    timezone: str | None = None  # An IANA name, such as "Europe/Oslo".


# No store= here: the server supplies it.
agent = create_agent(
    os.environ.get("MODEL") or Echo(), middleware=[AMemMiddleware()], context_schema=Context
)
