"""What names on the command line stand for: a store, a model, or an object in a Python file."""

import inspect
import os
import re
import runpy
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from langchain_core.language_models import BaseChatModel
from typer import Abort, Exit

from ..model.errors import AMemError, EmbedderMismatchError, StoreMissingError
from ..storage.embedding import Embedder, EmbedderSpec
from ..store.amem_store import AMemStore, ExistingStore, internals_of
from ..store.engine import reindex
from ..store.options import DEFAULT_COLLECTION, Location, Options
from ..transfer.files import InputError
from ..transfer.times import Dates

_REFERENCE = re.compile(r"(?P<file>.+\.py):(?P<name>\w+)")
_AGE = re.compile(r"(\d{1,4})\s*(?:(w(?:eeks?)?)|d(?:ays?)?)(?: ago)?", re.IGNORECASE)


@contextmanager
def foreign_code(what: str) -> Iterator[None]:
    """Providers and users' files raise errors of every class. Make them one line."""
    try:
        yield
    except (AMemError, InputError, BrokenPipeError, Exit, Abort):
        raise
    except Exception as error:
        raise AMemError(f"{what} failed with {type(error).__name__}: {error}") from error


def resolved(name: str) -> Any:
    """Load the object that FILE.py:NAME names, calling a factory. Any other name is returned."""
    reference = _REFERENCE.fullmatch(name)
    if reference is None:
        return name
    file = Path(reference["file"]).expanduser().resolve()
    if not file.is_file():
        raise FileNotFoundError(f"There is no file {reference['file']}. Check the path.")
    sys.path.insert(0, str(file.parent))  # Like a script, the file can import its neighbours.
    with foreign_code(f"Loading {name}"):
        defined = runpy.run_path(str(file), run_name=file.stem)
        if reference["name"] not in defined:
            raise AMemError(f"{reference['file']} defines no {reference['name']}. Check the name.")
        found = defined[reference["name"]]
        is_factory = inspect.isfunction(found) and not inspect.signature(found).parameters
        return found() if is_factory else found


@contextmanager
def history_source(name: str) -> Iterator[Any]:
    """A path as it is, or the object that FILE.py:NAME names, open for as long as it is needed."""
    source = resolved(name)
    with ExitStack() as stack:
        if isinstance(source, AbstractContextManager):  # `from_conn_string` returns one of these.
            with foreign_code(f"Reading {name}"):
                source = stack.enter_context(source)
        yield source


def moment(text: str, flag: str) -> datetime:
    """A date or a time as people write them, in UTC unless it has a zone, or an age."""
    if age := _AGE.fullmatch(text.strip()):
        return datetime.now(UTC) - timedelta(days=int(age[1]) * (7 if age[2] else 1))
    readings = set()
    for dates in (Dates("dmy"), Dates("mdy")):
        with suppress(InputError):
            time = dates.read(text, flag)
            readings.add(time if time.tzinfo else time.replace(tzinfo=UTC))
    if len(readings) == 1:
        return readings.pop()
    either = " or ".join(f"{time.day} {time:%B}" for time in sorted(readings))
    cause = f"could be {either}" if readings else "is not a whole date"
    raise InputError(flag, f"{text!r:.80} {cause}. Write it as 2024-03-25, or as an age: 90d.")


def chat_model(name: str) -> BaseChatModel:
    from langchain.chat_models import init_chat_model

    model = resolved(name)
    if isinstance(model, str):
        with foreign_code(f"Loading the model {model}"):
            model = init_chat_model(model)
    if not isinstance(model, BaseChatModel):
        raise ValueError(f"{name} is a {type(model).__name__}. --model takes a chat model.")
    return model


class Place:
    """The store that --store, --collection and --embeddings name, and the ways to open it."""

    def __init__(self, store: str, collection: str | None, embeddings: str | None = None) -> None:
        self._where = _where(store, collection)
        self._embeddings: EmbedderSpec | None = None
        if embeddings is not None:
            self._embeddings = resolved(embeddings)
            with foreign_code(f"The embedder {embeddings}"):
                Embedder(self._embeddings).documents(["Does it work?"])

    def open(self, *, embeds: bool = False) -> AMemStore:
        """An existing store, with its pending work left alone."""
        options = Options(worker=False, embeddings=self._embeddings)
        with ExitStack() as on_failure:
            store = on_failure.enter_context(ExistingStore(Location(**self._where), options))
            if embeds:
                self._check_embedder(store)
            on_failure.pop_all()
        return store

    def open_if_there(self, *, embeds: bool = False) -> AMemStore | None:
        try:
            return self.open(embeds=embeds)
        except StoreMissingError:
            return None

    def open_or_create(self) -> AMemStore:
        if store := self.open_if_there(embeds=True):
            return store
        with foreign_code("Creating the store"):
            return AMemStore(**self._where, embeddings=self._embeddings, worker=False)

    def open_working(
        self,
        llm: BaseChatModel | None,
        *,
        llm_budget: int | None = None,
        evolve_after: float | None = None,
    ) -> AMemStore:
        idle = Options.evolve_after if evolve_after is None else evolve_after
        options = Options(
            llm=llm, llm_budget=llm_budget, evolve_after=idle, embeddings=self._embeddings
        )
        self.open(embeds=True).close()  # With the wrong embedder, a worker would fail every job.
        return ExistingStore(Location(**self._where), options)

    def reindex(self, progress: Callable[[int, int], object]) -> None:
        with foreign_code("Reindexing"):
            reindex(**self._where, embeddings=self._embeddings, progress=progress)

    def _check_embedder(self, store: AMemStore) -> None:
        records = internals_of(store).reader
        recorded = records.backend.profile
        if self._embeddings is None and not recorded.loadable:
            raise EmbedderMismatchError(
                f"The store was built with {recorded.name}, an object that its name is not enough "
                "to load. Pass it as --embeddings FILE.py:NAME."
            )
        with foreign_code(f"The embedder {records.embedder.name}"):
            records.embedder.verify()


def _where(store: str, collection: str | None) -> dict[str, Any]:
    if "://" in store:
        key = os.environ.get("QDRANT_API_KEY") or None
        return {"url": store, "api_key": key, "collection": collection or DEFAULT_COLLECTION}
    if collection is not None:
        raise ValueError("--collection goes with a server's URL. A folder holds one store.")
    if store == ":memory:":
        raise ValueError("A throwaway store would be gone when the command ends. Name a folder.")
    return {"path": store}
