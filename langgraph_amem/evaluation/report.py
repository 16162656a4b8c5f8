"""What an evaluation found, as data, as text for a terminal, and as one page with no script."""

from collections.abc import Iterator
from dataclasses import dataclass
from html import escape

from ..text.words import clip
from .memories import NO_MEMORY, OURS, VECTOR_STORE

_Table = list[list[str]]
_QUOTED_CHARS = 100

_HEAD = """<!doctype html><html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Memory evaluation</title><style>
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2430; max-width: 46rem; margin: 2rem auto;
  padding: 0 1rem; overflow-wrap: anywhere }
table { border-collapse: collapse; width: 100% }
th, td { padding: .35rem .6rem; border-bottom: 1px solid #d8dde5; text-align: right }
tr > :first-child { text-align: left }
svg { width: 100%; margin-top: 1.5rem; font-size: 13px }
pre { white-space: pre-wrap; background: #f3f5f8; padding: .75rem; font-size: 13px }
summary { cursor: pointer }
</style><h1>Memory evaluation</h1>"""
# Each line has its own dashes, so that lines which coincide can still be told apart.
_STROKES = {OURS: ("#1f5fbf", "none"), VECTOR_STORE: ("#b3540b", "8 5"), NO_MEMORY: ("#667", "2 5")}
_LEFT, _RIGHT, _TOP, _BOTTOM = 60, 690, 45, 290


@dataclass(frozen=True, slots=True, kw_only=True)
class CaseMiss:
    """A case that a block did not satisfy.

    Attributes:
        missing: The expected texts that the block did not hold.
        unwanted: The rejected texts that it held.
        why: For langgraph-amem, where each missing text fell out.
        block: What the model would have been given.
    """

    query: str
    missing: tuple[str, ...]
    unwanted: tuple[str, ...]
    why: tuple[str, ...]
    block: str


