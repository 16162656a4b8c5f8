"""`AMemStore`, the public face of the memory."""

import asyncio
import atexit
import dataclasses
import itertools
import os
import threading
import time
import uuid
import weakref
from collections.abc import AsyncIterator, Collection, Iterable, Iterator, Mapping, Sequence
from datetime import date, datetime
from typing import TYPE_CHECKING, Any, Literal, Self, get_args

from anyio import CancelScope, to_thread
from langgraph.store.base import BaseStore, IndexConfig, Op, PutOp, Result, TTLConfig
from msgspec.structs import replace

from .. import calls, tracing
from ..calls import threaded
from ..facts import consolidation, forgetting
from ..facts.consolidation import Consolidation
from ..model import clock, limits
from ..model.errors import BackendError, closed_error
from ..model.note import Note, Revision, Step, note_of, revisions_of
from ..model.record import Namespace, Outcome, Record
from ..model.status import Status, Tally
from ..provenance import undo
from ..provenance.loans import subject_loans
from ..recall import pipeline
from ..recall.profile import profile
from ..recall.result import Recall, TokenCounter
from ..storage import marks
from ..storage.backend import Between, Order, Where
from ..storage.embedding import EmbedderSpec
from ..storage.reader import NOTE_KINDS, PAGE, VISIBLE_KINDS
from ..worker import moves, tuning
from ..worker.crew import described
from ..worker.ledger import LEDGER
from . import operations
from .arguments import DEFAULT_MAX_TOKENS, Utterance, note_record, recall_request, redacted
from .engine import Engine, acquire, release, renew_lock
from .internals import Internals
from .options import DEFAULT_COLLECTION, Location, Options
from .turns import Outbox, Turns

if TYPE_CHECKING:
    from langchain_core.callbacks import BaseCallbackHandler
    from langchain_core.language_models import BaseChatModel
    from qdrant_client import QdrantClient


_KEPT_BY_AN_EDIT = (
    *("speaker", "thread_id", "metadata", "filter", "utc_offset"),
    *("subject", "standing", "pinned", "valid_until", "ttl", "expires"),
)
_FLUSH_SLICE_SECONDS = 0.25
_POLL_SECONDS = 2.0
_ARRIVAL_SECONDS = 2.5  # For turns that are on their way. It outlasts the outbox's longest pause.


