"""The plot of evidence recall against budget. It needs matplotlib."""

from collections.abc import Mapping
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from .peers import PEERS
from .retrieval import OURS, Results

STYLES = dict(zip([OURS, *PEERS], ["o-C0", "s--C1", "^:C7"], strict=True))


def draw(results: Mapping[str, Results], path: Path) -> None:
    figure = Figure(figsize=(4.6 * len(results), 3.8), layout="constrained")
    [panels] = figure.subplots(1, len(results), sharey=True, squeeze=False)
    for panel, (name, result) in zip(panels, results.items(), strict=True):
        for system in filter(STYLES.__contains__, result.systems()):
            panel.plot(result.budgets, result.curve(system), STYLES[system], label=system)
        panel.set(title=name, xlabel="Budget (GPT-2 tokens)", ylim=(0, 1), xlim=(0, None))
        panel.grid(alpha=0.3)
    panels[0].set_ylabel("Evidence recall")
    panels[0].legend(loc="lower right")
    path.parent.mkdir(parents=True, exist_ok=True)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, dpi=130)
