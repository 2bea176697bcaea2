"""Moves values between NumPy and MindSpore without running an operator, and makes views of them."""

from __future__ import annotations

import numpy as np
from mindspore import Tensor, mint
from mindspore.common.np_dtype import bfloat16
from numpy.typing import ArrayLike


def cast(values: ArrayLike, dtype: str) -> np.ndarray:
    return np.asarray(values, np.float32).astype(bfloat16) if dtype == "bfloat16" else np.asarray(values).astype(dtype)


def dtype_of(array: np.ndarray) -> str:
    return "bfloat16" if array.dtype == bfloat16 else array.dtype.name


def is_float(dtype: str) -> bool:
    return "float" in dtype


def widen(array: np.ndarray) -> np.ndarray:
    """Floats become float64."""
    if dtype_of(array) == "bfloat16":
        array = array.astype(np.float32)
    return array.astype(np.float64) if is_float(dtype_of(array)) else array


def to_tensor(array: np.ndarray) -> Tensor:
    return Tensor(array.copy())


def transposed(array: np.ndarray) -> Tensor:
    return mint.permute(to_tensor(array.T), tuple(reversed(range(array.ndim)))) if array.ndim else to_tensor(array)


def strided(array: np.ndarray) -> Tensor:
    return to_tensor(array.repeat(2, axis=-1))[..., ::2] if array.ndim else to_tensor(array)


def offset(array: np.ndarray) -> Tensor:
    flat = array.ravel()
    return mint.narrow(to_tensor(np.concatenate([flat[-1:], flat])), 0, min(1, flat.size), flat.size).view(array.shape)
