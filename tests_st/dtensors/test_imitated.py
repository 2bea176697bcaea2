"""The adapter on an imitation of HyperParallel, with the ranks taking turns in this process."""

import importlib
import sys
from pathlib import Path

import mindspore as ms
import numpy as np
import pytest

import ms_ops
from tests_st.dtensors import sweep
from tests_st.harness.controls import wrong_values

ADAPTER = "ms_ops.adapters.hyper_parallel"


@pytest.fixture
def library(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).with_name("imitation"))
    importlib.import_module("hyper_parallel.core.placement_types")
    yield sys.modules["hyper_parallel"]
    for name in [name for name in sys.modules if "hyper_parallel" in name]:
        del sys.modules[name]


@pytest.fixture
def adapter(library):
    module = importlib.import_module(ADAPTER)
    module.enable()
    yield module
    module.disable()


def meshes(library, axes=1):
    return [library.DeviceMesh((2,) * axes, sweep.AXIS_NAMES[:axes], rank) for rank in range(2**axes)]


def spread(library, kind, *arguments, shape=(4, 4), axes=1):
    placement = getattr(library.core.placement_types, kind)(*arguments)
    return library.DTensor.from_local(
        ms.Tensor(np.ones(shape, np.float32)), meshes(library, axes)[0], [placement] * axes
    )


@pytest.mark.parametrize("axes", [1, 2])
def test_every_placement_is_right_or_refused(library, adapter, axes, subtests):
    for trial in map(sweep.Trial, sweep.calls_on(2**axes)):
        if len(sweep.ways(trial.call)) < 200:  # The others take seconds, and wait for the library itself.
            with subtests.test(trial.call.label):
                trial.judge_all([trial.shares(mesh) for mesh in meshes(library, axes)])


def test_each_rank_may_sort_its_own_tokens(library, adapter):
    trial, chosen = sweep.Trial(sweep.per_rank_call()), ((0, 0),)
    assert trial.judge(chosen, [trial.share(chosen, mesh) for mesh in meshes(library)])


def test_control_whole_gradients_for_every_replica(library, adapter):
    trial, chosen = sweep.Trial(sweep.calls_on(4)[0]), (("R", "R", "R"),)
    with wrong_values():
        trial.judge(chosen, [trial.share(chosen, mesh, seeds_replicas_with=1) for mesh in meshes(library)])


def test_a_sum_comes_back_as_partial_and_plans_are_cached(library, adapter):
    for _ in range(3):
        total = sweep.project(spread(library, "Shard", 1), spread(library, "Shard", 0, shape=(4,)))
    assert total.placements[0].is_partial("sum") and adapter._plan.cache_info()[:2] == (2, 1)


def test_a_refusal_names_the_fix(library, adapter):
    with pytest.raises(ValueError, match=r"tensors\[0\] is a partial sum over a. Call tensors\[0\].reduce_partial\(\)"):
        ms_ops.add_n([spread(library, "Partial"), spread(library, "Replicate")])
    with pytest.raises(ValueError, match=r"which is no sum. Call tensors\[0\].reduce_partial\(\)"):
        ms_ops.add_n([spread(library, "Partial", "max")] * 2)
    with pytest.raises(ValueError, match=r"Call tensors\[1\].redistribute\(mesh, \[Shard\(dim=0\)\]\) first"):
        ms_ops.add_n([spread(library, "Shard", 0, shape=(2, 4)), ms.ops.ones((4, 4))])
    with pytest.raises(ValueError, match=r"Call x.redistribute\(mesh, \[Replicate\(\)\]\) first"):
        ms_ops.l2_normalize(spread(library, "Shard", -1), 1)
    with pytest.raises(ValueError, match="must be on one mesh"):
        ms_ops.add_n([spread(library, "Replicate"), spread(library, "Replicate", axes=2)])
    with pytest.raises(ValueError, match="another size on each rank"):
        ids = library.DTensor.from_local(
            ms.Tensor([0, 1, 0, 1]), meshes(library)[0], spread(library, "Shard", 0).placements
        )
        ms_ops.nn.MoeDispatcher(2, per_rank=True).dispatch(spread(library, "Shard", 0), ids)


def test_without_the_adapter_a_dtensor_is_refused(library):
    plain = ms.ops.ones((4, 4))
    ms_ops.add_n([plain, plain])  # so that a plan for these shapes is at hand
    for call in (ms_ops.add_n, ms_ops.nn.AddN(), ms_ops.add_n.local(), ms_ops.nn.AddN().shard(((1, 1),)).on_shards):
        with pytest.raises(TypeError, match=rf"add_n.*: got a DTensor. Call {ADAPTER}.enable\(\)"):
            call([spread(library, "Partial"), spread(library, "Replicate")])
    with pytest.raises(TypeError, match="cu_seqlens must be whole on this rank"):
        ms_ops.packed_positions(spread(library, "Shard", 0))


def test_a_graph_refuses_a_dtensor(library, adapter):
    @ms.jit
    def normalized(x):
        return ms_ops.l2_normalize(x, 1)

    with pytest.raises(TypeError, match="the graph was given a DTensor"):
        normalized(spread(library, "Shard", 1))
