"""The one owner of a turn's state, which alone decides whose turn it is.

A turn outlives its invocation, so its state is checkpointed, and a client of a server can write
any key of its own thread. The state is therefore sealed. One that lacks a good seal counts only
as far as the caller's own scope covers it.
"""

import dataclasses
import hmac
import json
import logging
import threading
import uuid
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import date, datetime
from functools import partial
from typing import Any, ParamSpec, TypeVar

import msgspec
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langgraph.config import get_config
from langgraph.runtime import get_runtime
from langgraph.types import Command
from langsmith.run_helpers import get_current_run_tree
from msgspec.structs import replace

from .. import tracing
from ..model import clock, limits
from ..model.errors import BackendError, ForkedError
from ..model.record import AGENT, Namespace
from ..recall.result import Recall, TokenCounter
from ..recall.tokens import count_tokens
from ..store.amem_store import AMemStore, internals_of
from ..store.arguments import Utterance
from ..store.lineage import RESTART, TURN_KEY, Said, Thread
from ..store.turns import DEFAULT_TIMEOUT, Allowance, Turns, check_timeout
from ..text.words import clip
from . import caching, upstream
from . import messages as read
from . import prompt as prompts
from . import scope as scopes
from .identity import UserResolver, find_store, is_bare, signed_in, thread_of
from .messages import Messages, Turn
from .scope import GUEST, Scope, ScopeResolver, ScopeSource, SharedNamespaces, local_time

P = ParamSpec("P")
T = TypeVar("T")
log = logging.getLogger("langgraph_amem")

STATE_KEY = "amem_run"
PROMPT_KEY = "llm_input_messages"  # The hooks have no other key, so their state travels in this.
# How long a signed-in user's sealed scope holds without the application being asked again.
_SEAL_LIFE = 24 * 60 * clock.MINUTE
_SOMEONE_ELSE = "(someone else)"
_RECENT = 3  # How many earlier messages recall is given. Each costs a call of `redact`.
_MAX_NAMES = 2_048  # A session has two names: its id, and the key of its request.
_MAX_CHARS = 20_000_000


class TurnOptions:
    """The options of `AMemMiddleware` and `AMemHooks`, which document them."""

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


class State(msgspec.Struct, frozen=True, kw_only=True):
    """What a turn keeps in the checkpoint. Earlier releases left out what has a default."""

    id: str
    namespace: Namespace
    scope: dict[str, Any] | None = None
    turn: Turn | None = None  # None until the model is reached, so a blocked input is not stored.
    request: str | None = None  # The key of the latest user message that the run has seen.
    after: str | None = None  # User messages up to this key belong to earlier runs.
    only_reads: bool = False  # The request is a task from other code, or another person's.
    signer: str | None = None  # The signed-in user who began the turn,
    permissions: list[str] = []  # and what they were then allowed.
    began: int = 0
    # The seal does not cover these.
    binding: prompts.Binding | None = None
    ended: bool = False
    seal: str | None = None


