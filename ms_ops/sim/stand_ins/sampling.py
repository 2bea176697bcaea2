"""Random functions. A seed and an offset fix the numbers, but they are NumPy's and not those that a card draws."""

import functools
import math
from typing import Any

import numpy as np

from .._arguments import as_stored
from .._stand_in import older_stand_in, stand_in
from ._formula import Array, formula, wide

_STATE = "int64_t seed, int64_t offset"


def _generator(seed: int, offset: int) -> np.random.Generator:
    return np.random.default_rng(np.array([seed % 2**64, offset % 2**64], np.uint64).view(np.uint32))


@stand_in("aclnnInplaceUniform(aclTensor *selfRef, double from, double to, uint64_t seed, uint64_t offset)")
def uniform(x: Array, low: float, high: float, seed: int, offset: int) -> None:
    _fill_uniform(x, low, high, _generator(seed, offset))


def _fill_uniform(x: Array, low: float, high: float, generator: np.random.Generator) -> None:
    drawn = generator.uniform(low, high, x.shape)
    x[...] = drawn if x.dtype.kind == "f" else np.floor(drawn)
    x[as_stored(x) >= high] = low  # rounding can reach the end that is left out


@stand_in(f"aclnnInplaceRandom(aclTensor *selfRef, int64_t from, int64_t to, {_STATE})")
def integers(x: Array, low: int, high: int, seed: int, offset: int) -> None:
    x[...] = _generator(seed, offset).integers(low, high, x.shape)


@stand_in(f"aclnnNormalFloatFloat(float mean, float std, {_STATE}, aclTensor *out)")
@stand_in(f"aclnnNormalFloatTensor(float mean, const aclTensor *std, {_STATE}, aclTensor *out)")
@stand_in(f"aclnnNormalTensorFloat(const aclTensor *mean, float std, {_STATE}, aclTensor *out)")
@stand_in(f"aclnnNormalTensorTensor(const aclTensor *mean, const aclTensor *std, {_STATE}, aclTensor *out)")
def normal(mean: Array | float, deviation: Array | float, seed: int, offset: int, out: Array) -> None:
    out[...] = _generator(seed, offset).normal(wide(mean), wide(deviation), out.shape)


@stand_in(f"aclnnInplaceNormal(aclTensor *selfRef, float mean, float std, {_STATE})")
def normal_in_place(x: Array, mean: float, deviation: float, seed: int, offset: int) -> None:
    normal(mean, deviation, seed, offset, x)


@stand_in(f"aclnnInplaceBernoulli(aclTensor *selfRef, const aclScalar *prob, {_STATE})")
@stand_in(f"aclnnInplaceBernoulliTensor(aclTensor *selfRef, const aclTensor *prob, {_STATE})")
def bernoulli(x: Array, probability: Array | float, seed: int, offset: int) -> None:
    x[...] = _generator(seed, offset).binomial(1, wide(probability), x.shape)


@formula(f"aclnnRandperm(int64_t n, {_STATE}, aclTensor *out)")
def permutation(count: int, seed: int, offset: int) -> Array:
    return _generator(seed, offset).permutation(count)


@formula(f"aclnnMultinomial(const aclTensor *self, int64_t numsamples, bool replacement, {_STATE}, aclTensor *out)")
def multinomial(weights: Array, count: int, replace: bool, seed: int, offset: int) -> Array:
    generator = _generator(seed, offset)
    return np.array([generator.choice(len(row), count, replace, row / row.sum()) for row in np.atleast_2d(weights)])


@stand_in(
    f"aclnnDropoutGenMaskV2(const aclIntArray *shape, double prob, {_STATE}, aclDataType probDataType, aclTensor *out)"
)
def dropout_mask(shape: list[int], probability: float, seed: int, offset: int, dtype: int, out: Array) -> None:
    _fill_mask(out, shape, probability, _generator(seed, offset))


def _fill_mask(out: Array, shape: list[int], probability: float, generator: np.random.Generator) -> None:
    """One bit for each element, lowest first, that is set if the element is kept."""
    if out.size * 8 < math.prod(shape):
        raise ValueError(f"{out.size} bytes cannot hold a mask of shape {shape}")
    kept = generator.random(out.size * 8) >= probability
    out[...] = np.packbits(kept, bitorder="little").reshape(out.shape)


@formula("aclnnDropoutDoMask(const aclTensor *self, const aclTensor *mask, double prob, aclTensor *out)")
def dropout(x: Array, mask: Array, probability: float) -> Array:
    kept = np.unpackbits(mask.astype(np.uint8), bitorder="little")[: x.size].reshape(x.shape)
    return np.where(kept & (probability < 1), x / (1 - probability), 0)


@functools.cache
def _stream(seed: int, seed2: int) -> np.random.Generator:
    """The older interface has no offset, so each call goes on where the last one stopped. Two zeros mean no seed."""
    return _generator(seed, seed2) if seed or seed2 else np.random.default_rng()


@older_stand_in("RandomUniform")
def older_uniform(inputs: list[Array], outputs: list[Array], attributes: dict[str, Any]) -> None:
    _fill_uniform(outputs[0], 0, 1, _stream(attributes["seed"], attributes["seed2"]))


@older_stand_in("RandomStandardNormal")
def older_normal(inputs: list[Array], outputs: list[Array], attributes: dict[str, Any]) -> None:
    outputs[0][...] = _stream(attributes["seed"], attributes["seed2"]).standard_normal(outputs[0].shape)


@older_stand_in("DropOutGenMask")
def older_dropout_mask(inputs: list[Array], outputs: list[Array], attributes: dict[str, Any]) -> None:
    shape, keep = inputs
    _fill_mask(outputs[0], shape.tolist(), 1 - keep.item(), _stream(attributes["seed"], attributes["seed2"]))
