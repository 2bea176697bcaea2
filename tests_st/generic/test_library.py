"""Operators that an outsider declares, with and without each optional addition."""

import copy
import pickle
from collections.abc import Sequence
from typing import Literal

import mindspore as ms
import numpy as np
import pytest
from mindspore import Tensor, nn, ops

import ms_ops
from ms_ops import library
from ms_ops.library import Input, Output, Setting
from tests_st.harness.running import context_for, unknown_rank, unknown_sizes
from tests_st.harness.script import Script
from tests_st.harness.selection import every_mode

RANDOM = np.random.default_rng(0)


@library.operator("outsider::rms_norm", "x[... h], gamma[h] -> y[... h]", split=["..."])
def rms_norm(x: Tensor, gamma: Tensor, *, epsilon: float = 1e-6) -> Tensor:
    """Only a body."""
    return x * ops.rsqrt((x * x).mean(-1, keep_dims=True) + epsilon) * gamma


RmsNorm = rms_norm.cell("RmsNorm")


@library.operator("outsider::grown", "x[...] -> y[...]", split=["..."], settings={"times": Setting(variable=True)})
def grown(x: Tensor, *, times: int = 1) -> Tensor:
    return ops.exp(x * times)


@grown.backward
def _(dy, y, *, times):
    return dy * y * times * 2  # twice the true one, which shows that it is this that runs


