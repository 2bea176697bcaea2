"""What only Ascend shows of the launcher: views, cached executors, and the sizes that a detour is given."""

import dataclasses
import itertools
import weakref

import mindspore as ms
import numpy as np
import pytest
from mindspore import Tensor

import ms_ops
from ms_ops import library
from tests_st.ascend_sim.calls import recording

_NUMBERS = itertools.count()
Box = dataclasses.make_dataclass("Box", ["size"], eq=False)


def on_the_card(*shape):
    return Tensor(np.arange(np.prod(shape), dtype=np.float32).reshape(shape)).to("Ascend")


def copying(**options):
    @library.operator(f"test_launcher::copy_{next(_NUMBERS)}", "x[...] -> y[...]")
    def copy(x: Tensor) -> Tensor:
        return x

    copy.aclnn("aclnnMuls(const aclTensor *x, const aclScalar *factor, aclTensor *y)", {"factor": 1.0}, **options)
    return copy


@pytest.mark.parametrize(
    ("takes_views", "launched"), [(True, ["aclnnMuls"]), (False, ["aclnnInplaceCopy", "aclnnMuls"])]
)
def test_a_view_is_copied_only_for_a_function_that_needs_that(takes_views, launched):
    copy, whole = copying(takes_views=takes_views), on_the_card(6, 4)
    for rows in (slice(0, 3), slice(3, 6), slice(0, 6, 2)):  # of one shape, so that only the view tells them apart
        with recording() as launches:
            result = copy(whole[rows, 1:3]).asnumpy()
        assert [each.function for each in launches] == launched
        np.testing.assert_array_equal(result, whole.asnumpy()[rows, 1:3])


def test_rope_takes_a_slice_of_a_fused_projection_as_it_is():
    fused, table = on_the_card(1, 4, 6, 8), on_the_card(1, 4, 1, 8)
    with recording() as launches:
        rotated = ms_ops.rotary_position_embedding(fused[:, :, 2:4], table, table).asnumpy()
    assert [each.function for each in launches] == ["aclnnRotaryPositionEmbedding"]
    copied = Tensor(fused.asnumpy()[:, :, 2:4].copy())
    np.testing.assert_array_equal(rotated, ms_ops.rotary_position_embedding(copied, table, table).asnumpy())


def test_executors_are_reused_and_the_oldest_are_dropped():
    copy, whole = copying(), on_the_card(1200)

    def is_cached(length):
        with recording() as launches:
            copy(whole[:length]).asnumpy()
        return launches[-1].cached

    assert [is_cached(1), is_cached(1)] == [False, True]
    for length in range(2, 1200):
        copy(whole[:length])
    assert [is_cached(1199), is_cached(1)] == [True, False]


def scaled_by_its_length(hide):
    @library.operator(f"test_launcher::scaled_{next(_NUMBERS)}", "x[length] -> y[length]")
    def scaled(x: Tensor) -> Tensor:
        return x

    def run(x: Tensor, hidden: object) -> Tensor:
        return x * int(hidden.size if isinstance(hidden, Box) else hidden[0])

    fixed = {"hidden": lambda call: hide(call.sizes["length"])}
    scaled.detour("scaled", "it is a test", when=lambda call, target: True, run=run, fixed=fixed)
    return scaled


@pytest.mark.parametrize("hide", [lambda size: (size,), lambda size: [size], Box], ids=["tuple", "list", "object"])
def test_a_detour_gets_the_sizes_of_its_own_call(hide):
    scaled = scaled_by_its_length(hide)
    assert [scaled(ms.ops.ones(length)).asnumpy()[0] for length in (2, 3, 7)] == [2, 3, 7]


def test_plans_that_serve_one_size_each_are_dropped():
    boxes = weakref.WeakSet()
    scaled = scaled_by_its_length(lambda size: boxes.add(box := Box(size)) or box)
    for length in range(1, 300):
        scaled(on_the_card(length))
    assert 0 < len(boxes) < 100