class AMemStore(BaseStore):
    """Long-term memory as a LangGraph store. Each method has an async twin, prefixed `a`.

    Args:
        path: A folder for embedded Qdrant, or `":memory:"` for a throwaway store.
        url: A Qdrant server, with its `api_key`.
        client: A sync `QdrantClient`, which stays open when the store closes.
        llm: The chat model, or `"provider:name"`, that evolves notes in the background.
        embeddings: A fastembed model name, or a LangChain embedder.
        index: LangGraph's index settings: `fields`, `embed` and `dims`.
        ttl: LangGraph's expiry settings, in minutes.
        note_label: An item put in a namespace with this label is a note.
        redact: Applied to every text before it is stored, embedded, traced or shown to the
            LLM. `redact_secrets` is a ready one.
        reranker: A LangChain document compressor or a fastembed cross-encoder, for `recall`.
        guidance: Added to the LLM's instructions, on what matters in this domain.
        llm_callbacks: LangChain callbacks for the background calls, which inherit none.
        llm_timeout: Seconds to wait for one background call.
        llm_budget: The most tokens that background calls may use in 24 hours. Beyond it, jobs
            wait, and the notes can still be recalled.
        evolve_after: The idle seconds before a stretch of turns that is not full goes to the LLM.
            `flush` sends it at once.
        worker: False leaves background work to other processes, or to a later open.
        max_concurrency: How many namespaces evolve at once.
        trace_text: Whether OpenTelemetry spans carry queries and notes' text.
        collection: The store's name on a server.
        collection_options: Passed to `create_collection`, such as `replication_factor`.
    """

    supports_ttl = True

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        url: str | None = None,
        api_key: str | None = None,
        client: "QdrantClient | None" = None,
        llm: "BaseChatModel | str | None" = None,
        embeddings: EmbedderSpec | None = None,
        index: IndexConfig | None = None,
        ttl: TTLConfig | None = None,
        note_label: str = Options.note_label,
        redact: limits.Redact | None = None,
        reranker: "pipeline.Reranker | None" = None,
        guidance: str | None = None,
        llm_callbacks: "Sequence[BaseCallbackHandler]" = (),
        llm_timeout: float = Options.llm_timeout,
        llm_budget: int | None = None,
        evolve_after: float = Options.evolve_after,
        worker: bool = True,
        max_concurrency: int = Options.max_concurrency,
        trace_text: bool = False,
        collection: str = DEFAULT_COLLECTION,
        collection_options: Mapping[str, Any] | None = None,
    ) -> None:
        location = Location(
            path=path,
            url=url,
            api_key=api_key,
            client=client,
            collection=collection,
            collection_options=collection_options,
        )
        options = Options(
            llm=llm,
            embeddings=embeddings,
            index=index,
            ttl=ttl,
            note_label=note_label,
            redact=redact,
            reranker=reranker,
            guidance=guidance,
            llm_callbacks=llm_callbacks,
            llm_timeout=llm_timeout,
            llm_budget=llm_budget,
            evolve_after=evolve_after,
            worker=worker,
            max_concurrency=max_concurrency,
            trace_text=trace_text,
        )
        self._start(location, options, create=True)

    def _start(self, location: Location, options: Options, *, create: bool) -> None:
        self.ttl_config = options.ttl
        self._location, self._options, self._create = location, options, create
        self._opened: Engine | None = None
        self._closed = False
        self._start_in_this_process()
        _stores.add(self)
        # Opening takes a second, so an event loop leaves it to the first call's thread.
        if not _in_event_loop():
            self._open()

    def _start_in_this_process(self) -> None:
        self._opening = threading.Lock()
        self._outbox = Outbox(
            lambda: self._engine, lambda error: self._tally.add_error(described(error))
        )
        self._turns = Turns(lambda: self._engine, self._outbox)
        self._tally_before_open = Tally()
        self._last_status = Status(pending=0, failed=0)

    def _after_fork(self) -> None:
        """A URL is simply connected to again. A folder or a given client is still the parent's."""
        self._start_in_this_process()
        if self._location.url is not None:
            self._opened = None

    @property
    def _tally(self) -> Tally:
        engine = self._opened
        return engine.tally if engine else self._tally_before_open

    def _open(self) -> Engine:
        with self._opening:
            if self._closed:
                raise closed_error()
            if self._opened is None:
                self._opened = acquire(self._location, self._options, create=self._create)
            return self._opened

    @property
    def _engine(self) -> Engine:
        engine = self._opened or self._open()
        engine.check_process()
        return engine

    @property
    def _internals(self) -> Internals:
        never_opened = not (self._opened or self._closed)
        return Internals(lambda: self._engine, self._turns, never_opened=never_opened)

    # LangGraph's operations, and the store's lifetime.

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """Run LangGraph's store operations. Reads see the store as it was before the batch."""
        with tracing.span("batch") as span:
            results = operations.run(self._engine, map(self._cancel_if_deleted, ops))
            span.set_attribute("amem.operations", len(results))
            return results

    def _cancel_if_deleted(self, op: Op) -> Op:
        if isinstance(op, PutOp) and op.value is None and self._outbox.unsent:
            self._outbox.cancel(limits.check_prefix(op.namespace), limits.check_key(op.key))
        return op

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        """The async twin of `batch`."""
        return await to_thread.run_sync(self.batch, ops)

    def sweep_ttl(self) -> int:
        """Erase expired items now, and return how many. The store also does so by itself."""
        return self._engine.eraser.sweep(insist=True)

    def close(self) -> None:
        """Stop promptly. Unfinished background work waits in the store for the next open.

        Notes that still wait for an absent server get five more seconds, and are then lost.
        """
        self._outbox.close()
        with self._opening:
            engine, self._opened, self._closed = self._opened, None, True
        if engine:
            release(engine)

    asweep_ttl = threaded(sweep_ttl)
    aclose = threaded(close)

    def __enter__(self) -> Self:
        self._open()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        await to_thread.run_sync(self._open)
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        with CancelScope(shield=True):
            await self.aclose()

    def __repr__(self) -> str:
        path = self._location.path
        place = f"collection={self._location.collection!r}" if path is None else repr(str(path))
        return f"{type(self).__name__}({place})"

    # Remembering and recalling.

    def remember(
        self,
        namespace: Namespace,
        text: str,
        *,
        reply: str | None = None,
        speaker: str | None = None,
        thread_id: str | None = None,
        at: datetime | None = None,
        key: str | None = None,
        kind: Literal["episode", "fact"] = "episode",
        supersedes: Sequence[str] = (),
        ttl: float | None = None,
        metadata: Mapping[str, Any] | None = None,
        steps: Sequence[Step] = (),
        filter: Mapping[str, Any] | None = None,
    ) -> Note:
        """Write one note, with no LLM call. It can be recalled as soon as this returns.

        Args:
            text: What the user, or `speaker`, said.
            reply: The agent's answer.
            at: When it happened; by default now. A naive time is read as UTC.
            key: Writing a key again replaces its note.
            kind: `"fact"` states a fact outright, to be shown whatever the query.
            supersedes: Keys of the facts that this fact replaces.
            ttl: Minutes until it expires; by default the store's `default_ttl`.
            steps: The tools that were called.
            filter: The filter with which this note will be recalled, such as its project's.
                Evolution then keeps it apart from the notes that the filter leaves out.
        """
        said = Utterance(
            namespace=namespace,
            text=text,
            reply=reply,
            speaker=speaker,
            thread_id=thread_id,
            at=at,
            key=key,
            kind=kind,
            supersedes=supersedes,
            ttl=ttl,
            metadata=metadata,
            steps=steps,
            filter=filter,
        )
        return self._internals.remember(said)

    aremember = threaded(remember)

    def recall(
        self,
        namespace: Namespace,
        query: str,
        *,
        max_tokens: int = DEFAULT_MAX_TOKENS,
        token_counter: TokenCounter | None = None,
        recent: Sequence[str] = (),
        exclude: Collection[str] = (),
        shared: Sequence[Namespace] = (),
        now: datetime | None = None,
        filter: Mapping[str, Any] | None = None,
    ) -> Recall:
        """Return the notes that bear on a message, as a block of text for the prompt.

        It makes no LLM call. While the embedder is down, it finds notes by their keywords.

        Args:
            namespace: Whose notes to search, usually `user_namespace(user_id)`.
            query: The user's message: a question, a request or a remark.
            max_tokens: The most that the whole block may take.
            token_counter: Counts a text's tokens. The default is an estimate that errs high.
            recent: The user's earlier messages in this thread, oldest first, for follow-ups.
            exclude: Keys of the notes to leave out, such as those that the model can already see.
            shared: Other namespaces to read, inside the same budget.
            now: The present time, in the user's zone. It sets today's date in the block, and
                what "yesterday" means in the query. The default is the time in UTC.
            filter: Which notes may be shown, in `search`'s filter language. The fields are
                `kind`, `thread_id`, `speaker`, `at` and `metadata`.

        Example:
            ```python
            found = store.recall(
                user_namespace("al"), "Find me a restaurant", filter={"metadata.channel": "web"}
            )
            print(found.text)
            ```
        """
        engine = self._engine
        request = recall_request(
            engine.options,
            namespace,
            query,
            max_tokens=max_tokens,
            token_counter=token_counter,
            recent=recent,
            exclude=exclude,
            shared=shared,
            now=now,
            filter=filter,
        )
        with tracing.span("recall", request.namespace) as span:
            result = pipeline.recall(engine.records, request, engine.options.reranker)
            notes = [(hit.note, hit.score) for hit in result.hits]
            with_text = engine.options.trace_text
            tracing.describe_recall(
                span, request.query, result.text, result.tokens, notes, with_text=with_text
            )
            return result

    def profile(
        self,
        namespace: Namespace,
        *,
        max_tokens: int = 400,
        token_counter: TokenCounter | None = None,
        filter: Mapping[str, Any] | None = None,
    ) -> Recall:
        """Return who the user is and what they always want, as a block of text for the prompt.

        It holds the pinned and standing notes, and then as many of the current facts as fit. It
        calls neither an LLM nor the embedder. The arguments are those of `recall`.

        Example:
            print(store.profile(user_namespace("al")).text)
        """
        engine = self._engine
        request = recall_request(
            engine.options,
            namespace,
            "",
            max_tokens=max_tokens,
            token_counter=token_counter,
            filter=filter,
        )
        with tracing.span("profile", request.namespace):
            return profile(pipeline.batch_for(engine.records, request), request)

    arecall = threaded(recall)
    aprofile = threaded(profile)

    # Reading single notes, and correcting or undoing them.

    def get_note(self, namespace: Namespace, key: str) -> Note | None:
        """The note with this key, with its descriptors, links and sources, or None."""
        record = self._find(namespace, key)
        return note_of(record) if record else None

    def notes(self, namespace: Namespace) -> Iterator[Note]:
        """Every note in exactly this namespace, in the order written."""
        engine, where = self._engine, Where(limits.check_namespace(namespace), kinds=NOTE_KINDS)
        engine.eraser.sweep(tuple(namespace))
        found = engine.records.ordered(where, Order("created"))
        return (note_of(record) for record in found if record.is_live(clock.now()))

    async def anotes(self, namespace: Namespace) -> AsyncIterator[Note]:
        """`notes`, for use with `async for`."""
        notes = await to_thread.run_sync(self.notes, namespace)
        while page := await to_thread.run_sync(lambda: list(itertools.islice(notes, PAGE))):
            for note in page:
                yield note

    def facts(self, namespace: Namespace) -> list[Note]:
        """The facts that hold now, oldest first. Replaced and ended ones are left out.

        Example:
            for fact in store.facts(user_namespace("ana")):
                print(fact.key, fact.text, [source.quote for source in fact.sources])
        """
        engine, namespace = self._engine, limits.check_namespace(namespace)
        engine.eraser.sweep(namespace)
        found = engine.records.ordered(Where(namespace, kinds=("fact",)), Order("created"))
        now = clock.now()
        current = (f for f in found if f.is_live(now) and not f.superseded_by)
        return [note_of(f) for f in current if f.valid_until is None or f.valid_until > now]

    def edit_fact(self, namespace: Namespace, key: str, text: str) -> Note:
        """Replace a fact with the user's own correction, and return the new fact.

        The new fact has a new key, and the old one stays in the history as superseded. What the
        user says later can replace the new fact in turn.

        Args:
            key: The fact to correct. If it has been replaced already, its successor is corrected.
            text: The fact as the user wants it.

        Raises:
            ValueError: If `key` names no fact, or `text` is empty.
        """
        engine = self._engine
        old = engine.records.current(self._require_fact(namespace, key))
        said = Utterance(namespace=old.namespace, text=text, kind="fact", supersedes=[old.key])
        kept = {name: getattr(old, name) for name in _KEPT_BY_AN_EDIT}
        with tracing.span("edit_fact", old.namespace):
            new = replace(note_record(engine, said, use_llm=False), by_user=True, **kept)
            new = replace(new, loans=subject_loans(old, new.text))
            return note_of(engine.intake.write([new])[0])

    def forget_fact(self, namespace: Namespace, key: str) -> None:
        """Erase a fact for good, together with the facts that it replaced.

        Its words are also cut out of the messages and replies that hold them, where "[…]" marks
        the gap. The rest of each message survives, and so do its other facts.

        Raises:
            ValueError: If `key` names no fact.
        """
        engine, fact = self._engine, self._require_fact(namespace, key)
        with tracing.span("forget_fact", fact.namespace):
            forgetting.forget_fact(engine.records, engine.eraser, fact)
        engine.worker.notify(fact.namespace, "index")

    def feedback(
        self, namespace: Namespace, key: str, outcome: Outcome, *, comment: str | None = None
    ) -> Note:
        """Record how an episode turned out. Recall shows the outcome, and prefers what worked.

        Args:
            outcome: "worked", "failed", "approved" or "rejected".
            comment: A remark that recall shows beside the outcome.
        """
        if outcome not in get_args(Outcome):
            raise ValueError(f"outcome must be one of {get_args(Outcome)}, not {outcome!r}.")
        remark = redacted(comment, "comment", self._options) if comment else None
        return self._set(namespace, key, outcome=outcome, comment=remark)

    def pin(self, namespace: Namespace, key: str, *, pinned: bool = True) -> Note:
        """Show a note whatever the query, ahead of standing facts. `pinned=False` undoes it."""
        return self._set(namespace, key, pinned=bool(pinned))

    def history(self, namespace: Namespace, key: str) -> list[Revision]:
        """A note's revisions, oldest first. Empty if there is no such note."""
        record = self._find(namespace, key)
        return revisions_of(record) if record else []

    def rollback(
        self,
        namespace: Namespace,
        key: str | None = None,
        revision: int | None = None,
        *,
        caused_by: str | None = None,
    ) -> None:
        """Put an earlier revision of a note back in force, or undo all that one note caused.

        Args:
            key: The note to restore. Give `revision` with it.
            revision: A `Revision.number` from `history`.
            caused_by: The key of a note, or the id of a `Consolidation`, whose effects to undo.

        Example:
            store.rollback(namespace, note.key, 1)
            store.rollback(namespace, caused_by=note.key)
        """
        engine, namespace = self._engine, limits.check_namespace(namespace)
        with tracing.span("rollback", namespace):
            if caused_by is None and key is not None and revision is not None:
                undo.restore(engine.records, self._require(namespace, key), revision)
            elif caused_by is None or key is not None or revision is not None:
                raise ValueError("Pass either a key and a revision number, or caused_by=.")
            elif merge := consolidation.cause_named(caused_by):
                undo.undo_effects(engine.records, engine.eraser, namespace, merge, 0)
            else:
                note = self._require(namespace, caused_by)
                undo.undo_effects(engine.records, engine.eraser, namespace, note.ref, note.created)

    def consolidate(self, namespace: Namespace) -> Consolidation:
        """Merge duplicate facts and near-identical tags, with no LLM. `rollback` undoes it."""
        engine, namespace = self._engine, limits.check_namespace(namespace)
        with tracing.span("consolidate", namespace):
            engine.eraser.sweep(namespace)
            return consolidation.consolidate(engine.records, engine.eraser, namespace)

    aget_note = threaded(get_note)
    afacts = threaded(facts)
    aedit_fact = threaded(edit_fact)
    aforget_fact = threaded(forget_fact)
    afeedback = threaded(feedback)
    apin = threaded(pin)
    ahistory = threaded(history)
    arollback = threaded(rollback)
    aconsolidate = threaded(consolidate)

    def _find(self, namespace: Namespace, key: str) -> Record | None:
        engine, namespace = self._engine, limits.check_namespace(namespace)
        engine.eraser.sweep(namespace)
        record = engine.records.get(namespace, limits.check_key(key))
        return record if record and record.is_note else None

    def _require(self, namespace: Namespace, key: str) -> Record:
        if record := self._find(namespace, key):
            return record
        raise ValueError(f"There is no note {key!r} in {namespace}. notes() lists the keys.")

    def _require_fact(self, namespace: Namespace, key: str) -> Record:
        if (record := self._find(namespace, key)) and record.kind == "fact":
            return record
        raise ValueError(f"There is no fact {key!r} in {namespace}. facts() lists the keys.")

    def _set(self, namespace: Namespace, key: str, **fields: object) -> Note:
        while True:  # It goes round again if the key was overwritten in between.
            note = self._require(namespace, key)
            records = self._engine.records
            if new := records.update(note.namespace, note.ref, lambda old: replace(old, **fields)):
                return note_of(new)

    # Erasing, moving and learning, and watching over background work.

    def forget(
        self,
        namespace_prefix: Namespace,
        *,
        thread_id: str | None = None,
        before: datetime | date | None = None,
    ) -> int:
        """Erase every note and item under a prefix, or only some turns, and return how many.

        What rests on the erased turns alone goes with them: facts, digests and lessons. Notes of
        such turns that are not yet written are dropped too. In a folder, the text leaves the disk
        at the next `compact()`.

        Args:
            thread_id: Erase only this conversation, with the facts that were stated in it.
            before: Erase only the episodes whose `at` is earlier. A naive time is read as UTC.

        Example:
            store.forget(user_namespace("alice"))
            store.forget(("memories",), before=datetime.now(UTC) - timedelta(days=90))
        """
        prefix = limits.check_namespace(namespace_prefix)
        thread_id = None if thread_id is None else _checked_thread(thread_id)
        until = None if before is None else _checked_time(before)
        is_whole = thread_id is None and until is None
        with tracing.span("forget", prefix):
            if is_whole:
                self._outbox.cancel(prefix)
            engine = self._engine
            engine.forgotten.add(prefix, thread_id, until)
            moves.finish_into(engine.records, engine.eraser, prefix)
            if is_whole:
                return engine.eraser.forget(prefix)
            return _forget_turns(engine, prefix, thread_id, until)

    def move(self, source: Namespace, target: Namespace) -> int:
        """Move the notes and items of exactly one namespace into another, and return how many.

        Use it when a visitor logs in. Links, facts, history, expiry and waiting work are kept, and
        so are this process's turns that are not yet written. Where a key is taken in the target,
        the moved record gets that key with a suffix. After a crash, the worker finishes the move.

        Example:
            store.move(user_namespace("visitor-7f3a"), user_namespace("alice"))
        """
        source, target = limits.check_namespace(source), limits.check_namespace(target)
        if source == target:
            raise ValueError(f"source and target are the same namespace, {source}.")
        engine = self._engine
        records, eraser = engine.records, engine.eraser
        with tracing.span("move", source):
            self._outbox.wait_for(source, _ARRIVAL_SECONDS)
            for namespace in (source, target):
                eraser.sweep(namespace)
            move = moves.Move(records, eraser, moves.begin(records, source, target))
            try:
                return move.finish(lambda: engine.forgotten.add_move(source, target))
            finally:
                engine.worker.notify(LEDGER)  # If this try has failed, the worker takes over.
                engine.worker.notify(target)

    def learn(self, namespace: Namespace, thread_id: str, *, into: Namespace) -> None:
        """Queue a lesson from a finished thread, for other users who name `into` in `shared=`.

        The LLM writes the problem, what worked and what failed, and code cuts out what identifies
        the user. The same lesson from several threads is one note, which goes when the last of
        them is erased. `flush` waits for it.

        Raises:
            ValueError: If the store has no LLM, the thread has no turns, or `into` is `namespace`.

        Example:
            store.learn(user_namespace("al"), "ticket-1", into=("lessons",))
        """
        engine, namespace = self._engine, limits.check_namespace(namespace)
        into, thread_id = limits.check_namespace(into), _checked_thread(thread_id)
        if into[: len(namespace)] == namespace:
            raise ValueError('into is the user\'s own namespace. Share one, such as ("lessons",).')
        self._require_llm("learn")
        with tracing.span("learn", namespace):
            self._outbox.wait_for(namespace, _ARRIVAL_SECONDS)
            engine.jobs.lessons.request(namespace, thread_id, into)
        engine.worker.notify(namespace, "evolve")

    def compact(self) -> None:
        """Rewrite the folder, so that erased text is off the disk. Other calls wait meanwhile."""
        engine = self._engine
        with tracing.span("compact"), engine.records.embedding_later():
            engine.eraser.sweep()
            engine.eraser.finish_interrupted()
            engine.forgotten.prune()
            engine.records.backend.compact()

    def evolve(self, namespace_prefix: Namespace, *, redo: bool = False) -> int:
        """Queue the notes that no LLM has seen, and return how many.

        Use it after adding `llm=` to a store that had none, or after an import without one. It
        returns before the work is done, and notes that are queued already are not counted.

        Args:
            namespace_prefix: Which namespaces to take. `()` takes the whole store.
            redo: Also queue the notes that an LLM has read. They get new descriptors, and their
                threads new digests. A note that already has facts keeps them, and gains none.

        Example:
            store = AMemStore("./memory", llm="openai:gpt-5-mini")
            store.evolve(("memories",))
            store.flush()
        """
        engine, prefix = self._engine, limits.check_prefix(namespace_prefix)
        self._require_llm("evolve")
        return engine.intake.queue_unseen(prefix, redo=redo)

    def status(self) -> Status:
        """Count what waits, what has failed and what the LLM has cost.

        It also answers while the server is away, with `reachable` set to False.

        Example:
            status = store.status()
            if status.failed or status.dropped:
                log.error("Memory needs attention: %s", status.last_error)
        """
        status, outbox = self._stored_status(), self._outbox
        if status is None:
            last = self._last_status
            status = self._tally.status(
                pending=last.pending,
                failed=last.failed,
                unembedded=last.unembedded,
                over_budget=last.over_budget,
                reachable=False,
            )
        self._last_status = status
        return dataclasses.replace(status, unsent=outbox.unsent, dropped=outbox.dropped)

    def _stored_status(self) -> Status | None:
        if self._outbox.trouble and not (self._opened or self._closed):
            return None  # The outbox is trying to open the store, and would make this wait.
        try:
            engine = self._engine
            with calls.within(tuning.STATUS_SECONDS):
                return engine.worker.status()
        except BackendError as error:
            self._tally.add_error(described(error))
            return None

    def retry_failed(self) -> int:
        """Queue the failed jobs again, end any pause after an outage, and return how many."""
        return self._engine.worker.retry_failed()

    def flush(self, timeout: float | None = None) -> bool:
        """Do the waiting background work now, and return whether all of it is done or has failed.

        Notes do not wait for their thread to go idle, so a flush after every turn costs an LLM
        call a turn. It returns False at once if the rest of the work waits for `llm_budget`.

        Args:
            timeout: The most seconds to wait. With None it still gives up if the LLM, the
                embedder or the server stays down, or if no worker can run.
        """
        started = time.monotonic()
        if not self._outbox.wait(timeout):
            return False
        self._probe(timeout)
        left = None if timeout is None else max(0.0, timeout - (time.monotonic() - started))
        return self._engine.worker.flush(left)

    async def aflush(self, timeout: float | None = None) -> bool:
        """The async twin of `flush`. It waits in slices, so a cancelled wait frees its thread."""
        ends = time.monotonic() + (float("inf") if timeout is None else timeout)
        self._probe(timeout)
        while True:
            left = max(0.0, ends - time.monotonic())
            if await to_thread.run_sync(self.flush, min(left, _FLUSH_SLICE_SECONDS)):
                return True
            if left <= _FLUSH_SLICE_SECONDS or await to_thread.run_sync(self._gives_up, timeout):
                return False

    def _require_llm(self, method: str) -> None:
        options = self._engine.options
        if options.worker and options.llm is None:
            raise ValueError(
                f"{method} needs a store that was opened with llm=, or with worker=False if "
                "another process has the LLM."
            )

    def _probe(self, timeout: float | None) -> None:
        """A real wait ends the pause after an outage. Polling does not, or it would flood."""
        if self._opened and (timeout is None or timeout > _POLL_SECONDS):
            self._engine.worker.probe_now()

    def _gives_up(self, timeout: float | None) -> bool:
        if self._outbox.unsent:
            return timeout is None and bool(self._outbox.trouble) and not self._outbox.wait(None)
        worker = self._engine.worker
        return worker.is_stuck if timeout is None else worker.is_held_back

    aforget = threaded(forget)
    amove = threaded(move)
    alearn = threaded(learn)
    acompact = threaded(compact)
    aevolve = threaded(evolve)
    astatus = threaded(status)
    aretry_failed = threaded(retry_failed)


