"""The one interface that the packages above `store` use besides the public methods."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from ..facts import forgetting
from ..model import limits
from ..model.errors import EmbedderMismatchError
from ..model.note import Note
from ..model.record import Namespace, Record
from ..recall.pages import Pages
from ..recall.why import Why, why
from ..storage.backend import Order, Where
from ..storage.reader import VISIBLE_KINDS, Reader, point_id
from ..storage.records import RecordUpdate
from ..worker.intake import unseen
from ..worker.stretches import Forecast
from .arguments import Utterance, note_record, recall_request, write_note
from .engine import Engine
from .options import Options
from .turns import Turns


class Internals:
    """What the agent, the importer, the inspector and the command line need of an open store."""

    def __init__(self, engine: Callable[[], Engine], turns: Turns, *, never_opened: bool) -> None:
        self._engine = engine  # Calling it opens the store, if that was put off.
        self.turns = turns
        self.never_opened = never_opened

    @property
    def options(self) -> Options:
        return self._engine().options

    @property
    def reader(self) -> Reader:
        return self._engine().records

    @property
    def is_stuck(self) -> bool:
        """Whether waiting for the background jobs could last for ever."""
        return self._engine().worker.is_stuck

    def remember(self, said: Utterance) -> Note:
        return write_note(self._engine(), said)

    def why(self, namespace: Namespace, query: str, key: str, **options: Any) -> Why:
        """Say what became of one note in a recall. `options` are those of `recall`."""
        engine = self._engine()
        request = recall_request(engine.options, namespace, query, **options)
        return why(engine.records, request, engine.options.reranker, limits.check_key(key))

    def pages(self, namespace: Namespace, **options: Any) -> Pages:
        """Read notes closely. `options` are those of `recall`."""
        request = recall_request(self.options, namespace, "", **options)
        for each in (request.namespace, *request.shared):
            self._engine().eraser.sweep(each)  # Other notes may hold an expired one's words.
        return Pages(self.reader, request)

    def forget_words(self, namespace: Namespace, key: str, words: str) -> None:
        """Cut some words out of an episode, as `forget_fact` cuts those of a fact."""
        engine = self._engine()
        if episode := engine.records.get(namespace, key):
            forgetting.forget_words(engine.records, engine.eraser, episode, words)
            engine.worker.notify(namespace, "index")

    def note_record(self, said: Utterance, *, use_llm: bool) -> Record:
        return note_record(self._engine(), said, use_llm=use_llm)

    def write(self, records: Sequence[Record]) -> None:
        """Store records with distinct keys, and queue their jobs."""
        self._engine().intake.write(records)

    def namespaces_under(self, prefix: Namespace) -> dict[Namespace, int]:
        """Each namespace that `forget` would empty, with its number of records."""
        found = self.reader.namespaces(Where(prefix=prefix, kinds=VISIBLE_KINDS))
        return {name: self.reader.count(Where(name, kinds=VISIBLE_KINDS)) for name in found}

    def forecast(self, prefix: Namespace, *, redo: bool = False) -> Forecast:
        """What `evolve(prefix)` would cost, together with the notes there that wait already."""
        forecast = Forecast()
        for namespace in self.reader.namespaces(Where(prefix=prefix, kinds=VISIBLE_KINDS)):
            for note in unseen(self.reader, namespace, redo=redo):
                forecast.add(note)
        return forecast

    def index_now(self, progress: Callable[[int, int], object]) -> None:
        """Do the jobs that want no LLM, in a process that has no worker."""
        self._engine().worker.index_now(progress)

    def visit(self, prefix: Namespace, visit: Callable[[Record], object]) -> None:
        """Show each record under a prefix to `visit`, while no job changes its namespace."""
        engine = self._engine()
        # Without the store's embedder, the rest of an expiry is left as pending work.
        with suppress(EmbedderMismatchError):
            engine.eraser.sweep(prefix)
        for namespace in engine.records.namespaces(Where(prefix=prefix)):
            with engine.eraser.gate.hold(namespace):
                for record in engine.records.ordered(Where(namespace), Order("created")):
                    visit(record)

    def restore(self, updates: Sequence[RecordUpdate]) -> None:
        """Write records as they are. Call `settle` for them once all are written."""
        self._engine().records.change(updates)

    def settle(self, restored: Sequence[Record]) -> None:
        """Clear the traces of whichever note lost its key in a restore, and wake the worker."""
        engine = self._engine()
        ids = [point_id(record.namespace, record.key) for record in restored]
        for stored, record in zip(map(engine.records.stored(ids).get, ids), restored, strict=True):
            if stored is None or stored.stamp != record.stamp:
                engine.eraser.clear(record.namespace, record.stamp)
            elif stored.job != record.job:
                engine.eraser.clear_replaced(stored)
            if stored and stored.job:
                engine.worker.notify(stored.namespace, stored.job.stage)
