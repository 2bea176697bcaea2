"""A run's timings as they are saved, and the ratios that follow from them."""

import dataclasses
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

USUAL, DECODE, LARGE = "usual", "decode", "large"
RIVALS = {"torch": ("torch", "torch.compile"), "builtins": ("builtins", "builtins-fp32")}


@dataclass(frozen=True)
class Result:
    operator: str
    variant: str
    size: str
    scale: str
    dtype: str
    bytes_moved: int
    seconds: dict[str, float]


@dataclass(frozen=True)
class Run:
    machine: str
    results: list[Result]

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(dataclasses.asdict(self)) + "\n")

    @classmethod
    def load(cls, path: Path) -> "Run":
        saved = json.loads(path.read_bytes())
        return cls(saved["machine"], [Result(**result) for result in saved["results"]])


@dataclass(frozen=True)
class Ratios:
    """One row's ratios: ours over "copy" and "read", the RIVALS over ours, and "growth" in the time per byte."""

    result: Result
    values: dict[str, float] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return " ".join(filter(None, (self.result.operator, self.result.variant, self.result.dtype)))


def ratios_of(runs: Sequence[Run]) -> list[Ratios]:
    """Each ratio is of two times from one run: the first run that has both."""
    rows: dict[tuple[str, ...], Ratios] = {}
    for run in runs:
        results = [result for result in run.results if "ours" in result.seconds]
        usual = {(item.operator, item.variant, item.dtype): item for item in results if item.scale == USUAL}
        for result in results:
            kind, seconds = (result.operator, result.variant, result.dtype), result.seconds
            values = rows.setdefault((*kind, result.scale, result.size), Ratios(result)).values
            for yardstick in seconds.keys() & {"copy", "read"}:
                values.setdefault(yardstick, seconds["ours"] / seconds[yardstick])
            for rival, names in RIVALS.items():
                times = [seconds[name] for name in names if name in seconds]
                # PyTorch's best is known only if both of its modes ran.
                if len(times) >= (len(names) if rival == "torch" else 1):
                    values.setdefault(rival, min(times) / seconds["ours"])
            if result.scale == LARGE and kind in usual:
                values.setdefault("growth", _seconds_per_byte(result) / _seconds_per_byte(usual[kind]))
    return list(rows.values())


def _seconds_per_byte(result: Result) -> float:
    return result.seconds["ours"] / result.bytes_moved
