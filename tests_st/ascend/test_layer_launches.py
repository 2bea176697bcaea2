"""The launches of swiglu, rms_norm and moe_top_k, forward and backward."""

import mindspore as ms
import numpy as np
import pytest
from mindspore import ops

import ms_ops
from tests_st.ascend.test_against_native import last_launch
from tests_st.ascend_sim.calls import recording

both_modes = pytest.mark.parametrize("compiled", [False, True])
BIAS = np.zeros(8, np.float32)


def ones(*shape, dtype=ms.float32):
    return ms.Tensor(np.ones(shape), dtype)


def launches(function, inputs, compiled):
    """Of a second call, without "aclnn". Every result is used, and the gradients of all inputs are wanted."""
    gradients, results = ops.GradOperation(get_all=True, sens_param=True)(function), function(*inputs)
    arguments = *inputs, ms.mutable(results) if isinstance(results, tuple) else results

    def called(*arguments):
        return gradients(*arguments)

    run = ms.jit(called) if compiled else called
    for _ in range(2):
        with recording() as launched:
            run(*arguments)[0].asnumpy()
    return [each.function.removeprefix("aclnn") for each in launched]


def our_swiglu(x):
    return ms_ops.swiglu(x)


def native_swiglu(x):
    return ops.swiglu(x, -1)


def our_rms_norm(x, weight):
    return ms_ops.rms_norm(x, weight, 0.5)


def native_rms_norm(x, weight):
    return ops.rms_norm(x, weight, 0.5)[0]


def qwen_router(logits):
    probs, _, scores = ms_ops.moe_top_k(logits, 2)
    return probs, scores


def deepseek_router(logits):
    probs, _, scores = ms_ops.moe_top_k(logits, 2, score="sigmoid", bias=ms.Tensor(BIAS), groups=2, scale=2.5)
    return probs, scores


@both_modes
def test_swiglu_and_rms_norm_pass_what_the_native_operators_do(compiled):
    assert last_launch(our_swiglu, [[3, 8]], compiled) == last_launch(native_swiglu, [[3, 8]], compiled)
    shapes = [[2, 3, 8], [8]]
    assert last_launch(our_rms_norm, shapes, compiled) == last_launch(native_rms_norm, shapes, compiled)


@both_modes
def test_swiglu_and_rms_norm_launch_what_the_native_operators_do(compiled):
    x, weight = ones(3, 8, dtype=ms.bfloat16), ones(8, dtype=ms.bfloat16)
    assert launches(our_swiglu, [x], compiled) == launches(native_swiglu, [x], compiled) != []
    ours, native = (launches(each, [x, weight], compiled) for each in (our_rms_norm, native_rms_norm))
    assert ours.count("InplaceZero") <= (not compiled)  # Eagerly the unused rstd may get a gradient of zeros.
    assert [name for name in ours if name != "InplaceZero"] == native != []


@both_modes
@pytest.mark.parametrize(
    ("router", "backward"),
    [
        (qwen_router, ["ScatterAdd", "SoftmaxBackward", "SoftmaxBackward"]),
        (deepseek_router, ["Add", "MoeGatingTopKBackward", "SigmoidBackward"]),
    ],
)
def test_moe_top_k_takes_one_launch_and_its_gradient_three(router, backward, compiled):
    first, *rest = launches(router, [ones(3, 8)], compiled)
    assert (first, sorted(rest)) == ("MoeGatingTopK", backward)
