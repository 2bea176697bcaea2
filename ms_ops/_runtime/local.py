"""A call on one rank's tensors as they are: never cast and never sharded."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from .._core.schema import Declaration
from .._core.sharding import Sharding
from . import eager, graph
from .collectives import group_of
from .private_api import Planner
from .source import Source
from .steps import write_steps
from .values import Values, call_planner, results_of


@functools.cache
def local_planner(operator: Declaration, takes_detours: bool) -> Planner:
    return Planner(
        f"plan_{operator.label}",
        lambda _, settings, tensors: eager.plan(operator, tensors, settings, None, takes_detours),
        lambda _, settings, arguments: graph.plan(operator, arguments, settings, None, takes_detours),
    )


def write_share(source: Source, sharding: Sharding, rank: int, ranks: Sequence[int], values: Values) -> Values:
    """What `rank` of the world computes from its shards, before any sum. `ranks` are the mesh's, in order."""
    call, place = sharding.call, ranks.index(rank)
    if sharding.mesh.parts(sharding.exchange) > 1:
        peers = tuple(ranks[each] for each in sharding.mesh.peers(place, sharding.exchange))
        if list(peers) != sorted(peers):
            call.refuse(f"the ranks that exchange rows must be in rising order in the mesh, got {peers}")
        group = group_of(peers)
        values = values | {call.rule.group: source.constant(group)}
    if steps := sharding.window_steps(place):
        return write_steps(source, call, steps, values)
    tensors = [values.get(each.name, "None") for each in call.declared_inputs]
    settings = [values[name] for name in call.settings]
    return results_of(source, call, call_planner(source, local_planner(call.operator, True), "None", tensors, settings))
