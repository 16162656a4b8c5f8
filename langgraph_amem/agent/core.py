"""What the middleware and the hooks share: recall before the model, and one note after it."""

import functools
import logging
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage
from langchain_core.runnables import RunnableConfig
from langgraph.runtime import Runtime

from ..model import clock, limits
from ..model.errors import BackendError, ForkedError
from ..recall.result import Recall, TokenCounter
from ..recall.tokens import count_tokens
from ..store.base import internals_of
from ..store.facade import AMemStore
from ..text.words import clip
from . import capture, lineage, thinking
from . import turn as turns
from .identity import UserResolver, find_store, thread_of
from .lineage import Lineage
from .prompt import Prompt, trimmed, without_fake_blocks
from .run import LiveRun, Run, traffic_of
from .scope import Scope, ScopeResolver, ScopeSource, SharedNamespaces, as_data, local_time
from .turn import Turn
from .upstream import Invocation, is_delegated
from .waiting import DEFAULT_TIMEOUT, Allowance, check_timeout

log = logging.getLogger("langgraph_amem")
_MAX_RECENT = 200


class TurnMemory:
    """The steps of a turn. `AMemMiddleware` and `AMemHooks` document the options."""

    def __init__(
        self,
        max_tokens: int = 1500,
        *,
        token_counter: TokenCounter | None = None,
        max_history_tokens: int | None = None,
        shared: SharedNamespaces = (),
        user_id: UserResolver | None = None,
        scope: ScopeResolver | None = None,
        timeout: float | None = DEFAULT_TIMEOUT,
        cache_breakpoints: bool = True,
        on_recall: Callable[[Recall], object] | None = None,
        raise_errors: bool = False,
    ) -> None:
        if max_history_tokens is not None:
            limits.check_count(max_history_tokens, "max_history_tokens")
        self._max_tokens = limits.check_count(max_tokens, "max_tokens")
        self._count = token_counter or count_tokens
        self._max_history_tokens = max_history_tokens
        self._scopes = ScopeSource(scope, user_id, shared)
        self._timeout = check_timeout(timeout)
        self._cache_breakpoints = cache_breakpoints
        self._on_recall, self._raise_errors = on_recall, raise_errors

    def _last_run(
        self, runtime: Runtime[Any], config: RunnableConfig, messages: Sequence[BaseMessage]
    ) -> Run | None:
        """Find the thread's last run in this process. A subgraph's state does not outlive a run."""
        live = traffic_of(find_store(runtime)).latest(thread_of(config), messages)
        return live.run if live else None

    def _begin(
        self,
        runtime: Runtime[Any],
        config: RunnableConfig,
        messages: Sequence[BaseMessage],
        scope: Scope,
        previous: Run | None,
    ) -> LiveRun:
        """Start a run. `previous` is the thread's last run, if it is known."""
        traffic, thread_id = traffic_of(find_store(runtime)), thread_of(config)
        run = Run(
            id=uuid.uuid4().hex,
            namespace=list(scope.namespace),
            turn=None,
            scope=as_data(scope),
            timeout=self._timeout,
            request=turns.latest_key(thread_id, messages),
            after=capture.boundary(previous, scope, messages),
        )
        live = self._enliven(run, scope, runtime, config, resumed=False)
        other = None if is_delegated(config) else traffic.latest(thread_id, messages)
        if other and (turn := other.run["turn"]) and other.invocation.is_same(live.invocation):
            # The graph is still answering that turn, so it wrote any later "user" message itself.
            run["turn"] = {**turn, "namespace": run["namespace"], "answer_id": None}
            if other.owner is self:
                live.allowance = other.allowance
        return live

    def _continue(self, runtime: Runtime[Any], config: RunnableConfig, run: Run) -> LiveRun:
        """Take up a run from the state. After a resume, its memory is recalled again."""
        live = traffic_of(find_store(runtime)).current(run, Invocation(runtime, config))
        if live and live.owner is self:
            return live
        if "scope" in run:
            scope = Scope(**run["scope"])
        else:
            scope = self._scopes.around(tuple(run["namespace"]), runtime, config)
        scope = self._scopes.admitted(scope, runtime, config)
        run = {**run, "scope": as_data(scope)}
        resumed = self._enliven(run, scope, runtime, config, resumed=True)
        resumed.allowance = live.allowance if live else resumed.allowance
        return resumed

    def _enliven(
        self,
        run: Run,
        scope: Scope,
        runtime: Runtime[Any],
        config: RunnableConfig,
        *,
        resumed: bool,
    ) -> LiveRun:
        live = LiveRun(
            run=run,
            scope=scope,
            owner=self,
            invocation=Invocation(runtime, config),
            allowance=Allowance(self._timeout),
            resumed=resumed,
        )
        traffic_of(find_store(runtime)).put(run["id"], live)
        return live

    def _observe(
        self,
        store: AMemStore,
        config: RunnableConfig,
        live: LiveRun,
        messages: Sequence[BaseMessage],
    ) -> None:
        """Bring the run up to date with the thread's messages."""
        run = live.run
        turn = run["turn"] or capture.new_turn(run, config, messages)
        request = turns.latest_key(thread_of(config), messages) or run.get("request")
        live.run = {**run, "turn": turn and turns.with_steps(turn, messages), "request": request}
        traffic_of(store).put(run["id"], live)
        if request and not is_delegated(config):
            traffic_of(store).put(request, live)

    def _prompt(self, store: AMemStore, live: LiveRun, messages: Sequence[BaseMessage]) -> Prompt:
        shown, turn = messages, live.run["turn"]
        if self._max_history_tokens is not None:
            request = turn and turns.position_of(turn, messages)
            shown = trimmed(messages, request, self._max_history_tokens, self._count)
        if turn and live.block is None:
            recalled = self._recall(store, live, turn, messages, shown)
            live.block = recalled.text
            if self._on_recall and live.scope.recall:
                self._on_recall(recalled)
        elif turn and live.block:
            with self._guard(store, "recall"):
                if internals_of(store).forgot_since(live.scope.namespace, turn["at"]):
                    live.block = ""
        block, carrier = live.block or "", turn and turns.position_of(turn, shown)
        if carrier is None:  # A summary has replaced the user's message.
            humans = (n for n, message in enumerate(shown) if isinstance(message, HumanMessage))
            carrier = next(humans, None)
        binding = thinking.binding_for(shown, block, live.run.get("binding"))
        live.run = {**live.run, "binding": binding}
        shown = thinking.without_stale_thinking(shown, binding)
        return Prompt(list(map(without_fake_blocks, shown)), block, carrier)

    def _recall(
        self,
        store: AMemStore,
        live: LiveRun,
        turn: Turn,
        messages: Sequence[BaseMessage],
        shown: Sequence[BaseMessage],
    ) -> Recall:
        scope = live.scope
        if scope.recall or scope.remember:
            with self._guard(store, "recall"):
                read = functools.partial(self._read, store, scope, turn, messages, shown)
                found, recalled = traffic_of(store).call(read, live.allowance)
                live.run = {
                    **live.run,
                    "turn": {**turn, "key": found.key, "follows": found.follows},
                }
                return recalled
        return Recall()

    def _read(
        self,
        store: AMemStore,
        scope: Scope,
        turn: Turn,
        messages: Sequence[BaseMessage],
        shown: Sequence[BaseMessage],
    ) -> tuple[Lineage, Recall]:
        found = lineage.trace(
            internals_of(store), {**turn, "namespace": list(scope.namespace)}, messages, shown
        )
        if not scope.recall:
            return found, Recall()
        position = turns.position_of(turn, shown) or 0
        said = turns.user_positions(shown[: turns.latest_request(shown[: position + 1]).start])
        recent = [turns.text_of(shown[n]) for n in said]
        recent += [remark["text"] for remark in turn.get("others", ())]
        return found, store.recall(
            scope.namespace,
            clip(turn["text"], limits.MAX_TEXT_CHARS),
            max_tokens=self._max_tokens,
            token_counter=self._count,
            recent=[clip(text, limits.MAX_TEXT_CHARS) for text in recent[-_MAX_RECENT:]],
            exclude=found.hidden,
            shared=scope.shared,
            now=local_time(scope, clock.now()),
            filter=scope.filter,
        )

    def _save(
        self,
        store: AMemStore,
        config: RunnableConfig,
        run: Run,
        allowance: Allowance,
        reply: str | None = None,
        *,
        draft: bool = False,
    ) -> None:
        """Write the turn's note. A draft is the note so far, in case the turn never comes back."""
        turn, scope = run["turn"], Scope(**run["scope"])
        if not turn or turn.get("is_old") or turn.get("forgets"):
            return
        if not scope.remember or is_delegated(config):
            return
        notes = capture.notes_of(scope, turn, reply)
        with self._guard(store, "write"):
            traffic_of(store).write(notes, allowance, draft=draft)

    @contextmanager
    def _guard(self, store: AMemStore, action: str) -> Iterator[None]:
        try:
            yield
        except ForkedError:
            raise
        except Exception as error:  # A reranker or `redact` may raise anything.
            is_outage = isinstance(error, BackendError)
            if self._raise_errors or (internals_of(store).never_opened and not is_outage):
                raise
            message = "Memory %s failed, and the turn goes on: %s"
            log.error(message, action, error, exc_info=not is_outage)
