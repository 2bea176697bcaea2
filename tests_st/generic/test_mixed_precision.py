"""The mixed-precision contract, with numbers that any rounding would change."""

import pickle
from pathlib import Path

import mindspore as ms
import numpy as np
import pytest
from mindspore import nn, ops

import ms_ops
from ms_ops._core.registry import OPERATORS as DECLARED
from ms_ops._runtime import eager, launcher
from ms_ops._runtime.private_api import wait_for_eager_calls
from tests_st.cases import OPERATORS
from tests_st.distributed.network import parameter
from tests_st.features.table import compiled
from tests_st.harness.jobs import Call
from tests_st.harness.running import feed

both_modes = pytest.mark.parametrize("mode", ["pynative", "jit"])
NEARLY_ONE = 1 + 2.0**-12  # which float16 rounds to 1


def held(values, dtype=ms.float32):
    return parameter(ms.Tensor(values, dtype).asnumpy(), trainable=False)


class Block(nn.Cell):
    """`function(x, *parameters)`, where `function` may be a Cell."""

    def __init__(self, function, *parameters):
        super().__init__()
        self.function, self.held = function, ms.ParameterTuple(parameters)

    def construct(self, x):
        return self.function(x, *self.held)


def run(block, x, mode):
    def forward(x):
        return block(x)

    return compiled(forward, mode)(x)


def numbers(tensor):
    return tensor.dtype, tensor.asnumpy().ravel().tolist()


def rotated_by(cell):
    def rotated(x, cos, sin):
        return cell(x, x, cos, sin)[0]

    return rotated


def rotated_by_the_function(x, cos, sin):
    return ms_ops.apply_rotary(x, x, cos, sin, layout="TND")[0]


def rotated_by_mindspore(x, cos, sin):
    return x * cos + ops.concat((-x[..., 1:], x[..., :1]), -1) * sin


def in_a_half_model(function, mode, shape=(1, 2)):
    cos, sin = held(np.full(shape, NEARLY_ONE)), held(np.ones(shape))
    return numbers(run(Block(function, cos, sin).to_float(ms.float16), ms.Tensor([[[2048.0, 2048.0]]]), mode))


@both_modes
def test_a_cast_model_does_not_round_tables(mode):
    expected = ms.float16, [0.5, 4096]
    assert in_a_half_model(rotated_by(ms_ops.nn.ApplyRotary("TND").to_float(ms.float16)), mode) == expected
    assert in_a_half_model(rotated_by_the_function, mode) == expected
    assert in_a_half_model(ms_ops.nn.RotaryPositionEmbedding(), mode, (1, 1, 2)) == expected
    assert in_a_half_model(ms_ops.rotary_position_embedding, mode, (1, 1, 2)) == expected


def test_control_mindspores_operators_round_them():
    assert in_a_half_model(rotated_by_mindspore, "pynative") == (ms.float16, [0, 4096])


@both_modes
@pytest.mark.parametrize(
    "unpermute", [ms_ops.moe_token_unpermute, ms_ops.nn.MoeTokenUnpermute], ids=["function", "Cell"]
)
def test_a_cast_model_does_not_round_probs(unpermute, mode):
    function = unpermute() if isinstance(unpermute, type) else unpermute
    block = Block(function, held([0, 1], ms.int32), held([[NEARLY_ONE, -1]])).to_float(ms.float16)
    assert numbers(run(block, ms.Tensor([[2048.0], [2048.0]]), mode)) == (ms.float16, [0.5])


@both_modes
def test_statistics_stay_in_float32(mode):
    total, squares = run(Block(ms_ops.in_training_reduce_v2).to_float(ms.float16), ms.Tensor([[[300.0, 400.0]]]), mode)
    assert [numbers(total), numbers(squares)] == [(ms.float32, [700]), (ms.float32, [250_000])]


def assigned(x, state):
    ms_ops.assign(state, x)
    return x


