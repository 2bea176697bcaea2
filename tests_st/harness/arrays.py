"""Moving values between NumPy and MindSpore without a built-in operator, and comparing them."""

import itertools

import mindspore as ms
import numpy as np

from ms_ops.testing._arrays import cast as cast
from ms_ops.testing._arrays import dtype_of, is_float, to_tensor, widen
from ms_ops.testing.cases import draw as draw

FLOATS = ("float32", "float16", "bfloat16")
_ROUNDING_ERROR = {"float64": 2.0**-53, "float32": 2.0**-24, "float16": 2.0**-11, "bfloat16": 2.0**-8}
_FP32_SUM_ERROR = 4e-6  # of the largest result
_PARAMETER_NUMBERS = itertools.count()


def to_parameter(array):
    return ms.Parameter(to_tensor(array), name=f"parameter_{next(_PARAMETER_NUMBERS)}")


def to_array(tensor):
    return None if tensor is None else tensor.asnumpy().copy()


def assert_close(actual, expected, dtype, *, rounded_once=True, precision=None, label=""):
    """Checks dtype, shape and values. `expected` is exact, or None for an output that must be absent.

    `precision` is the narrowest dtype that the values have passed through, if that is not their own.
    """
    if expected is None:
        assert actual is None, f"{label}: expected None"
        return
    assert actual is not None, f"{label}: got None"
    assert (dtype_of(actual), actual.shape) == (dtype, expected.shape), f"{label}: {actual.dtype}{actual.shape}"
    if not is_float(dtype):
        np.testing.assert_array_equal(actual, expected, err_msg=label)
        return
    relative = _ROUNDING_ERROR[precision or dtype]
    absolute = _FP32_SUM_ERROR * np.abs(expected[np.isfinite(expected)]).max(initial=1.0)
    # A detour or a chain of operators may round between its steps. Those roundings are of the element itself or, where
    # terms cancel, of terms about as large as the inputs, which is 1.
    if not rounded_once or ms.get_context("device_target") != "CPU":
        relative, absolute = 5 * relative, absolute + 4 * relative
    actual = widen(actual)
    if not (np.abs(actual - expected) < relative * np.abs(expected) + absolute).all():
        np.testing.assert_allclose(actual, expected, relative, absolute, err_msg=label)


def assert_same_bits(actual, expected, label=""):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), label
    same = actual.tobytes() == expected.tobytes()
    assert same, f"{label}: the bits differ"
