"""The printed table. Its widths are fixed in advance, so that each row can appear as soon as it is measured."""

from collections.abc import Sequence

from .case import Case
from .measure import Row

OURS, LAUNCH, BARE = "ours", "launch", "bare"
YARDSTICKS = ("copy", "read")
LEGEND = """\
Times are medians, of each contender's fastest formulation; the notes name it.
MB is what the operator must read plus write, and copy moves as much, as an operator under jit.
read only reads that many bytes.
bare is that copy outside MindSpore, in aligned memory and in huge pages where the system grants them.
launch is a jit call on one element, which every time but bare includes; net is ours less launch.
"""


class Table:
    def __init__(self, cases: Sequence[Case], contenders: Sequence[str]) -> None:
        self.contenders = contenders
        # Ours goes over the copy and under the rivals, which is how each target is stated.
        others = [name for name in contenders if name not in (OURS, LAUNCH, BARE)] if OURS in contenders else []
        self.ratios = [(OURS, name) if name in YARDSTICKS else (name, OURS) for name in others]
        if {OURS, LAUNCH, BARE} <= set(contenders):
            self.ratios.append(("net", BARE))
        self.figures = ["MB", *(f"{name} ms" for name in contenders), *("/".join(pair) for pair in self.ratios)]
        self.label_widths = [max(len(case.label) for case in cases), 8]

    def header(self) -> str:
        return LEGEND + "\n" + self._line(["case", "dtype"], self.figures, "notes")

    def line(self, case: Case, dtype: str, row: Row) -> str:
        seconds = {name: timing.seconds for name, timing in row.timings.items()}
        if OURS in seconds and LAUNCH in seconds:
            seconds["net"] = seconds[OURS] - seconds[LAUNCH]
        figures = [f"{case.bytes_moved(dtype) / 1e6:.1f}"]
        for name in self.contenders:
            figures.append(
                f"{seconds[name] * 1e3:.2f}" if name in seconds else "n/a" if name in row.unavailable else "-"
            )
        for over, under in self.ratios:
            figures.append(f"{seconds[over] / seconds[under]:.2f}" if over in seconds and under in seconds else "-")
        notes = [f"{name}: {reason}" for name, reason in row.unavailable.items()]
        notes += [f"{name}: {timing.formulation}" for name, timing in row.timings.items() if name not in (OURS, LAUNCH)]
        notes += [] if row.compared else ["result not compared"]
        return self._line([case.label, dtype], figures, "; ".join(notes))

    def _line(self, labels: Sequence[str], figures: Sequence[str], notes: str) -> str:
        left = (label.ljust(width) for label, width in zip(labels, self.label_widths, strict=True))
        right = (figure.rjust(max(len(title), 7)) for figure, title in zip(figures, self.figures, strict=True))
        return "  ".join((*left, *right, notes))
