"""Swish, x * sigmoid(beta * x), on a C++ kernel of its own. Build that in this folder, and then run this file:

    c++ -std=c++17 -O2 -shared -fPIC -I"$(python -c 'import ms_ops; print(ms_ops.library.include_dir())')" \\
        swish.cc -o libswish.so
"""

from pathlib import Path

import numpy as np
from mindspore import Tensor, ops

from ms_ops import library, testing

_FLOATS = {"x": library.Input(dtypes=library.FLOATS)}


@library.operator("example::swish", "x[...] -> y[...]", split=["..."], inputs=_FLOATS, widen=True)
def swish(x: Tensor, beta: float = 1.0) -> Tensor:
    return x * ops.sigmoid(beta * x)


@library.operator("example::swish_grad", "dy[...], x[...] -> dx[...]", split=["..."], inputs=_FLOATS, widen=True)
def swish_grad(dy: Tensor, x: Tensor, beta: float) -> Tensor:
    gate = ops.sigmoid(beta * x)
    return dy * gate * (1 + beta * x * (1 - gate))


@swish.backward
def _(dy: Tensor, x: Tensor, beta: float) -> Tensor:
    return swish_grad(dy, x, beta)


swish.cpu_kernel(Path(__file__).with_name("libswish.so"), "swish")
swish_grad.cpu_kernel(Path(__file__).with_name("libswish.so"), "swish_grad")

if __name__ == "__main__":
    x = np.linspace(-9, 9, 72).reshape(4, 18)
    samples = [{"x": x.astype(dtype), "beta": 1.5} for dtype in ("float32", "float16")]
    testing.check_operator(swish, samples, reference=lambda x, beta: x / (1 + np.exp(-beta * x)))
    print(library.explain(swish, Tensor(x.astype("float32"))))
