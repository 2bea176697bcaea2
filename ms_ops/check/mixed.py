"""Mixed precision: a model that is cast to one dtype must not change tensors of another that it gives our functions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor

from . import answers as small
from .trial import Answer


class _Model(ms.nn.Cell):
    """MindSpore casts a cast Cell's own arguments, so this one casts them back."""

    def __init__(self, function: Callable[..., Any], given: Any) -> None:
        super().__init__()
        self._function, self._given = function, given

    def construct(self, *inputs: Tensor) -> Any:
        return self._function(*[each.astype(self._given) for each in inputs])


def in_a_cast_model(answer: Answer) -> Answer:
    """Float32 tensors in a float16 model, or the other way round."""
    given, cast = (ms.float32, ms.float16) if answer.dtype == np.float32 else (ms.float16, ms.float32)
    label = f"{answer.label} in a {str(cast).lower()} model"
    return replace(answer, label=label, ours=_Model(answer.ours, given).to_float(cast), through_half=True, calls=1)


def answers() -> list[Answer]:
    return [in_a_cast_model(answer) for dtype in (np.float32, np.float16) for answer in small.in_dtype(dtype)]
