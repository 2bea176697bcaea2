"""The benchmark's settings. configs/bench.yaml explains each key."""

import importlib
import pkgutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from . import cases
from .case import ITEM_BYTES, Case


@dataclass(frozen=True)
class Config:
    dtypes: list[str]
    rounds: int
    slow_seconds: float
    sizes: dict[str, list[dict[str, Any]]]

    def __post_init__(self) -> None:
        if not isinstance(self.dtypes, list) or not self.dtypes or not set(self.dtypes) <= set(ITEM_BYTES):
            raise ValueError(f"dtypes must list some of {', '.join(ITEM_BYTES)}, got {self.dtypes!r}")
        _check_count("rounds", self.rounds)
        if type(self.slow_seconds) not in (int, float):
            raise ValueError(f"slow_seconds must be a number, got {self.slow_seconds!r}")
        if not isinstance(self.sizes, dict):
            raise ValueError(f"sizes must map families to lists of sizes, got {self.sizes!r}")

    def cases(self) -> list[Case]:
        families = [module.name for module in pkgutil.iter_modules(cases.__path__)]
        found: list[Case] = []
        for family, sizes in self.sizes.items():
            if family not in families:
                raise ValueError(f"unknown family {family!r}; the families are {', '.join(families)}")
            if not isinstance(sizes, list) or not all(isinstance(size, dict) for size in sizes):
                raise ValueError(f"sizes.{family} must be a list of mappings, got {sizes!r}")
            make_cases = importlib.import_module(f"{cases.__name__}.{family}").cases
            for size in sizes:
                for key, value in size.items():
                    if make_cases.__annotations__.get(key) is int:
                        _check_count(f"sizes.{family}.{key}", value)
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