class Session:
    """A turn within one invocation. The block is kept here, so that it stays out of the state.

    Get one from `begin`, `for_middleware`, `for_hooks` or `for_tool`.
    """

    state: State
    scope: Scope

    def __init__(self, options: TurnOptions) -> None:
        runtime, config = get_runtime(), get_config()
        self._options, self._store = options, weakref.ref(find_store(runtime))
        self._sessions = _sessions_of(self.store)
        self._invocation = upstream.Invocation(runtime, config)
        self._allowance = Allowance(options._timeout)
        self.thread_id = thread_of(config)
        user = signed_in(runtime)
        self._signer = str(user.identity) if user else None
        self._permissions = sorted(map(str, getattr(user, "permissions", None) or ()))
        self._foreign: State | None = None  # Another person's turn, to be handed back as it was.
        self._block: str | None = None  # None until it has been recalled.
        self._is_outsider = False  # The caller is within a turn that is not theirs.
        self._is_resumed = self._is_for_tools = False

    # Whose turn it is.

    @classmethod
    def begin(cls, options: TurnOptions, messages: Messages, kept: object) -> "Session":
        """Start a run. `kept` is what the thread's last run left in the state."""
        session = cls(options)
        session._begin(messages, _loaded(kept))
        return session

    @classmethod
    def for_middleware(cls, options: TurnOptions, messages: Messages, kept: object) -> "Session":
        """Go on with the run in the state, or else begin one."""
        session, state = cls(options), _loaded(kept)
        if state and not state.ended:
            if (live := session._live(state)) and live._is_of(options):
                return live
            session._resume(state)
            if not session._foreign or session._is_about(state, messages):
                return session
        return cls.begin(options, messages, kept)

    @classmethod
    def for_hooks(cls, options: TurnOptions, messages: Messages, *, answered: bool) -> "Session":
        """No hook marks the start of a run, so the messages must tell it from a resume."""
        session = cls(options)
        kept = _kept_by_hooks(upstream.graphs_around(get_config())[0])
        last = None if kept else session._sessions.latest(session.thread_id, messages)
        previous = kept or (_loaded(last.dump()) if last else None)
        live = session._live(previous) if previous else None
        if live and live._is_of(options):
            return live
        goes_on = answered or read.awaits_tools(messages)
        if live and not live._is_for_tools:  # Other hooks are in the same graph.
            user = None if live.scope == GUEST else live.scope.namespace
            session._begin(messages, previous, user)
        elif kept and goes_on and session._is_about(kept, messages):
            session._resume(kept)
        else:
            session._begin(messages, previous, None if kept else session._drafted(messages))
            if previous and not live:
                session._save_failed(previous, messages)
        return session

    @classmethod
    def for_tool(cls, own: TurnOptions, state: Any) -> tuple["Session", Scope]:
        """Return the turn that a tool call is part of, and the scope that the tool may use."""
        runtime, config = get_runtime(), get_config()
        session = cls._around_tool(own, state)
        chooser, outer = own._scopes.function, session.scope
        # The context is gone after a resume, so the turn's scope stands in for the tools' own.
        stands_in = session._is_outsider or (session._is_resumed and not session._signer)
        if chooser in (None, session._options._scopes.function) or stands_in:
            return session, outer
        return session, scopes.narrowed(own._scopes.find(runtime, config), outer)

    @classmethod
    def _around_tool(cls, own: TurnOptions, state: Any) -> "Session":
        """A client can send a run straight to the tools, so they ask the graph for its memory."""
        options, messages = own, read.messages_in(state)
        for graph in upstream.graphs_around(get_config()):
            owner = next((each for each in graph.owners if isinstance(each, TurnOptions)), None)
            session = cls(owner or own)
            if kept := session._running_in(graph):
                if live := session._live(kept):
                    return live
                session._is_for_tools = True
                session._resume(kept)
                return session
            if owner:
                options = own if own._scopes.function else owner
                break
        session = cls(options)
        session.scope = session._own_scope(session._drafted(messages))
        session.state = State(id="", namespace=session.scope.namespace)
        return session

    def _begin(self, messages: Messages, kept: State | None, user: Namespace | None = None) -> None:
        """`user` is whose turn it is if the run names nobody."""
        graphs = upstream.graphs_around(get_config())
        last = self._sessions.latest(self.thread_id, messages)
        beside = last if last and last._invocation.is_same(self._invocation) else None
        previous = kept or (_loaded(last.dump()) if last else None)
        is_outsider = beside is not None and beside._is_outsider
        self._is_outsider = is_outsider or self._is_anothers(graphs, previous)
        self.scope = GUEST if self._is_outsider else self._own_scope(user)
        self.state = State(
            id=uuid.uuid4().hex,
            namespace=self.scope.namespace,
            request=read.latest_key(self.thread_id, messages),
            only_reads=_is_task(messages, graphs),
            signer=_SOMEONE_ELSE if self._is_outsider else self._signer,
            permissions=self._permissions,
            began=clock.now(),
        )
        if beside and beside.state.turn and not self.state.only_reads:
            # The graph is still answering that turn, so it wrote any later "user" message itself.
            self._keep(turn=replace(beside.state.turn, answer_id=None), after=beside.state.after)
            if beside._options is self._options:
                self._allowance = beside._allowance
        elif previous:
            self._follow(previous, messages, read.messages_in(graphs[-1].input))
        if self.state.only_reads:
            log.info("This run's request is not its user's own message, so it gets no note.")
        self._load_seal(self.scope)
        self._keep(scope=scopes.as_data(self.scope), namespace=self.scope.namespace)

    def _follow(self, previous: State, messages: Messages, given: Messages) -> None:
        """Decide which of the thread's words are still the last run's.

        A user may add to their own unfinished turn, and a client may answer a tool call in a new
        run. But a turn keeps the scope in which it was said.
        """
        row, own = read.latest_keys(self.thread_id, messages), self.scope
        answer, before = read.last_answer(messages), self._scope_in(previous) or GUEST
        is_open = previous.request in row and (
            isinstance(messages[-1], ToolMessage)
            or (not previous.ended and (answer is None or bool(answer.tool_calls)))
        )
        brings_words = read.position_given(messages, given) is not None
        if is_open and scopes.is_same(before, own):
            self._keep(after=previous.after)
        elif not is_open or previous.request != row[-1] or brings_words:
            self._keep(after=previous.request)
        elif before.namespace == own.namespace and (held := self._admitted(previous)):
            self.scope = scopes.narrowed(held, own)
            self._keep(after=previous.after)
        else:
            self._keep(after=previous.request, only_reads=True)

    def _resume(self, kept: State) -> None:
        """Take up a run from the state. Its memory is recalled again."""
        if live := self._live(kept):
            self._allowance = live._allowance
        self._is_resumed, scope = True, self._admitted(kept)
        self.scope, self.state = scope or GUEST, kept
        if scope is None:
            self._foreign, self._is_outsider = kept, True
            log.warning(
                "A turn goes on without memory, because its scope is not that of the person who "
                "resumed it. If that is the same person, pass the turn's context again."
            )
        elif not self._is_sealed(kept):
            # A forged key could name any note, and the messages give the turn again.
            is_sound = not self._signer or (kept.turn and _has_own_keys(kept.turn, self.thread_id))
            self.state = replace(
                kept,
                scope=scopes.as_data(scope),
                turn=kept.turn if is_sound else None,
                only_reads=kept.only_reads or upstream.is_in_tool(get_config()),
                signer=self._signer,
                permissions=self._permissions,
                began=clock.now(),
            )
        self._keep()

    def _admitted(self, kept: State) -> Scope | None:
        """Return the scope in the state, if the caller may use it."""
        scope = self._scope_in(kept)
        if scope is None or not (scope.recall or scope.remember):
            return scope
        if self._signer and kept.signer not in (None, self._signer):
            return None
        self._load_seal(scope)
        is_unchanged = (kept.signer, kept.permissions) == (self._signer, self._permissions)
        is_current = is_unchanged and clock.now() - kept.began < _SEAL_LIFE
        if self._is_sealed(kept) and (is_current or not self._signer):
            return scope
        try:
            own = self._own_scope(None if self._options._scopes.function else scope.namespace)
        except Exception:  # The application's function may need a context that is gone.
            log.info("The scope of a resumed turn cannot be checked.", exc_info=True)
            return None if self._signer else scope
        names_another = own.namespace not in (scope.namespace, GUEST.namespace)
        if is_bare(get_runtime(), get_config()) and not names_another:
            return scope
        if kept.scope is None:  # The first release kept only the user.
            return own if own.namespace == scope.namespace else None
        return scope if scopes.is_within(scope, own) else None

    def _scope_in(self, state: State) -> Scope | None:
        """The scope that a state claims, whether or not it may be used."""
        with suppress(TypeError, ValueError):
            if state.scope is not None:
                return Scope(**state.scope)
            return self._options._scopes.around(state.namespace, get_runtime(), get_config())
        return None

    def _own_scope(self, otherwise: Namespace | None) -> Scope:
        """The scope that the application gives the caller. No state has a say in it."""
        otherwise = None if self._signer else otherwise
        return self._options._scopes.find(get_runtime(), get_config(), otherwise)

    def _is_anothers(self, graphs: list[upstream.Graph], previous: State | None) -> bool:
        """Whether this agent starts within a turn that a second signed-in person has resumed."""
        root = graphs[-1]
        if not (self._signer and isinstance(root.input, Command | None)):
            return False
        thread = read.as_messages(root.read("messages"))
        key, given = read.latest_key(self.thread_id, thread), read.messages_in(root.input)
        if key is None or any(map(read.is_from_user, given)):
            return False
        states = [self._running_in(graph) for graph in graphs[1:]]
        states += [previous] if previous and previous.request == key else []
        if signers := {state.signer for state in states if state and state.signer}:
            return signers != {self._signer}
        owner = self._owner_of(key)
        return owner is not None and owner != self._own_scope(None).namespace

    def _drafted(self, messages: Messages) -> Namespace | None:
        """Find the user of a resumed turn from its draft, where no state names them."""
        key = read.latest_key(self.thread_id, messages)
        is_resume = isinstance(upstream.graphs_around(get_config())[-1].input, Command | None)
        return self._owner_of(key) if key and is_resume and read.awaits_tools(messages) else None

    def _owner_of(self, key: str) -> Namespace | None:
        if self.thread_id:
            with self._guard("recall"):
                return self._turns.owner_of(key, self._allowance)
        return None

    def _save_failed(self, previous: State, messages: Messages) -> None:
        """No hook runs after a model call fails, so those words are stored only now."""
        turn, scope = previous.turn, self._scope_in(previous)
        if not (turn and scope) or previous.request != self.state.after:
            return
        position = read.position_of(turn, messages)
        if position is None or any(isinstance(m, AIMessage) for m in messages[position:]):
            return
        self._load_seal(scope)
        if self._is_sealed(previous) or self._admitted(previous):
            self._write(self._notes(previous, scope, None), draft=True)

    def _running_in(self, graph: upstream.Graph) -> State | None:
        """The unfinished run that the middleware or the hooks keep in a graph's state."""
        kept = _loaded(graph.read(STATE_KEY))
        if kept and not kept.ended:
            return kept
        kept, messages = _kept_by_hooks(graph), read.as_messages(graph.read("messages"))
        return kept if kept and self._is_about(kept, messages) else None

    def _is_about(self, state: State, messages: Messages) -> bool:
        """A state is stale if the user has spoken since."""
        return read.latest_key(self.thread_id, messages) in (None, state.request)

    def _live(self, state: State) -> "Session | None":
        """Return the run as this invocation has it, unless the invocation is only now resuming."""
        live = self._sessions.get(state.id)
        is_ours = live and (live._signer, live.thread_id) == (self._signer, self.thread_id)
        return live if live and is_ours and live._invocation.is_same(self._invocation) else None

    def _is_of(self, options: TurnOptions) -> bool:
        return self._options is options and not self._is_for_tools

    # The state.

    def dump(self) -> dict[str, Any]:
        """Return the state for the checkpoint."""
        state = self.state
        if self._foreign:
            state = replace(self._foreign, binding=state.binding, ended=state.ended)
        else:
            state = replace(state, turn=None if state.ended else state.turn)
            state = replace(state, seal=self._seal(state))
        return _plain(state)

    def _seal(self, state: State) -> str | None:
        covered = _plain(replace(state, binding=None, ended=False, seal=None))
        return self._turns.seal(json.dumps([self.thread_id, covered], sort_keys=True, default=str))

    def _is_sealed(self, state: State) -> bool:
        seal = self._seal(state)
        return seal is not None and hmac.compare_digest(repr(seal), ascii(state.seal))

    def _load_seal(self, scope: Scope) -> None:
        if scope.recall or scope.remember:
            with self._guard("recall"):
                self._turns.load_seal(self._allowance)

    def _keep(self, **changes: Any) -> None:
        self.state = replace(self.state, **changes)
        self._sessions.put(self.state.id, self)

    # The steps of a turn.

    def before_model(self, thread: Messages, messages: Messages) -> list[BaseMessage]:
        """Return copies of `messages`, with memory. `thread` has those that belong to the turn."""
        self.observe(thread)
        options, turn, shown = self._options, self.state.turn, messages
        if options._max_history_tokens is not None:
            request = read.position_of(turn, messages) if turn else None
            shown = prompts.trimmed(messages, request, options._max_history_tokens, options._count)
        if turn and self._block is None:
            recalled = self._recall(turn, messages, shown)
            self._block = recalled.text
            if options._on_recall and self.scope.recall:
                options._on_recall(recalled)
        elif turn and self._block:
            with self._guard("recall"):
                if self._turns.was_forgotten(self.scope.namespace, self.thread_id, turn.at):
                    self._block = ""
        block, carrier = self._block or "", read.position_of(turn, shown) if turn else None
        if carrier is None:  # A summary has replaced the user's message.
            carrier = next((n for n, m in enumerate(shown) if isinstance(m, HumanMessage)), None)
        binding = prompts.binding_for(shown, block, self.state.binding)
        self._keep(binding=binding)
        safe = map(prompts.without_fake_blocks, prompts.unbound(shown, binding))
        prompt = prompts.Prompt(list(safe), block, carrier)
        copies = [message.model_copy() for message in prompt.with_memory()]
        if options._cache_breakpoints:
            caching.marker.watch(prompt, copies)
        return copies

    def observe(self, messages: Messages) -> None:
        """Bring the turn up to date with the thread's messages."""
        turn = self.state.turn or self._new_turn(messages, self.state.after)
        request = read.latest_key(self.thread_id, messages) or self.state.request
        self._keep(turn=turn and read.with_steps(turn, messages), request=request)
        if request and not self.state.only_reads:
            self._sessions.put(request, self)

    def after_model(self, answer: AIMessage) -> None:
        """Note the answer. A tool that it calls may end the run, so a draft is stored."""
        if turn := self.state.turn:
            answer_id = answer.id if upstream.is_from_model(answer) else None
            self._keep(turn=replace(read.with_steps(turn, [answer]), answer_id=answer_id))
            if read.may_not_return(answer) and (notes := self._notes(self.state, self.scope, None)):
                with self._guard("write"):
                    self._turns.write_meanwhile(notes, self._allowance)

    def fail(self) -> None:
        """The model call has failed, and the user's words must not be lost."""
        self._write(self._notes(self.state, self.scope, None), draft=True)

    def save(self, reply: str | None) -> None:
        """Write the turn's note."""
        self._write(self._notes(self.state, self.scope, reply), draft=False)

    def finish(self, messages: Messages) -> None:
        """Write the turn's note with the answer that the thread has, and end the run."""
        if turn := self.state.turn:
            self._keep(turn=read.with_steps(turn, messages))
            self.save(read.reply_in(turn, messages))
        self._keep(ended=True)
        self._block = None

    def _new_turn(self, messages: Messages, after: str | None) -> Turn | None:
        config = get_config()
        given = read.messages_in(upstream.graphs_around(config)[-1].input)
        given = [] if self.state.only_reads else given
        turn = read.new_turn(self.thread_id, messages, after=after, given=given, at=clock.now())
        if turn and upstream.is_replay(config) and read.request_of(turn, messages).start == 0:
            is_first = after is None or after in read.latest_keys(self.thread_id, messages)
            return replace(turn, follows=RESTART) if is_first else turn
        return turn

    def _recall(self, turn: Turn, messages: Messages, shown: Messages) -> Recall:
        scope, thread_id = self.scope, self.thread_id
        if not (scope.recall or scope.remember):
            return Recall()
        request = read.request_of(turn, messages)
        earlier = read.earlier_turns(thread_id, messages[: request.start], shown)
        recent = [each.text for each in earlier if each.is_shown] + [r.text for r in turn.others]
        has_past = any(isinstance(m, HumanMessage) for m in messages[: request.start])
        thread = Thread(
            namespace=scope.namespace,
            id=thread_id,
            filter=scope.filter,
            metadata=scope.metadata,
            earlier=earlier,
            row=[read.key_of(thread_id, messages, position) for position in request],
            openings=read.openings(thread_id, messages, request, turn),
            others=[remark.key for remark in turn.others],
            turn=Said(turn.key, turn.text, turn.speaker),
            at=turn.at,
            follows=turn.follows,
            is_new=bool(request) and not (has_past or self.state.after or self.state.only_reads),
        )
        recall = partial(
            self.store.recall,
            scope.namespace,
            clip(turn.text, limits.MAX_TEXT_CHARS),
            max_tokens=self._options._max_tokens,
            token_counter=self._options._count,
            recent=[clip(text, limits.MAX_TEXT_CHARS) for text in recent[-_RECENT:]],
            shared=scope.shared,
            now=local_time(scope, clock.now()),
            filter=scope.filter,
        )
        with self._guard("recall"):
            place, found = self._turns.read(
                thread, recall if scope.recall else None, self._allowance
            )
            if place.after:
                own = self._new_turn(messages[: request.stop], place.after)
                turn = replace(turn, text=own.text, others=own.others) if own else turn
            self._keep(turn=replace(turn, key=place.key, follows=place.follows))
            return found
        return Recall()

    def _notes(self, state: State, scope: Scope, reply: str | None) -> list[Utterance]:
        """Return a note for each speaker in the turn. The last speaker's has the reply."""
        turn = state.turn
        if not (turn and scope.remember) or turn.is_old or turn.forgets or state.only_reads:
            return []
        run = get_current_run_tree()
        trace_id = str(run.trace_id) if run else tracing.current_trace_id()
        remarks, notes = [*turn.others, turn], []
        follows = turn.follows if TURN_KEY.fullmatch(turn.follows or "") else None
        for offset, remark in enumerate(remarks, start=1 - len(remarks)):
            source = {"message_id": remark.message_id} if remark.message_id else {}
            note = dataclasses.replace(
                self._utterance(scope, remark.text or read.NO_TEXT, remark.key, turn.at + offset),
                reply=clip(reply, limits.MAX_TEXT_CHARS) if reply and remark is turn else None,
                speaker=remark.speaker,
                metadata={**(scope.metadata or {}), **source},
                own_metadata={k: v for k, v in [("trace_id", trace_id), ("follows", follows)] if v},
                steps=read.steps_of(turn.steps) if remark is turn else (),
            )
            notes.append(note)
            follows = remark.key
        return notes

    def _utterance(self, scope: Scope, text: str, key: str, at: int) -> Utterance:
        return Utterance(
            namespace=scope.namespace,
            text=clip(text, limits.MAX_TEXT_CHARS),
            thread_id=self.thread_id,
            at=local_time(scope, at),
            key=key,
            metadata=scope.metadata,
            filter=scope.filter,
        )

    def _write(self, notes: list[Utterance], *, draft: bool) -> None:
        if notes:
            with self._guard("write"):
                self._turns.write(notes, self._allowance, draft=draft)

    @contextmanager
    def _guard(self, action: str) -> Iterator[None]:
        try:
            yield
        except ForkedError:
            raise
        except Exception as error:  # A reranker or `redact` may raise anything.
            is_outage = isinstance(error, BackendError)
            if self._options._raise_errors or (
                internals_of(self.store).never_opened and not is_outage
            ):
                raise
            message = "Memory %s failed, and the turn goes on: %s"
            log.error(message, action, error, exc_info=not is_outage)

    # What the tools need.

    @property
    def store(self) -> AMemStore:
        """The graph holds the store while it runs. A session that is kept must not."""
        store = self._store()
        assert store is not None
        return store

    @property
    def _turns(self) -> Turns:
        return internals_of(self.store).turns

    @property
    def own_key(self) -> str | None:
        """The key of the note that this turn writes, if it writes one."""
        turn = self.state.turn
        return turn.key if turn and not (turn.is_old or self.state.only_reads) else None

    def call(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Call a method of the store within the turn's timeout, or raise `BackendError`."""
        return self._turns.call(partial(work, *args, **kwargs), self._allowance)

    def save_aside(self, scope: Scope, text: str, key: str) -> None:
        """Store the model's own note. After a `BackendError` it waits in the outbox."""
        # With its turn's time, it is moved or erased as the turn is.
        at = self.state.turn.at if self.state.turn else clock.now()
        # It is in the assistant's name, as a tool's output could have talked the model into it.
        note = dataclasses.replace(self._utterance(scope, text, key, at), speaker=AGENT)
        self._turns.write([note], self._allowance, draft=False)

    def recall_again(self) -> None:
        """Have the next model call recall afresh, as something was erased."""
        self._block = None


def is_running(kept: object) -> bool:
    """Whether the state holds a run that has not ended."""
    state = _loaded(kept)
    return state is not None and not state.ended


def _loaded(kept: object) -> State | None:
    try:
        return msgspec.convert(kept, State) if kept else None
    except msgspec.ValidationError as error:
        log.warning(
            "The state's %s was not written by memory, and is ignored: %s", STATE_KEY, error
        )
        return None


def _plain(state: State) -> dict[str, Any]:
    plain: dict[str, Any] = msgspec.to_builtins(state, builtin_types=(datetime, date))
    return plain


def _kept_by_hooks(graph: upstream.Graph) -> State | None:
    prompt = graph.read(PROMPT_KEY)
    for message in reversed(prompt) if isinstance(prompt, list) else ():
        if kept := getattr(message, "response_metadata", {}).get(STATE_KEY):
            return _loaded(kept)
    return None


def _has_own_keys(turn: Turn, thread_id: str | None) -> bool:
    """Whether each key in a turn is the one that its message gives."""
    return all(
        each.key == read.key_of(thread_id, [HumanMessage(each.text, id=each.message_id)], 0)
        for each in (*turn.others, turn)
    )


def _is_task(messages: Messages, graphs: list[upstream.Graph]) -> bool:
    """Whether other code gave the agent words that the user did not send."""
    request, root = read.latest_request(messages), graphs[-1]
    if upstream.is_in_tool(graphs[0].config):
        return True
    was_sent = any(graph.was_sent for graph in graphs)
    if not (request and (graphs[1:] or was_sent)):
        return False
    said = messages[request[-1]]
    thread = [*read.as_messages(root.read("messages")), *read.messages_in(root.input)]
    if read.is_among(said, thread):
        return False
    # The input may also list the tasks that are sent out to workers.
    return was_sent or read.text_of(said) not in read.texts_in(root.input)


class _Sessions:
    """The latest sessions of one store in this process.

    A subgraph's state does not outlive a run, so they are also known by their requests. One that
    is pushed out is taken up again from the state, as on a resume.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._named: OrderedDict[str, tuple[Session, int]] = OrderedDict()
        self._chars = 0

    def get(self, name: str) -> Session | None:
        return self._named.get(name, (None, 0))[0]

    def latest(self, thread_id: str | None, messages: Messages) -> Session | None:
        """Return the last session that answered one of these user messages."""
        keys = (read.key_of(thread_id, messages, n) for n in read.user_positions(messages)[::-1])
        return next(filter(None, map(self.get, keys)), None)

    def put(self, name: str, session: Session) -> None:
        turn = session.state.turn
        chars = len(turn.text) + len(str(turn.steps)) if turn else 0
        with self._lock:
            self._chars += chars - self._named.pop(name, (None, 0))[1]
            self._named[name] = session, chars
            while len(self._named) > _MAX_NAMES or (
                self._chars > _MAX_CHARS and len(self._named) > 2
            ):
                self._chars -= self._named.popitem(last=False)[1][1]


_sessions: weakref.WeakKeyDictionary[AMemStore, _Sessions] = weakref.WeakKeyDictionary()


def _sessions_of(store: AMemStore) -> _Sessions:
    return _sessions.get(store) or _sessions.setdefault(store, _Sessions())
