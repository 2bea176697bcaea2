"""Every form of prototype reaches its function, also when a cached executor gets other buffers.

The bodies give wrong results, so that no test can pass on one. The simulator needs `--stand-ins` with stand_ins.py.
"""

import os
from collections.abc import Sequence

import mindspore as ms
import numpy as np
import pytest
from mindspore import Tensor

from ms_ops import library
from ms_ops.library import Output, Size
from tests_st.ascend.stand_ins import MIXED, PROTOTYPES
from tests_st.ascend_sim.calls import recording

CACHES = not os.environ.get("WITHOUT_EXECUTOR_CACHE")
if not CACHES:
    ms.device_context.ascend.op_tuning.aclnn_cache(cache_queue_length=0)

modes = pytest.mark.parametrize("mode", ["eager", "jit", "dynamic"])
static_modes = pytest.mark.parametrize("mode", ["eager", "jit"])
RANDOM = np.random.default_rng(0)


def declared(key, rule, fixed=None, omits=(), counted=(), prototype=None, **options):
    def declare(body):
        operator = library.operator(f"prototypes::{body.__name__}", rule, **options)(body)
        operator.aclnn(prototype or PROTOTYPES[key], fixed, omits=omits, counted=counted)
        return operator

    return declare


def arrays(*shapes):
    return [RANDOM.standard_normal(shape, np.float32) for shape in shapes]


def parameter(values):
    return ms.Parameter(Tensor(values), name=f"p{RANDOM.integers(2**62)}")


def in_mode(function, mode, *shapes):
    if mode == "dynamic":
        function = ms.enable_dynamic(
            **{
                name: Tensor(shape=[None] * len(shape), dtype=ms.float32)
                for name, shape in zip(function.__code__.co_varnames, shapes, strict=False)
            }
        )(function)
    return function if mode == "eager" else ms.jit(function)


def check(function, reference, mode, shapes, name, indices=None, in_place=False):
    """Three calls, whose buffers all stay alive. `indices` are the numbers that CANN gives a kernel's tensors."""
    function, kept = in_mode(function, mode, *shapes), []
    parameters = [parameter(each) for each in arrays(*shapes)]
    with recording() as launches:
        for _ in range(3):
            values = arrays(*shapes)
            tensors = [Tensor(each) * 1 for each in values]
            for each, tensor in zip(parameters, tensors if in_place else (), strict=False):
                each.assign_value(tensor)  # A graph would compile again for another Parameter.
            results = function(*(parameters if in_place else tensors))
            kept.append((tensors, results if isinstance(results, tuple) else (results,), reference(*values)))
            ms.runtime.synchronize()
    for _, results, expected in kept:
        for got, wanted in zip(results, expected, strict=True):
            np.testing.assert_allclose(got.asnumpy(), wanted, rtol=1e-5, atol=1e-6)
    ours = [each for each in launches if each.function == name]
    assert len(ours) == 3 and ours[-1].cached == CACHES
    if CACHES and indices:
        assert ours[-1].indices == indices
    return ours[-1]


@declared("kinds", "x[n] -> y[n]", {"seed": 2**64 - 1, "bools": [True, False]})
def kinds(
    x: Tensor,
    scalar: float | int | bool | None = None,
    scalars: Sequence[bool | int | float] = (),
    ints: Sequence[int] | None = None,
    floats: Sequence[float] = (),
    wide: float = 0.0,
    narrow: float = 0.0,
    count: int = 0,
    dtype: int | str = 0,
    text: str = "",
) -> Tensor:
    return x


@static_modes
def test_each_type_arrives(mode):
    text = 'a b\n"é,中\\'

    def call(x):
        return kinds(x, 2**62 + 1, (True, 2, 0.1), (4, -(2**63)), (0.5, 3), 0.1, 0.1, -(2**31), "bfloat16", text)

    codes = [2, 1, 2, 3, *map(ord, text)]
    got = check(call, lambda x: [codes], mode, [(len(codes),)], "aclnnKinds", [0, 1]).arguments
    assert (got["scalar"], got["scalars"], got["ints"]) == (2**62 + 1, [True, 2, 0.1], [4, -(2**63)])
    assert (got["floats"], got["bools"], got["wide"], got["narrow"]) == ([0.5, 3], [1, 0], 0.1, float(np.float32(0.1)))
    assert (got["count"], got["seed"], got["dtype"]) == (-(2**31), 2**64 - 1, 27)


@static_modes
def test_equal_scalars_of_other_kinds_are_told_apart(mode):
    def call(x):
        return kinds(x, 1, (1.0,)), kinds(x, 1.0, (1.0,)), kinds(x, True, (1.0,)), kinds(x, True, (1,)), kinds(x)

    results = in_mode(call, mode)(Tensor([0.0, 0.0]))
    assert [each.asnumpy().tolist() for each in results] == [[2, 3], [3, 3], [1, 3], [1, 2], [0, 0]]


