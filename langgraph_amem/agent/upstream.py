"""Every use of LangChain and LangGraph that their documentation does not promise.

Each has a test, in tests/agent/test_upstream.py, that fails if its assumption does.
"""

import weakref
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import LC_AUTO_PREFIX, LC_ID_PREFIX, AIMessage
from langchain_core.runnables import RunnableConfig
from langgraph.runtime import Runtime


class Invocation:
    """One call of `invoke` or `stream`. A resumed run is a new invocation."""

    def __init__(self, runtime: Runtime[Any], config: RunnableConfig) -> None:
        self._writer = weakref.ref(runtime.stream_writer)  # Each call of a graph makes its own.
        self._control = runtime.control  # Subgraphs inherit this one.
        self._nested = bool(_parent_nodes(config))

    def is_same(self, other: "Invocation") -> bool:
        if self._nested or other._nested:
            return self._control is other._control
        return self._writer() is not None and self._writer() is other._writer()


@dataclass(frozen=True, slots=True)
class Graph:
    """A running graph, as one of its nodes can see it."""

    config: RunnableConfig  # The node's.
    input: object  # What the graph was invoked with.
    owners: list[object]  # The objects whose methods are its nodes.
    was_sent: bool  # Whether the node got an input of its own, as by `Send`, and not the state.

    def read(self, name: str) -> Any:
        """Read a key of the state, even one that the node is not given, or return None."""
        if read := self.config.get("configurable", {}).get("__pregel_read"):
            with suppress(KeyError):
                return read(name)
        return None


def graphs_around(config: RunnableConfig) -> list[Graph]:
    """Return the current node's graph, and then each graph that it runs inside."""
    call: Any = config.get("configurable", {}).get("__pregel_call")
    loop = getattr(getattr(call, "keywords", {}).get("schedule_task"), "__self__", None)
    if loop is None:
        return [Graph(config, None, [], was_sent=False)]
    functions = (getattr(node.bound, "func", None) for node in loop.nodes.values())
    owners, task = [getattr(each, "__self__", None) for each in functions], call.args[0]()
    graph = Graph(config, loop.input, owners, was_sent="__pregel_push" in getattr(task, "path", ()))
    return [graph, *graphs_around(loop.config)] if loop.is_nested else [graph]


def is_in_tool(config: RunnableConfig) -> bool:
    """Whether this graph runs inside a tool call, where its "user" is another agent."""
    return "tools" in _parent_nodes(config)


def is_replay(config: RunnableConfig) -> bool:
    """Whether the caller chose the checkpoint to start from, as a fork of a thread does."""
    return bool(config.get("metadata", {}).get("checkpoint_id"))


def is_from_model(answer: AIMessage) -> bool:
    """Tell a model's answer from a middleware's error text, which has no run's id and no usage."""
    made_by_hand = answer.id is None or (
        answer.id.startswith(LC_AUTO_PREFIX) and not answer.id.startswith(LC_ID_PREFIX)
    )
    return not made_by_hand or bool(answer.response_metadata or answer.usage_metadata)


def _parent_nodes(config: RunnableConfig) -> list[str]:
    *parents, _ = config.get("configurable", {}).get("checkpoint_ns", "").split("|")
    return [parent.partition(":")[0] for parent in parents]
