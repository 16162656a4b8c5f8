"""Tools with which the model reads and edits the current user's memory, and nobody else's."""

import dataclasses
import functools
import logging
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar
from urllib.parse import quote, unquote

from langchain_core.tools import BaseTool, StructuredTool, ToolException
from langgraph.config import get_config
from langgraph.prebuilt import ToolRuntime
from langgraph.runtime import get_runtime

from ..model import clock
from ..model.errors import BackendError
from ..model.limits import MAX_KEY_CHARS, MAX_TEXT_CHARS, check_count
from ..model.note import Note
from ..model.record import AGENT
from ..recall import quoting
from ..recall.block import without_blocks
from ..store.base import internals_of
from ..store.building import Utterance
from ..store.facade import AMemStore
from ..text.words import clip
from .hooks import drafted_user, is_current, kept_run, messages_of
from .identity import UserResolver, find_store, thread_of
from .run import STATE_KEY, LiveRun, Run, traffic_of
from .scope import Scope, ScopeResolver, ScopeSource, local_time
from .upstream import Invocation
from .waiting import DEFAULT_TIMEOUT, Allowance, check_timeout, off_loop

T = TypeVar("T")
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
    access = functools.partial(
        _access,
        scopes=ScopeSource(scope, user_id, ()),
        has_own_scope=bool(scope or user_id),
        timeout=check_timeout(timeout),
    )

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

    store: AMemStore
    scope: Scope
    allowance: Allowance
    live: LiveRun | None

    def search(self, query: str, max_tokens: int) -> str:
        if not self.scope.recall:
            raise ToolException("Memory is turned off in this conversation.")
        return self._call(lambda: self._search(query, max_tokens))

    def save(self, text: str) -> str:
        self._require_writes()
        if not 0 < len(text) <= MAX_TEXT_CHARS:
            raise ToolException(f"Give a text of 1 to {MAX_TEXT_CHARS:,} characters.")
        note = Utterance(
            namespace=self.scope.namespace,
            text=text,
            speaker=AGENT,  # A tool's output could have talked the model into this call.
            thread_id=thread_of(get_config()),
            at=local_time(self.scope, clock.now()),
            key=uuid.uuid4().hex,
            metadata=self.scope.metadata,
            filter=self.scope.filter,
        )
        try:
            traffic_of(self.store).write([note], self.allowance, draft=False)
        except BackendError:
            return f"Memory is slow. This will be saved as {note.key} when it answers."
        return f"Saved as {note.key}."

    def forget(self, key: str, words: str) -> str:
        self._require_writes()
        self._call(lambda: self._forget(key, words))
        if self.live:
            self.live.block = None  # The next model call recalls again, without what was erased.
        return "Erased."

    def _search(self, query: str, max_tokens: int) -> str:
        scope, turn = self.scope, self.live and self.live.run["turn"]
        found = self.store.recall(
            scope.namespace,
            query,
            max_tokens=max_tokens,
            exclude=[turn["key"]] if turn else [],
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

    def _forget(self, key: str, words: str) -> None:
        store, namespace = self.store, self.scope.namespace
        if (turn := self.live and self.live.run["turn"]) and not turn.get("is_old"):
            store.delete(namespace, turn["key"])  # Its draft holds the request to forget.
        note = store.get_note(namespace, unquote(key)) or store.get_note(namespace, key)
        if note is None:
            raise ToolException("This user has no note with that key. Use search_memory first.")
        if note.kind == "fact":
            store.forget_fact(namespace, note.key)
        elif not words:
            store.delete(namespace, note.key)
        elif words in note.text:
            internals_of(store).forget_words(namespace, note.key, words)
        else:
            raise ToolException("That message does not hold those words. Quote them exactly.")

    def _require_writes(self) -> None:
        if not self.scope.remember:
            raise ToolException("Memory cannot be changed in this conversation.")

    def _call(self, work: Callable[[], T]) -> T:
        return traffic_of(self.store).call(work, self.allowance)


def _key_line(note: Note) -> str:
    """The key is percent-encoded, so whatever it holds, it is one word that can be sent back."""
    key = quote(note.key, safe="")
    kind = "fact" if note.kind == "fact" else "message"
    return f"- {key} ({kind}) {quoting.literal(quoting.one_line(clip(note.text, _PREVIEW_CHARS)))}"


@contextmanager
def _access(
    call: ToolRuntime[Any, Any], *, scopes: ScopeSource, has_own_scope: bool, timeout: float | None
) -> Iterator[_Memory]:
    runtime, config = get_runtime(), get_config()
    store = find_store(runtime)
    live = _live_run(store, call.state, scopes, timeout)
    allowance = live.allowance if live else Allowance(timeout)
    try:
        if live is None:
            scope = scopes.find(
                runtime,
                config,
                lambda: drafted_user(store, config, messages_of(call.state), allowance),
            )
        elif has_own_scope and not live.resumed:
            own, outer = scopes.find(runtime, config), live.scope
            scope = dataclasses.replace(
                own,
                recall=own.recall and outer.recall,
                remember=own.remember and outer.remember,
            )
        else:  # After a resume the context is gone, so the turn's scope also replaces the tools'.
            scope = live.scope
        yield _Memory(store, scope, allowance, live)
    except BackendError as error:
        log.error("A memory tool failed, and the turn goes on: %s", error)
        raise ToolException(
            "Memory did not answer, so this may not have been done. Go on without it."
        ) from error


def _live_run(
    store: AMemStore, state: Any, scopes: ScopeSource, timeout: float | None
) -> LiveRun | None:
    """Return the run of the middleware or the hooks. A resumed run may reach a tool first."""
    config = get_config()
    run: Run | None = state.get(STATE_KEY) if isinstance(state, Mapping) else None
    if not run or run.get("ended"):
        run = kept_run(config)
        if not (run and is_current(run, config, messages_of(state))):
            return None
    traffic, invocation = traffic_of(store), Invocation(get_runtime(), config)
    if live := traffic.current(run, invocation):
        return live
    kept = Scope(**run["scope"]) if "scope" in run else Scope(tuple(run["namespace"]))
    live = LiveRun(
        run=run,
        scope=scopes.admitted(kept, get_runtime(), config),
        owner=None,
        invocation=invocation,
        allowance=Allowance(run.get("timeout", timeout)),
        resumed=True,
    )
    traffic.put(run["id"], live)
    return live
