"""Lets the examples run without an API key. The stand-in is not an LLM and understands nothing."""

import argparse
from typing import Any

from langchain.chat_models import init_chat_model
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult


class StandIn(BaseChatModel):
    """Plays back its lines in order, whatever it is asked."""

    lines: list[str | AIMessage]

    @property
    def _llm_type(self) -> str:
        return "stand-in"

    def bind_tools(self, *args: Any, **kwargs: Any) -> "StandIn":
        return self

    def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        line = self.lines.pop(0) if self.lines else "(The stand-in has no answer. Pass --model.)"
        message = AIMessage(line) if isinstance(line, str) else line
        return ChatResult(generations=[ChatGeneration(message=message)])


def tool_call(name: str, **arguments: Any) -> AIMessage:
    return AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": f"call-{name}"}])


def choose_models(*lines: str | AIMessage) -> tuple[BaseChatModel, BaseChatModel | None]:
    """The agent's model and the store's. Without --model: the stand-in, and none."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--model", metavar="PROVIDER:NAME", help="a real chat model")
    if name := parser.parse_args().model:
        model = init_chat_model(name)
        return model, model
    print("The agent's lines come from a scripted stand-in, not an LLM. The memory is real.")
    print("Pass --model provider:name for real answers, and for notes that evolve.")
    return StandIn(lines=list(lines)), None
