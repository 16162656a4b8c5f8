"""Results go to standard output, and all else to standard error. No text is ever markup."""

import io
import json
import logging
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime

import typer

# What could move the cursor, retitle the window or reverse the text.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def _harmless(text: str) -> str:
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def say(text: str) -> None:
    print(_harmless(text), flush=True)


def note(text: str) -> None:
    print(_harmless(" ".join(text.split())), file=sys.stderr, flush=True)


def error(text: str) -> None:
    note(f"Error: {text}")


def report(data: object, text: str, *, as_json: bool) -> None:
    say(json.dumps(data, default=datetime.isoformat) if as_json else text)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def confirm(question: str) -> None:
    """Only a person is asked. A script has said what it wants."""
    if sys.stdin.isatty() and not typer.confirm(_harmless(question), err=True):
        note("Nothing was changed.")
        raise typer.Exit(1)


@contextmanager
def progress_bar(what: str) -> Iterator[Callable[[int, int], None]]:
    """Yields a function of the count done and the total. Shows nothing off a terminal."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    with Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=Console(stderr=True),
        disable=not sys.stderr.isatty(),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(what, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


class _OneLineLog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        cause = f" ({record.exc_info[1]})" if record.exc_info else ""
        note(f"Warning: {record.getMessage()}{cause}")


@contextmanager
def prepared() -> Iterator[None]:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every console has every letter
    log, handler = logging.getLogger("langgraph_amem"), _OneLineLog(logging.WARNING)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
