"""The gradients of grouped_matmul at sizes that are too large for finite differences, and what must not mix."""

import mindspore as ms
import numpy as np
import pytest

import ms_ops
from ms_ops.ops.grouped_matmul import grouped_matmul_input_grad, grouped_matmul_weight_grad
from ms_ops.ops.grouped_matmul.cases import grouped, reference
from ms_ops.testing.cases import Random
from tests_st.harness.arrays import assert_close, to_array, to_tensor, widen


def products(x, weight, group_sizes, dy):
    return (
        ms_ops.grouped_matmul(x, weight, group_sizes),
        grouped_matmul_input_grad(dy, weight, group_sizes),
        grouped_matmul_weight_grad(x, dy, group_sizes),
    )


def with_dy(sample, dtype):
    return sample.but(dy=Random(sample.arguments["x"].shape[0], sample.arguments["weight"].shape[2])).filled(dtype)


def check_products(sample, dtype, compiled=False):
    arrays = with_dy(sample, dtype)
    results = (ms.jit(products) if compiled else products)(*map(to_tensor, arrays.values()))
    x, weight, dy, sizes = *(widen(arrays[name]) for name in ("x", "weight", "dy")), arrays["group_sizes"]
    runs = [slice(end - size, end) for size, end in zip(sizes, np.cumsum(sizes), strict=True)]
    d_weight = np.stack([x[run].T @ dy[run] for run in runs])
    expected = reference(x, weight, sizes), reference(dy, weight.swapaxes(1, 2), sizes), d_weight
    for result, wanted in zip(results, expected, strict=True):
        assert_close(to_array(result), wanted, dtype)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_sizes_that_cross_every_block(dtype):
    check_products(grouped([1, 533, 0, 2, 3, 4, 5, 49], 541, 531, spare=7), dtype)


@pytest.mark.cpu_only
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_weight_gradient_that_is_streamed(dtype):
    check_products(grouped([2, 0, 7, 1] * 2, 1031, 1027), dtype)


def test_nan_past_the_groups_or_in_an_unused_matrix_reaches_nothing():
    arrays = with_dy(grouped([2, 0, 3], 5, 7, spare=2), "float32")
    clean = products(*map(to_tensor, arrays.values()))
    arrays["x"][5:] = arrays["dy"][5:] = arrays["weight"][1] = np.nan
    for result, wanted in zip(products(*map(to_tensor, arrays.values())), clean, strict=True):
        assert np.array_equal(to_array(result), to_array(wanted))


@pytest.mark.cpu_only
def test_a_rows_result_does_not_depend_on_the_rows_beside_it():
    x, weight, sizes = map(to_tensor, grouped([77], 600, 40).filled("float32").values())
    alone = ms_ops.grouped_matmul(x[70:71], weight, ms.Tensor([1]))
    assert np.array_equal(to_array(alone), to_array(ms_ops.grouped_matmul(x, weight, sizes))[70:71])