@pytest.mark.parametrize(
    "settings", [{"count": 2**31}, {"narrow": 1e39}, {"floats": (1e-50,)}, {"dtype": "half"}, {"text": "a\0b"}]
)
def test_a_value_that_does_not_fit_is_refused(settings):
    with pytest.raises(ValueError, match=rf"kinds: {next(iter(settings))} \(.* on Ascend\) must be .*, got"):
        kinds(Tensor([0.0]), **settings)


NUMBERS = [
    {"bool": at % 2 == 0, "int8_t": -at, "int64_t": -at, "uint32_t": at}.get(c_type, at + 0.25)
    for at, c_type in enumerate(MIXED)
]


@declared("many", "x[n] -> y[n]", {f"p{at}": value for at, value in enumerate(NUMBERS)})
def many(x: Tensor) -> Tensor:
    return x


def test_128_mixed_arguments():
    check(many, lambda x: [x + NUMBERS], "eager", [(126,)], "aclnnMany")


def _longer(call):
    if "rows" in call.sizes:
        call.sizes["longer"] = call.sizes["rows"] + 5


@declared(
    "sizes",
    "x[rows width] -> y[longer]",
    {"width": Size("width"), "sizes": (Size("width"), 9, Size("longer")), "rows": Size("rows")},
    check=_longer,
)
def sizes(x: Tensor) -> Tensor:
    return ms.mint.zeros((x.shape[0] + 5,))


@modes
def test_sizes_follow_the_shapes(mode):
    def call(x):
        return sizes(x)

    call = in_mode(call, mode, (1, 1))
    for rows, width in [(2, 3), (4, 127), (2, 3)]:
        assert call(Tensor(*arrays((rows, width)))).asnumpy()[:5].tolist() == [width, width, 9, rows + 5, rows]
    if mode != "dynamic":  # where the shim refuses it, and the error would end this process's graphs
        with pytest.raises(ValueError, match=r"width \(int8_t on Ascend\) must be an int from -128 to 127"):
            call(Tensor(*arrays((1, 128))))


