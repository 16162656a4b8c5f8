"""Results go to standard output, and all else to standard error. No text is ever markup."""

import io
import json
import logging
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import TYPE_CHECKING

import typer

if TYPE_CHECKING:
    from rich.progress import Progress

_bars: "list[Progress]" = []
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
    if not sys.stdin.isatty():
        return
    with _without_bars():
        agreed = typer.confirm(_harmless(question), err=True)
    if not agreed:
        note("Nothing was changed.")
        raise typer.Exit(1)


@contextmanager
def _without_bars() -> Iterator[None]:
    """A running bar would draw over a question."""
    for bar in _bars:
        bar.stop()
    yield
    for bar in _bars:
        bar.start()


@contextmanager
def progress_bar(what: str) -> Iterator[Callable[[int, int], None]]:
    """Yields a function of the count done and the total. Shows nothing off a terminal."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    bar = Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=Console(stderr=True),
        disable=not sys.stderr.isatty(),
        transient=True,
        redirect_stdout=False,
    )
    task = bar.add_task(what, total=None)

    def advance(done: int, total: int) -> None:
        bar.update(task, completed=done, total=total)

    _bars.append(bar)
    try:
        with bar:
            yield advance
    finally:
        _bars.pop()


class _OneLineLog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        cause = f" ({record.exc_info[1]})" if record.exc_info else ""
        note(f"Warning: {record.getMessage()}{cause}")


@contextmanager
def prepared() -> Iterator[None]:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Some consoles lack some letters.
    log, handler = logging.getLogger("langgraph_amem"), _OneLineLog(logging.WARNING)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
