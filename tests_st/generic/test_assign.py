"""What a table cannot say of `assign` and `tensor_move`: whose memory is written, when, and with which bits."""

import mindspore as ms
import numpy as np
import pytest
from mindspore import mint, nn

import ms_ops
from ms_ops.ops.copies.cases import DTYPES
from tests_st.harness.arrays import assert_same_bits, cast, to_array, to_parameter, to_tensor
from tests_st.harness.running import context_for
from tests_st.harness.selection import every_mode


class Body(nn.Cell):
    """Runs `function(state, value)`, where `state` is its own Parameter."""

    def __init__(self, function, state):
        super().__init__()
        self.function, self.state = function, to_parameter(state)

    def construct(self, value):
        return self.function(self.state, value)


def run_steps(function, state, values, mode):
    """The outputs of each step, and the state after the last."""
    body = Body(function, state)

    def step(value):
        return body(value)

    run = {"pynative": body, "jit": ms.jit(step), "graph": body}[mode]
    with context_for(mode):
        outputs = [[to_array(output) for output in run(to_tensor(value))] for value in values]
    return outputs, to_array(body.state)


def trace(function, mode, values=(5, 7)):
    """`run_steps` on scalars, from a state of 1."""
    outputs, state = run_steps(function, cast(1, "float32"), [cast(value, "float32") for value in values], mode)
    return np.array(outputs).tolist(), state.tolist()


@every_mode
def test_reads_see_the_writes_before_them_and_no_others(mode):
    def read_write_read(state, value):
        before, snapshot = state * 10, ms_ops.tensor_move(state)
        ms_ops.assign(state, value)
        between, second_snapshot = state * 10, ms_ops.tensor_move(state)
        returned = ms_ops.assign(state, state + value)
        return before, snapshot, between, second_snapshot, returned * 10, state * 10

    assert trace(read_write_read, mode) == ([[10, 1, 50, 5, 100, 100], [100, 10, 70, 7, 140, 140]], 14)


@pytest.mark.cpu_only  # on Ascend, MindSpore cannot compile this branch around its own assign either
@every_mode
def test_only_the_branch_that_is_taken_writes(mode):
    def keep_the_largest(state, value):
        if value > state:
            ms_ops.assign(state, value)
        return (value * 2,)

    assert trace(keep_the_largest, mode, (5, 3)) == ([[10], [6]], 5)


@every_mode
def test_a_write_under_grad_happens_once_and_passes_no_gradient(mode):
    def differentiated(state, value):
        def loss(x):
            return 3 * x + ms_ops.assign(state, state + x)

        return (ms.grad(loss)(value),)

    assert trace(differentiated, mode) == ([[3], [3]], 13)


def any_bits(dtype):
    """Random patterns, then for the floats a signalling NaN with a payload, -0.0 and the least subnormal."""
    held = cast(0, dtype).dtype
    if dtype == "bool":
        return np.arange(67) % 3 == 0
    bits = np.random.default_rng(0).integers(0, 256, 67 * held.itemsize, np.uint8).view(f"u{held.itemsize}")
    if "float" in dtype:
        bits[:3] = cast([np.inf, -0.0, 0], dtype).view(bits.dtype) | np.array([5, 0, 1], bits.dtype)
    return bits.view(held)


@pytest.mark.parametrize("mode", ["pynative", "jit"])
def test_every_bit_of_every_dtype_survives(mode):
    def copy_both_ways(state, value):
        ms_ops.assign(state, value)
        return (ms_ops.tensor_move(value),)

    for dtype in DTYPES:
        value = any_bits(dtype)
        [[moved]], assigned = run_steps(copy_both_ways, np.zeros_like(value), [value], mode)
        assert_same_bits(moved, value, f"tensor_move of {dtype}")
        assert_same_bits(assigned, value, f"assign of {dtype}")


def grid():
    return np.arange(16, dtype=np.float32).reshape(4, 4)


