"""What the tables cannot say of swiglu, rms_norm and moe_top_k."""

import mindspore as ms
import numpy as np
import pytest
from mindspore import ops

import ms_ops
from ms_ops.ops.moe_top_k.cases import routed
from ms_ops.ops.rms_norm.cases import rows
from ms_ops.ops.swiglu.cases import weighted
from tests_st.cases import BY_NAME
from tests_st.generic.test_dynamic_shapes import check_steps
from tests_st.generic.test_mixed_precision import NEARLY_ONE, Block, both_modes, held, numbers, run
from tests_st.harness.arrays import assert_close
from tests_st.harness.jobs import Call, Gradient


@pytest.mark.parametrize("score", ["softmax", "sigmoid"])
@pytest.mark.parametrize("top_groups", [2, 4])
def test_moe_top_k_gives_distinct_experts_whatever_the_logits_hold(score, top_groups):
    rng = np.random.default_rng(0)
    logits = rng.choice([np.nan, -np.nan, np.inf, -np.inf, 0, 1, 3e38, -3e38], (50, 12)).astype(np.float32)
    logits[:3] = [[np.nan], [np.inf], [-np.inf]]
    for bias in (None, ms.Tensor(rng.choice([-np.inf, np.nan, 0], 12), ms.float32)):
        routing = ms_ops.moe_top_k(ms.Tensor(logits), 6, score=score, bias=bias, groups=4, top_groups=top_groups)
        for ids in routing[1].asnumpy():
            assert len(set(ids) & set(range(12))) == 6 and len(set(ids // 3)) <= top_groups


def test_moe_top_k_shows_a_nan_in_the_probs():
    probs, ids, _ = ms_ops.moe_top_k(ms.Tensor([[5.0, np.nan, 1.0]]), 1, score="sigmoid")
    assert np.isnan(probs.item()) and ids.item() == 1


def test_moe_top_k_gives_zeros_where_every_score_underflows():
    def probs_of(logits):
        return ms_ops.moe_top_k(logits, 2, score="sigmoid")[0]

    logits = ms.Tensor([[-1e9] * 4])
    assert numbers(probs_of(logits))[1] == [0, 0] and numbers(ms.grad(probs_of)(logits))[1] == [0] * 4


def chosen_with_a_bias(logits, bias):
    return ms_ops.moe_top_k(logits, 1, bias=bias)[1]


@both_modes
def test_a_cast_model_rounds_no_probs_weight_or_bias(mode):
    def in_half(function, x, precise):
        return numbers(run(Block(function, held(precise)).to_float(ms.float16), ms.Tensor(x), mode))

    # Each result would differ if the float32 tensor were rounded first.
    assert in_half(ms_ops.swiglu, [[32.0, 1023 / 16]], [NEARLY_ONE + 2.0**-13]) == (ms.float16, [2047])
    tie = (1 + 2.0**-11) * 1.0001
    assert in_half(ms_ops.rms_norm, [[3.0] + [0.0] * 8], [tie / 3] * 9)[1][0] == 1 + 2.0**-10
    assert in_half(chosen_with_a_bias, [[0.0, 0.0]], [1, NEARLY_ONE]) == (ms.int32, [1])


def only_rows_unknown(tensor):
    """Every tensor of these samples has rows, but for those as long as the width of 8."""
    return tensor if tensor.shape == (8,) else ms.Tensor(shape=[None, *tensor.shape[1:]], dtype=tensor.dtype)


def test_swiglu_rms_norm_and_moe_top_k_take_any_number_of_rows():
    """With the widths known, Ascend keeps to its kernels."""

    def jobs(count):
        samples = [
            ("swiglu", weighted(count, 8, dtype="float32")),
            ("rms_norm", rows(count, 8)),
            ("moe_top_k", routed(count, 8, 2)),
            ("moe_top_k", routed(count, 8, 2, True, score="sigmoid", groups=2, scale=2.5)),
        ]
        return [Gradient(Call(BY_NAME[name], sample.filled("float32")), dynamic=True) for name, sample in samples]

    check_steps([jobs(count) for count in (3, 0, 5)], only_rows_unknown)


_swiglu, _rms_norm, _moe_top_k = ms_ops.swiglu.local(), ms_ops.rms_norm.local(), ms_ops.moe_top_k.local()


def layer(x, weight):
    normalised = _rms_norm(x, weight, 0.5)
    probs, _, scores = _moe_top_k(normalised, 2, "softmax", None, 1, 1, True, 1.0)
    return _swiglu(scores * normalised, probs[:, 0])


def test_swiglu_rms_norm_and_moe_top_k_work_inside_a_morph():
    def shape_of(x, weight):
        return [x[0], x[1] // 2]

    def dtype_of(x, weight):
        return x

    morph = ops.Morph(layer, shape_of, dtype_of)

    def morphed(x, weight):
        return morph(x, weight)

    rng = np.random.default_rng(0)
    x, weight = (ms.Tensor(rng.standard_normal(shape), ms.float32) for shape in ((3, 8), 8))
    got, expected = ms.jit(ms.grad(morphed, (0, 1)))(x, weight), ms.grad(layer, (0, 1))(x, weight)
    for ours, eager in zip(got, expected, strict=True):
        assert_close(ours.asnumpy(), eager.asnumpy().astype(np.float64), "float32")
