"""Turns the arguments of a launch into what a stand-in gets, and its results back."""

import math
import mmap
from typing import Any

import numpy as np

# The outputs that the running stand-in has shrunk, by id.
_shrunk: dict[int, tuple[int, ...]] = {}
_bfloat16: set[int] = set()  # the ids of its arrays that were widened


def shrink(out: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """For an output whose shape depends on values, as nonzero's does: reports it, and returns the part to write."""
    if math.prod(shape) > out.size:
        raise ValueError(f"an output of shape {out.shape} has no room for {shape}")
    _shrunk[id(out)] = shape
    return out.reshape(-1)[: math.prod(shape)].reshape(shape)


def as_stored(out: np.ndarray) -> np.ndarray:
    """The values that `out` will hold after the stand-in, which differ from its own if it stands for bfloat16."""
    return _widen(_narrow(out.ravel())).reshape(out.shape) if id(out) in _bfloat16 else out


class Arguments:
    """Those of one launch. The tensors lie in `memory`."""

    def __init__(self, memory: mmap.mmap) -> None:
        self._memory = memory
        self._tensors: list[tuple[int, np.ndarray]] = []
        self._widened: list[tuple[np.ndarray, np.ndarray]] = []
        _shrunk.clear()
        _bfloat16.clear()

    def decode(self, kind: str, value: Any) -> Any:
        """`kind` is a letter of _prototype.py, or "A" for the attributes of the older interface."""
        if value is None:
            return None
        if kind == "T":
            return self._tensor(*value)
        if kind == "S":
            dtype, data = value
            if dtype == "bfloat16":
                return _widen(np.frombuffer(bytes(data), np.uint16)).item()
            return np.frombuffer(bytes(data), dtype).item()
        if kind == "Z":  # which comes byte by byte
            return value.encode("latin-1").decode(errors="replace")
        if kind == "A":
            return {name: self.decode(*attribute) for name, attribute in value.items()}
        if member := {"L": "T", "C": "S", "R": "f", "M": "?"}.get(kind):
            return [self.decode(member, each) for each in value]
        return float(value) if kind in "fd" else bool(value) if kind == "?" else value

    def finish(self) -> list[tuple[int, ...]]:
        """Rounds the bfloat16 tensors. Returns the offset and the new shape of each output that has shrunk."""
        for stored, wide in self._widened:
            stored[...] = _narrow(wide)
        return [(offset, *_shrunk[id(array)]) for offset, array in self._tensors if id(array) in _shrunk]

    def _tensor(self, dtype: str, shape: list[int], offset: int) -> np.ndarray:
        array = np.frombuffer(self._memory, np.uint16 if dtype == "bfloat16" else dtype, math.prod(shape), offset)
        if dtype == "bfloat16":
            self._widened.append((array, _widen(array)))
            array = self._widened[-1][1]
        self._tensors.append((offset, array.reshape(shape)))
        if dtype == "bfloat16":
            _bfloat16.add(id(self._tensors[-1][1]))
        return self._tensors[-1][1]


def _widen(bits: np.ndarray) -> np.ndarray:
    return (bits.astype(np.uint32) << 16).view(np.float32)


def _narrow(wide: np.ndarray) -> np.ndarray:
    """To the nearest, ties to even. What was only widened keeps its bits, so an input does not look written."""
    bits = wide.view(np.uint32)
    rounded = (bits + (0x7FFF + (bits >> 16 & 1))) >> 16
    rounded[np.isnan(wide) & (bits & 0xFFFF != 0)] = 0x7FC0
    return rounded
