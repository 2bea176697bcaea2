"""Twenty steps of a mixture-of-experts layer whose experts lie on several ranks, against one process."""

import functools

import mindspore as ms
import numpy as np
import pytest
from mindspore import Parameter, Tensor, nn, ops
from mindspore.communication import GlobalComm
from mindspore.mint import distributed

import ms_ops
from tests_st.ascend_sim.calls import recording

STEPS, TOLERANCE, RATE = 20, 1e-4, 0.02
TOKENS, HIDDEN, EXPERTS, WIDTH, TOP_K = 16, 8, 8, 4, 2


def first_weights(seed=0):
    random = np.random.default_rng(seed)
    shapes = (HIDDEN, EXPERTS), (EXPERTS, HIDDEN, 2, WIDTH), (EXPERTS, WIDTH, HIDDEN)
    return [(random.normal(size=shape) / 2).astype(np.float32) for shape in shapes]


def batch(step):
    return np.random.default_rng(step % 3).normal(size=(TOKENS, HIDDEN)).astype(np.float32)


def through(rows, sizes, gate_up, down, row_probs=None):
    hidden = ms_ops.grouped_matmul(rows, gate_up.reshape((len(sizes), HIDDEN, 2 * WIDTH)), sizes)
    return ms_ops.grouped_matmul(ms_ops.swiglu(hidden, row_probs), down, sizes)


def layer_in_one_process(capacity, x, router, gate_up, down):
    dispatcher = ms_ops.nn.MoeDispatcher(EXPERTS, capacity)
    probs, ids, _ = ms_ops.moe_top_k(ops.matmul(x, router), TOP_K)
    rows, counts, routed = dispatcher.dispatch(x, ids)
    sizes = counts if capacity is None else Tensor([capacity] * EXPERTS)
    return x + dispatcher.combine(through(rows, sizes, gate_up, down), routed, probs)


def layer_on_a_rank(dispatcher, x, router, gate_up, down):
    probs, ids, _ = ms_ops.moe_top_k(ops.matmul(x, router), TOP_K)
    rows, counts, routed, row_probs = dispatcher.dispatch(x, ids, probs)
    return x + dispatcher.combine(through(rows, counts, gate_up, down, row_probs), routed)


def train_eagerly(loss, weights, summed=lambda tensor, is_shared: tensor):
    """The losses, and the last weights."""
    weights, losses = list(map(Tensor, weights)), []
    for step in range(STEPS):
        value, gradients = ms.value_and_grad(loss, tuple(range(1, 1 + len(weights))))(batch(step), *weights)
        losses.append(summed(value.reshape((1,)), True).item())
        weights = [each - RATE * summed(gradients[at], at == 0) for at, each in enumerate(weights)]
    return np.array(losses), [each.asnumpy() for each in weights]


@functools.cache
def in_one_process(capacity=None, groups=1, layers=1):
    """With a capacity, each group of tokens queues by itself."""

    def loss(x, *weights):
        total = 0
        for part in map(Tensor, np.split(x, groups)):
            for at in range(layers):
                part = layer_in_one_process(capacity, part, *weights[3 * at : 3 * at + 3])
            total = total + (part * part).sum() / TOKENS
        return total

    return train_eagerly(loss, [each for seed in range(layers) for each in first_weights(seed)])


def assert_same_losses(losses, right):
    assert right[-1] < 0.9 * right[1], "it must learn, or the gradients would not show"
    np.testing.assert_allclose(losses, right, rtol=0, atol=TOLERANCE)


def eagerly(rank, ranks, summing=True):
    dispatcher = ms_ops.nn.MoeDispatcher(EXPERTS, ep_group=GlobalComm.WORLD_COMM_GROUP)

    def loss(x, *weights):
        y = layer_on_a_rank(dispatcher, Tensor(np.split(x, ranks)[rank]), *weights)
        return (y * y).sum() / TOKENS

    def summed(tensor, is_shared):
        total = Tensor(tensor.asnumpy().copy())
        if is_shared and (summing or total.ndim == 1):
            distributed.all_reduce(total)
        return total

    router, *experts = first_weights()
    losses, weights = train_eagerly(loss, [router, *(np.split(each, ranks)[rank] for each in experts)], summed)
    right_losses, right_weights = in_one_process()
    assert_same_losses(losses, right_losses)
    for own, whole in zip(weights[1:], right_weights[1:], strict=True):
        np.testing.assert_allclose(own, np.split(whole, ranks)[rank], rtol=0, atol=TOLERANCE)