@both_modes
@pytest.mark.parametrize(("model", "state"), [(ms.float16, ms.float32), (ms.float32, ms.float16)])
def test_assign_writes_in_a_cast_model(model, state, mode):
    block = Block(assigned, held([0, 0], state)).to_float(model)
    run(block, ms.Tensor([1.0, 2.0]), mode)
    assert numbers(block.held[0]) == (state, [1, 2])


def gradient_of_a_sum(x):
    return ms.grad(lambda each: ms_ops.add_n([each, each, each]).sum())(x)


def test_a_gradient_may_be_taken_inside_a_cast_cell():
    assert numbers(Block(gradient_of_a_sum).to_float(ms.float16)(ms.Tensor([1.0, 2.0])))[1] == [3, 3]


class Residual(nn.Cell):
    """Under amp "auto" the product is float16, beside a float32 `x`."""

    def __init__(self, function):
        super().__init__()
        self.function, self.weight = function, held(np.eye(2))

    def construct(self, x):
        return self.function(x, ops.matmul(x[0], self.weight).reshape(x.shape))


def native_sum(single, half):
    return ops.addn((single, half))


def our_sum(single, half):
    return ms_ops.add_n((single, half))


def with_float32_tables(single, half):
    return ms_ops.rotary_position_embedding(half, single, single * 0) * 2


def float32_q_and_half_k(single, half):
    q, k = ms_ops.apply_rotary(single, half, single[0] * 0 + 1, single[0] * 0, layout="TND")
    return q + k if q.dtype == k.dtype else k


@both_modes
@pytest.mark.parametrize("function", [native_sum, our_sum, with_float32_tables, float32_q_and_half_k])
def test_amp_auto_promotes(function, mode):
    model = ms.amp.auto_mixed_precision(Residual(function), "auto", ms.float16)
    dtype, values = numbers(run(model, ms.Tensor([[[NEARLY_ONE, 1.0]]]), mode))
    assert dtype == ms.float32 and values == [2 * NEARLY_ONE if "tables" in function.__name__ else 1 + NEARLY_ONE, 2]


@both_modes
def test_without_mixed_precision_a_mixture_is_refused(mode):
    with pytest.raises(TypeError, match=r"add_n: tensors\[1\] must have the dtype of tensors\[0\]"):
        compiled(our_sum, mode)(ms.Tensor([1.0]), ms.Tensor([1.0], ms.float16))


@both_modes
def test_a_cast_cell_that_release_1_pickled_keeps_its_dtype_and_its_tables(mode):
    cell = pickle.loads(Path(__file__).with_name("cast_apply_rotary.v1.pickle").read_bytes())
    cos, sin = held([[NEARLY_ONE] * 2]), held([[1.0] * 2])
    rotated = run(Block(rotated_by(cell), cos, sin), ms.Tensor([[[2048.0, 2048.0]]]), mode)
    assert numbers(rotated) == (ms.float16, [0.5, 4096])


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    "operator",  # rms_norm has no kernel of its own: it calls an inner operator
    [each for each in OPERATORS if "float32" not in each.output_dtypes and each.name != "rms_norm"],
    ids=repr,
)
def test_a_kernel_refuses_buffers_of_another_dtype(operator):
    """A primitive is for float32, and is then handed float16, as MindSpore's casts would do."""
    single, half = (Call(operator, operator.typical.filled(dtype)) for dtype in ("float32", "float16"))
    declared = DECLARED[f"ms_ops::{operator.name}"]
    defaults = {name: parameter.default for name, parameter in declared.signature.parameters.items()}
    settings = tuple(single.arguments.get(each.name, defaults[each.name]) for each in declared.settings)
    with launcher.choosing(launcher.FALLBACK):
        launch = eager.plan(declared, tuple(feed([single])), settings)
    with pytest.raises(RuntimeError, match="the kernel's (in|out)put [0-9] "):
        launch(*feed([half]), *settings)
        wait_for_eager_calls()
