"""Hold saved runs against the speed targets, and draw them. `python -m benchmarks` ends with the same report."""

import argparse
import re
import statistics
import sys
from collections.abc import Sequence
from pathlib import Path

from tabulate import tabulate

from .results import DECODE, LARGE, USUAL, Ratios, Run, ratios_of

# The most time over the copy, for the operators that match.
COPY_TARGETS = (
    ("RoPE forward and dx", "rope|rope_grad dx", 1.15),
    ("RoPE backward with dcos and dsin", "rope_grad dx,dcos,dsin", 1.5),
    ("AddN, Assign, TensorMove", "add_n|assign|tensor_move", 1.05),
    ("MoE permute and unpermute", "moe_(un)?permute(_with_ep)?", 1.2),
    ("MoE gradients", "moe_(un)?permute.*_grad", 1.3),
    ("L2Normalize, its gradient, INTrainingReduceV2", "l2_.*|in_training.*", 1.25),
    ("NsaCompress and its gradient", "nsa_.*", 1.5),
    # Arithmetic bounds these, not memory, so the limits only guard against a slowdown. Their target is PyTorch.
    ("SwiGLU, RMSNorm and their gradients", "swiglu.*|rms_norm.*", 3.5),
    ("The router and its gradient", "moe_top_k.*", 8.0),
)
PRODUCTS, LEAST_FOR_PRODUCTS = "grouped_matmul.*", 0.9  # for which a copy is no yardstick
LEAST_OVER_TORCH, LEAST_MEAN_OVER_TORCH, MOST_GROWTH = 1.0, 2.0, 1.2
COLUMNS = (
    (USUAL, "copy", "ours / copy"),
    (USUAL, "read", "ours / read"),
    (USUAL, "torch", "best PyTorch / ours"),
    (USUAL, "builtins", "built-ins / ours"),
    (DECODE, "torch", "best PyTorch / ours, one token"),
    (LARGE, "growth", "time per byte, large / usual"),
)


def pick(rows: Sequence[Ratios], scale: str, ratio: str, operators: str = ".*") -> list[tuple[float, str]]:
    return [
        (row.values[ratio], row.label)
        for row in rows
        if row.result.scale == scale and ratio in row.values and re.fullmatch(operators, row.result.operator)
    ]


def summary(rows: Sequence[Ratios]) -> str:
    lines = [["Measure", "Target", "Rows", "Geometric mean", "Worst", "Worst row", "Verdict"]]

    def add(name: str, found: list[tuple[float, str]], limit: float, at_most: bool, mean_limit: float = 0) -> None:
        target = f"at {'most' if at_most else 'least'} {limit:g}" + (f", mean {mean_limit:g}" if mean_limit else "")
        if not found:
            lines.append([name, target, "0", "-", "-", "-", "not measured"])
            return
        worst, label = max(found) if at_most else min(found)
        mean = statistics.geometric_mean(value for value, _ in found)
        misses = sum(value > limit if at_most else value < limit for value, _ in found)
        faults = [f"{misses} missed"] * bool(misses) + ["mean missed"] * (mean < mean_limit)
        lines.append([name, target, str(len(found)), f"{mean:.2f}", f"{worst:.2f}", label, ", ".join(faults) or "met"])

    for name, operators, limit in COPY_TARGETS:
        add(f"{name} / copy", pick(rows, USUAL, "copy", operators), limit, True)
    others = pick(rows, USUAL, "torch", f"(?!{PRODUCTS}).*")
    add("Best PyTorch / ours", others, LEAST_OVER_TORCH, False, LEAST_MEAN_OVER_TORCH)
    add("Best PyTorch / grouped_matmul", pick(rows, USUAL, "torch", PRODUCTS), LEAST_FOR_PRODUCTS, False)
    add("Best PyTorch / ours, one token", pick(rows, DECODE, "torch"), LEAST_OVER_TORCH, False)
    add("Time per byte, large / usual", pick(rows, LARGE, "growth"), MOST_GROWTH, True)
    return markdown(lines)


def by_operator(rows: Sequence[Ratios]) -> str:
    """Each cell is the range over the operator's variants and dtypes."""
    columns = [column for column in COLUMNS if pick(rows, *column[:2])]
    lines = [["Operator", *(title for _, _, title in columns)]]
    for operator in dict.fromkeys(row.result.operator for row in rows):
        lines.append([operator])
        for scale, ratio, _ in columns:
            values = sorted(value for value, _ in pick(rows, scale, ratio, re.escape(operator)))
            lines[-1].append(" to ".join(dict.fromkeys(f"{value:.2f}" for value in values[:1] + values[-1:])) or "-")
    return markdown(lines)


def markdown(lines: Sequence[Sequence[str]]) -> str:
    return tabulate(lines, headers="firstrow", tablefmt="github", disable_numparse=True)


def chart_path(text: str) -> Path:
    try:
        from . import chart  # noqa: F401
    except ModuleNotFoundError as error:
        raise argparse.ArgumentTypeError(f"{error} (it is in the extra 'bench')") from None
    return Path(text)


def add_output_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--markdown", type=Path, metavar="MD", help="write the summary and a table by operator")
    parser.add_argument("--chart", type=chart_path, metavar="SVG", help="draw the usual sizes' ratios")


def publish(runs: Sequence[Run], arguments: argparse.Namespace) -> None:
    rows = ratios_of(runs)
    machine = "; ".join(dict.fromkeys(run.machine for run in runs))
    print(summary(rows))
    if arguments.markdown:
        arguments.markdown.write_text(f"{machine}\n\n{summary(rows)}\n\n{by_operator(rows)}\n")
    if arguments.chart:
        from .chart import draw

        draw([row for row in rows if row.result.scale == USUAL], machine, arguments.chart)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description=__doc__)
    parser.add_argument("runs", type=Path, nargs="+", metavar="JSON", help="the first to have a ratio supplies it")
    add_output_arguments(parser)
    arguments = parser.parse_args(argv)
    runs = []
    for path in arguments.runs:
        try:
            runs.append(Run.load(path))
        except (OSError, KeyError, TypeError, ValueError) as error:
            sys.exit(f"error: {path} is not a saved run: {error}")
    publish(runs, arguments)


if __name__ == "__main__":
    main()
