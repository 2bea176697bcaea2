"""The layer's sizes and its seeded inputs, which every contender's process makes for itself."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

_PERIOD = 1_000_003  # A prime, so that the repeats fall on no axis.


class Size(NamedTuple):
    tokens: int
    hidden: int
    experts: int
    top_k: int
    width: int
    repeats: int  # timed steps


SIZES = {
    "tiny": Size(1024, 64, 8, 2, 128, repeats=21),
    "small": Size(1024, 1024, 32, 4, 384, repeats=7),
    "qwen3": Size(4096, 2048, 128, 8, 768, repeats=1),  # the widths of Qwen3-30B-A3B
}
ROUTINGS = ("even", "skewed")


class Inputs(NamedTuple):
    x: np.ndarray
    router: np.ndarray
    gate_up: np.ndarray
    down: np.ndarray
    dy: np.ndarray


class Layer(NamedTuple):
    """`step` gives the output and the gradients of x, router, gate_up and down. `read` turns one into an array."""

    step: Callable[[], Sequence[object]]
    read: Callable[..., np.ndarray]


def inputs(size: Size, routing: str) -> Inputs:
    """The logits are exact in float32 and never tie, so that every contender chooses the same experts.

    The first feature is 1, and so the router's first row is a bias. Skewed, it makes the nth expert's score 1/n.
    """
    rng = np.random.default_rng(0)

    def uniform(*shape: int, scale: float = 1) -> np.ndarray:
        return np.resize((rng.random(_PERIOD, np.float32) * 2 - 1) * np.float32(scale), shape)

    x = rng.integers(-8, 9, (size.tokens, size.hidden)) / 8
    router = np.round(rng.standard_normal((size.hidden, size.experts)) * 1.6 * size.hidden**-0.5 * 256) / 256
    bias = -np.log(rng.permutation(size.experts) + 1) * (routing == "skewed")
    x[:, 0], router[0] = 1, np.round(bias * 256) / 256 + np.arange(size.experts) * 2.0**-18
    return Inputs(
        x.astype(np.float32),
        router.astype(np.float32),
        uniform(size.experts, size.hidden, 2 * size.width, scale=3 * size.hidden**-0.5),
        uniform(size.experts, size.width, size.hidden, scale=3 * size.width**-0.5),
        uniform(size.tokens, size.hidden),
    )
