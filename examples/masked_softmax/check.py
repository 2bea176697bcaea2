"""Checks the operator's values, gradients, modes and splits. From this folder:

python check.py
python -m ms_ops.sim --stand-ins stand_ins.py check.py Ascend
"""

import sys

import mindspore as ms
import numpy as np
from scaled_masked_softmax import masked_softmax

from ms_ops.testing import check_operator


def reference(x: np.ndarray, mask: np.ndarray, scale: float = 1.0) -> np.ndarray:
    scores = np.where(mask, -10000.0, x.astype(np.float64) * scale)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def samples() -> list[dict[str, object]]:
    random = np.random.default_rng(0)
    x = random.standard_normal((2, 4, 6, 8), np.float32)
    causal = np.triu(np.ones((1, 1, 6, 8), bool), 1)
    scattered = random.random(x.shape) < 0.3
    scattered[0, 0, 0] = True  # such a row comes out uniform, and passes no gradient
    return [{"x": x, "mask": causal, "scale": 0.125}, {"x": x, "mask": scattered}]


if __name__ == "__main__":
    ms.set_device(sys.argv[1] if len(sys.argv) > 1 else "CPU")
    check_operator(masked_softmax, samples(), reference=reference)
    print("masked_softmax passed")
