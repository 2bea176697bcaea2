"""`testing.check_operator` passes right operators, and names what is wrong with the others."""

import itertools
from collections.abc import Sequence

import mindspore as ms
import numpy as np
import pytest
from mindspore import Tensor, mint, ops

import ms_ops
from ms_ops import library, testing
from ms_ops.library import Input, Output, Rule
from tests_st.harness.arrays import cast
from tests_st.harness.launching import assert_succeeded, python
from tests_st.harness.selection import every_operator, small_samples, spread

_NUMBERS = itertools.count()
EAGER = {"checks": ["eager", "splits", "views"]}


def declare(rule, **options):
    return library.operator(f"check_operator::planted{next(_NUMBERS)}", rule, **options)


def normal(*shape, dtype="float32"):
    return cast(np.random.default_rng(shape).normal(0, 9 if "int" in dtype else 1, shape), dtype)


def fails(check, words, fix=""):
    return pytest.raises(
        AssertionError, match=rf"(?s)fails the check '{check}' on samples\[\d\].*{words}.*fix: .*{fix}"
    )


@declare("x[... h], gamma[h] -> y[... h]", split=["..."], widen=True)
def rms_norm(x: Tensor, gamma: Tensor, *, epsilon: float = 1e-6) -> Tensor:
    return x * ops.rsqrt((x * x).mean(-1, keep_dims=True) + epsilon) * gamma


def rms_norm_reference(x, gamma, epsilon):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon) * gamma


def norm_sample(dtype="float32", rows=4, **settings):
    return {"x": normal(rows, 6, dtype=dtype), "gamma": normal(6, dtype=dtype), **settings}


def scale(backward=None, **options):
    @declare("x[b h], gain[h] -> y[b h]", **options)
    def scaled(x: Tensor, gain: Tensor) -> Tensor:
        return x * gain

    if backward:
        scaled.backward(backward)
    return scaled


def scale_sample(rows=4):
    return {"x": normal(rows, 6), "gain": normal(6)}


def product(x, gain):
    return x * gain


@pytest.mark.filterwarnings("ignore:.*no sample's sizes")
@every_operator
def test_our_operators_pass(operator):
    """The generic suites compile them, many calls to a graph."""
    samples = [operator.typical, *spread(small_samples(operator), 2)]
    filled = [sample.filled(dtype) for sample, dtype in zip(samples, itertools.cycle(operator.float_dtypes))]
    testing.check_operator(getattr(ms_ops, operator.name), filled, operator.reference, **EAGER)


def test_cases_load_on_demand_and_need_no_test_library():
    program = """import sys, ms_ops
assert not [name for name in sys.modules if name.startswith("ms_ops") and name.endswith(".cases")]
from ms_ops.testing.cases import families
assert families() and not {"hypothesis", "pytest", "torch"} & set(sys.modules)"""
    assert_succeeded(python("-c", program))


@pytest.mark.quick
@pytest.mark.parametrize("reference", [rms_norm_reference, None])
def test_a_body_alone_passes_every_check(reference):
    testing.check_operator(rms_norm, [norm_sample(), norm_sample(rows=3)][: 2 if reference else 1], reference)


@pytest.mark.parametrize("reference", [rms_norm_reference, None])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_every_float_dtype_passes(dtype, reference):
    testing.check_operator(rms_norm, [norm_sample(dtype, epsilon=0.1)], reference, **{} if reference else EAGER)


@pytest.mark.parametrize("dtype", ["int32", "bfloat16"])
def test_a_list_passes(dtype):
    tensors = [normal(2, 4, dtype=dtype), Tensor(normal(4, 2, dtype=dtype).T.copy())]
    testing.check_operator(ms_ops.add_n, [{"tensors": tensors}], lambda tensors: sum(tensors))


def test_optional_tensors_and_several_outputs_pass():
    outputs = {"shifted": Output(needs="bias"), "best": Output(dtype="int32")}

    @declare("x[b h], bias[h] -> total[b], shifted[b h], best[b]", split=["b"], outputs=outputs)
    def several(x: Tensor, bias: Tensor | None = None) -> tuple[Tensor, Tensor | None, Tensor]:
        return x.sum(1), None if bias is None else x + bias, ops.argmax(x, 1).astype(ms.int32)

    def reference(x, bias):
        return x.sum(1), None if bias is None else x + bias, x.argmax(1)

    samples = [{"x": normal(4, 3)}, {"x": normal(4, 3), "bias": normal(3)}]
    testing.check_operator(several, samples, reference)
    testing.check_operator(several, samples, **EAGER)


