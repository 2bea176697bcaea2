"""What grouped_matmul hands to CANN. A stand-in sees no strides, so those are judged from the call log."""

import mindspore as ms
import numpy as np
import pytest
from mindspore import mint

import ms_ops
from ms_ops.ops.grouped_matmul import native
from ms_ops.ops.grouped_matmul.cases import grouped
from tests_st.ascend.grouped_matmul_detours import MANY_GROUPS
from tests_st.ascend_sim.calls import recording
from tests_st.generic.test_grouped_matmul import check_products
from tests_st.harness.running import context_for

FUNCTION, SIZES = "aclnnGroupedMatmulV4", ms.Tensor([2, 0, 3], ms.int32)
# Shapes and strides of the two factors, for x of (7, 4) and a weight of (3, 4, 6). CANN takes the rows in no other way.
Y = ([7, 4], [4, 1], [3, 4, 6], [24, 6, 1])
DX = ([7, 6], [6, 1], [3, 6, 4], [24, 1, 6])
D_WEIGHT = ([4, 7], [1, 4], [7, 6], [6, 1])


def ones(*shape):
    return ms.Tensor(np.ones(shape, np.float32))


def plain(x, weight):
    return ms_ops.grouped_matmul(x, weight, SIZES)


def between_transposes(x, weight):
    return mint.transpose(plain(mint.transpose(x, 0, 1), weight), 0, 1) * 2


class Step(ms.nn.Cell):
    def __init__(self, function):
        super().__init__()
        self.step = ms.value_and_grad(function, (0, 1))

    def construct(self, x, weight):
        return self.step(x, weight)


def launches_of(step, x, mode="pynative"):
    """The factors of each product, and the shapes of all copies."""
    with context_for("pynative" if mode == "pynative" else "graph"):
        if mode == "dynamic":
            step.set_inputs(ms.Tensor(shape=[None, 4], dtype=ms.float32), ones(3, 4, 6))
        with recording() as launches:
            step(x, ones(3, 4, 6))
    factors = [each.arguments["x"] + each.arguments["weight"] for each in launches if each.function == FUNCTION]
    copies = [each for each in launches if each.function in ("aclnnInplaceCopy", "aclnnPermute")]
    return (
        sorted(tuple(factor[key] for factor in pair for key in ("shape", "strides")) for pair in factors),
        [next(iter(each.arguments.values()))["shape"] for each in copies],
    )


@pytest.mark.parametrize("mode", ["pynative", "graph", "dynamic"])
def test_factors_are_transposed_by_strides_and_never_copied(mode):
    assert launches_of(Step(plain), ones(7, 4), mode) == (sorted([Y, DX, D_WEIGHT]), [])


@pytest.mark.parametrize("mode", ["pynative", "graph"])
def test_rows_that_are_views_are_made_dense(mode):
    factors, copies = launches_of(Step(between_transposes), ones(4, 7), mode)
    assert factors == sorted([Y, DX, D_WEIGHT])
    assert copies and all(len(shape) == 2 for shape in copies)


@pytest.mark.parametrize("mode", ["pynative", "graph"])
def test_a_gradient_that_nobody_wants_is_skipped(mode):
    rows, frozen = ones(7, 4), ms.Parameter(ones(3, 4, 6), requires_grad=False)

    def of_x(x, _):
        return plain(x, frozen)

    def of_weight(_, weight):
        return plain(rows, weight)

    assert launches_of(Step(of_x), ones(7, 4), mode)[0] == sorted([Y, DX])
    awaited = [DX] if mode == "graph" else []  # which keeps an optimizer from writing the weight too early
    assert launches_of(Step(of_weight), ones(7, 4), mode)[0] == sorted([Y, D_WEIGHT, *awaited])


def past_the_groups_in_used_memory(multiply):
    x, weight = ones(700, 4), ones(3, 4, 6)
    spoiled = [ones(700, 6) * float("nan") for _ in range(8)]
    ms.runtime.synchronize()
    del spoiled
    return multiply(x, weight, SIZES).asnumpy()[5:]


def test_rows_that_cann_leaves_unwritten_are_cleared():
    assert not past_the_groups_in_used_memory(ms_ops.grouped_matmul).any()


def test_control_cann_leaves_them_unwritten():
    assert past_the_groups_in_used_memory(lambda *tensors: native._multiply(*tensors, native._BY_ROWS)).any()


@pytest.mark.parametrize(
    ("sample", "compiled"),
    [(MANY_GROUPS, True), (grouped([1, 2], 65537, 2, spare=1), True), (grouped([1, 2], 2, 65537), False)],
    ids=repr,
)
def test_all_three_products_beyond_the_limits(sample, compiled):
    check_products(sample, "float32", compiled)
