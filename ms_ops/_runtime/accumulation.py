"""Keeps a gradient that MindSpore would lose under gradient accumulation with a sharded optimizer.

It returns 0 for a Parameter that a `Layout` splits over all cards, and a Morph takes nothing but Layouts. With a tuple
strategy the gradient is right. So such a Parameter first goes through an Identity that has one.
"""

from __future__ import annotations

import functools
import math

import mindspore as ms
from mindspore import ops

from .._core.call import Shape
from .._core.schema import DIFFERENTIABLE
from .._core.sharding import Sharding
from .private_capture import cell_being_compiled, current_compilation
from .source import Source
from .values import Values


@functools.lru_cache(1)
def _accumulated_shapes(compilation: object) -> set[Shape] | None:
    """None if the graph is a function's, whose Parameters we cannot list. MindSpore finds the buffers by this name."""
    cell = cell_being_compiled()
    return None if cell is None else {tuple(each.shape) for each in cell.get_parameters() if "accu_grads" in each.name}


def keeping_gradients(source: Source, sharding: Sharding, values: Values) -> Values:
    call, context = sharding.call, ms.get_auto_parallel_context
    if call.written or not context("enable_parallel_optimizer") or context("pipeline_stages") > 1:
        return values
    # A graph does not tell which tensor is a cast Parameter. Going by shapes spares the activations a copy.
    shapes, kept = _accumulated_shapes(current_compilation()), dict(values)
    for name, spec in call.inputs.items():
        parts = tuple(map(sharding.mesh.parts, sharding.splits[name]))
        may_be_one = spec.dtype in DIFFERENTIABLE and (shapes is None or spec.shape in shapes)
        if may_be_one and math.prod(parts) == sharding.mesh.cards > 1:
            kept[name] = source.call(ops.Identity().shard((parts,)), values[name])
    return kept