@dataclass(frozen=True, slots=True, kw_only=True)
class CaseScore:
    """How one kind of memory did on the cases.

    Attributes:
        memory: `"no memory"`, `"vector store"` or `"langgraph-amem"`.
        hits: How many blocks held all that their case expects, and nothing that it rejects.
        tokens: The mean size of a block.
        milliseconds: The median time to build one.
        hits_by_budget: The hits at this budget, and at smaller and larger ones.
    """

    memory: str
    cases: int
    hits: int
    tokens: float
    milliseconds: float
    hits_by_budget: dict[int, int]
    misses: tuple[CaseMiss, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class Comparison:
    """How answers with langgraph-amem fared against those with another kind of memory.

    Attributes:
        wins: Turns on which the judge preferred our answer in both orders.
        ties: Turns on which it preferred neither, or changed its mind with the order.
        unjudged: Turns that are left out, because a call failed or a verdict could not be read.
        interval: The 95% Wilson interval of `wins / (wins + losses)`. If it includes 0.5, the
            turns do not show that either is better.
    """

    against: str
    wins: int
    ties: int
    losses: int
    unjudged: int
    interval: tuple[float, float]


@dataclass(frozen=True, slots=True, kw_only=True)
class LlmCost:
    """Calls to chat models, and their tokens. Where a model reports none, they are estimated."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0

    def __add__(self, other: "LlmCost") -> "LlmCost":
        return LlmCost(
            calls=self.calls + other.calls,
            input_tokens=self.input_tokens + other.input_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class Evaluation:
    """What `evaluate` found. Print it to see a table.

    Attributes:
        notes: How many notes the history gave.
        left_out: How many parts of the history could not be read as notes, by the reason.
        max_tokens: The budget that every kind of memory had.
        scores: One for each kind of memory, if there were cases.
        comparisons: One against no memory and one against the vector store, if there was a model.
        estimate: The cost that was expected before any call was made.
        cost: What the run used.
    """

    notes: int
    left_out: dict[str, int]
    max_tokens: int
    scores: tuple[CaseScore, ...]
    comparisons: tuple[Comparison, ...]
    estimate: LlmCost
    cost: LlmCost

    @property
    def hit_share(self) -> float | None:
        """The share of the cases that langgraph-amem satisfied, or `None` without cases."""
        return next((s.hits / s.cases for s in self.scores if s.memory == OURS), None)

    def to_html(self) -> str:
        """The report as one page that needs no other file. It quotes the history."""
        return _page_of(self)

    def __str__(self) -> str:
        return _text_of(self)


def _text_of(report: Evaluation) -> str:
    parts = [_summary_of(report)]
    if report.scores:
        parts.append(_aligned(_score_table(report)))
    if misses := _our_misses(report):
        listed = ("\n    ".join([_quoted(miss.query), *_faults_of(miss)]) for miss in misses)
        parts.append("\n  ".join([f"Missed by {OURS}:", *listed]))
    if report.comparisons:
        parts += [_aligned(_comparison_table(report)), "\n".join(_conclusions_of(report))]
    return "\n\n".join(parts)


def _summary_of(report: Evaluation) -> str:
    left_out = "".join(f" Left out: {n:,} ({reason})." for reason, n in report.left_out.items())
    return (
        f"Notes in the history: {report.notes:,}.{left_out} Budget: {report.max_tokens:,} tokens."
    )


def _score_table(report: Evaluation) -> _Table:
    return [["Memory", "Hits", "Share", "Mean tokens", "Median ms"]] + [
        [
            score.memory,
            f"{score.hits:,} of {score.cases:,}",
            f"{score.hits / score.cases:.0%}",
            f"{score.tokens:,.0f}",
            f"{score.milliseconds:,.1f}",
        ]
        for score in report.scores
    ]


def _comparison_table(report: Evaluation) -> _Table:
    heading = [f"{OURS} against", "Wins", "Ties", "Losses", "Unjudged", "Win share, 95% interval"]
    return [heading] + [
        [
            each.against,
            *(f"{count:,}" for count in (each.wins, each.ties, each.losses, each.unjudged)),
            f"{each.interval[0]:.0%} to {each.interval[1]:.0%}",
        ]
        for each in report.comparisons
    ]


def _conclusions_of(report: Evaluation) -> list[str]:
    return [*map(_conclusion, report.comparisons), f"The run made {described(report.cost)}."]


def described(cost: LlmCost) -> str:
    tokens = f"{cost.input_tokens:,} tokens in and {cost.output_tokens:,} out"
    return f"{cost.calls:,} LLM calls, with {tokens}"


def _our_misses(report: Evaluation) -> list[CaseMiss]:
    return [miss for score in report.scores if score.memory == OURS for miss in score.misses]


def _faults_of(miss: CaseMiss) -> Iterator[str]:
    for text, why in zip(miss.missing, miss.why, strict=True):
        yield f"The block lacks {_quoted(text)}. {why}"
    yield from (f"The block holds {_quoted(text)}, which is rejected." for text in miss.unwanted)


def _conclusion(comparison: Comparison) -> str:
    low, high = comparison.interval
    finding = "were better" if low > 0.5 else "were worse" if high < 0.5 else None
    if finding is None:
        return f"Against {comparison.against}, these turns show no clear difference."
    return f"Against {comparison.against}, the answers with {OURS} {finding}."


def _quoted(text: str) -> str:
    return repr(clip(text, _QUOTED_CHARS))


def _aligned(table: _Table) -> str:
    first, *others = (max(map(len, column)) for column in zip(*table, strict=True))
    lines = ([row[0].ljust(first), *map(str.rjust, row[1:], others)] for row in table)
    return "\n".join("   ".join(cells) for cells in lines)


def _page_of(report: Evaluation) -> str:
    parts = [_HEAD, _paragraph(_summary_of(report))]
    if report.scores:
        parts += ["<h2>Cases</h2>", _table(_score_table(report)), *_plot(report.scores)]
    if misses := _our_misses(report):
        parts += [f"<h2>Missed by {OURS}</h2>", *map(_miss, misses)]
    if report.comparisons:
        parts += ["<h2>Answers, judged blind</h2>", _table(_comparison_table(report))]
        parts += map(_paragraph, _conclusions_of(report))
    return "\n".join([*parts, "</html>\n"])


def _paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def _table(table: _Table) -> str:
    def row(cells: list[str], tag: str) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

    return f"<table>{row(table[0], 'th')}{''.join(row(cells, 'td') for cells in table[1:])}</table>"


def _miss(miss: CaseMiss) -> str:
    faults = "".join(map(_paragraph, _faults_of(miss)))
    block = f"<pre>{escape(miss.block or '(empty)')}</pre>"
    details = f"<details><summary>The block</summary>{block}</details>"
    return f"<h3>{escape(miss.query)}</h3>{faults}{details}"


def _plot(scores: tuple[CaseScore, ...]) -> Iterator[str]:
    """The share of hits against the budget, which doubles at each step."""
    budgets = list(scores[0].hits_by_budget)
    xs = [_LEFT + (_RIGHT - _LEFT) * n / (len(budgets) - 1) for n in range(len(budgets))]
    yield '<svg viewBox="0 0 720 345" role="img" aria-label="Share of hits against the budget">'
    for share in (0, 0.25, 0.5, 0.75, 1):
        y = _height(share)
        yield f'<path d="M{_LEFT} {y}H{_RIGHT}" stroke="#d8dde5"/>'
        yield _label(_LEFT - 10, y + 4, f"{share:.0%}", "end")
    yield from (_label(x, _BOTTOM + 22, f"{b:,}") for x, b in zip(xs, budgets, strict=True))
    yield _label((_LEFT + _RIGHT) / 2, _BOTTOM + 46, "Budget in tokens")
    for number, score in enumerate(reversed(scores)):
        colour, dashes = _STROKES[score.memory]
        stroke = f'fill="none" stroke-width="2.5" stroke="{colour}" stroke-dasharray="{dashes}"'
        ys = (_height(hits / score.cases) for hits in score.hits_by_budget.values())
        points = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True))
        legend = _LEFT + 170 * number
        yield f'<polyline points="{points}" {stroke}/><path d="M{legend} 14h30" {stroke}/>'
        yield _label(legend + 38, 18, score.memory, "start")
    yield "</svg>"


def _height(share: float) -> float:
    return _BOTTOM - share * (_BOTTOM - _TOP)


def _label(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'
