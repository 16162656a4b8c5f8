"""`evaluate`: a history replayed into throwaway stores, to measure what memory adds."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from langchain.chat_models import init_chat_model
from langchain_core.language_models import BaseChatModel

from ..agent.identity import unescaped
from ..calls import in_thread
from ..model import limits
from ..model.errors import AMemError
from ..model.note import Note
from ..model.record import Namespace
from ..recall.result import TokenCounter
from ..recall.tokens import count_tokens
from ..storage.backend import Where
from ..storage.embedding import EmbedderSpec
from ..store.amem_store import AMemStore, internals_of
from ..testing import InstantEmbeddings
from ..transfer.backup import Restoration
from ..transfer.files import InputError
from ..transfer.formats import Format
from ..transfer.sources import HistorySource, Reading, import_history, staged
from ..transfer.staging import Progress
from ..transfer.times import DateOrder
from .cases import Case, CaseSource, Scoring, read_cases
from .judging import Judging, Trial, estimated_cost, trials_in
from .memories import Memories, messages_of
from .report import Evaluation, LlmCost

_UNNAMED_USER = ("memories", "unnamed")
_LISTED_USERS = 5

_NOTES_PER_STEP = 32


def evaluate(
    history: HistorySource,
    *,
    cases: CaseSource | None = None,
    model: BaseChatModel | str | None = None,
    namespace: Namespace | None = None,
    max_tokens: int = 1500,
    turns: int = 20,
    embeddings: EmbedderSpec | None = None,
    token_counter: TokenCounter | None = None,
    format: Format | None = None,
    date_order: DateOrder | None = None,
    timezone: str | None = None,
    on_estimate: Callable[[LlmCost], object] | None = None,
    progress: Progress | None = None,
) -> Evaluation:
    """Compare no memory, a plain vector store and this package on your own conversations.

    The history is replayed into a throwaway store, so nothing of yours is changed. Give `cases`,
    `model` or both. No note is evolved; to score evolved notes, pass an `AMemStore` as the history.

    Args:
        history: Any source that `import_history` takes.
        cases: A JSON Lines file or a list of `{"query": str, "expect": [str], "reject": [str]}`.
            A case is a hit if its block holds every expected text and no rejected one. With
            several users in the history, a case names its own as `"user"`.
        model: A chat model or `"provider:name"`. It answers real turns under each kind of memory,
            from what was known by then, and judges the answers blind, in both orders.
        namespace: Evaluate only this user.
        max_tokens: The budget of every kind of memory.
        turns: How many turns `model` answers. Each costs up to seven calls.
        embeddings: The embedder of both stores, as for `AMemStore`.
        token_counter: Counts a text's tokens, as for `recall`.
        format: As for `import_history`, and so are `date_order` and `timezone`.
        on_estimate: Called with the expected cost before the first call to `model`. Raise an
            exception in it to stop.
        progress: Called with the number of steps done and their total.

    Example:
        >>> cases = [{"query": "Where should I eat?", "expect": ["shellfish"]}]
        >>> print(evaluate("history.jsonl", cases=cases))
    """
    if cases is None and model is None:
        raise ValueError("There is nothing to measure. Give cases, a model, or both.")
    limits.check_count(max_tokens, "max_tokens", least=1)
    limits.check_count(turns, "turns", least=1)
    wanted = None if namespace is None else limits.check_namespace(namespace)
    checked, count = [] if cases is None else read_cases(cases), token_counter or count_tokens
    judging = None if model is None else Judging(_chat_model(model), max_tokens, count)
    reading = Reading(format=format, date_order=date_order, timezone=timezone)
    with _held(history, reading, wanted) as past:
        replay = _Replay(past, checked, turns if judging else 0, embeddings, count, progress)
        estimate = replay.estimate(max_tokens)
        if judging and on_estimate:
            on_estimate(estimate)
        scoring = Scoring(max_tokens)
        replay.ask(scoring)
        if judging:
            replay.answer(judging)
    return Evaluation(
        notes=sum(map(len, past.users.values())),
        left_out=past.left_out,
        max_tokens=max_tokens,
        scores=scoring.scores(),
        comparisons=judging.comparisons() if judging else (),
        estimate=estimate,
        cost=judging.cost if judging else LlmCost(),
    )


aevaluate = in_thread(evaluate)


def _chat_model(model: BaseChatModel | str) -> BaseChatModel:
    if isinstance(model, str):
        return init_chat_model(model)
    if not isinstance(model, BaseChatModel):
        raise TypeError(f'model must be a chat model or "provider:name", not {model!r:.80}.')
    return model


@dataclasses.dataclass(frozen=True)
class _Past:
    store: AMemStore  # It only holds the notes. Its vectors mean nothing.
    users: dict[Namespace, list[Note]]  # Each user's notes are in the order of time.
    left_out: dict[str, int]

    def owner_of(self, case: Case) -> Namespace:
        if case.namespace is None and len(self.users) == 1:
            return next(iter(self.users))
        if case.namespace is None:
            cause = 'the history has several users. Pass --user ID, or give the case a "user".'
        elif case.namespace not in self.users:
            cause = "its user is not among those being evaluated."
        else:
            return case.namespace
        raise InputError(case.place, f"{cause} {_listed(list(self.users))}")


@contextmanager
def _held(source: HistorySource, reading: Reading, wanted: Namespace | None) -> Iterator[_Past]:
    """Read the source once, with the importer, and keep the notes of the users to evaluate."""
    reading = dataclasses.replace(reading, fallback=wanted or _UNNAMED_USER)
    with AMemStore(":memory:", embeddings=InstantEmbeddings(dims=8), worker=False) as store:
        internals = internals_of(store)
        with staged(source, reading) as ready:
            if isinstance(ready, Restoration):
                ready.embedders.clear()  # This store's vectors are never used, so none can differ.
            read = ready.run(internals, dry_run=False, use_llm=False, progress=None)
        found = internals.reader.namespaces(
            Where(kinds=("episode", "fact"))
        )  # A lesson is no user's.
        if not found:
            raise ValueError("The history holds no notes. Check that it is the right source.")
        # As in an import, the history of one person is that of whoever was named.
        if wanted and len(found) > 1:
            if wanted not in found:
                raise ValueError(f"The history holds nothing for {_name(wanted)}. {_listed(found)}")
            found = [wanted]
        users = {each: sorted(store.notes(each), key=lambda note: note.at) for each in found}
        yield _Past(store, users, dict(read.left_out))


def _listed(users: list[Namespace]) -> str:
    more = f" and {len(users) - _LISTED_USERS:,} more" if users[_LISTED_USERS:] else ""
    return f"It has {', '.join(map(_name, users[:_LISTED_USERS]))}{more}."


def _name(namespace: Namespace) -> str:
    return repr(unescaped(namespace[-1]))


class _Replay:
    def __init__(
        self,
        past: _Past,
        cases: Sequence[Case],
        turns: int,
        embeddings: EmbedderSpec | None,
        count: TokenCounter,
        progress: Progress | None,
    ) -> None:
        self._past, self._embeddings, self._count = past, embeddings, count
        self._cases: dict[Namespace, list[Case]] = {}
        for case in cases:
            self._cases.setdefault(past.owner_of(case), []).append(case)
        # What an LLM derived from the history may rest on later turns, so it is not replayed.
        self._said = {
            user: [n for n in notes if not n.sources] for user, notes in past.users.items()
        }
        self._trials = _spread(self._said, turns) if turns else {}
        self._progress, self._done = progress, 0
        # Each note is a step for each of the two stores, and so is each case and each turn.
        self._total = sum(2 * len(past.users[u]) + len(each) for u, each in self._cases.items())
        self._total += sum(2 * each[-1].position + len(each) for each in self._trials.values())

    def estimate(self, budget: int) -> LlmCost:
        cost = LlmCost()
        for user, trials in self._trials.items():
            sizes = (sum(map(self._count, messages_of(note))) for note in self._said[user])
            known = [0, *itertools.accumulate(sizes)]
            for trial in trials:
                cost += estimated_cost(trial, known[trial.position], budget, self._count)
        return cost

    def ask(self, scoring: Scoring) -> None:
        """Score the cases against the whole history."""
        if not self._cases:
            return
        with AMemStore(":memory:", embeddings=self._embeddings) as store:
            for user, cases in self._cases.items():
                memories, notes = Memories(store, user, self._count), self._past.users[user]
                import_history(store, self._past.store, namespace=user)
                self._advance(len(notes))
                self._finish_adding(memories, notes)
                for case in cases:
                    scoring.add(case, memories, notes)
                    self._advance(1)

    def answer(self, judging: Judging) -> None:
        """Stop before each chosen turn, so that nothing later can reach its answers."""
        with AMemStore(":memory:", embeddings=self._embeddings) as store:
            for user, trials in self._trials.items():
                memories, known = Memories(store, user, self._count), 0
                for trial in trials:
                    notes, known = self._said[user][known : trial.position], trial.position
                    for note in notes:
                        _remember(store, note)
                        self._advance(1)
                    self._finish_adding(memories, notes)
                    judging.add(trial, memories)
                    self._advance(1)

    def _finish_adding(self, memories: Memories, notes: Sequence[Note]) -> None:
        for start in range(0, len(notes), _NOTES_PER_STEP):
            page = notes[start : start + _NOTES_PER_STEP]
            memories.add_to_vector_store([note for note in page if not note.sources])
            self._advance(len(page))
        if not memories.store.flush():
            cause = memories.store.status().last_error
            raise AMemError(f"The history could not be indexed ({cause}). Check the embedder.")

    def _advance(self, steps: int) -> None:
        self._done += steps
        if self._progress:
            self._progress(self._done, self._total)


def _spread(users: dict[Namespace, list[Note]], turns: int) -> dict[Namespace, list[Trial]]:
    """At most `turns` trials at even distances, ending with the last."""
    found = [trial for notes in users.values() for trial in trials_in(notes)]
    if not found:
        raise ValueError(
            "No turn of the history has earlier conversation behind it, so memory could not help "
            "any answer. Give a history with several threads of one user, or a longer thread."
        )
    chosen: dict[Namespace, list[Trial]] = {}
    size = min(turns, len(found))
    for number in range(1, size + 1):
        trial = found[number * len(found) // size - 1]
        chosen.setdefault(trial.note.namespace, []).append(trial)
    return chosen


def _remember(store: AMemStore, note: Note) -> None:
    store.remember(
        note.namespace,
        note.text,
        reply=note.reply,
        speaker=note.speaker,
        thread_id=note.thread_id,
        at=note.at,
        key=note.key,
        kind="fact" if note.kind == "fact" else "episode",
        steps=note.steps,
    )
