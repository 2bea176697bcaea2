"""The chart: for each operator and dtype, the time over a copy and the speed-up over PyTorch."""

import statistics
from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from .results import Ratios

PANELS = {"copy": "Time over a copy (lower is better)", "torch": "Speed-up over the best PyTorch (higher is better)"}


def draw(rows: Sequence[Ratios], machine: str, path: Path) -> None:
    operators = list(dict.fromkeys(row.result.operator for row in rows))
    dtypes = list(dict.fromkeys(row.result.dtype for row in rows))
    figure = Figure(figsize=(10, 1.6 + 0.3 * len(operators)), layout="constrained")
    panels = figure.subplots(1, len(PANELS), sharey=True)
    for panel, (ratio, title) in zip(panels, PANELS.items(), strict=True):
        for index, dtype in enumerate(dtypes):
            found: dict[float, list[float]] = {}
            for row in rows:
                if row.result.dtype == dtype and ratio in row.values:
                    height = operators.index(row.result.operator) + 0.25 * (index - (len(dtypes) - 1) / 2)
                    found.setdefault(height, []).append(row.values[ratio])
            means = [statistics.geometric_mean(values) for values in found.values()]
            panel.hlines(list(found), list(map(min, found.values())), list(map(max, found.values())), f"C{index}")
            panel.plot(means, list(found), "o", color=f"C{index}", markersize=4, label=dtype)
        panel.axvline(1, color="gray", linewidth=0.8)
        panel.set_xlim(left=0)
        panel.set_title(title, fontsize=10)
        panel.grid(axis="y", color="0.92")
    panels[0].set_yticks(range(len(operators)), operators)
    panels[0].invert_yaxis()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.suptitle(f"{machine}\nDots are geometric means, and bars span the modes, layouts and axes.", fontsize=9)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "ms_ops"}):
        figure.savefig(path, format="svg", metadata={"Date": None})