@library.operator("outsider::gated", "x[rows 2*h], bias[h?] -> y[rows h], total[]", summed=["rows"])
def gated(
    x: Tensor, gate: Literal["first", "second"] = "first", *, bias: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    half = x.shape[1] // 2
    y = x[:, :half] * x[:, half:] * x[:, :half] if gate == "first" else x[:, half:]
    y = y if bias is None else y + bias
    return y, y.sum()


@library.operator("outsider::moved", "x[...] -> y[...]")
def moved(x: Tensor) -> Tensor:
    """Its kernel copies. The body differs on purpose, which shows where each is used."""
    return x * 3


@library.operator("outsider::scaled_lists", "xs[...], ys[...], gain[] -> out[...]", outputs={"out": Output(like="xs")})
def scaled_lists(xs: Sequence[Tensor], ys: Sequence[Tensor] | None, gain: Tensor) -> tuple[Tensor, ...]:
    out = ()
    for at in range(len(xs)):
        out = out + ((xs[at] if ys is None else xs[at] + ys[at]) * gain,)
    return out


@library.operator("outsider::accumulate", "total[...], x[...] -> total[...]", split=["..."])
def accumulate(total: Tensor, x: Tensor) -> Tensor:
    ops.assign(total, total + x)
    return total


moved.cpu_kernel(None, "tensor_move")
moved.aclnn("aclnnInplaceCopy(aclTensor *y, const aclTensor *x)")


def values(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def rms_reference(x, gamma, epsilon):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon) * gamma


class Calls(nn.Cell):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def construct(self, *tensors):
        return self.function(*tensors)


def run(function, mode, *arrays):
    tensors = [Tensor(each) if isinstance(each, np.ndarray) else each for each in arrays]
    with context_for(mode):
        results = {"pynative": function, "jit": ms.jit(function), "graph": Calls(function)}[mode](*tensors)
        return [each.asnumpy() for each in (results if isinstance(results, tuple) else [results])]


def assert_close(actual, expected):
    assert len(actual) == len(expected)
    for one, other in zip(actual, expected, strict=True):
        assert (one.dtype, one.shape) == (np.float32, np.shape(other))
        np.testing.assert_allclose(one, other, rtol=1e-4, atol=1e-5)


@every_mode
def test_a_body_alone_runs_and_is_differentiated(mode):
    def by_default(x, gamma):
        return rms_norm(x, gamma)

    def both(x, gamma):
        return rms_norm(x, gamma, epsilon=0.5), ms.grad(by_default, 1)(x, gamma)

    x, gamma = values(2, 3, 4), values(4)
    assert_close(run(both, mode, x, gamma), [rms_reference(x, gamma, 0.5), rms_reference(x, 1, 1e-6).sum((0, 1))])


def test_control_a_wrong_setting_shows():
    x, gamma = values(3, 4), values(4)
    with pytest.raises(AssertionError):
        assert_close(run(rms_norm, "pynative", x, gamma), [rms_reference(x, gamma, 0.5)])


@pytest.mark.parametrize("placeholder", [unknown_sizes, unknown_rank])
def test_dynamic_shapes_in_a_graph(placeholder):
    cell, gamma = RmsNorm(epsilon=0.25), values(4)
    with context_for("graph"):
        cell.set_inputs(placeholder(Tensor(values(2, 4))), placeholder(Tensor(gamma)))
        for x in (values(2, 4), values(5, 4)):
            assert_close([cell(Tensor(x), Tensor(gamma)).asnumpy()], [rms_reference(x, gamma, 0.25)])


@pytest.mark.cpu_only
def test_a_graph_refuses_at_run_time_what_the_body_would_broadcast():
    cell = RmsNorm()
    with context_for("graph"), pytest.raises(RuntimeError, match=r"rms_norm: gamma must have shape \(4\)"):
        cell.set_inputs(unknown_sizes(Tensor(values(2, 4))), unknown_sizes(Tensor(values(1))))
        cell(Tensor(values(2, 4)), Tensor(values(1))).asnumpy()


@every_mode
def test_backward_takes_outputs_and_variables_by_name(mode):
    def gradient(x, times):
        return ms.grad(lambda each, count: grown(each, times=count))(x, times)

    x = values(2, 3)
    assert_close(run(gradient, mode, x, ms.mutable(3)), [6 * np.exp(3 * x)])


@every_mode
def test_products_optional_tensors_and_a_result_of_rank_0(mode):
    def both(x, bias):
        return gated(x, "second", bias=bias) + gated(x)

    x, bias = values(3, 4), values(1)
    first = x[:, :2] ** 2 * x[:, 2:]
    assert_close(run(both, mode, x, bias), [x[:, 2:] + bias, (x[:, 2:] + bias).sum(), first, first.sum()])


@every_mode
def test_a_kernel_without_a_backward_has_the_gradient_of_its_body(mode):
    x = values(2, 3)
    assert_close(run(moved, mode, x), [x])
    assert_close(run(ms.grad(moved), mode, x), [np.full((2, 3), 3)])


@every_mode
def test_lists_in_and_out(mode):
    def both(a, b, gain):
        return scaled_lists([a, b], (b, b), gain) + scaled_lists([a], None, gain)

    a, b = values(3), values(3)
    assert_close(run(both, mode, a, b, np.array(2, np.float32)), [2 * (a + b), 4 * b, 2 * a])


@every_mode
def test_an_output_with_an_inputs_name_is_written_in_place(mode):
    total = ms.Parameter(Tensor(np.ones(3, np.float32)), name="total")

    def twice(x):
        accumulate(total, x)
        return accumulate(total, x) * 1

    x = values(3)
    assert_close([*run(twice, mode, x), total.asnumpy()], [1 + 2 * x] * 2)


@pytest.mark.parametrize("mode", ["pynative", "jit"])
@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        ("rms_norm(x, x)", ValueError, "rms_norm: gamma must have rank 1"),
        ("rms_norm(x, x[0, :1])", ValueError, r"gamma must have shape \(3\) to go with x of shape \(2, 3\)"),
        ('rms_norm(x, x[0], epsilon="1")', TypeError, "epsilon must be a float, got '1'"),
        ("rms_norm(x, x[0].astype(ms.float16))", TypeError, "gamma must have the dtype of x"),
        ("gated(x)", ValueError, r"the size 2\*h of x must be a multiple of 2, got 3"),
        ('gated(x, "third")', ValueError, "gate must be 'first' or 'second'"),
        ("scaled_lists([x], [x, x], x[0, 0])", ValueError, "xs and ys must hold equally many tensors"),
    ],
)
def test_a_bad_call_is_refused(call, error, message, mode):
    script = Script()
    names = {name: script.constant(globals()[name]) for name in ("rms_norm", "gated", "scaled_lists")}
    name, _, arguments = call.partition("(")
    function = script.load(script.function(["x"], f"return {names[name]}({arguments}"))

    with pytest.raises(error, match=message):
        run(function, mode, values(2, 3))


