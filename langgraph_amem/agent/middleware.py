"""Memory for `create_agent`."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any, NotRequired, cast

from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse
from langchain.agents.middleware.types import ExtendedModelResponse, PrivateStateAttr
from langchain_core.messages import AIMessage, AnyMessage
from langgraph.runtime import Runtime
from langgraph.types import Command

from ..calls import off_loop
from .session import STATE_KEY, Session, TurnOptions, is_running


class _State(AgentState[Any]):
    amem_run: NotRequired[Annotated[dict[str, Any] | None, PrivateStateAttr]]


class AMemMiddleware(TurnOptions, AgentMiddleware[_State, Any, Any]):
    """Gives each turn of a `create_agent` agent its memory, and writes the turn as one note.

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
        agent = create_agent(model, store=AMemStore("./memory"), middleware=[AMemMiddleware()])
        agent.invoke({"messages": "I moved to Oslo"}, context={"user_id": "al"})
    """

    state_schema = _State

    def before_agent(self, state: _State, runtime: Runtime[Any]) -> dict[str, Any]:
        """Find out whose turn this is. LangChain calls this."""
        return {STATE_KEY: Session.begin(self, state["messages"], state.get(STATE_KEY)).dump()}

    async def abefore_agent(self, state: _State, runtime: Runtime[Any]) -> dict[str, Any]:
        """The async twin of `before_agent`."""
        return await off_loop(self.before_agent, state, runtime)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ExtendedModelResponse[Any]:
        """Call the model with the turn's memory. LangChain calls this."""
        session, prepared = self._before_model(request)
        try:
            response = handler(prepared)
        except Exception:
            session.fail()
            raise
        return _after_model(session, response)

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ExtendedModelResponse[Any]:
        """The async twin of `wrap_model_call`."""
        session, prepared = await off_loop(self._before_model, request)
        try:
            response = await handler(prepared)
        except Exception:
            await off_loop(session.fail)
            raise
        return await off_loop(_after_model, session, response)

    def after_agent(self, state: _State, runtime: Runtime[Any]) -> dict[str, Any]:
        """Write the turn's note. LangChain calls this."""
        if not is_running(state.get(STATE_KEY)):
            return {}
        session = Session.for_middleware(self, state["messages"], state.get(STATE_KEY))
        session.finish(state["messages"])
        return {STATE_KEY: session.dump()}

    async def aafter_agent(self, state: _State, runtime: Runtime[Any]) -> dict[str, Any]:
        """The async twin of `after_agent`."""
        return await off_loop(self.after_agent, state, runtime)

    def _before_model(self, request: ModelRequest[Any]) -> tuple[Session, ModelRequest[Any]]:
        """Capture the turn here, where every other middleware has redacted what it will."""
        state = request.state
        session = Session.for_middleware(self, state["messages"], state.get(STATE_KEY))
        # What an outer middleware added for this call alone is no part of the turn.
        in_thread = {message.id for message in state["messages"]}
        thread = [message for message in request.messages if message.id in in_thread]
        messages = session.before_model(thread, request.messages)
        return session, request.override(messages=cast("list[AnyMessage]", messages))


def _after_model(session: Session, response: ModelResponse[Any]) -> ExtendedModelResponse[Any]:
    if answer := next((m for m in response.result if isinstance(m, AIMessage)), None):
        session.after_model(answer)
    return ExtendedModelResponse(response, Command(update={STATE_KEY: session.dump()}))
