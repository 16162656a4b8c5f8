"""The `langgraph-amem` command."""

import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import typer

from ..model.errors import AMemError
from . import terminal
from .commands import app

_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit code."""
    with terminal.prepared(), _terminating_like_ctrl_c():
        try:
            return int(app(arguments, prog_name="langgraph-amem", standalone_mode=False) or 0)
        except typer.Abort:
            return _INTERRUPTED
        except typer.TyperException as error:
            cause = getattr(error, "format_message", error.__str__)()
            terminal.error(f"{cause.rstrip('.')}. See --help.")
            return 2
        except (AMemError, ValueError, OSError) as error:
            terminal.error(str(error))
            return 1


@contextmanager
def _terminating_like_ctrl_c() -> Iterator[None]:
    """So that the store is closed, and its leases released, when a service manager stops us."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
