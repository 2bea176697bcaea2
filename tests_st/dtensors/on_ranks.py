"""One rank with HyperParallel itself: `on_ranks DEVICE DIRECTORY`. It saves its shares of the sweep."""

import math
import pickle
import sys
from pathlib import Path

import mindspore as ms
import numpy as np
import pytest
from mindspore import mint
from mindspore.communication import get_group_size, get_rank, init

import ms_ops
from tests_st.distributed.ranks import Outcomes
from tests_st.dtensors import sweep
from tests_st.harness.arrays import assert_close

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def spread(whole, mesh, axis="R"):
    from hyper_parallel import DTensor
    from hyper_parallel.core.placement_types import Partial, Replicate, Shard

    placement = {"R": Replicate(), "P": Partial()}.get(axis) or Shard(axis)
    return DTensor.from_local(ms.Tensor(sweep.piece(whole, [axis], [mesh.rank])), mesh, [placement])


def assert_piece(tensor, whole, mesh, axis="R"):
    expected = sweep.piece(whole.asnumpy(), [axis], [mesh.rank])
    assert_close(tensor.asnumpy(), expected, "float32", rounded_once=False)


def refused_without_the_adapter(mesh):
    with pytest.raises(TypeError, match="ms_ops.adapters.hyper_parallel.enable"):
        ms_ops.add_n([spread(normal(4), mesh, "P"), spread(normal(4), mesh)])


def refused_in_a_graph(mesh):
    @ms.jit
    def normalized(x):
        return ms_ops.l2_normalize(x, 1)

    with pytest.raises(TypeError, match="the graph was given a DTensor"):
        normalized(spread(normal(4, 4), mesh, 1))


def assign_writes_the_shard(mesh):
    ref, value = spread(normal(4, 4), mesh, 0), normal(4, 4)
    assert ms_ops.assign(ref, spread(value, mesh, 0)) is ref
    assert_piece(ref, ms.Tensor(value), mesh, 0)


def experts_exchange_rows(mesh):
    wholes = normal(4, 3), np.array([[3, 0], [1, 2], [0, -1], [2, 3]]), normal(4, 2), normal(4, 3, 4), normal(4, 2, 3)
    output = ms_ops.nn.MoeExperts()(*(spread(each, mesh, 0) for each in wholes))
    assert_piece(output, ms_ops.nn.MoeExperts()(*map(ms.Tensor, wholes)), mesh, 0)


def the_fixes_work(mesh):
    from hyper_parallel.core.placement_types import Replicate

    x = normal(4, 4)
    assert_piece(ms_ops.add_n([spread(x, mesh, "P").reduce_partial(), spread(x, mesh)]), ms.Tensor(2 * x), mesh)
    whole = spread(x, mesh, 1).redistribute(mesh, [Replicate()])
    assert_piece(ms_ops.l2_normalize(whole, 1), ms_ops.l2_normalize(ms.Tensor(x), 1), mesh)


class Rotating(ms.nn.Cell):
    def __init__(self, weight):
        super().__init__()
        self.weight = ms.Parameter(weight, name="weight")

    def construct(self, x, cos, sin):
        y = ms_ops.rotary_position_embedding(x * self.weight, cos, sin)
        total = mint.sum(y * y)
        return total.reduce_partial() if hasattr(total, "reduce_partial") else total


def trains_between_its_own_operators(mesh):
    from hyper_parallel import parallelize_value_and_grad

    weight, x, cos, sin = normal(2, 4, 8), normal(2, 4, 8), normal(2, 1, 8), normal(2, 1, 8)
    whole, split = Rotating(ms.Tensor(weight)), Rotating(spread(weight, mesh, 1))
    loss, (gradient,) = ms.value_and_grad(whole, None, whole.trainable_params())(*map(ms.Tensor, (x, cos, sin)))
    inputs = spread(x, mesh, 1), spread(cos, mesh), spread(sin, mesh)
    own_loss, (own_gradient,) = parallelize_value_and_grad(split, split.trainable_params())(*inputs)
    assert_piece(own_loss, loss, mesh)
    assert_piece(own_gradient, gradient, mesh, 1)


def programs(device, cards):
    """HyperParallel's own collectives need a card."""
    with_collectives = [the_fixes_work, trains_between_its_own_operators] * (device == "Ascend")
    return [refused_in_a_graph, assign_writes_the_shard, experts_exchange_rows, *with_collectives] * (cards == 2)


def allow_the_cpu():
    """HyperParallel moves every shard to a card, and asks for HCCL."""
    from hyper_parallel.platform.mindspore.dtensor import DTensorBase
    from hyper_parallel.platform.mindspore.platform import MindSporePlatform

    DTensorBase.__new__.__defaults__ = (None, None, "CPU")
    MindSporePlatform.init_process_group = staticmethod(lambda *arguments, **keywords: None)


def main(device, directory):
    ms.set_device(device)
    import hyper_parallel

    from ms_ops.adapters import hyper_parallel as adapter

    if device == "CPU":
        allow_the_cpu()
    init()
    rank, cards, outcomes = get_rank(), get_group_size(), Outcomes()
    axes = int(math.log2(cards))
    mesh = hyper_parallel.init_device_mesh("npu", (2,) * axes, mesh_dim_names=sweep.AXIS_NAMES[:axes])
    if cards == 2:
        with outcomes.of(refused_without_the_adapter.__name__):
            refused_without_the_adapter(mesh)
    adapter.enable()
    shares = [sweep.Trial(call).shares(mesh) for call in sweep.calls_on(cards)]
    Path(directory, f"{rank}.pickle").write_bytes(pickle.dumps(shares))
    for program in programs(device, cards):
        with outcomes.of(program.__name__):
            program(mesh)
    outcomes.save(directory, rank)


if __name__ == "__main__":
    main(*sys.argv[1:])