@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.view(2, 8), lambda x: x[:]], ids=["same", "reshaped", "all"])
def test_a_write_to_a_whole_tensor_reaches_its_base_and_its_views(view):
    base = to_tensor(grid())
    ref, row = view(base), base[1]
    assert ms_ops.assign(ref, to_tensor(-grid().reshape(ref.shape))) is ref
    assert_same_bits(to_array(base), -grid())
    assert_same_bits(to_array(row), -grid()[1])


PARTS = {
    "first row": lambda x: x[0],
    "last rows": lambda x: x[2:],
    "column": lambda x: x[:, 2],
    "element": lambda x: x[2, 3],
    "transposed": lambda x: mint.transpose(x, 0, 1),
    "row repeated": lambda x: mint.broadcast_to(x[0], (4, 4)),
}


@pytest.mark.parametrize("view", PARTS.values(), ids=PARTS)
def test_a_write_to_any_other_view_is_refused(view):
    base = to_tensor(grid())
    ref = view(base)
    with pytest.raises(ValueError, match=r"assign.*ref.*view"):
        ms_ops.assign(ref, to_tensor(np.zeros(ref.shape, np.float32)))
    assert_same_bits(to_array(base), grid())


@pytest.mark.parametrize(
    ("view", "answer"),
    [
        (lambda x: x, lambda x: x),
        (lambda x: mint.transpose(x, 0, 1), np.transpose),
        (lambda x: mint.broadcast_to(x[:, 1], x.shape), lambda x: np.broadcast_to(x[:, 1], x.shape)),
    ],
    ids=["itself", "transposed", "column repeated"],
)
def test_an_overlapping_value_is_read_before_it_is_written(view, answer):
    values = np.arange(600**2, dtype=np.float32).reshape(600, 600)  # enough to be shared among threads
    ref = to_tensor(values)
    ms_ops.assign(ref, view(ref))
    assert_same_bits(to_array(ref), answer(values))


@every_mode
def test_a_parameter_takes_its_own_transpose(mode):
    def transpose(state, value):
        ms_ops.assign(state, mint.transpose(state, 0, 1))
        return (value,)

    assert_same_bits(run_steps(transpose, grid(), [grid()], mode)[1], grid().T)


@pytest.mark.parametrize("mode", ["jit", "graph"])
def test_a_graph_refuses_a_write_that_it_would_lose(mode):
    def to_an_input(state, value):
        return (ms_ops.assign(value, state),)

    def to_a_view(state, value):
        return (ms_ops.assign(state[1], value[1]),)

    for function in (to_an_input, to_a_view):
        with pytest.raises(TypeError, match=r"assign.*ref.*Parameter"):
            run_steps(function, grid(), [grid()], mode)


def assert_independent(make_copy):
    """Of a tensor and its copy, either can be overwritten while the other stays as it is."""
    for written in (0, 1):
        source = to_tensor(grid())
        pair = source, make_copy(source)
        ms_ops.assign(pair[written], to_tensor(-grid()))
        assert_same_bits(to_array(pair[written]), -grid())
        assert_same_bits(to_array(pair[1 - written]), grid())


def moved(x):
    return ms_ops.tensor_move(x)


def assigned(x):
    return ms_ops.assign(to_parameter(0 * grid()), x)


@pytest.mark.parametrize("make_copy", [moved, ms.jit(moved), assigned], ids=["eager", "jit", "assign"])
def test_a_copy_shares_no_memory(make_copy):
    assert_independent(make_copy)


def test_two_moves_in_a_graph_are_two_copies():
    @ms.jit
    def twice(x):
        return ms_ops.tensor_move(x), ms_ops.tensor_move(x)

    first, second = twice(to_tensor(grid()))
    ms_ops.assign(first, to_tensor(-grid()))
    assert_same_bits(to_array(second), grid())


def test_control_a_view_is_not_a_copy():
    with pytest.raises(AssertionError, match="bits differ"):
        assert_independent(lambda x: x.view(4, 4))
