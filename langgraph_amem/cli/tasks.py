"""The long tasks behind commands: a chat, an import, and the wait for background work."""

import dataclasses
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass

from langchain_core.messages import HumanMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver

from ..model.errors import AMemError
from ..model.status import Status
from ..store.amem_store import AMemStore, internals_of
from ..transfer.history import History
from ..transfer.sources import Reading, Staged, staged
from ..transfer.staging import ImportReport
from . import reports, terminal
from .arguments import Place, chat_model, foreign_code, history_source
from .terminal import counted

_POLL_SECONDS = 0.25
_HISTORY_TOKENS = 4_000  # This fits small models. Older turns come back through memory.


def converse(place: Place, user: str, model_name: str, max_tokens: int) -> None:
    from langchain.agents import create_agent

    from ..agent.middleware import AMemMiddleware

    model = chat_model(model_name)  # A bad name must fail before a new store is made.
    place.open_or_create().close()
    memory = AMemMiddleware(max_tokens, max_history_tokens=_HISTORY_TOKENS, raise_errors=True)
    config: RunnableConfig = {"configurable": {"thread_id": uuid.uuid4().hex, "user_id": user}}
    # Ctrl-C leaves at once. What is pending waits in the store.
    with place.open_working(model) as store, suppress(KeyboardInterrupt):
        agent = create_agent(model, store=store, middleware=[memory], checkpointer=InMemorySaver())
        for line in filter(str.strip, _typed() if sys.stdin.isatty() else sys.stdin):
            try:
                with foreign_code("The model"):
                    state = agent.invoke({"messages": [HumanMessage(line.strip())]}, config)
            except AMemError as error:
                if not sys.stdin.isatty():
                    raise
                terminal.error(str(error))
            else:
                terminal.say(state["messages"][-1].text)
        drain(store)


def _typed() -> Iterator[str]:
    with suppress(ImportError):
        import readline  # noqa: F401  (gives `input` line editing, where there is one)
    terminal.note("Press Ctrl-D to leave.")
    with suppress(EOFError):
        while True:
            yield input("> ")
    terminal.note("")


@dataclass(frozen=True)
class Import:
    place: Place
    model: str | None
    dry_run: bool
    ask: bool
    as_json: bool

    def run(self, name: str, reading: Reading) -> None:
        with ExitStack() as stack:
            with terminal.progress_bar("Reading"):  # A bad file must not create a store.
                ready = _read(name, reading, stack)
            if self.model and not isinstance(ready, History):
                raise ValueError("An export is restored with no LLM calls. Leave out --model.")
            if self.dry_run:
                self._report(self._count(ready)[0])
            elif self.model:
                self._write_and_evolve(ready, self.model)
            else:
                self._report(self._write(ready))

    def _count(self, ready: Staged) -> tuple[ImportReport, int]:
        """What would happen, and how many jobs are pending already."""
        with self.place.open_if_there() or nullcontext() as store:
            internals = store and internals_of(store)
            report = ready.run(internals, dry_run=True, use_llm=bool(self.model), progress=None)
            return report, store.status().pending if store else 0

    def _write(self, ready: Staged) -> ImportReport:
        with self.place.open_or_create() as store:
            internals, use_llm = internals_of(store), bool(self.model)
            with terminal.progress_bar("Writing") as advance, foreign_code("Writing"):
                report = ready.run(internals, dry_run=False, use_llm=use_llm, progress=advance)
            if isinstance(ready, History) and not use_llm:
                with terminal.progress_bar("Linking") as advance, foreign_code("Linking"):
                    internals.index_now(advance)
        return report

    def _write_and_evolve(self, ready: Staged, model: str) -> None:
        llm = chat_model(model)
        planned, pending = self._count(ready)
        also = f", and up to {pending:,} for work that is already pending" if pending else ""
        terminal.note(f"This will make up to {counted(planned.llm_calls, 'LLM call')}{also}.")
        if self.ask and (planned.llm_calls or pending):
            terminal.confirm("Go on?")
        self._report(self._write(ready))
        with self.place.open_working(llm) as store:
            drain(store)
            done = store.status()
        terminal.note(reports.work_done(done))
        require_finished(done)

    def _report(self, report: ImportReport) -> None:
        text = reports.imported(report, dry_run=self.dry_run)
        terminal.report(dataclasses.asdict(report), text, as_json=self.as_json)


def _read(name: str, reading: Reading, stack: ExitStack) -> Staged:
    source = stack.enter_context(history_source(name))
    if isinstance(source, str):
        return stack.enter_context(staged(source, reading))
    with foreign_code(f"Reading {name}"):
        return stack.enter_context(staged(source, reading))


def wait_for_ever() -> None:
    while True:
        time.sleep(_POLL_SECONDS)  # Unlike a lock, a sleep can be interrupted on every system.


def drain(store: AMemStore) -> None:
    """Wait until every job is done or has failed, the LLM is down, or the budget is used up."""
    total = store.status().pending
    with terminal.progress_bar("Evolving") as advance:
        while not store.flush(_POLL_SECONDS) and not internals_of(store).is_stuck:
            advance(max(0, total - store.status().pending), total)


def require_finished(status: Status) -> None:
    if status.failed or (status.pending and status.errors and not status.over_budget):
        raise AMemError(
            f"{counted(status.pending + status.failed, 'job')} did not finish ({status.last_error})"
            ". The notes are kept. To go on, run worker with --drain --retry-failed."
        )