@every_mode
def test_a_body_that_contradicts_its_rule_is_refused(mode):
    @library.operator(f"outsider::contradicts_{mode}", "x[a b] -> y[a b]")
    def transposed(x: Tensor) -> Tensor:
        return x.T

    for _ in range(2):
        with pytest.raises(ValueError, match=r"y is declared as float32 of shape \(2, 3\), but the body returned"):
            run(transposed, mode, values(2, 3))


@pytest.mark.parametrize("mode", ["pynative", "jit"])
def test_an_addition_after_the_first_call_counts(mode):
    @library.operator(f"outsider::late_{mode}", "x[...] -> y[...]")
    def late(x: Tensor) -> Tensor:
        return x * 2

    def gradient():
        def of_late(x):
            return ms.grad(late)(x)

        return run(of_late, mode, values(2))

    assert_close(gradient(), [[2, 2]])

    @late.backward
    def _(dy):
        return (dy * 5,)

    assert_close(gradient(), [[5, 5]])


def test_a_backward_with_too_few_gradients_is_refused():
    @library.operator("outsider::short", "a[n], b[n] -> y[n]")
    def short(a: Tensor, b: Tensor) -> Tensor:
        return a + b

    @short.backward
    def _(dy):
        return dy

    with pytest.raises(ValueError, match="short: backward must return a gradient or None for each of a, b"):
        ms.grad(short)(Tensor(values(2)), Tensor(values(2)))


def test_the_cell_copies_casts_and_checks():
    cell, x, gamma = RmsNorm(0.5), values(2, 4), values(4)
    for twin in (cell, copy.deepcopy(cell), pickle.loads(pickle.dumps(cell))):
        assert_close([twin(Tensor(x), Tensor(gamma)).asnumpy()], [rms_reference(x, gamma, 0.5)])
    assert cell.to_float(ms.float16)(Tensor(x), Tensor(gamma)).dtype == ms.float16
    with pytest.raises(TypeError, match="epsilon must be a float"):
        RmsNorm(epsilon=None)


def test_a_precise_input_keeps_float32():
    @library.operator("outsider::shifted", "x[n], by[n] -> y[n]", inputs={"by": Input(precise=True)})
    def shifted(x: Tensor, by: Tensor) -> Tensor:
        return x + by

    y = shifted(Tensor([-1], ms.float16), Tensor([1 + 2.0**-12], ms.float32))
    assert (y.dtype, y.asnumpy().tolist()) == (ms.float16, [2.0**-12])


def test_infer_layout_takes_any_operator():
    plan = ms_ops.parallel.infer_layout(rms_norm, [(4, 6), (6,)], [(2, 1)])
    assert (plan.local_output_shapes, plan.partial_gradients) == (((2, 6),), ((), ("axis 0",)))
    assert ms_ops.parallel.infer_layout(gated, [(4, 6)], [(2, 1)]).partial_outputs == ((), ("rows",))
    with pytest.raises(ValueError, match=r"rms_norm: axis 1 \(h\) of x must be whole"):
        ms_ops.parallel.infer_layout(RmsNorm().shard([(1, 2)]), [(4, 6), (6,)])


def test_explain_names_the_route(device):
    x = Tensor(values(2, 4))
    assert "route: the body" in library.explain(rms_norm, x, x[0], epsilon=1)
    assert ("'tensor_move'" if device == "CPU" else "'aclnnInplaceCopy'") in library.explain(moved, x)
    with pytest.raises(TypeError, match="rms_norm: missing a required argument: 'gamma'"):
        library.explain(rms_norm, x)
