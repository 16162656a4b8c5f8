"""Memory as two graph nodes."""

from typing import Any

from langchain_core.messages import AIMessage
from langchain_core.runnables import Runnable, RunnableLambda

from ..calls import off_loop
from .messages import is_from_user, messages_of, text_of
from .session import PROMPT_KEY, STATE_KEY, Session, TurnOptions

Update = dict[str, Any]


class AMemHooks(TurnOptions):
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
        return RunnableLambda(self._before_model, self._abefore_model, name="amem_pre_model")

    @property
    def post_model_hook(self) -> Runnable[Any, Update]:
        """The node that writes the turn's note. It belongs right after the model's node."""
        return RunnableLambda(self._after_model, self._aafter_model, name="amem_post_model")

    def _before_model(self, state: Any) -> Update:
        messages = messages_of(state)
        session = Session.for_hooks(self, messages, answered=False)
        prompt = session.before_model(messages, messages)
        if prompt:
            last = prompt[-1]
            last.response_metadata = {**last.response_metadata, STATE_KEY: session.dump()}
        return {PROMPT_KEY: prompt}

    def _after_model(self, state: Any) -> Update:
        messages = messages_of(state)
        session = Session.for_hooks(self, messages, answered=True)
        session.observe(messages)
        last = messages[-1] if messages else None
        if isinstance(last, AIMessage) and last.tool_calls:
            session.after_model(last)
        elif last:
            session.save(None if is_from_user(last) else text_of(last))
        return {}

    async def _abefore_model(self, state: Any) -> Update:
        return await off_loop(self._before_model, state)

    async def _aafter_model(self, state: Any) -> Update:
        return await off_loop(self._after_model, state)
