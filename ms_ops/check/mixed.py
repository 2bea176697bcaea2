"""Mixed precision: every operator gives right values inside a model that is cast to another dtype than its tensors'."""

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
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self._function = function

    def construct(self, *inputs: Tensor) -> Any:
        return self._function(*inputs)


def in_a_cast_model(answer: Answer) -> Answer:
    """Float32 tensors in a float16 model, or the other way round. Results are compared in float16."""
    cast, finish = ms.float16 if answer.dtype == np.float32 else ms.float32, answer.finish

    def in_half(result: Any, first_input: Tensor) -> Tensor:
        return finish(result, first_input).astype(ms.float16)

    return replace(
        answer,
        label=f"{answer.label} in a {str(cast).lower()} model",
        ours=_Model(answer.ours).to_float(cast),
        finish=in_half,
        output_dtype=np.float16,
        calls=1,
    )


def answers() -> list[Answer]:
    return [in_a_cast_model(answer) for dtype in (np.float32, np.float16) for answer in small.in_dtype(dtype)]
