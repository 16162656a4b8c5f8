"""Memory as two graph nodes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

from langchain_core.messages import AIMessage, BaseMessage, convert_to_messages
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
from langgraph.runtime import Runtime, get_runtime

from ..model.record import Namespace
from ..store.base import internals_of
from ..store.facade import AMemStore
from . import caching
from . import turn as turns
from .core import TurnMemory
from .identity import find_store, signed_in, thread_of
from .run import STATE_KEY, LiveRun, Run, is_same_user, traffic_of
from .scope import GUEST
from .upstream import Invocation, read_channel
from .waiting import Allowance, off_loop

Update = dict[str, Any]
_PROMPT_KEY = "llm_input_messages"


class AMemHooks(TurnMemory):
    """Memory as two nodes, for `create_react_agent` and for a hand-built `StateGraph`.

    Args:
        max_tokens: The ceiling on the memory block.
        token_counter: Counts the tokens of a text. The default is a cautious estimate.
        max_history_tokens: Trims what the model sees to the latest whole turns within this.
        shared: Namespaces to read beside the user's, or a function of the runtime that gives them.
        user_id: A function of `(runtime, config)` that names the user, or None for a guest.
        scope: A function of `(runtime, config)` that returns the turn's `Scope`, or None for a
            guest. It takes the place of `user_id` and `shared`.
        timeout: The most seconds that memory may add to a turn. With None, the turn waits.
        cache_breakpoints: Whether to add a breakpoint ahead of the block, where the provider's
            prompt cache is in use and needs one.
        on_recall: Called with the `Recall` that the model is given.
        raise_errors: Whether a failing store fails the turn. By default the failure is logged.

    Example:
        hooks = AMemHooks()
        agent = create_react_agent(
            model,
            tools,
            pre_model_hook=hooks.pre_model_hook,
            post_model_hook=hooks.post_model_hook,
            store=AMemStore("./memory"),
        )
    """

    @property
    def pre_model_hook(self) -> Runnable[Any, Update]:
        """The node that recalls. It writes `llm_input_messages`, which the model must be given."""
        return _node("amem_pre_model", self._before_model)

    @property
    def post_model_hook(self) -> Runnable[Any, Update]:
        """The node that writes the turn's note. It belongs right after the model's node."""
        return _node("amem_post_model", self._after_model)

    def _before_model(self, state: Any, config: RunnableConfig) -> Update:
        runtime, messages = get_runtime(), messages_of(state)
        store = find_store(runtime)
        run = kept_run(config)
        # A call that failed may have been refused for its breakpoint.
        may_mark = self._cache_breakpoints and not (run and _is_unanswered(run, messages))
        live = self._current(runtime, config, messages, answered=False)
        self._observe(store, config, live, messages)
        prompt = self._prompt(store, live, messages)
        result = caching.marked_by_usage(prompt) if may_mark else prompt.with_memory()
        if result:  # The hooks have no other key in the state, so the run travels in this one.
            metadata = {**result[-1].response_metadata, STATE_KEY: live.run}
            result[-1] = result[-1].model_copy(update={"response_metadata": metadata})
        return {_PROMPT_KEY: result}

    def _after_model(self, state: Any, config: RunnableConfig) -> Update:
        runtime, messages = get_runtime(), messages_of(state)
        store = find_store(runtime)
        live = self._current(runtime, config, messages, answered=True)
        self._observe(store, config, live, messages)
        last = messages[-1] if messages else None
        if isinstance(last, AIMessage) and last.tool_calls:
            if turns.may_not_return(last):
                self._save(store, config, live.run, live.allowance, draft=True)
        elif last:
            reply = None if turns.is_from_user(last) else turns.text_of(last)
            self._save(store, config, live.run, live.allowance, reply)
        return {}

    def _current(
        self,
        runtime: Runtime[Any],
        config: RunnableConfig,
        messages: Sequence[BaseMessage],
        *,
        answered: bool,
    ) -> LiveRun:
        """Go on with the thread's last run if it is still this turn's, or else begin a new one."""
        store, kept = find_store(runtime), kept_run(config)
        run = kept or self._last_run(runtime, config, messages)
        live = traffic_of(store).current(run, Invocation(runtime, config)) if run else None
        if live and live.owner is self:
            return live
        other_hooks = live if live and live.owner else None
        is_resumed = is_current(kept, config, messages) and (answered or _awaits_tools(messages))
        if kept and is_resumed and not other_hooks:
            return self._continue(runtime, config, kept)

        def known_user() -> Namespace | None:
            if other_hooks and other_hooks.scope != GUEST:
                return other_hooks.scope.namespace
            with self._guard(store, "recall"):
                return drafted_user(store, config, messages, Allowance(self._timeout))
            return None

        scope = self._scopes.find(runtime, config, known_user)
        if run is None:
            return self._begin(runtime, config, messages, scope, None)
        has_failed = not live and _is_unanswered(run, messages)
        new = self._begin(runtime, config, messages, scope, {**run, "ended": not has_failed})
        if has_failed and not is_same_user(run, scope) and not signed_in(runtime):
            # No hook runs after a model call fails, so that user's words are stored only now.
            self._save(store, config, run, new.allowance)
        return new


def drafted_user(
    store: AMemStore, config: RunnableConfig, messages: Sequence[BaseMessage], allowance: Allowance
) -> Namespace | None:
    """Find the user of a resumed turn from its draft, as for a turn of an earlier release."""
    thread_id = thread_of(config)
    key = turns.latest_key(thread_id, messages)
    if not (thread_id and key and _awaits_tools(messages)):
        return None
    return traffic_of(store).call(lambda: internals_of(store).owner_of_turn(key), allowance)


def is_current(run: Run | None, config: RunnableConfig, messages: Sequence[BaseMessage]) -> bool:
    """A run in the state is stale if a later turn took a path without the hooks."""
    request = turns.latest_key(thread_of(config), messages)
    return run is not None and request in (None, run["request"])


def kept_run(config: RunnableConfig) -> Run | None:
    """Return the run that the first hook last wrote to the state."""
    for message in reversed(read_channel(config, _PROMPT_KEY) or []):
        if run := getattr(message, "response_metadata", {}).get(STATE_KEY):
            return cast("Run", run)
    return None


def _awaits_tools(messages: Sequence[BaseMessage]) -> bool:
    """Whether the model's last word since the user spoke was a tool call."""
    exchange = messages[turns.latest_request(messages).stop :]
    answers = [message for message in exchange if isinstance(message, AIMessage)]
    return bool(answers and answers[-1].tool_calls)


def _is_unanswered(run: Run, messages: Sequence[BaseMessage]) -> bool:
    position = run["turn"] and turns.position_of(run["turn"], messages)
    return position is not None and not any(isinstance(m, AIMessage) for m in messages[position:])


def messages_of(state: Any) -> list[BaseMessage]:
    found = (
        state.get("messages") if isinstance(state, Mapping) else getattr(state, "messages", None)
    )
    if found is None:
        raise ValueError('Memory reads the state\'s "messages", and this state has none.')
    return convert_to_messages(found)


def _node(name: str, work: Callable[[Any, RunnableConfig], Update]) -> Runnable[Any, Update]:
    def run(state: Any, config: RunnableConfig) -> Update:
        return work(state, config)

    async def arun(state: Any, config: RunnableConfig) -> Update:
        return await off_loop(work, state, config)

    return RunnableLambda(run, afunc=arun, name=name)