@declared("shuffled", "a[m], b[n], bias[n] -> y[m n]")
def shuffled(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    return a[:, None] * b


@shuffled.backward
def _(dy):
    return dy.sum(1), -dy.sum(0), dy.sum(0)


@modes
def test_any_order_and_an_absent_tensor_between_others(mode):
    def call(a, b):
        return shuffled(a, b)

    def with_bias(a, b, bias):
        return shuffled(a, b, bias)

    check(call, lambda a, b: [a[:, None] - b], mode, [(2,), (3,)], "aclnnShuffled", [0, 2, 3])
    check(with_bias, lambda a, b, c: [a[:, None] - b + c], mode, [(2,), (3,), (3,)], "aclnnShuffled", [0, 1, 2, 3])


@static_modes
def test_gradients_follow_the_declared_order(mode):
    def call(a, b):
        return ms.grad(lambda a, b: shuffled(a, b), (0, 1))(a, b)

    da, db = in_mode(call, mode)(*map(Tensor, arrays((2,), (3,))))
    assert (da.asnumpy().tolist(), db.asnumpy().tolist()) == ([3, 3], [-2, -2, -2])


@declared(
    "shuffled",
    "a[n], b[n] -> y[n n]",
    {"bias": None},
    prototype="aclnnShuffled(aclTensor *y, aclTensor *a, aclTensor *bias, aclTensor *b)",
)
def swapped(a: Tensor, b: Tensor) -> Tensor:
    return a[:, None] - b


def test_control_a_prototype_in_the_wrong_order_fails():
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        check(swapped, lambda a, b: [a[:, None] - b], "eager", [(3,), (3,)], "aclnnShuffled")


@declared(
    "lists",
    "gain[n], xs[n], biases[n] -> total[n], ys[n], squares[n]",
    outputs={"ys": Output(like="xs"), "squares": Output(like="xs")},
)
def lists(
    gain: Tensor, xs: Sequence[Tensor], biases: Sequence[Tensor] | None = None
) -> tuple[Tensor, Sequence[Tensor], Sequence[Tensor]]:
    return gain, xs, xs


@lists.backward
def _(d_total, d_ys, d_squares, gain):
    return None, (d_total + d_ys[0] * gain, d_total + d_ys[1] * gain), None


@modes
def test_lists_anywhere(mode):
    def call(gain, a, b):
        total, ys, squares = lists(gain, [a, b])
        return total, ys[0], ys[1], squares[0], squares[1]

    def with_biases(gain, a, b):
        return lists(gain, [a, b], [b, gain])[1]

    check(call, lambda g, a, b: [a + b, a * g, b * g, a * a, b * b], mode, [(3,)] * 3, "aclnnLists", [*range(8)])
    check(with_biases, lambda g, a, b: [a * g + b, b * g + g], mode, [(3,)] * 3, "aclnnLists", [*range(10)])


@static_modes
def test_the_gradient_of_a_list(mode):
    def loss(gain, a, b):
        total, ys, _ = lists(gain, [a, b])
        return total + ys[1]

    def call(gain, a, b):
        return ms.grad(loss, (1, 2))(gain, a, b)

    da, db = in_mode(call, mode)(Tensor([2.0]), Tensor([1.0]), Tensor([1.0]))
    assert (da.item(), db.item()) == (1, 3)


def test_a_list_with_a_gap_is_refused():
    x = Tensor([1.0])
    with pytest.raises(ValueError, match="biases must be None or hold only tensors"):
        lists(x, [x, x], [x, None])


def in_a_graph(mode, number):
    """A primitive has an output for a number that is no tensor of the function's. The launcher needs none."""
    return [] if mode == "eager" else [number]


@declared(
    "gaps",
    "x[n] -> negated[n], y[n], spare[2*n]",
    {"unused": None, "unwanted": None, "last": None, "factor": 3},
    counted=["factor"],
    outputs={"spare": Output(scratch=True)},
)
def gaps(x: Tensor) -> tuple[Tensor, Tensor]:
    return x, x


@modes
def test_scratch_null_and_counted_parameters_keep_their_numbers(mode):
    def call(x):
        return gaps(x)

    launch = check(call, lambda x: [-x, 3 * x], mode, [(3,)], "aclnnGaps", [0, 3, 4, *in_a_graph(mode, 5), 6])
    assert launch.arguments["spare"]["shape"] == [6]


@declared("double", "model[m], x[n] -> y[n]", omits=["model"])
def omitting(model: Tensor, x: Tensor) -> Tensor:
    return x


@omitting.backward
def _(dy, model):
    return model * 5, dy * 2


@static_modes
def test_an_omitted_tensor_takes_no_number_and_gets_its_gradient(mode):
    def call(model, x):
        y, gradients = ms.value_and_grad(omitting, (0, 1))(model, x)
        return y, gradients[0], gradients[1]

    check(call, lambda model, x: [2 * x, 5 * model, [2] * 3], mode, [(2,), (3,)], "aclnnDouble", [0, 1])


@declared("sizes", "x[rows 2*half] -> y[rows]", {"width": Size("half"), "sizes": (), "rows": 0})
def halved(x: Tensor) -> Tensor:
    return x[:, 0]


def test_a_size_that_no_tensor_of_the_launch_has_sends_a_dynamic_graph_to_the_body():
    def call(model, x):
        return omitting(x[0], x[1]), halved(model)

    x = Tensor([[5.0, 6.0, 7.0, 8.0]] * 2)
    assert [each.asnumpy()[0] for each in call(x, x)] == [10, 2]
    assert [each.asnumpy()[0] for each in in_mode(call, "dynamic", x.shape, x.shape)(x, x)] == [5, 5]


@declared("accumulate", "total[n], step[n] -> total[n]")
def accumulate(total: Tensor, step: Tensor, rate: float) -> Tensor:
    return total


@declared("accumulate_each", "steps[n], totals[n] -> totals[n]")
def accumulate_each(steps: Sequence[Tensor], totals: Sequence[Tensor]) -> Sequence[Tensor]:
    return totals


@declared(
    "momentum", "step[n], weight[n], speed[n] -> before[n], weight[n], speed[n]", counted=["weight", "before", "speed"]
)
def momentum(step: Tensor, weight: Tensor, speed: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return step, weight, speed


@modes
def test_in_place_with_a_parameter_that_stays(mode):
    total, steps = parameter(np.zeros(3, np.float32)), arrays(*[(3,)] * 3)

    def call(step):
        accumulate(total, step, 0.5)
        return total * 1

    call, tensors = in_mode(call, mode, (3,)), list(map(Tensor, steps))
    results = [call(each).asnumpy() for each in tensors]
    np.testing.assert_allclose(results, 0.5 * np.cumsum(steps, 0), rtol=1e-5)
    np.testing.assert_array_equal(total.asnumpy(), results[-1])


@static_modes
def test_in_place_alone(mode):
    def call(total, step):
        accumulate(total, step, 0.5)
        return total * 1, step * 1

    # The written tensor comes again as the kernel's output, and the primitive's own output lies beyond that.
    check(
        call, lambda t, s: [t + 0.5 * s, s], mode, [(3,)] * 2, "aclnnAccumulate", [0, 1, 2, *in_a_graph(mode, 3)], True
    )


@static_modes
def test_a_list_in_place(mode):
    def call(a, b, c, d):
        accumulate_each([c, d], [a, b])
        return a * 1, b * 1

    check(
        call,
        lambda a, b, c, d: [a + c, b + d],
        mode,
        [(3,)] * 4,
        "aclnnAccumulateEach",
        [*range(6), *in_a_graph(mode, 6)],
        True,
    )


@static_modes
def test_in_place_beside_a_new_output(mode):
    def call(step, weight, speed):
        return momentum(step, weight, speed)[0], weight * 1, speed * 1

    check(call, lambda g, w, v: [w, w - v - g, v + g], mode, [(3,)] * 3, "aclnnMomentumStep", [*range(5)], True)
