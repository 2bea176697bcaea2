"""`MoeExperts` in one process, against a loop over the tokens. tests_st/test_all_to_all.py has it on several ranks."""

import pickle

import mindspore as ms
import numpy as np
import pytest

from ms_ops.nn import MoeDispatcher, MoeExperts
from ms_ops.parallel import infer_layout

EXPERTS, HIDDEN, WIDTH = 4, 6, 8
IDS = np.array([[0, 3], [3, -1], [-1, -1], [3, 1], [1, 0]], np.int32)  # No token chooses expert 2.
SHAPES = [(8, HIDDEN), (8, 2), (8, 2), (EXPERTS, HIDDEN, 2, WIDTH), (EXPERTS, WIDTH, HIDDEN)]


def floats(tokens=None):
    count, random = len(IDS) if tokens is None else tokens, np.random.default_rng(0)
    shapes = (count, HIDDEN), (count, 2), (EXPERTS, HIDDEN, 2 * WIDTH), (EXPERTS, WIDTH, HIDDEN)
    return [random.standard_normal(shape) / 2 for shape in shapes]


def token_by_token(tokens, probs, gate_up, down, capacity=None):
    output, taken = np.zeros_like(tokens), np.zeros(EXPERTS)
    for (token, choice), expert in np.ndenumerate(IDS):
        if expert >= 0 and (capacity is None or taken[expert] < capacity):
            taken[expert] += 1
            gate, up = np.split(tokens[token] @ gate_up[expert], 2)
            output[token] += probs[token, choice] * (gate / (1 + np.exp(-gate)) * up) @ down[expert]
    return output


def check(cell, capacity, compiled=False, is_paired=False):
    def loss(tokens, probs, gate_up, down, ids):
        output = cell(tokens, ids, probs, gate_up, down)
        return (output * output).sum(), output

    arrays = floats()
    tensors = [ms.Tensor(each, ms.float32) for each in arrays]
    if is_paired:
        tensors[2] = ms.Tensor(arrays[2].reshape(EXPERTS, HIDDEN, 2, WIDTH), ms.float32)
    differentiated = ms.grad(loss, (0, 1, 2, 3), has_aux=True)
    gradients, (output,) = (ms.jit(differentiated) if compiled else differentiated)(*tensors, ms.Tensor(IDS))
    np.testing.assert_allclose(output.asnumpy(), token_by_token(*arrays, capacity), atol=1e-5)
    for at, gradient in enumerate(gradients):
        step = np.random.default_rng(at).standard_normal(arrays[at].shape) * 1e-6
        ahead, behind = (
            np.square(token_by_token(*arrays[:at], arrays[at] + each, *arrays[at + 1 :], capacity)).sum()
            for each in (step, -step)
        )
        np.testing.assert_allclose(gradient.asnumpy().ravel() @ step.ravel(), (ahead - behind) / 2, rtol=1e-3)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(("capacity", "is_paired"), [(None, False), (2, True)])
def test_values_and_gradients(capacity, is_paired, compiled):
    check(pickle.loads(pickle.dumps(MoeExperts(capacity))), capacity, compiled, is_paired)


def test_control_a_dropped_token_is_noticed():
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        check(MoeExperts(2), None)


def test_no_tokens_give_no_rows_and_zero_gradients():
    tokens, probs, gate_up, down = (ms.Tensor(each, ms.float32) for each in floats(0))
    output, gradients_of = ms.vjp(lambda down: MoeExperts()(tokens, ms.Tensor(IDS[:0]), probs, gate_up, down), down)
    assert output.shape == (0, HIDDEN)
    np.testing.assert_array_equal(gradients_of(output)[0].asnumpy(), np.zeros(down.shape))


def test_weights_that_do_not_fit_are_refused():
    tokens, probs, gate_up, down = (ms.Tensor(each, ms.float32) for each in floats())
    with pytest.raises(ValueError, match="MoeExperts.*down"):
        MoeExperts()(tokens, ms.Tensor(IDS), probs, gate_up, down[:3])
    with pytest.raises(TypeError, match="MoeExperts.*gate_up"):
        MoeExperts()(tokens, ms.Tensor(IDS), probs, gate_up.half(), down)


def planned(cell, tokens, experts, width="None"):
    mesh = ms.Layout((2, 2), ("dp", "ep"))
    layouts = mesh(tokens, "None"), None, None, mesh(experts, "None", "None", width), None
    return infer_layout(cell.shard(layouts), SHAPES)


def test_experts_are_split_among_cards_that_split_the_tokens():
    assert planned(MoeExperts(), ("dp", "ep"), "ep").local_input_shapes[4] == (EXPERTS // 2, WIDTH, HIDDEN)
    assert planned(MoeExperts(), "ep", "ep", "dp").local_input_shapes[4] == (EXPERTS // 2, WIDTH // 2, HIDDEN)
    with pytest.raises(ValueError, match="experts"):
        planned(MoeExperts(), "dp", "ep")


def test_a_capacity_needs_per_rank_to_split_the_tokens():
    assert planned(MoeExperts(2, per_rank=True), "ep", "ep").local_input_shapes[0] == (4, HIDDEN)
    with pytest.raises(ValueError, match="per_rank=True"):
        planned(MoeExperts(2), "ep", "ep")


def test_a_named_group_does_not_go_with_sharding():
    with pytest.raises(ValueError, match="ep_group is for each rank's own tensors"):
        planned(MoeExperts(ep_group="mine"), "ep", "ep")
    with pytest.raises(ValueError, match=r"Call shard\(\) on an nn.MoeExperts"):
        MoeDispatcher(EXPERTS, ep_group="mine").shard(((2, 1),))
    with pytest.raises(ValueError, match="local_experts and per_rank must be left out"):
        MoeDispatcher(EXPERTS, local_experts=(0, 2), ep_group="mine")
