"""The vocabulary of `cases`."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

import ms_ops
from ms_ops.testing.cases import Sample, tensors_in
from tests_st.cases import BY_NAME
from tests_st.distributed.grid import MESHES, Grid
from tests_st.harness.jobs import Call, Gradient
from tests_st.models.rotary import APPLY

_BY_NAME = BY_NAME | {APPLY.name: APPLY}


def _splits(text):
    """For each tensor, its split and whether `shard` is told it."""
    tensors = [each.strip() for each in text.split(",")]
    return [
        (tuple(() if axes == "-" else tuple(axes.split("+")) for axes in each.strip("()").split()), each[0] != "(")
        for each in tensors
    ]


@dataclass(frozen=True, eq=False)
class Case:
    """One call on one mesh.

    Attributes:
        layouts: Every input, `->`, every output. A tensor lists the mesh axis that splits each of its axes: `-` for
            none, `a+b` for two. One in parentheses is left out of the strategy, and must be inferred to be so.
        form: How the user writes it: "tuples" or "layouts" for a Cell, "function", or "morph" for the function inside
            a Morph of the user's with these layouts.
        summed: The mesh axes over which the outputs have to be all-reduced.
        per_rank: The mesh axis whose ranks each make a call of their own.
        kernel: The aclnn function that must see the first input's shard, if not the operator's own.
        wrapper: "recompute" or "Cell.shard", applied to a Cell around the call.
        graph: The cases with one card count and one `graph` are compiled together, in that parallel mode.
    """

    operator: str
    sample: Sample
    mesh: str
    layouts: str
    form: str = "tuples"
    dtype: str = "float32"
    summed: tuple[str, ...] = ()
    per_rank: str = ""
    kernel: str = ""
    wrapper: str = ""
    graph: str = "semi_auto_parallel"

    def __repr__(self):
        settings = [f"{name}={value}" for name, value in self.settings.items()]
        words = [self.operator, self.mesh, self.layouts, self.form, self.dtype, *settings, self.wrapper, self.graph]
        return " ".join(filter(None, words))

    @property
    def grid(self):
        return MESHES[self.mesh]

    @property
    def settings(self):
        return {name: value for name, value in self.sample.arguments.items() if not tensors_in(value)}

    @property
    def inputs(self):
        return [split for split, _ in _splits(self.layouts.split("->")[0])]

    @property
    def outputs(self):
        return [split for split, _ in _splits(self.layouts.split("->")[1])]

    def cell(self):
        options = {"per_rank": True} if self.per_rank else {}
        cell = getattr(ms_ops.nn, _BY_NAME[self.operator].cell)(**self.settings, **options)
        used = Grid(**{axis: size for axis, size in self.grid.sizes.items() if axis != "spare"})
        write = used.counts if self.form == "tuples" else used.layout
        sides = map(_splits, self.layouts.split("->"))
        return cell.shard(*([write(split) if stated else None for split, stated in side] for side in sides))

    @cached_property
    def call(self):
        """The unsplit call, which knows the right answer."""
        operator = _BY_NAME[self.operator]
        if self.per_rank:
            operator = replace(operator, reference=_one_call_each(operator.reference, self.grid.sizes[self.per_rank]))
        cell = self.cell() if self.form in ("tuples", "layouts") else None
        return Call(operator, self.sample.filled(self.dtype), cell)

    @cached_property
    def gradient(self):
        return Gradient(self.call)

    @property
    def cotangents(self):
        """By output position."""
        return dict(zip(self.gradient.targets, self.gradient.inputs[len(self.call.inputs) :], strict=True))


def _one_call_each(reference, groups):
    def end_to_end(**arguments):
        cut = {name: np.split(value, groups) for name, value in arguments.items() if tensors_in(value)}
        results = [reference(**arguments | {name: cut[name][group] for name in cut}) for group in range(groups)]
        if isinstance(results[0], tuple):
            return tuple(map(np.concatenate, zip(*results, strict=True)))
        return np.concatenate(results)

    return end_to_end