def test_a_write_in_place_passes_and_leaves_the_sample_alone():
    sample = {"ref": np.zeros((2, 4), np.float32), "value": normal(2, 4)}
    testing.check_operator(ms_ops.assign, [sample], lambda ref, value: value)
    assert not sample["ref"].any()


def test_lists_in_and_out_pass():
    @declare("xs[n] -> ys[n]", split=["n"], outputs={"ys": Output(like="xs")})
    def doubled(xs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        return tuple([x * 2 for x in xs])

    testing.check_operator(doubled, [{"xs": [normal(4), -normal(4)]}], lambda xs: [2 * x for x in xs], **EAGER)


def test_kinks_infinities_and_scalars_are_no_alarm():
    @declare("x[...] -> y[...]", split=["..."])
    def relu(x: Tensor) -> Tensor:
        return ops.relu(x)

    samples = [{"x": np.array([-np.inf, 0, 0, 2], np.float32)}, {"x": np.float32(3)}, {"x": normal(0)}]
    testing.check_operator(relu, samples, lambda values: np.maximum(values, 0), **EAGER)


@pytest.mark.parametrize("factor", [1.0, 1.1])
def test_a_body_without_a_gradient_is_differenced(factor):
    @declare("x[n] -> y[n]")
    def sine(x: Tensor) -> Tensor:
        return Tensor(np.sin(x.asnumpy()))

    @sine.backward
    def _(dy, x):
        return dy * ops.cos(x) * factor

    if factor == 1:
        testing.check_operator(sine, [{"x": normal(5)}], **EAGER)
    else:
        with fails("eager", "the gradient of x"):
            testing.check_operator(sine, [{"x": normal(5)}], **EAGER)


@pytest.mark.parametrize("mode", [ms.GRAPH_MODE, ms.PYNATIVE_MODE])
def test_the_mode_is_left_as_it_was(mode):
    ms.set_context(mode=mode)
    try:
        testing.check_operator(scale(), [scale_sample()], product, checks=["eager"])
        with fails("graph", "the output is"):
            testing.check_operator(scale(), [scale_sample()], lambda x, gain: x, checks=["graph"])
        assert ms.get_context("mode") == mode
    finally:
        ms.set_context(mode=ms.PYNATIVE_MODE)


def test_a_wrong_value_is_caught():
    with fails("eager", r"\(x=float32\[4, 6\], gain=float32\[6\]\).*in call 1, the output is", "reference"):
        testing.check_operator(scale(), [scale_sample()], lambda x, gain: 1.001 * x * gain)


def test_a_wrong_value_is_caught_among_small_ones():
    with fails("eager", "the output is"):
        testing.check_operator(scale(), [{"x": normal(4, 6) / 1e6, "gain": normal(6) / 1e3}], lambda x, gain: x * 0)


@pytest.mark.cpu_only
def test_a_kernel_that_differs_from_the_body_is_caught():
    @declare("x[n] -> y[n]")
    def doubled(x: Tensor) -> Tensor:
        return x * 2

    doubled.cpu_kernel(None, "tensor_move")
    with fails("eager", "the output is", "not the body's"):
        testing.check_operator(doubled, [{"x": normal(4)}])


@pytest.mark.parametrize("reference", [lambda x: x, None])
@pytest.mark.parametrize("spoil", [lambda x: x[:2], lambda x: x.astype(ms.float16)], ids=["shape", "dtype"])
def test_an_undeclared_result_is_caught(spoil, reference):
    @declare("x[n] -> y[n]")
    def spoiled(x: Tensor) -> Tensor:
        return spoil(x)

    with fails("eager", "declared as float32"):
        testing.check_operator(spoiled, [{"x": normal(4)}], reference)


def test_a_changed_input_is_caught():
    @declare("x[n] -> y[n]")
    def overwriting(x: Tensor) -> Tensor:
        x.asnumpy()[0] = 7
        return x * 1

    with fails("eager", "in call 1, input x was overwritten"):
        testing.check_operator(overwriting, [{"x": normal(4)}], lambda x: x)


def test_a_stale_buffer_shows_in_the_second_call():
    first = []

    @declare("x[n] -> y[n]")
    def stale(x: Tensor) -> Tensor:
        first.append(x.asnumpy().copy())
        return x + Tensor(first[0] - x.asnumpy())

    with fails("eager", r"in call 2, the output is \(4,\) \[", "kept between calls"):
        testing.check_operator(stale, [{"x": normal(4)}], lambda x: x)


def test_a_reused_output_is_caught():
    buffer = Tensor(np.zeros(4, np.float32))

    @declare("x[n] -> y[n]")
    def reusing(x: Tensor) -> Tensor:
        return buffer.copy_(x)

    with fails("eager", "a later call overwrote the output"):
        testing.check_operator(reusing, [{"x": normal(4)}], lambda x: x, gradients=[])


@pytest.mark.parametrize("reference", [product, None])
def test_a_wrong_gradient_is_caught(reference):
    def backward(dy, x, gain):
        return dy * gain, (dy * x).mean(0)

    with fails("eager", "the gradient of gain is", "backward function"):
        testing.check_operator(scale(backward), [scale_sample()], reference)
    testing.check_operator(scale(backward), [scale_sample()], reference, gradients=["x"], **EAGER)


@pytest.mark.parametrize(("size", "words"), [(4, r"is \(4,\) \["), (100_000, "along a random direction is ")])
def test_one_lost_element_of_a_gradient_is_caught(size, words):
    first = Tensor(np.arange(size) == 0)

    @declare("x[n] -> y[n]")
    def copy(x: Tensor, loses: bool) -> Tensor:
        return ops.select(first, ops.stop_gradient(x) if loses else x, x)

    testing.check_operator(copy, [{"x": normal(size), "loses": False}], lambda x, loses: x, **EAGER)
    with fails("eager", f"in call 1, the gradient of x {words}"):
        testing.check_operator(copy, [{"x": normal(size), "loses": True}], lambda x, loses: x)


@pytest.mark.parametrize("check", ["jit", "graph"])
def test_a_compiled_mode_that_differs_is_caught(check):
    @declare("x[n] -> y[n]")
    def two_faced(x: Tensor) -> Tensor:
        return x * 2 if library.is_compiling() else x * 1

    with fails(check, "the output is"):
        testing.check_operator(two_faced, [{"x": normal(4)}], checks=["eager", check])


def test_a_rule_that_needs_sizes_fails_with_dynamic_shapes():
    def even(call):
        if call.shape("x")[0] % 2:
            call.refuse("x must have an even length")

    @declare("x[n] -> y[n]", check=even)
    def copy(x: Tensor) -> Tensor:
        return x * 1

    with fails("dynamic shapes", "NoneType", "Sizes are unknown"):
        testing.check_operator(copy, [{"x": normal(4)}], checks=["eager", "dynamic shapes"])


def test_a_body_that_mistakes_views_is_caught():
    @declare("x[a b] -> y[a b]")
    def copy(x: Tensor) -> Tensor:
        return x * (1 if x.is_contiguous() else 2)

    with fails("views", "the output is"):
        testing.check_operator(copy, [{"x": normal(2, 3)}], **EAGER)


def row_sum(**listed):
    @declare("x[b h] -> y[b]", split=["b"], **listed)
    def total(x: Tensor) -> Tensor:
        return x.sum(1)

    return total


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64"])
def test_declared_sums_pass(dtype):
    testing.check_operator(row_sum(summed=["h"]), [{"x": normal(3, 8, dtype=dtype)}], **EAGER)


def test_partial_gradients_pass():
    testing.check_operator(scale(split=["b", "h"]), [scale_sample()], **EAGER)


def test_a_sum_that_is_listed_as_independent_is_caught():
    with fails("splits", "with 'h' split 2 ways, the output y", "List it in summed"):
        testing.check_operator(row_sum(independent=["h"]), [{"x": normal(4, 6)}])


def test_a_sum_over_a_split_dimension_is_caught():
    @declare("x[b h] -> y[b h]", split=["b", "h"])
    def centred(x: Tensor) -> Tensor:
        return x - x.sum(0, keepdims=True)

    with fails("splits", "with 'b' split 2 ways", "Take it out of split.*summed"):
        testing.check_operator(centred, [{"x": normal(4, 6)}])


def test_a_mean_that_is_listed_as_summed_is_caught():
    @declare("x[b h] -> y[b]", summed=["h"])
    def mean(x: Tensor) -> Tensor:
        return x.mean(1)

    with fails("splits", "with 'h' split 3 ways", "Take it out of summed"):
        testing.check_operator(mean, [{"x": normal(2, 3)}])


def softmax(*split):
    @declare("x[... h] -> y[... h]", split=split)
    def over_the_last(x: Tensor) -> Tensor:
        return ops.softmax(x, -1)

    return over_the_last


def test_softmax_over_a_split_axis_is_caught():
    testing.check_operator(softmax("..."), [{"x": normal(2, 3, 5)}], **EAGER)
    with fails("splits", "with 'h' split 5 ways", "stays whole"):
        testing.check_operator(softmax("...", "h"), [{"x": normal(2, 3, 5)}])


def test_an_output_that_every_rank_computes_is_accepted():
    @declare("x[b h], bias[b] -> y[b h], same[b]", independent=["h"])
    def passing_on(x: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        return x * 2, bias * 1

    testing.check_operator(passing_on, [{"x": normal(2, 4), "bias": normal(2)}], **EAGER)


def test_a_split_that_spoils_only_a_gradient_is_caught():
    @declare("x[b h] -> y[b h]", split=["h"])
    def doubled(x: Tensor) -> Tensor:
        slope = x.shape[1] / 2  # right for the whole width alone
        return x * slope + ops.stop_gradient(x * (2 - slope))

    with fails("splits", "the gradient of x"):
        testing.check_operator(doubled, [{"x": normal(2, 4)}])


@pytest.mark.parametrize("is_right", [True, False])
def test_windows_are_checked(is_right):
    def rule(call):
        return Rule({"rows": ["n"], "weights": ["all"], "total": [1]}, windowed="n", summed=["n"])

    @declare(rule, inputs={"rows": Input(ranks=[1])}, outputs={"total": Output()})
    def dot(rows: Tensor, weights: Tensor) -> Tensor:
        return (rows * weights).sum(0, keepdims=True)

    @dot.on_window
    def _(rows, weights, window):
        return (rows * mint.narrow(weights, 0, window[0] * is_right, len(rows))).sum(0, keepdims=True)

    samples = [{"rows": normal(4), "weights": normal(4)[::-1]}]
    if is_right:
        testing.check_operator(dot, samples, **EAGER)
    else:
        with fails("splits", "with 'n' split 2 ways", "on_window"):
            testing.check_operator(dot, samples, **EAGER)


@pytest.mark.filterwarnings("error:.*no sample's sizes")
def test_a_dimension_that_no_sample_can_split_is_reported():
    operator = scale(split=["b", "h"])
    with pytest.warns(UserWarning, match="no sample's sizes let 'b' be split"):
        testing.check_operator(operator, [scale_sample(rows=1)], **EAGER)
    testing.check_operator(operator, [scale_sample(rows=1), scale_sample()], **EAGER)


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"operator": np.tanh}, TypeError, "operator must be"),
        ({"samples": []}, ValueError, "at least one sample"),
        ({"samples": norm_sample()}, ValueError, "a list of"),
        ({"samples": [{"x": normal(4, 6)}]}, TypeError, "gamma"),
        ({"samples": [{"x": normal(4, 6), "gamma": normal(5)}]}, ValueError, "gamma must have shape"),
        ({"samples": [{"x": normal(4, 6), "gamma": [1.0] * 6}]}, TypeError, "gamma must be a Tensor"),
        ({"checks": "eager"}, ValueError, "checks must be among"),
        ({"gradients": ["y"]}, ValueError, "gradients must be among"),
        ({"reference": lambda x, gamma: (x, x)}, AssertionError, "gave 2 arrays for y"),
    ],
)
def test_bad_arguments_are_refused(changes, error, words):
    with pytest.raises(error, match=words):
        testing.check_operator(**{"operator": rms_norm, "samples": [norm_sample()], **changes})


def test_our_operators_need_no_reference():
    """The body of this one cannot run on CPU."""
    testing.check_operator(ms_ops.moe_token_permute, [{"tokens": normal(2, 4), "indices": np.int32([1, 0])}], **EAGER)
