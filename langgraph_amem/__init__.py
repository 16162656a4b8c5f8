"""Long-term memory for LangGraph agents: notes that link to each other and evolve."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .agent.hooks import AMemHooks
    from .agent.identity import user_namespace
    from .agent.middleware import AMemMiddleware
    from .agent.tools import memory_tools
    from .errors import (
        AMemError,
        BackendError,
        EmbedderMismatchError,
        StoreFormatError,
        StoreLockedError,
    )
    from .evolution.tally import Status
    from .inspector import serve_inspector
    from .note import Note, Revision, Step
    from .recall.result import Hit, Recall
    from .store.facade import AMemStore
    from .store.reindexing import reindex
    from .transfer.exporting import aexport_store, export_store
    from .transfer.importing import aimport_history, import_history
    from .transfer.report import ImportReport

__all__ = [
    "AMemError",
    "AMemHooks",
    "AMemMiddleware",
    "AMemStore",
    "BackendError",
    "EmbedderMismatchError",
    "Hit",
    "ImportReport",
    "Note",
    "Recall",
    "Revision",
    "Status",
    "Step",
    "StoreFormatError",
    "StoreLockedError",
    "aexport_store",
    "aimport_history",
    "export_store",
    "import_history",
    "memory_tools",
    "reindex",
    "serve_inspector",
    "user_namespace",
]

# Imported at first use, so that the command line starts at once.
_MODULES = {
    "agent.hooks": ("AMemHooks",),
    "agent.identity": ("user_namespace",),
    "agent.middleware": ("AMemMiddleware",),
    "agent.tools": ("memory_tools",),
    "errors": tuple(name for name in __all__ if name.endswith("Error")),
    "evolution.tally": ("Status",),
    "inspector": ("serve_inspector",),
    "note": ("Note", "Revision", "Step"),
    "recall.result": ("Hit", "Recall"),
    "store.facade": ("AMemStore",),
    "store.reindexing": ("reindex",),
    "transfer.exporting": ("aexport_store", "export_store"),
    "transfer.importing": ("aimport_history", "import_history"),
    "transfer.report": ("ImportReport",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
