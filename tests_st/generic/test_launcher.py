"""The launcher replays one plan for many sizes. It must decide as Python would, and record only what is needed."""

import functools
import itertools
import math
import threading

import mindspore as ms
import numpy as np
import pytest
from mindspore import Tensor, mint
from mindspore.graph.api import _pynative_executor

import ms_ops
from ms_ops import library
from ms_ops._core.tracing import TracedInt
from ms_ops._runtime import launcher
from tests_st.cases import OPERATORS
from tests_st.features.subjects import subjects
from tests_st.harness.jobs import calls
from tests_st.harness.running import check

_NUMBERS = itertools.count()


def ones(*shape):
    return Tensor(np.ones(shape, np.float32))


def checked_by(check):
    @library.operator(f"test_launcher::checked_{next(_NUMBERS)}", "x[rows width] -> y[rows width]", check=check)
    def checked(x: Tensor) -> Tensor:
        return mint.neg(x)

    return checked


def refusing(is_bad):
    return checked_by(lambda call: is_bad(call.sizes["rows"], call.sizes["width"]) and call.refuse("bad sizes"))


def is_refused(operator, *shape):
    try:
        operator(ones(*shape))
    except ValueError as error:
        assert "bad sizes" in str(error)
        return True
    return False


CONDITIONS = {
    "a remainder": lambda rows, width: (rows - 4) % -3 == width - 3,
    "a quotient": lambda rows, width: (3 - rows) // (width + 1) < -1,
    "a rounded-up quotient": lambda rows, width: -(-rows // 3) != width,
    "a product": lambda rows, width: math.prod((rows, width)) > 8,
    "past 64 bits": lambda rows, width: rows * 2**61 >= 2**63,
    "min and abs": lambda rows, width: min(abs(rows - 3), width) == 1,
    "truth": lambda rows, width: not rows % 2 and bool(width - 1),
    "isinstance": lambda rows, width: isinstance(rows, int) and rows == 3,
    "a set": lambda rows, width: rows in {2, 5},
    "a long range": lambda rows, width: rows not in range(3, 2**40),
    "an index": lambda rows, width: "abcabcabc"[rows] == "b",
    "a cache": functools.cache(lambda rows, width: rows + width == 5),
    "a float": lambda rows, width: rows / 2 > 1.7 or width >= 2.5,
    "infinity": lambda rows, width: rows < math.inf and width == 2,
    "a square root": lambda rows, width: math.isqrt(rows) ** 2 == rows,
    "bits": lambda rows, width: rows & (rows - 1) != 0,
    "NumPy": lambda rows, width: np.prod([rows, width]) % 3 == 0 or np.int64(5) == rows,
    "text": lambda rows, width: f"{rows:02d}".endswith("4"),
}


@pytest.mark.parametrize("condition", CONDITIONS)
def test_a_check_gives_pythons_verdict_on_every_size(condition):
    is_bad, shapes = CONDITIONS[condition], list(itertools.product(range(1, 8), range(1, 4)))
    operator, expected = refusing(is_bad), [bool(is_bad(*shape)) for shape in shapes]
    assert len(set(expected)) == 2
    for _ in range(2):
        assert [is_refused(operator, *shape) for shape in shapes] == expected


def test_control_a_plan_without_its_comparisons_lets_a_bad_size_through(monkeypatch):
    monkeypatch.setattr(TracedInt, "__eq__", lambda self, other: self.value == other)
    operator = refusing(lambda rows, width: rows == 3)
    with launcher.choosing(launcher.LAUNCHER):
        assert not is_refused(operator, 2, 2) and not is_refused(operator, 3, 2)


def test_one_plan_serves_every_size():
    seen = []
    operator = checked_by(lambda call: seen.append(call.sizes["rows"] % 2 == 0))
    with launcher.choosing(launcher.LAUNCHER):
        for rows in range(2, 200, 2):
            assert operator(ones(rows, 3)).shape == (rows, 3)
    assert len(seen) == 2  # on the real sizes, and on traced ones


def test_settings_that_python_takes_for_equal_have_plans_of_their_own():
    @library.operator("test_launcher::typed", "x[n] -> y[n]")
    def typed(x: Tensor, value: bool | int | float | str | None) -> Tensor:
        seen.append(repr(value))
        return x

    seen, values = [], [1, True, 1.0, 0, False, 0.0, -0.0, None, "1", "é", "e", ""]
    for value in values * 2:
        typed(ones(1), value)
    assert seen == list(map(repr, values)) * 2


@pytest.mark.parametrize(
    "window", [tuple, list, lambda pair: tuple(np.array(pair)), lambda pair: [np.int32(pair[0]), pair[1]]]
)
def test_a_window_may_move_in_any_type(window):
    tokens, experts = Tensor(np.arange(6, dtype=np.float32).reshape(6, 1)), Tensor(np.arange(6, dtype=np.int32))
    for start, end in itertools.combinations(range(7), 2):
        rows = ms_ops.moe_token_permute_with_ep(tokens, experts, row_range=window((start, end)))[0]
        assert rows.asnumpy().ravel().tolist() == list(range(start, end))
    with pytest.raises(ValueError, match="must end at or before 6"):
        ms_ops.moe_token_permute_with_ep(tokens, experts, row_range=window((1, 7)))


def rotated_and_then_overwritten(x, cos):
    x = x * 1
    y = ms_ops.rotary_position_embedding(x, cos, cos)
    x.copy_(x + 1)
    return y


def test_x_is_saved_only_for_the_gradient_of_the_tables():
    x, constant = ones(1, 1, 2), ones(1, 1, 2)
    assert ms.grad(lambda x: rotated_and_then_overwritten(x, constant))(x).asnumpy().tolist() == [[[2, 0]]]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        ms.grad(rotated_and_then_overwritten, (0, 1))(x, ones(1, 1, 2))


def combined_and_then_overwritten(tokens, probs):
    dispatcher = ms_ops.nn.MoeDispatcher(2)
    rows, _, routed = dispatcher.dispatch(tokens, Tensor([[0, 1], [1, -1]], ms.int32))
    rows = rows * 1
    combined = dispatcher.combine(rows, routed, probs)
    rows.copy_(rows + 1)
    return combined


def test_rows_are_saved_only_if_they_are_combined_with_probs():
    assert ms.grad(combined_and_then_overwritten)(ones(2, 1), None).asnumpy().tolist() == [[2], [1]]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        ms.grad(combined_and_then_overwritten, (0, 1))(ones(2, 1), ones(2, 2))


def test_a_result_of_constants_needs_no_gradient():
    def loss(x):
        wanted.extend(library.needs_gradient(ms_ops.tensor_move(each)) for each in (ones(2), x))
        return x * 2

    wanted = []
    ms.grad(loss)(ones(2))
    assert wanted == [False, True]


def with_gradient(gradient):
    @library.operator(f"test_launcher::odd_{next(_NUMBERS)}", "x[...] -> y[...]")
    def odd(x: Tensor) -> Tensor:
        return mint.neg(x)

    @odd.backward
    def _(dy):
        return gradient(dy)

    return lambda x: ms.grad(odd)(x).asnumpy()


def test_a_gradient_has_the_dtype_of_its_input():
    assert with_gradient(lambda dy: dy.astype(ms.float16))(ones(2)).dtype == np.float32


@pytest.mark.parametrize(
    ("gradient", "message"),
    [
        (lambda dy: 1.0, "for x a Tensor or None, got float"),
        (lambda dy: ones(3, 2), r"shape \(2,\), got \(3, 2\)"),
        (lambda dy: {}["its own error"], "its own error"),
    ],
)
def test_a_bad_backward_function_raises(gradient, message):
    with pytest.raises((TypeError, ValueError, RuntimeError, KeyError), match=message):
        with_gradient(gradient)(ones(2))
    assert with_gradient(mint.neg)(ones(2)).tolist() == [-1, -1]


@pytest.mark.parametrize(
    "double",
    [
        lambda x: ms_ops.add_n([x, x]),
        lambda x: ms_ops.add_n([mint.neg(mint.neg(x)), x]),
        lambda x: ms_ops.moe_token_unpermute(x, Tensor([0], ms.int32), Tensor([[2.0]])),
    ],
    ids=["alone", "after native operators", "a kernel that is waited for"],
)
def test_two_threads_get_their_own_results(double):
    def work(value):
        for _ in range(300):
            seen[value].add(double(Tensor(np.full((1, 8), value, np.float32))).asnumpy().mean())

    seen = {1: set(), 100: set()}
    double(ones(1, 8)).asnumpy()
    threads = [threading.Thread(target=work, args=(value,), daemon=True) for value in seen]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(120)
    assert not any(thread.is_alive() for thread in threads) and seen == {1: {2}, 100: {200}}


@pytest.fixture
def compiled_operators(monkeypatch):
    """The names of the primitives for which MindSpore builds a graph per shape, and keeps it, in eager calls."""
    names, run = set(), _pynative_executor.run_op_async

    def noting(primitive, name, *arguments):
        names.add(name)
        return run(primitive, name, *arguments)

    monkeypatch.setattr(_pynative_executor, "run_op_async", noting)
    with launcher.choosing(launcher.LAUNCHER):
        yield lambda: names - {"StopGradient", "Depend"}  # which launch nothing


def test_no_route_keeps_memory_for_each_shape(compiled_operators):
    check(subjects("float32"))
    for operator in OPERATORS:
        check(calls(operator, operator.samples, operator.dtypes[:1]))
    assert not compiled_operators()


def test_control_such_a_primitive_is_noticed(compiled_operators):
    ms.ops.ReduceSum()(ones(2, 2), 0).asnumpy()
    assert compiled_operators() == {"ReduceSum"}
