"""What a training run may vary. configs/train_moe.yaml explains each key."""

import math
from pathlib import Path

from .settings import InputError, Settings, between, load_settings, validated


class ModelConfig(Settings, frozen=True):
    layers: int = between(1, 128)
    hidden: int = between(2, 16384)
    heads: int = between(1, 256)
    context: int = between(1, 8192)
    experts: int = between(1, 256)
    top_k: int = between(1, 256)
    expert_hidden: int = between(1, 65536)
    capacity_factor: float | None = between(0.1, 256, default=None)
    balance_weight: float = between(0, 1)

    def model_post_init(self, context: object) -> None:
        if self.hidden % (2 * self.heads):
            raise InputError(
                f"model.hidden ({self.hidden}) must be a multiple of twice model.heads ({self.heads}), "
                "because RoPE rotates pairs of channels"
            )
        if self.top_k > self.experts:
            raise InputError(f"model.top_k ({self.top_k}) must not exceed model.experts ({self.experts})")

    def capacity(self, tokens: int) -> int | None:
        """Rows per expert: a multiple of top_k, so that whole filler tokens can occupy them."""
        if self.capacity_factor is None:
            return None
        return self.top_k * math.ceil(self.capacity_factor * tokens / self.experts)


class TrainingConfig(Settings, frozen=True):
    seed: int = between(0, 2**32 - 1)
    steps: int = between(1, 10_000_000)
    batch: int = between(1, 4096)
    learning_rate: float = between(1e-8, 1)
    warmup_steps: int = between(0, 10_000_000)
    report_every: int = between(1, 10_000_000)
    held_out_fraction: float = between(0.001, 0.5)
    held_out_batches: int = between(1, 10_000)


class SampleConfig(Settings, frozen=True):
    prompt: str
    length: int = between(0, 100_000)
    temperature: float = between(0.01, 10)

    def model_post_init(self, context: object) -> None:
        if not self.prompt.encode():
            raise InputError("sample.prompt must not be empty")


class ParallelConfig(Settings, frozen=True):
    data: int = between(1, 4096)
    tensor: int = between(1, 256)
    expert: int = between(1, 256)

    @property
    def cards(self) -> int:
        return self.data * self.tensor * self.expert


class Config(Settings, frozen=True):
    model: ModelConfig
    training: TrainingConfig
    sample: SampleConfig
    parallel: ParallelConfig

    @property
    def expert_parts(self) -> int:
        """The cards that share out the experts each bring sequences of their own, so the batch has to divide."""
        return 1 if self.training.batch % (self.parallel.data * self.parallel.expert) else self.parallel.expert

    def model_post_init(self, context: object) -> None:
        for name, size, split in (
            ("training.batch", self.training.batch, "data"),
            ("model.heads", self.model.heads, "tensor"),
            ("model.expert_hidden", self.model.expert_hidden, "tensor"),
            ("model.experts", self.model.experts, "expert"),
        ):
            parts = getattr(self.parallel, split)
            if size % parts:
                raise InputError(f"{name} ({size}) must be a multiple of parallel.{split} ({parts})")


def load_config(path: Path, steps: int | None = None) -> Config:
    """Read a config file; `steps` replaces its training.steps."""
    config = load_settings(Config, path)
    if steps is None:
        return config
    training = validated(TrainingConfig, config.training.model_dump() | {"steps": steps}, "--")
    return config.model_copy(update={"training": training})
