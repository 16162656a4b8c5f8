"""`import_history`, and the sources that it reads and checks before anything is written."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, tzinfo
from typing import Any, get_args
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from langchain_core.chat_loaders import BaseChatLoader
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.pregel import Pregel
from langgraph.store.base import BaseStore, Item

from ..calls import in_thread
from ..model import clock, limits
from ..model.record import Namespace
from ..store.amem_store import AMemStore, internals_of
from . import formats
from .backup import Restoration, read_export, visit_portable
from .content import Fact, Found, LeftOut, Message, Setting
from .files import Document, InputError, blamed_on, open_documents
from .formats import Format, mem0
from .formats.messages import messages_in
from .formats.threads import Threads, read_threads
from .history import History
from .notes import Conversations, Facts, Intake
from .staging import ImportReport, Progress
from .times import DateOrder, Dates

HistorySource = str | os.PathLike[str] | Threads | BaseStore | BaseChatLoader | Iterable[Any]
Staged = History | Restoration

# These loaders drop Android chats, rich text, names and times, so their files are read here.
_LOADER_FILES: dict[str, tuple[Format, str]] = {
    "SlackChatLoader": ("slack", "zip_path"),
    "TelegramChatLoader": ("telegram", "path"),
    "WhatsAppChatLoader": ("whatsapp", "path"),
}
_STORE_PAGE = 10_000  # Pages are large, because not every store keeps its order between them.


@dataclass(frozen=True, kw_only=True)
class Reading:
    """The options of `import_history` that say how to read a source."""

    namespace: Namespace | None = None
    format: Format | None = None
    threads: Iterable[object] | None = None
    date_order: DateOrder | None = None
    timezone: str | None = None
    fallback: Namespace | None = None  # For notes that name no user, if there is no `namespace`.

    def __post_init__(self) -> None:
        for name, choices in (("format", get_args(Format)), ("date_order", get_args(DateOrder))):
            if getattr(self, name) not in (None, *choices):
                raise ValueError(f"{name} must be one of {choices}, not {getattr(self, name)!r}.")
        if isinstance(self.threads, str):
            raise TypeError("threads takes a list of thread ids, not one string.")

    @property
    def prefix(self) -> Namespace:
        return () if self.namespace is None else limits.check_namespace(self.namespace)

    @property
    def zone(self) -> tzinfo:
        try:
            return UTC if self.timezone is None else ZoneInfo(self.timezone)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            cause = f"There is no time zone {self.timezone!r}. Use a name such as Europe/Oslo."
            raise ValueError(cause) from None


@contextmanager
def staged(source: HistorySource, reading: Reading) -> Iterator[Staged]:
    """The whole source, checked and ready to write."""
    with ExitStack() as stack:
        history = stack.enter_context(closing(History()))
        restoration = stack.enter_context(closing(Restoration()))
        yield _stage(source, reading, history, restoration)


def _stage(
    source: HistorySource, reading: Reading, history: History, restoration: Restoration
) -> Staged:
    name, kind = f"The {type(source).__name__}", reading.format
    if isinstance(source, BaseCheckpointSaver | Pregel):
        return _stage_found(read_threads(source, reading.threads), name, reading, history)
    if reading.threads is not None:
        raise ValueError("Threads can be chosen only from a checkpointer or a graph.")
    if isinstance(source, AMemStore):
        visit_portable(source, reading.prefix, restoration.add)
        return restoration
    if isinstance(source, BaseStore):
        return _stage_items(source, name, reading.prefix, history)
    if _is_lossy_loader(source):
        kind, attribute = _LOADER_FILES[type(source).__name__]
        source = getattr(source, attribute)
    if not isinstance(source, str | os.PathLike):
        return _stage_found(_given(source, name, kind), name, reading, history)
    name = os.fspath(source)
    with open_documents(name) as files:
        documents = formats.unpacked(files)
        kind = kind or formats.format_of(documents, name)
        if kind == "export":
            return _stage_export(formats.text_files(documents), reading.prefix, restoration)
        return _stage_found(formats.read(documents, kind), name, reading, history)


def _is_lossy_loader(source: object) -> bool:
    kind = type(source)
    return kind.__module__.startswith("langchain_community.") and kind.__name__ in _LOADER_FILES


def _given(source: object, name: str, kind: Format | None) -> Iterator[Found]:
    if isinstance(source, BaseChatLoader):
        source = source.lazy_load()
    if isinstance(source, bytes) or not isinstance(source, Iterable):
        raise TypeError(
            f"{name} cannot be imported. Pass a path, a list of messages, a chat loader, "
            "a checkpointer, a graph or a store."
        )
    is_dump = kind == "mem0"
    for number, value in enumerate([source] if isinstance(source, Mapping) else source, 1):
        place = f"{name}, item {number}"
        if is_dump := is_dump or (number == 1 and mem0.is_dump(value)):
            yield from mem0.read(value, place)
        else:
            yield from messages_in(value, place, Setting(name))


def _stage_found(source: Iterable[Found], name: str, reading: Reading, history: History) -> History:
    dates = Dates(reading.date_order)
    intake = Intake(reading.prefix, reading.fallback, dates, reading.zone, history.left_out)
    with closing(Conversations(intake)) as conversations, closing(Facts(intake)) as facts:
        for found in source:
            if isinstance(found, Message):
                conversations.add(found)
            elif isinstance(found, Fact):
                facts.add(found)
            else:
                history.left_out[found] += 1
        for rank, note in itertools.chain(conversations.notes(), facts.notes()):
            if not history.add(note, rank):
                history.left_out[LeftOut.REPEAT] += 1
    if not history.entries.size:
        reasons = ", ".join(f"{reason} ({count:,})" for reason, count in history.reasons.items())
        only = f", only {reasons}" if reasons else ""
        cause = f"there are no messages in it{only}. Check that it is the right source."
        raise InputError(name, cause)
    return history


def _stage_export(
    documents: list[Document], prefix: Namespace, restoration: Restoration
) -> Restoration:
    found = False
    for document in documents:
        for place, record in read_export(document, restoration.embedders):
            if record.namespace[: len(prefix)] == prefix:
                found = True
                with blamed_on(place):
                    restoration.add(record)
    if prefix and not found:
        raise ValueError(f"The export holds nothing under {prefix}. Check the user id.")
    return restoration


def _stage_items(source: BaseStore, name: str, prefix: Namespace, history: History) -> History:
    for item in _items(source, prefix):
        with blamed_on(f"{name}, item {item.key!r:.80} in {item.namespace}"):
            limits.check_namespace(item.namespace)
            limits.check_key(item.key)
            limits.dump_json(item.value, "The value")
        history.add(item, clock.to_micros(item.created_at))
    if not history.entries.size:
        raise InputError(name, f"there are no items under {prefix}. Check the namespace.")
    return history


def _items(source: BaseStore, prefix: Namespace) -> Iterator[Item]:
    offset = 0
    while page := source.search(prefix, limit=_STORE_PAGE, offset=offset, refresh_ttl=False):
        # SQL stores match a prefix as text, so "user1" also finds "user10".
        yield from (item for item in page if tuple(item.namespace[: len(prefix)]) == prefix)
        offset += len(page)


def import_history(
    store: AMemStore,
    source: HistorySource,
    *,
    namespace: Namespace | None = None,
    use_llm: bool = False,
    dry_run: bool = False,
    format: Format | None = None,
    threads: Iterable[object] | None = None,
    date_order: DateOrder | None = None,
    timezone: str | None = None,
    progress: Progress | None = None,
) -> ImportReport:
    """Add past conversations to a store, or restore an export. Doing it twice adds nothing.

    The whole source is checked before anything is written. A `ValueError` names the place.

    Args:
        store: The store to fill.
        source: The path of a file, folder or zip, such as an export from ChatGPT, Claude, Slack,
            Telegram or WhatsApp; messages or conversations; the result of mem0's `get_all`; a
            LangChain chat loader; a checkpointer, or a graph that has one; or another `BaseStore`.
        namespace: Where messages go; by default, to the user that each names. From an export
            or a store, the prefix to take.
        use_llm: Whether the store's LLM evolves the new notes. A dry run estimates the calls.
        dry_run: Count, and write nothing.
        format: What a file holds, if that is not detected.
        threads: Which of a checkpointer's threads to take; by default all.
        date_order: How to read 01/02/2024, if no other date in the source settles it.
        timezone: The zone of times that name none, such as "Europe/Oslo"; by default UTC.
        progress: Called with the number of notes done and their total.

    Returns:
        How many notes were added, and how much of the source was left out and why.

    Example:
        report = import_history(store, "chatgpt.zip", namespace=user_namespace("al"))
        print(report.added, report.left_out)
    """
    if not isinstance(store, AMemStore):
        raise TypeError(f"The first argument is the AMemStore to fill, not {store!r:.80}.")
    reading = Reading(
        namespace=namespace,
        format=format,
        threads=threads,
        date_order=date_order,
        timezone=timezone,
    )
    internals = internals_of(store)
    if use_llm and not dry_run and internals.options.worker and internals.options.llm is None:
        raise ValueError("use_llm=True needs a store that was opened with llm=.")
    with staged(source, reading) as ready:
        return ready.run(internals, dry_run=dry_run, use_llm=use_llm, progress=progress)


aimport_history = in_thread(import_history)