class ExistingStore(AMemStore):
    """For the command line. It never creates a store, and uses the embedder that one names."""

    def __init__(self, location: Location, options: Options) -> None:
        self._start(location, options, create=False)


def internals_of(store: AMemStore) -> Internals:
    """The one way past the public methods, for the packages above `store`."""
    return store._internals


_stores: weakref.WeakSet[AMemStore] = weakref.WeakSet()


def _after_fork() -> None:
    renew_lock()
    for store in _stores:
        store._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


@atexit.register
def _close_outboxes() -> None:
    """This runs before the engines are closed, because it was registered after that."""
    for store in list(_stores):
        store._outbox.close()


def _in_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _checked_thread(thread_id: object) -> str:
    if isinstance(thread_id, bool) or not isinstance(thread_id, str | int | uuid.UUID):
        raise TypeError(f"thread_id must be one thread's id, not {thread_id!r:.80}.")
    if thread_id == "":
        raise ValueError("thread_id is empty. Pass the id of one thread.")
    return limits.check_key(thread_id, "thread_id")


def _checked_time(before: object) -> int:
    if not isinstance(before, date):
        raise TypeError(
            f"before must be a datetime or a date, such as datetime.now(UTC) - timedelta(days=90), "
            f"not {before!r:.80}."
        )
    if isinstance(before, datetime):
        return clock.to_micros(before)
    return clock.to_micros(datetime(before.year, before.month, before.day))


def _forget_turns(
    engine: Engine, prefix: Namespace, thread_id: str | None, before: int | None
) -> int:
    records = engine.records
    times = () if before is None else (Between("at", high=before - 1),)
    where = Where(prefix=prefix, kinds=("episode",), times=times)
    if thread_id is not None:  # Only an episode has its thread's own mark.
        either = marks.thread(thread_id), marks.value("thread_id", thread_id), marks.MANY_VALUES
        where = Where(prefix=prefix, marks=(tuple(filter(None, either)),), times=times)
    # The oldest go first, so that a crash half way brings back no fact that a later one replaced.
    doomed = sorted(
        (record.at, record.namespace, record.key)
        for record in records.scan(where)
        if thread_id in (None, record.thread_id)
    )
    now = (Between("created", high=clock.now()),)
    existing = Where(prefix=prefix, kinds=VISIBLE_KINDS, times=now)
    count = records.count(existing)
    for start in range(0, len(doomed), PAGE):
        engine.eraser.erase([(name, key) for _, name, key in doomed[start : start + PAGE]])
    return count - records.count(existing) if doomed else 0
