"""MindSpore's own bindings of the same aclnn functions are an independent check of our argument passing."""

import mindspore as ms
import numpy as np
import pytest
from mindspore import ops
from mindspore.ops.auto_generate import gen_ops_prim

import ms_ops
from ms_ops._runtime.ascend.target import this_target
from tests_st.ascend_sim.calls import recording

native_rope = gen_ops_prim.RotaryPositionEmbedding()
EXPERTS = ms.Tensor([[1, 2], [3, 1], [2, 3]], ms.int32)
SORTED = ms.Tensor([0, 2, 4, 1, 3, 5], ms.int32)

# The arguments of ours and of the native operator: shapes for fresh tensors, and everything else as it is.
ROPE = [[2, 5, 3, 16], [1, 5, 1, 16], [1, 5, 1, 16]]
PAIRS = {
    "rope half": (ms_ops.rotary_position_embedding, native_rope, [*ROPE, 0]),
    "rope interleave": (ms_ops.rotary_position_embedding, native_rope, [*ROPE, 1]),
    "permute": (ms_ops.moe_token_permute, ops.moe_token_permute, [[3, 8], EXPERTS]),
    "permute with drops": (ms_ops.moe_token_permute, ops.moe_token_permute, [[3, 8], EXPERTS, 4]),
    "unpermute": (ms_ops.moe_token_unpermute, ops.moe_token_unpermute, [[6, 8], SORTED, [3, 2]]),
    "unpermute without probs": (ms_ops.moe_token_unpermute, ops.moe_token_unpermute, [[6, 8], SORTED]),
}
ENDS, NSA = (48, 80), [[80, 3, 16], [32, 3], 32, 16]


def our_nsa(x, weight, block, stride):
    return ms_ops.nsa_compress(x, weight, block, stride, actual_seq_len=ENDS)


def native_nsa(x, weight, block, stride):
    return gen_ops_prim.nsa_compress_op(x, weight, block, stride, ENDS)


def our_nsa_grad(dy, x, weight, block, stride):
    return ms_ops.nsa_compress_grad(dy, x, weight, block, stride, actual_seq_len=ENDS)


def native_nsa_grad(dy, x, weight, block, stride):
    return gen_ops_prim.nsa_compress_grad_op(dy, x, weight, block, stride, ENDS)


NSA_PAIRS = {"forward": (our_nsa, native_nsa, NSA), "backward": (our_nsa_grad, native_nsa_grad, [[3, 3, 16], *NSA])}


def last_launch(function, arguments, compiled, dtype=ms.float32):
    """The second call, on other buffers, goes through a cached executor."""

    def called(*inputs):
        return function(*inputs)

    run, kept = ms.jit(called) if compiled else called, []
    for _ in range(2):
        inputs = [ms.Tensor(np.ones(each), dtype) if isinstance(each, list) else each for each in arguments]
        with recording() as launches:
            kept.append((inputs, run(*inputs)))
    (launch,) = [each for each in launches if each.function != "aclnnCast"]  # the native unpermute widens its probs
    assert launch.cached and launch.indices
    # CANN ignores restoreShapeOptional. We pass null, and the native operator passes [1].
    arguments = {name: value for name, value in launch.arguments.items() if name != "restoreShapeOptional"}
    return launch.function, arguments, launch.indices


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("name", PAIRS)
def test_same_arguments_and_tensor_indices(name, compiled):
    ours, native, arguments = PAIRS[name]
    assert last_launch(ours, arguments, compiled) == last_launch(native, arguments, compiled)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("name", NSA_PAIRS)
def test_nsa_has_the_same_arguments(name, compiled):
    ours, native, arguments = NSA_PAIRS[name]
    if this_target().chip == "910B":
        assert last_launch(ours, arguments, compiled, ms.float16) == last_launch(
            native, arguments, compiled, ms.float16
        )
    else:
        with pytest.raises(RuntimeError, match="aclnnNsaCompress"):
            last_launch(native, arguments, compiled, ms.float16)


def test_control_another_mode_differs():
    assert last_launch(ms_ops.rotary_position_embedding, [*ROPE, 0], False) != last_launch(
        native_rope, [*ROPE, 1], False
    )
