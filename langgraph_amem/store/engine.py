"""An open store's parts and their lifetime, and rebuilding a closed store."""

import atexit
import copy
import logging
import os
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING

from .. import calls
from ..evolution.advisor import Advisor
from ..model.errors import EmbedderDownError, ForkedError
from ..model.status import Tally
from ..provenance.erasure import Eraser
from ..storage.backend import Where
from ..storage.embedding import Embedder, EmbedderSpec
from ..storage.records import Records
from ..worker import tuning
from ..worker.crew import described
from ..worker.intake import Intake
from ..worker.jobs import Jobs
from ..worker.ledger import Budget, Forgotten, Ledger
from ..worker.worker import Worker
from .options import DEFAULT_COLLECTION, Location, Options

log = logging.getLogger("langgraph_amem")


class Engine:
    def __init__(self, location: Location, options: Options, *, create: bool) -> None:
        """Without `create`, open for upkeep: the store must exist, and names its own embedder."""
        self.options = options
        self.folder = location.folder
        self.holders = 1
        self._pid = os.getpid()
        self.tally = tally = Tally()
        self._advisor = _advisor(options, tally)
        embedder = options.new_embedder()
        with ExitStack() as on_failure:
            backend = location.open((lambda: embedder.profile) if create else None)
            on_failure.callback(backend.close)
            if not create and options.embedder is None and backend.profile.loadable:
                embedder = Embedder(backend.profile.name)
            embedder.serve(backend.profile)
            embedder.on_error = lambda error: tally.add_error(described(error))
            if create:
                _verify(embedder)
            self.records = Records(backend, embedder)
            self.eraser = Eraser(self.records)
            ledger = Ledger(self.records)
            self.forgotten = Forgotten(None if backend.exclusive else ledger)
            budget = None if options.llm_budget is None else Budget(ledger, options.llm_budget)
            self.jobs = Jobs(self.records, self.eraser, self._advisor, tally)
            self.worker = Worker(
                self.records,
                self.eraser,
                self.jobs,
                tally,
                budget,
                self.forgotten,
                options.evolve_after,
            )
            self.intake = Intake(self.records, self.eraser, self.jobs, self.worker)
            threads = options.max_concurrency if self._advisor else 1
            minutes = (options.ttl or {}).get("sweep_interval_minutes")
            self.worker.start(
                threads if options.worker else 0,
                minutes * 60 if minutes else tuning.SWEEP_SECONDS,
            )
            on_failure.pop_all()

    def check_process(self) -> None:
        if os.getpid() != self._pid:
            raise ForkedError(
                "The store was opened before a fork, and its threads did not come along. Open it "
                "in each worker process; several processes need a Qdrant server (url=)."
            )

    def close(self) -> None:
        if os.getpid() != self._pid:
            return
        self.worker.stop()
        self.records.embedder.close()
        if self._advisor:
            self._advisor.stop()
        self.worker.join()
        self.records.backend.close()


def _verify(embedder: Embedder) -> None:
    """A store opens while its embedder is down, which is then checked before its first use."""
    try:
        with calls.within(tuning.VERIFY_SECONDS):
            embedder.verify()
    except EmbedderDownError as error:
        log.warning("The store opens without its embedder for now: %r", described(error))


def _advisor(options: Options, tally: Tally) -> Advisor | None:
    if options.llm is None:
        return None
    return Advisor(
        options.llm,
        timeout=options.llm_timeout,
        guidance=options.guidance,
        callbacks=options.llm_callbacks,
        tally=tally,
    )


# LangGraph's server builds a store per thread, and a folder can be opened only once.
_lock = threading.RLock()
_open: dict[Path | Engine, Engine] = {}


def acquire(location: Location, options: Options, *, create: bool = True) -> Engine:
    folder = location.folder
    with _lock:
        if folder is None or folder not in _open:
            engine = Engine(location, options, create=create)
            _open[folder or engine] = engine
            return engine
        engine = _open[folder]
        engine.check_process()
        embedder = options.new_embedder()
        embedder.serve(engine.records.backend.profile)
        if create:
            _verify(embedder)
        if conflicts := options.conflicts_with(engine.options):
            raise ValueError(
                f"{folder} is already open in this process with another {', '.join(conflicts)}. "
                "Pass the same options, or close() the first store."
            )
        engine.holders += 1
        # Two functions can look alike and differ, so each store uses its own `redact` and reranker.
        view = copy.copy(engine)
        view.options = options
        return view


def release(engine: Engine) -> None:
    with _lock:
        if shared := _open.get(place := engine.folder or engine):
            shared.holders -= 1
            if shared.holders == 0:
                _open.pop(place).close()


def renew_lock() -> None:
    """Call this after a fork, during which another thread may have held the lock."""
    global _lock
    _lock = threading.RLock()


@atexit.register
def _close_all() -> None:
    """Stop the threads, which could abort the exit from native code. Jobs are left pending."""
    while _open:
        _open.popitem()[1].close()


if TYPE_CHECKING:
    from qdrant_client import QdrantClient


def reindex(
    path: str | os.PathLike[str] | None = None,
    *,
    url: str | None = None,
    api_key: str | None = None,
    client: "QdrantClient | None" = None,
    collection: str = DEFAULT_COLLECTION,
    embeddings: EmbedderSpec | None = None,
    progress: Callable[[int, int], object] | None = None,
) -> None:
    """Embed a whole store again with `embeddings`. The old embedder is not needed.

    Close the store everywhere first. If the call is interrupted, the store is as it was. It also
    gives a store of an earlier release the prefixes and passage sizes that its model needs.

    Args:
        path: The store's folder. For a server, pass `url` or `client` as to `AMemStore`.
        embeddings: A fastembed model name or a LangChain embedder. The default is `AMemStore`'s.
        progress: Called with the number of records done, and their total.

    Example:
        ```python
        reindex("./memory", embeddings="intfloat/multilingual-e5-large")
        ```
    """
    location = Location(path=path, url=url, api_key=api_key, client=client, collection=collection)
    embedder, done = Embedder(embeddings), 0
    with closing(location.open(None)) as backend:
        embedder.serve(embedder.profile)
        total = backend.count(Where())

        def advance(count: int) -> None:
            nonlocal done
            done += count
            if progress:
                progress(done, total)

        Records(backend, embedder).reembed(advance)
