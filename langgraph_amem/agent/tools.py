"""Tools with which the model reads and edits the current user's memory, and nobody else's."""

import dataclasses
import functools
import logging
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote, unquote

from langchain_core.tools import BaseTool, StructuredTool, ToolException
from langgraph.prebuilt import ToolRuntime

from ..calls import off_loop
from ..model import clock
from ..model.errors import BackendError
from ..model.limits import MAX_KEY_CHARS, MAX_TEXT_CHARS, check_count
from ..model.note import Note
from ..recall import quoting
from ..recall.block import without_blocks
from ..store.base import internals_of
from ..store.turns import DEFAULT_TIMEOUT
from ..text.words import clip
from .identity import UserResolver
from .scope import Scope, ScopeResolver, local_time
from .session import Session, TurnOptions

log = logging.getLogger("langgraph_amem")
_PREVIEW_CHARS = 60
_MAX_KEYS = 20


def memory_tools(
    max_tokens: int = 1000,
    *,
    user_id: UserResolver | None = None,
    scope: ScopeResolver | None = None,
    timeout: float | None = DEFAULT_TIMEOUT,
) -> list[BaseTool]:
    """Return the tools `search_memory`, `save_memory` and `forget_memory`.

    Beside `AMemMiddleware` or `AMemHooks` they share the turn's scope and timeout, so they need
    no arguments.

    Args:
        max_tokens: The ceiling on the notes that a search returns. Their keys come on top.
        user_id: A function of `(runtime, config)` that names the user, or None for a guest.
        scope: A function of `(runtime, config)` that returns a `Scope`, or None for a guest.
        timeout: The most seconds that one call may wait, in an agent that has only the tools.

    Example:
        agent = create_agent(model, memory_tools(), store=store, middleware=[AMemMiddleware()])
    """
    check_count(max_tokens, "max_tokens")
    access = functools.partial(_access, TurnOptions(scope=scope, user_id=user_id, timeout=timeout))

    def search_memory(query: str, runtime: ToolRuntime[Any, Any]) -> str:
        """Search what this user has said before. Returns notes, and their keys."""
        with access(runtime) as memory:
            return memory.search(clip(query, MAX_TEXT_CHARS), max_tokens)

    def save_memory(text: str, runtime: ToolRuntime[Any, Any]) -> str:
        """Save something worth knowing in later conversations with this user."""
        with access(runtime) as memory:
            return memory.save(without_blocks(text).strip())

    def forget_memory(key: str, runtime: ToolRuntime[Any, Any], words: str = "") -> str:
        """Erase something for good, when the user asks. Take its key from search_memory.

        Prefer the key of a fact. To erase only a part of a message, give its key and quote that
        part exactly as `words`. Call this again for each other note that repeats the same thing.
        """
        with access(runtime) as memory:
            return memory.forget(key[:MAX_KEY_CHARS], words.strip())

    return [_tool(search_memory), _tool(save_memory), _tool(forget_memory)]


def _tool(function: Callable[..., str]) -> BaseTool:
    @functools.wraps(function)
    async def twin(**arguments: Any) -> str:
        return await off_loop(functools.partial(function, **arguments))

    return StructuredTool.from_function(function, twin, handle_tool_error=True)


@dataclasses.dataclass(frozen=True, slots=True)
class _Memory:
    """The memory that one tool call may use."""

    session: Session
    scope: Scope

    def search(self, query: str, max_tokens: int) -> str:
        scope, session, turn = self.scope, self.session, self.session.state.turn
        if not scope.recall:
            raise ToolException("Memory is turned off in this conversation.")
        found = session.call(
            session.store.recall,
            scope.namespace,
            query,
            max_tokens=max_tokens,
            exclude=[turn.key] if turn else [],
            shared=scope.shared,
            now=local_time(scope, clock.now()),
            filter=scope.filter,
        )
        if not found.hits:
            return "Nothing was found."
        # A shared note cannot be erased from here, and its key could name one of the user's own.
        own = [hit.note for hit in found.hits if hit.note.namespace == scope.namespace]
        lines = [_key_line(note) for note in own[:_MAX_KEYS]]
        return "\n".join([found.text, "Keys:", *lines]) if lines else found.text

    def save(self, text: str) -> str:
        self._require_writes()
        if not 0 < len(text) <= MAX_TEXT_CHARS:
            raise ToolException(f"Give a text of 1 to {MAX_TEXT_CHARS:,} characters.")
        key = uuid.uuid4().hex
        try:
            self.session.save_aside(self.scope, text, key)
        except BackendError:
            return f"Memory is slow. This will be saved as {key} when it answers."
        return f"Saved as {key}."

    def forget(self, key: str, words: str) -> str:
        self._require_writes()
        call, store, namespace = self.session.call, self.session.store, self.scope.namespace
        if draft := self.session.own_key:
            call(store.delete, namespace, draft)  # It holds the request to forget.
        note = call(store.get_note, namespace, unquote(key)) or call(store.get_note, namespace, key)
        if note is None:
            raise ToolException("This user has no note with that key. Use search_memory first.")
        if note.kind == "fact":
            call(store.forget_fact, namespace, note.key)
        elif not words:
            call(store.delete, namespace, note.key)
        elif words in note.text:
            call(internals_of(store).forget_words, namespace, note.key, words)
        else:
            raise ToolException("That message does not hold those words. Quote them exactly.")
        self.session.recall_again()
        return "Erased."

    def _require_writes(self) -> None:
        if not self.scope.remember:
            raise ToolException("Memory cannot be changed in this conversation.")


def _key_line(note: Note) -> str:
    """The key is percent-encoded, so whatever it holds, it is one word that can be sent back."""
    key = quote(note.key, safe="")
    kind = "fact" if note.kind == "fact" else "message"
    return f"- {key} ({kind}) {quoting.literal(quoting.one_line(clip(note.text, _PREVIEW_CHARS)))}"


@contextmanager
def _access(own: TurnOptions, call: ToolRuntime[Any, Any]) -> Iterator[_Memory]:
    try:
        yield _Memory(*Session.for_tool(own, call.state))
    except BackendError as error:
        log.error("A memory tool failed, and the turn goes on: %s", error)
        raise ToolException(
            "Memory did not answer, so this may not have been done. Go on without it."
        ) from error
