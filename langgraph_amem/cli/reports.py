"""The results of commands, in words."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from .terminal import counted

if TYPE_CHECKING:
    from ..model.status import Status
    from ..recall.result import Hit, Recall
    from ..transfer.staging import ImportReport
    from ..worker.stretches import Forecast

_GLIMPSE_CHARS = 70


def block(found: "Recall") -> str:
    if not found.hits:
        return "No note is relevant and fits the budget, so the model would get no block."
    heading = f"{counted(len(found.hits), 'note')} in {counted(found.tokens, 'token')}:"
    return "\n".join([found.text, "", heading, *map(_why, found.hits)])


def _why(hit: "Hit") -> str:
    from ..text.words import clip

    reason = f"{hit.reason} via {hit.via}" if hit.via else hit.reason
    glimpse = clip(" ".join(hit.note.text.split()), _GLIMPSE_CHARS)
    return f"{hit.score:6.2f}  {hit.note.key}  {reason}\n        {glimpse}"


def table(counts: Mapping[str, object]) -> str:
    shown = {name.replace("_", " "): value for name, value in counts.items() if value is not None}
    return "\n".join(f"{name:<12}{value}" for name, value in shown.items())


def namespaces(sizes: dict[tuple[str, ...], int]) -> list[str]:
    return [f"  {name!r}: {counted(size, 'record')}" for name, size in sizes.items()]


def imported(report: "ImportReport", *, dry_run: bool) -> str:
    calls = ("up to " if report.llm_calls else "") + counted(report.llm_calls, "LLM call")
    lines = [
        f"{'Dry run: ' if dry_run else ''}{report.added:,} added, {report.updated:,} updated, "
        f"{report.unchanged:,} already there, {calls}."
    ]
    if report.conflicts:
        lines.append(f"{report.conflicts:,} left out: the store has something newer under the key.")
    if report.undated:
        lines.append(f"{report.undated:,} had no time, and got the time of the import.")
    lines += [f"Left out: {reason} ({count:,})." for reason, count in report.left_out.items()]
    return "\n".join(lines)


def forecast(expected: "Forecast") -> str:
    if not expected.notes:
        return "There is no note that an LLM has not seen."
    cost = expected.total()
    return (
        f"Evolving {counted(expected.notes, 'note')} takes up to {counted(cost.calls, 'LLM call')}"
        f", with about {cost.input_tokens:,} tokens in and {cost.output_tokens:,} out."
    )


def work_done(status: "Status") -> str:
    return (
        f"Made {counted(status.llm_calls, 'LLM call')} ({status.input_tokens:,} tokens in, "
        f"{status.output_tokens:,} out). "
        f"Jobs: {status.pending:,} pending, {status.failed:,} failed."
        + (" The rest wait for the budget." if status.over_budget and status.pending else "")
    )
