"""The benchmark's settings. configs/bench.yaml explains each key."""

from pathlib import Path

import pydantic
import yaml

from ms_ops.testing.cases import families

from .case import ITEM_BYTES, Case


class Config(pydantic.BaseModel, frozen=True, strict=True, extra="forbid"):
    dtypes: list[str]
    rounds: pydantic.PositiveInt
    slow_seconds: float
    alone_above_mb: pydantic.PositiveInt
    sizes: dict[str, dict[str, list[dict[str, object]]]]

    def model_post_init(self, context: object) -> None:
        if not self.dtypes or not set(self.dtypes) <= set(ITEM_BYTES):
            raise ValueError(f"dtypes must list some of {', '.join(ITEM_BYTES)}, got {self.dtypes!r}")

    def cases(self, scale: str) -> list[Case]:
        if scale not in self.sizes:
            raise ValueError(f"sizes has no {scale!r}; it has {', '.join(map(str, self.sizes))}")
        modules = families()
        found: list[Case] = []
        for family, sizes in self.sizes[scale].items():
            if family not in modules:
                raise ValueError(f"unknown family {family!r}; the families are {', '.join(modules)}")
            make_cases = modules[family].benchmarks
            for size in sizes:
                for key, value in size.items():
                    if make_cases.__annotations__.get(key) is int and (type(value) is not int or value < 1):
                        raise ValueError(f"sizes.{scale}.{family}.{key} must be a positive whole number, got {value!r}")
                found.extend(make_cases(**size))
        return found


def load_config(path: Path) -> Config:
    try:
        return Config.model_validate(yaml.safe_load(path.read_bytes()))
    except pydantic.ValidationError as error:
        faults = ((".".join(map(str, each["loc"])), each["msg"]) for each in error.errors())
        raise ValueError("; ".join(f"{key!r}: {words}" if key else words for key, words in faults)) from None
