"""Tries placements of a call's inputs: each rank notes its share, and the shares must make up the unsplit call.

A placement is written as the axis that a mesh axis cuts, or as "R" for Replicate or "P" for Partial.
"""

import itertools
from dataclasses import replace
from typing import NamedTuple

import mindspore as ms
import numpy as np

import ms_ops
from ms_ops import library
from ms_ops.ops.moe.cases import Routing
from ms_ops.ops.rope.cases import forward
from ms_ops.testing.cases import Random, Sample
from tests_st.cases import BY_NAME, OPERATORS
from tests_st.distributed.case import _one_call_each
from tests_st.harness.arrays import assert_close, dtype_of, is_float, to_array, to_tensor, widen
from tests_st.harness.jobs import Call, Gradient
from tests_st.harness.script import Script
from tests_st.models import dispatching, rotary
from tests_ut.test_layouts import varied_calls

AXIS_NAMES = ("a", "b", "c")


@library.operator("dtensor_tests::project", "x[rows h], w[h] -> y[rows]", split=["rows"], summed=["h"])
def project(x: ms.Tensor, w: ms.Tensor) -> ms.Tensor:
    return (x * w).sum(1)


Project = project.cell("Project")
_PROJECT = replace(BY_NAME["tensor_move"], name="project", reference=lambda x, w: x @ w, differentiable=("x", "w"))


def _rotary(table, ids=None, heads=(4, 2), **settings):
    q, k = (rotary.laid_out("BNSD", 2, 4, count, 4) for count in heads)
    return Call(rotary.APPLY, rotary.sample("BNSD", table, ids, **settings).but(q=q, k=k).filled("float32"))


def calls_on(cards):
    """On two cards every operator, and on more of them RoPE."""
    rope = BY_NAME["rotary_position_embedding"]
    calls = [Call(rope, forward((2, 2, 4, 4), (1, 1, 4, 4), mode=cards % 3).filled("float32")), _rotary((6, 2))]
    if cards > 2:
        return calls
    permute, sorting = BY_NAME["moe_token_permute"], Routing(4, 2, 6).permute().filled("float32")
    by_rows = ms_ops.nn.MoeTokenPermute().shard(None, (ms.Layout((2,), AXIS_NAMES[:1])(AXIS_NAMES[0], "None"),))
    return [
        *calls,
        *(call for operator in OPERATORS for call in varied_calls(operator)[:2]),
        _rotary((4, 4), heads=(2, 1)),
        _rotary((3, 2), [[0, 1, 2, 2], [2, 0, 1, 0]], rotary_dim=4, sections=(1, 1)),
        Call(permute, sorting, by_rows),
        dispatching.both_ways(dispatching.IDS[:4], dispatching.SETTINGS["capacity"], hidden=2),
        Call(_PROJECT, Sample(x=Random(4, 6), w=Random(6)).filled("float32"), Project()),
    ]


def per_rank_call():
    permute = BY_NAME["moe_token_permute"]
    each_alone = replace(permute, reference=_one_call_each(permute.reference, 2))
    return Call(each_alone, Routing(4, 2, 6).permute().filled("float32"), ms_ops.nn.MoeTokenPermute(per_rank=True))


def ways(call):
    """All that one mesh axis of two cards can do to the inputs."""

    def options(array):
        return [
            "R",
            *(axis for axis, size in enumerate(array.shape) if size % 2 == 0),
            *"P" * is_float(dtype_of(array)),
        ]

    return list(itertools.product(*map(options, call.inputs)))


def combinations(accepted, axes):
    """A way for each mesh axis. HyperParallel cuts an axis of a tensor along one mesh axis at most."""

    def is_possible(chosen):
        cuts = [(at, each) for way in chosen for at, each in enumerate(way) if isinstance(each, int)]
        return len(set(cuts)) == len(cuts)

    return list(filter(is_possible, itertools.product(accepted, repeat=axes)))


def piece(whole, placement, place):
    for each, index in zip(placement, place, strict=True):
        if each == "P":
            whole = whole * whole.dtype.type((0.25, 0.75)[index])
        elif each != "R":
            whole = np.split(whole, 2, each)[index]
    return np.array(whole, order="C")


