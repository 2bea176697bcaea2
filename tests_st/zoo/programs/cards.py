"""Runs mindformers' own Cells on four simulated cards with the adapter on, and checks them against one card."""

import contextlib
import sys

import mindspore as ms
import numpy as np
from mindspore import nn, ops
from mindspore.communication import init

import ms_ops.adapters.mindformers
from tests_st.ascend_sim.calls import recording

sys.modules["torch"] = None  # which tensorboardX would spend seconds importing, on each rank
ms_ops.adapters.mindformers.enable(add_n=True)
from mindformers.core.clip_grad import ClipGradNorm  # noqa: E402
from mindformers.modules.layers import RotaryEmbedding  # noqa: E402
from mindformers.modules.transformer import TransformerOpParallelConfig  # noqa: E402
from mindformers.parallel_core.training_graph.base_models.common.embeddings import rope_utils  # noqa: E402
from mindformers.parallel_core.training_graph.device_matrix import layout, layout_moe  # noqa: E402
from mindformers.parallel_core.training_graph.transformer.moe.ffn import FFNGroupedGEMM  # noqa: E402
from mindformers.parallel_core.transformer_config import TransformerConfig  # noqa: E402

LENGTH, BATCH, HEADS, HEAD, EXPERTS = 6, 4, 2, 8, 8


def random(*shape):
    return ms.Tensor(np.random.default_rng(shape).standard_normal(shape), ms.float32)


def configured(**settings):
    config = TransformerConfig(
        num_layers=1, num_attention_heads=HEADS, hidden_size=HEAD, compute_dtype="float32", **settings
    )
    for manager in (layout, layout_moe):  # each keeps the first mesh that it is given
        manager._layout = manager._config = None
    layout.init_layout(config)
    return config


class Rotations(nn.Cell):
    """Queries with a table per sample, latent attention's single key head, and Llama's queries and keys."""

    def __init__(self, parts):
        super().__init__()
        config = configured(data_parallel_size=parts, tensor_model_parallel_size=parts, apply_rope_fusion=True)
        self.query_rope = rope_utils.ApplyRotaryPosEmb(config)
        self.key_rope = rope_utils.ApplyRotaryPosEmb(config, for_k_pos_emb=True)
        self.llama_rope = RotaryEmbedding(HEAD)
        if parts > 1:
            self.llama_rope.shard(TransformerOpParallelConfig(data_parallel=parts, model_parallel=parts))
        self.query = ms.Parameter(random(LENGTH, BATCH, HEADS, HEAD))
        self.key = ms.Parameter(random(LENGTH, BATCH, 1, HEAD))
        self.llama = ms.Parameter(random(BATCH, HEADS, LENGTH, HEAD))
        self.angles, self.shared_angles = random(LENGTH, BATCH, 1, HEAD), random(LENGTH, 1, 1, HEAD)
        self.tables = random(1, 1, LENGTH, HEAD), random(1, 1, LENGTH, HEAD) + 1, random(HEAD, HEAD)

    def construct(self, weights):
        query = self.query_rope(self.query, (self.angles, 1.0), rotary_interleaved=True)
        key = self.key_rope(self.key, (self.shared_angles, 1.0), multi_latent_attention=True)
        llama_query, llama_key = self.llama_rope(self.llama, self.llama, self.tables)
        return score(query, weights) + score(key, weights) + score(llama_query * llama_key, weights)


class Experts(FFNGroupedGEMM):
    def experts_forward(self, rows, ends, w1, w2):
        """Each expert scales its rows. The simulator has no grouped matrix product."""
        rows = rows.reshape(-1, HEAD)
        numbers = ms.mint.cumsum(ms.mint.ones_like(rows).sum(1, keepdims=True) / HEAD, 0)
        experts = (numbers > ends.astype(ms.float32)).astype(ms.float32).sum(1).astype(ms.int32)
        return rows * ms.mint.index_select(w1.sum(2) + w2.sum(1), 0, experts)


class Mixture(nn.Cell):
    def __init__(self, parts):
        super().__init__()
        experts = dict(num_moe_experts=EXPERTS, moe_router_topk=2, moe_ffn_hidden_size=2, moe_grouped_gemm=True)
        parallel = dict(data_parallel_size=parts**2, expert_model_parallel_size=parts**2)
        self.experts = Experts(configured(add_bias_linear=False, gated_linear_unit=True, **experts, **parallel))
        for weight in self.experts.trainable_params():
            weight.set_data(random(*weight.shape))
        self.is_alone = parts == 1
        self.tokens, self.probs = ms.Parameter(random(BATCH, LENGTH, HEAD)), ms.Parameter(random(BATCH, LENGTH, 2))
        self.routes = ms.Tensor(np.random.default_rng(0).integers(0, EXPERTS, (BATCH, LENGTH, 2)), ms.int32)

    def construct(self, weights):
        inputs = (self.tokens, self.probs, self.routes)
        if self.is_alone:  # the first axis must count the cards
            inputs = [each.reshape(1, BATCH * LENGTH, -1) for each in inputs]
        return score(self.experts(*inputs), weights)


def score(output, weights):
    return (ops.square(output + 1) * weights).sum()


class Step(nn.Cell):
    def __init__(self, loss):
        super().__init__(auto_prefix=False)
        self.loss, self.weights, self.clip = loss, ms.ParameterTuple(loss.trainable_params()), ClipGradNorm()
        self.set_train()

    def construct(self, weights):
        loss, gradients = ms.value_and_grad(self.loss, None, self.weights)(weights)
        return loss, self.clip(gradients)[1], gradients


@contextlib.contextmanager
def on_four_cards():
    ms.set_auto_parallel_context(parallel_mode="semi_auto_parallel", full_batch=True)
    yield
    ms.reset_auto_parallel_context()


def compare(network):
    """Checks the loss, the global gradient norm and this rank's gradients, and returns the four cards' calls."""
    one = Step(network(1))
    one_loss, one_norm, one_gradients = one(random(HEAD))
    with on_four_cards(), recording() as calls:
        step = Step(network(2))
        loss, norm, gradients = step(random(HEAD))
    np.testing.assert_allclose(loss.asnumpy(), one_loss.asnumpy(), rtol=1e-4, err_msg="loss")
    for weight, whole, actual, wanted in zip(step.weights, one.weights, gradients, one_gradients, strict=True):
        expected = wanted.asnumpy()[np.isin(whole.asnumpy(), weight.asnumpy())]  # the values say which shard is here
        assert actual.size < whole.size and np.abs(expected).max() > 0, weight.name
        np.testing.assert_allclose(actual.asnumpy().ravel(), expected, rtol=1e-4, atol=1e-4, err_msg=weight.name)
    np.testing.assert_allclose(norm.asnumpy(), one_norm.asnumpy(), rtol=1e-4, err_msg="global norm")
    return calls


def main():
    ms.set_device("Ascend")
    ms.set_context(mode=ms.GRAPH_MODE)
    init()
    calls = compare(Rotations)
    sizes = [np.prod(call.arguments["x"]["shape"]) for call in calls if call.function == "aclnnRotaryPositionEmbedding"]
    assert len(sizes) >= 3 and set(sizes) == {LENGTH * BATCH * HEADS * HEAD // 4}, sizes
    functions = {call.function for call in compare(Mixture)}
    assert {"aclnnMoeTokenPermute", "aclnnMoeTokenUnpermute", "HcclAlltoAllV"} <= functions, functions
    print("four cards match one")


if __name__ == "__main__":
    main()