def a_lost_sum_is_noticed(rank, ranks):
    with pytest.raises(AssertionError, match="Not equal"):
        eagerly(rank, ranks, summing=False)


class Layer(nn.Cell):
    def __init__(self, seed, data, expert, tensor, capacity):
        super().__init__()
        self.router, self.gate_up, self.down = (Parameter(Tensor(each)) for each in first_weights(seed))
        tokens = (data, 1)
        self.score, self.add = ops.MatMul().shard((tokens, (1, 1))), ops.Add().shard((tokens, tokens))
        self.top_k = ms_ops.nn.MoeTopK(TOP_K).shard((tokens,))
        self.experts = ms_ops.nn.MoeExperts(capacity, per_rank=capacity is not None)
        self.experts.shard((tokens, None, None, (expert, 1, 1, tensor)))

    def construct(self, x):
        probs, ids, _ = self.top_k(self.score(x, self.router))
        return self.add(x, self.experts(x, ids, probs, self.gate_up, self.down))


class Network(nn.Cell):
    def __init__(self, stages, data, *split):
        super().__init__()
        self.layers = nn.CellList([Layer(seed, data, *split) for seed in range(stages)])
        for stage, each in enumerate(self.layers):
            each.pipeline_stage = stage
        self.square, self.sum = ops.Square().shard(((data, 1),)), ops.ReduceSum().shard(((data, 1),))

    def construct(self, x):
        for each in self.layers:
            x = each(x)
        return self.sum(self.square(x)) / TOKENS


class InlinedNetwork(Network):
    @ms.lazy_inline
    def __init__(self, *arguments):
        super().__init__(*arguments)


def in_a_graph(rank, ranks, expert, tensor=1, stages=1, capacity=None):
    data = ranks // stages // tensor
    right, _ = in_one_process(capacity, data if capacity else 1, stages)
    ms.set_context(mode=ms.GRAPH_MODE)
    ms.set_auto_parallel_context(parallel_mode="semi_auto_parallel", full_batch=True, pipeline_stages=stages)
    try:
        network = (InlinedNetwork if stages > 1 else Network)(stages, data, expert, tensor, capacity)
        # A pipeline takes the mean of its micro-batches' gradients.
        wrapped, rate = (nn.PipelineCell(network, 2), 2 * RATE) if stages > 1 else (network, RATE)
        model = ms.Model(wrapped, optimizer=nn.SGD(network.trainable_params(), rate))
        step = model.train_network.set_train()
        losses = [step(Tensor(batch(at))).item() for at in range(STEPS - 1)]
        with recording() as calls:
            losses.append(step(Tensor(batch(STEPS - 1))).item())
    finally:
        ms.reset_auto_parallel_context()
        ms.set_context(mode=ms.PYNATIVE_MODE)
    if rank >= ranks - ranks // stages:  # the last stage has the loss
        assert_same_losses(losses, right)
    if tensor == stages == 1:
        assert_only_rows_and_counts_travel([each for each in calls if each.group], ranks, capacity)


def assert_only_rows_and_counts_travel(collectives, ranks, capacity):
    """Beside them, the ranks sum the loss and the router's gradient."""
    by_name = {
        name: [each.bytes for each in collectives if each.function == name]
        for name in {e.function for e in collectives}
    }
    rows, leaving = by_name.pop("HcclAlltoAllV"), EXPERTS * capacity if capacity else TOKENS // ranks * TOP_K
    assert rows[0] == leaving * HIDDEN * 4 and set(rows[1:]) <= {rows[0], rows[1]} and len(rows) <= 4, rows
    assert by_name.pop("HcclAllGather") == [EXPERTS * 4]
    assert sum(by_name.pop("HcclAllReduce")) <= 4096 and not by_name, by_name


def checks(device):
    found = {"training eagerly": eagerly}
    if device == "CPU":
        return found | {"training: a lost sum is noticed": a_lost_sum_is_noticed}
    return found | {
        "training in a graph": functools.partial(in_a_graph, expert=4),
        "training with a capacity": functools.partial(in_a_graph, expert=4, capacity=1),
        "training beside tensor parallelism": functools.partial(in_a_graph, expert=2, tensor=2),
        "training in a pipeline": functools.partial(in_a_graph, expert=2, stages=2),
    }
