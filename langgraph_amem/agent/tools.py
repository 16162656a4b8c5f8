"""Tools with which the model reads and edits the current user's memory, and nobody else's."""

import dataclasses
import functools
import logging
import re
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
from ..model.record import Record
from ..recall import quoting
from ..recall.block import without_blocks
from ..recall.pages import Page, Pages, during
from ..store.amem_store import internals_of
from ..store.turns import DEFAULT_TIMEOUT
from ..text.words import clip
from .identity import UserResolver
from .scope import Scope, ScopeResolver, local_time
from .session import Session, TurnOptions

log = logging.getLogger("langgraph_amem")
_PREVIEW_CHARS = 60
_MAX_KEYS = 20
_PAGED_KEY = re.compile(r"(?P<key>[0-9a-f]+)/(?P<page>[1-9][0-9]{0,5})")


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

    def search_memory(
        runtime: ToolRuntime[Any, Any],
        query: str = "",
        key: str | None = None,
        since: str | None = None,
        until: str | None = None,
    ) -> str:
        """Look into earlier conversations with this user, your own answers included.

        Give a `query` to search. Give a `key` from the memory to read that note in full, with the
        turns around it. `since` and `until` are the first and last day to look at, as 2024-05-07.
        With dates and no query, you get that period in order.
        """
        with access(runtime) as memory:
            return memory.search(
                clip(query, MAX_TEXT_CHARS).strip(), key or "", since, until, max_tokens
            )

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
            return memory.forget(key, words.strip())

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

    def search(
        self, query: str, key: str, since: str | None, until: str | None, max_tokens: int
    ) -> str:
        if not self.scope.recall:
            raise ToolException("Memory is turned off in this conversation.")
        if not (query or key or since or until):
            raise ToolException("Give a query, a key, or dates.")
        options = self._options(max_tokens, since, until)
        page = self.session.call(self._look, query, key, bool(since or until), options)
        if not page.found.text:
            return "Nothing was found."
        # A shared note cannot be erased from here, and its key could name one of the user's own.
        own = [hit.note for hit in page.found.hits if hit.note.namespace == self.scope.namespace]
        dates = " and the same dates" if since or until else ""
        lines = [
            page.found.text,
            page.earlier and f"To read what came before, use key {page.earlier}",
            page.later and f"To read on, use key {page.later}{dates}",
            own and "Keys:",
            *map(_key_line, own[:_MAX_KEYS]),
        ]
        return "\n".join(line for line in lines if line)

    def _look(self, query: str, key: str, is_period: bool, options: dict[str, Any]) -> Page:
        store, namespace = self.session.store, self.scope.namespace
        if query and not key:
            found = store.recall(namespace, query, **options)
            if not is_period or any(hit.reason != "standing" for hit in found.hits):
                return Page(found)
        pages = internals_of(store).pages(namespace, **options)
        if not key:
            return pages.of_period()
        paged = _PAGED_KEY.fullmatch(key := key.strip())
        note = _named(pages, paged["key"] if paged else key)
        if is_period and not paged:
            return pages.of_period(note)
        if page := pages.of_note(note, int(paged["page"]) if paged else 1):
            return page
        raise ToolException("That note has no such page, or no longer holds.")

    def _options(
        self, max_tokens: int, since: str | None = None, until: str | None = None
    ) -> dict[str, Any]:
        """The arguments of `recall` that keep to the scope."""
        scope, turn = self.scope, self.session.state.turn
        now = local_time(scope, clock.now())
        try:
            wanted = during(scope.filter, since, until, now.tzinfo)
        except ValueError as error:
            raise ToolException(str(error)) from error
        return {
            "max_tokens": max_tokens,
            # With nothing excluded, recall would take the query for a thread's first message.
            "exclude": [turn.key if turn else ""],
            "shared": scope.shared,
            "now": now,
            "filter": wanted,
        }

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
        own = self._options(0) | {"shared": ()}
        note = call(lambda: _named(internals_of(store).pages(namespace, **own), key))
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


def _named(pages: Pages, key: str) -> Record:
    notes = pages.named(unquote(key)[:MAX_KEY_CHARS]) or pages.named(key[:MAX_KEY_CHARS])
    if not notes:
        raise ToolException("This user has no note with that key. Use search_memory first.")
    if notes[1:]:
        raise ToolException("Several notes have that short key. Search for it to get its full key.")
    return notes[0]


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