def _joined(pieces, placement, summed):
    """From the pieces of all ranks. Along a mesh axis that neither cuts nor is among `summed`, they must agree."""
    if not placement:
        return widen(pieces[0])
    first, second = (
        _joined(half, placement[1:], summed) for half in (pieces[: len(pieces) // 2], pieces[len(pieces) // 2 :])
    )
    if isinstance(placement[0], int):
        return np.concatenate([first, second], placement[0])
    if placement[0] == summed:
        return first + second
    np.testing.assert_allclose(first, second, 1e-5, 1e-5, err_msg="the replicas differ")
    return first


class Share(NamedTuple):
    placements: list  # of the outputs
    outputs: list
    gradients: list


class Trial:
    def __init__(self, call):
        script = Script()
        self.call, self.gradient, self.function = call, Gradient(call), script.load(call.define(script))

    def share(self, chosen, mesh, seeds_replicas_with=0.5):
        """What this rank gets, or the words of the refusal."""
        from hyper_parallel import DTensor
        from hyper_parallel.core.placement_types import Partial, Replicate, Shard

        place, gradient, seen = np.unravel_index(mesh.rank, mesh.mesh_shape), self.gradient, []
        cotangents = dict(zip(gradient.targets, gradient.inputs[len(self.call.inputs) :], strict=True))

        def spread(shard, placement):
            written = [{"R": Replicate(), "P": Partial()}.get(each) or Shard(each) for each in placement]
            return DTensor.from_local(shard, mesh, written)

        def placement_of(tensor):
            return [each.dim if each.is_shard() else "P" if each.is_partial() else "R" for each in tensor.placements]

        def loss(*shards):
            """HyperParallel gives each replica of a result an equal share of its gradient."""
            seen[:], total = self.function(*map(spread, shards, placements)), 0
            for at, whole in cotangents.items():
                placement = placement_of(seen[at])
                own = piece(whole, ["R" if each == "P" else each for each in placement], place)
                total += (seen[at].to_local() * to_tensor(own)).sum() * seeds_replicas_with ** placement.count("R")
            return total

        placements = list(zip(*chosen, strict=True))
        shards = [to_tensor(piece(*each, place)) for each in zip(self.call.inputs, placements, strict=True)]
        try:
            seen[:] = self.function(*map(spread, shards, placements))
        except ValueError as error:
            return str(error)
        gradients = ms.grad(loss, tuple(gradient.sources))(*shards) if gradient.sources else ()
        return Share(
            placements=[None if each is None else placement_of(each) for each in seen],
            outputs=[None if each is None else to_array(each.to_local()) for each in seen],
            gradients=list(map(to_array, gradients if isinstance(gradients, tuple) else [gradients])),
        )

    def shares(self, mesh):
        """By the ways of the mesh axes. With several, those that the first accepts alone."""
        untouched = (("R",) * len(self.call.inputs),) * (len(mesh.mesh_shape) - 1)
        found = {(way, *untouched): self.share((way, *untouched), mesh) for way in ways(self.call)}
        accepted = [chosen[0] for chosen, share in found.items() if isinstance(share, Share)]
        others = (chosen for chosen in combinations(accepted, len(mesh.mesh_shape)) if chosen not in found)
        return found | {chosen: self.share(chosen, mesh) for chosen in others}

    def judge(self, chosen, shares):
        """Whether the ranks have computed the call. If not, they must all have refused it, and said what to do."""
        call, label = self.call, f"{self.call.label} placed as {chosen}"
        if any(isinstance(each, str) for each in shares):
            assert len(set(shares)) == 1 and any(fix in shares[0] for fix in ("redistribute(", "reduce_partial(")), (
                shares
            )
            return False
        for at, (expected, placement) in enumerate(zip(call.expected, shares[0].placements, strict=True)):
            whole = placement and _joined([each.outputs[at] for each in shares], placement, "P").astype(call.dtypes[at])
            assert_close(whole, expected, call.dtypes[at], rounded_once=False, label=f"output {at} of {label}")
        for at, (source, expected) in enumerate(zip(self.gradient.sources, self.gradient.expected, strict=True)):
            whole = _joined([each.gradients[at] for each in shares], [way[source] for way in chosen], "R")
            assert_close(
                whole.astype(np.float32), expected, "float32", rounded_once=False, label=f"gradient {at} of {label}"
            )
        return True

    def judge_all(self, by_rank):
        """How many placements are right, and how many are refused."""
        verdicts = [self.judge(chosen, [shares[chosen] for shares in by_rank]) for chosen in by_rank[0]]
        assert any(verdicts), f"{self.call.label} takes no placement at all"
        return sum(verdicts), len(verdicts) - sum(verdicts)
