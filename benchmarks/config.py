"""The benchmark's settings. configs/bench.yaml explains each key."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from ms_ops.testing.cases import families

from .case import ITEM_BYTES, Case


@dataclass(frozen=True)
class Config:
    dtypes: list[str]
    rounds: int
    slow_seconds: float
    alone_above_mb: int
    sizes: dict[str, dict[str, list[dict[str, Any]]]]

    def __post_init__(self) -> None:
        if not isinstance(self.dtypes, list) or not self.dtypes or not set(self.dtypes) <= set(ITEM_BYTES):
            raise ValueError(f"dtypes must list some of {', '.join(ITEM_BYTES)}, got {self.dtypes!r}")
        _check_count("rounds", self.rounds)
        _check_count("alone_above_mb", self.alone_above_mb)
        if type(self.slow_seconds) not in (int, float):
            raise ValueError(f"slow_seconds must be a number, got {self.slow_seconds!r}")
        if not isinstance(self.sizes, dict) or not all(isinstance(scale, dict) for scale in self.sizes.values()):
            raise ValueError(f"sizes must map each scale to families and their sizes, got {self.sizes!r}")

    def cases(self, scale: str) -> list[Case]:
        if scale not in self.sizes:
            raise ValueError(f"sizes has no {scale!r}; it has {', '.join(map(str, self.sizes))}")
        modules = families()
        found: list[Case] = []
        for family, sizes in self.sizes[scale].items():
            if family not in modules:
                raise ValueError(f"unknown family {family!r}; the families are {', '.join(modules)}")
            if not isinstance(sizes, list) or not all(isinstance(size, dict) for size in sizes):
                raise ValueError(f"sizes.{scale}.{family} must be a list of mappings, got {sizes!r}")
            make_cases = modules[family].benchmarks
            for size in sizes:
                for key, value in size.items():
                    if make_cases.__annotations__.get(key) is int:
                        _check_count(f"sizes.{scale}.{family}.{key}", value)
                found.extend(make_cases(**size))
        return found


def load_config(path: Path) -> Config:
    settings = yaml.safe_load(path.read_bytes())
    if not isinstance(settings, dict):
        raise ValueError(f"the file must hold the keys {', '.join(Config.__annotations__)}")
    return Config(**settings)


def _check_count(name: str, value: object) -> None:
    if type(value) is not int or value < 1:
        raise ValueError(f"{name} must be a positive whole number, got {value!r}")
