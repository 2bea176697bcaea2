"""Cuts a call as its rule allows, runs each rank's share in turn, and compares the parts with the whole."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from .._core.call import Call
from .._core.dimensions import leading_name
from .._core.mesh import Mesh
from .._core.sharding import Sharding, shard
from .._core.strategy import Strategy
from ._arrays import cast, dtype_of, is_float, widen
from ._program import Arrays, Program
from ._trial import Problem, Trial, errors_as_problems

_CARDS, _MOST_CARDS, _MANY_CARDS = "cards", 128, 8
_FIXES = {
    "split": "Results depend on other parts of {dim!r}. Take it out of split, so that it stays whole, or list it in "
    "summed if the outputs lack it and are sums over it.",
    "summed": "The outputs are no sums over {dim!r}. Take it out of summed, so that it stays whole.",
    "independent": "An output depends on {dim!r}. List it in summed if that is a sum over it, or else leave it whole.",
    "windowed": "Correct on_window, or list {dim!r} in summed if an output that lacks it is a sum over it.",
}


def splittable(call: Call) -> dict[str, str]:
    """Each dimension that the rule lets cards share, and the argument that says so."""
    listed = {dim: kind for kind in ("split", "summed", "independent") for dim in getattr(call.rule, kind)}
    return listed | ({call.rule.windowed: "windowed"} if call.rule.windowed else {})


def _shardings(call: Call, dim: str) -> Iterator[Sharding]:
    """Every way to split `dim` over one mesh axis that the operator accepts, from the fewest cards up."""

    def entry(name: str) -> tuple[tuple[str, ...], ...] | None:
        dims = call.rule.dims[name] if name in call.inputs | call.outputs else ()
        cuts = tuple((_CARDS,) * (leading_name(each) == dim) for each in dims)
        return cuts if any(cuts) else None

    inputs, outputs = (
        tuple(entry(each.name) for each in side) for side in (call.declared_inputs, call.declared_outputs)
    )
    size = call.sizes.get(dim, 0) if any(inputs + outputs) else 0
    for cards in (cards for cards in range(2, min(size, _MOST_CARDS) + 1) if size % cards == 0):
        try:
            yield shard(call, Strategy(Mesh((cards,), (_CARDS,)), inputs, outputs), cards)
        except ValueError:  # such as half of a head that must be even
            continue


def check_split(trial: Trial, dim: str) -> bool:
    """Says whether the sample's sizes let `dim` be split. Small parts show what large ones hide, so it tries both."""
    found = list(_shardings(trial.call, dim))
    fix = _FIXES[splittable(trial.call)[dim]].format(dim=dim)
    for sharding in found[:1] + [each for each in found[1:] if each.mesh.cards <= _MANY_CARDS][-1:]:
        try:
            with errors_as_problems(fix):
                _compare(trial, sharding, fix)
        except Problem as problem:
            raise Problem(f"with {dim!r} split {sharding.mesh.cards} ways, {problem}", problem.fix) from problem
    return bool(found)


def _compare(trial: Trial, sharding: Sharding, fix: str) -> None:
    point, cards = trial.point(0), sharding.mesh.cards
    axes = {name: splits.index((_CARDS,)) for name, splits in sharding.splits.items() if any(splits)}

    def cut(arrays: Arrays, rank: int) -> Arrays:
        return arrays | {name: np.split(arrays[name], cards, axes[name])[rank] for name in arrays.keys() & axes.keys()}

    def compare(subject: str, name: str, whole: np.ndarray, parts: Sequence[np.ndarray]) -> None:
        slack = point.slack
        if name in axes:
            parts = [np.concatenate(parts, axes[name])]
        elif sharding.partial[name]:
            terms = np.stack([widen(each) for each in parts])
            if is_float(dtype_of(whole)):  # Each rank has rounded its own term.
                slack = slack + trial.allowed_error * np.abs(terms).sum(0)
            parts = [cast(terms.sum(0), dtype_of(whole))]
        for each in parts:  # With neither, every rank must have the whole.
            if difference := trial.difference(each, widen(whole), slack):
                raise Problem(f"{subject} {name} {difference}", fix)

    whole, shares = trial.program("eager")(point.arrays, point.weights), []
    for rank in range(cards):
        weights = cut(point.weights, rank)  # An output that every rank computes counts once.
        weights |= {name: np.zeros_like(each) for name, each in weights.items() if rank and sharding.repeats(name)}
        arrays, steps = cut(point.arrays, rank), sharding.window_steps(rank) or trial.steps
        shares.append(Program(trial.call, steps, arrays, trial.sources, "eager")(arrays, weights))
    for name, output in whole.outputs.items():
        compare("the output", name, output, [each.outputs[name] for each in shares])
    for name, gradient in whole.gradients.items():
        compare("the gradient of", name, gradient, [each.gradients[name] for each in shares])
