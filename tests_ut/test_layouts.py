"""Every layout of every operator on meshes of up to three axes, with the ranks taking turns in this process.

A *way* is what one mesh axis does: for each input, the axis that it cuts or None, and the same for the first output
if the strategy states it. Which ways are right is found by trying them on the reference, not read from the rule.
"""

import itertools
import math
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pytest
from mindspore import ops

import ms_ops
from ms_ops.parallel import infer_layout
from ms_ops.parallel._layouts import sharding_of
from ms_ops.testing.cases import tensors_in
from tests_st.cases import BY_NAME
from tests_st.distributed.grid import Grid
from tests_st.harness.arrays import to_array, to_tensor, widen
from tests_st.harness.controls import wrong_values
from tests_st.harness.jobs import Call, Gradient
from tests_st.harness.selection import every_operator, small_samples, spread


class Way(NamedTuple):
    inputs: tuple
    output: int | None = None


# Expert parallelism runs another operator on each rank, so trying this one's reference cannot find it.
WINDOWS = {
    "moe_token_permute": {Way((None, None), 0)},
    "moe_token_permute_grad": {Way((0, None))},
    "moe_token_unpermute": {Way((0, None, None))},
    "moe_token_unpermute_grad": {Way((0, None, None, None))},
}
# Right going forward, but every part of the hidden axis would add the whole gradient of the probs once more.
REFUSED_ON_PURPOSE = {
    "moe_token_permute_with_ep": {Way((1, None, None))},
    "moe_token_permute_with_ep_grad": {Way((1, None, None))},
}
_OTHER_SAMPLES = 5
_MOST_INPUTS = 4
_MOST_CARDS_TO_RUN = 12  # Larger meshes are only planned.


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def smallest_factor(number):
    return next((factor for factor in range(2, number + 1) if number % factor == 0), None)


def call_of(operator, sample):
    return Call(operator, sample.filled(operator.dtypes[0]))


def cut_sizes(call, way, shapes=None):
    shapes = shapes or [array.shape for array in [*call.inputs, call.expected[0]]]
    return [shape[axis] for shape, axis in zip(shapes, (*way.inputs, way.output), strict=True) if axis is not None]


def candidates(call):
    """Every way that cuts something, into equal parts."""
    inputs = itertools.product(*((None, *range(array.ndim)) for array in call.inputs))
    output_axes = () if call.operator.overwrites else range(call.expected[0].ndim)
    ways = [*map(Way, inputs), *(Way((None,) * len(call.inputs), axis) for axis in output_axes)]
    return [way for way in ways if math.gcd(*cut_sizes(call, way)) > 1]


class Spread:
    """A call on a mesh that has one axis for each of `ways`. An axis takes the fewest cards that fit."""

    def __init__(self, call, ways):
        self.call = call
        arrays = [*call.inputs, call.expected[0]]
        shapes, splits, sizes = [list(each.shape) for each in arrays], [[()] * each.ndim for each in arrays], {}
        self.divides = True
        for name, way in zip("abc", ways, strict=False):
            parts = smallest_factor(math.gcd(*cut_sizes(call, way, shapes)) or 2)
            self.divides &= parts is not None
            sizes[name] = parts or 2
            for shape, split, axis in zip(shapes, splits, (*way.inputs, way.output), strict=True):
                if axis is not None:
                    shape[axis] = max(shape[axis] // sizes[name], 1)
                    split[axis] += (name,)
        self.grid, self.splits = Grid(**sizes), splits[:-1]
        self._ways = ways

    def _question(self, write):
        call, stated = self.call, None
        settings = {name: value for name, value in call.arguments.items() if name not in call.operator.tensor_arguments}
        asked = getattr(ms_ops, call.operator.name), [array.shape for array in call.inputs]
        inputs = list(map(write, self.splits))
        if any(way.output is not None for way in self._ways):  # a stated output is stated in full
            inferred = read(infer_layout(*asked, list(map(self.grid.layout, self.splits)), **settings).outputs[0])
            for name, way in zip("abc", self._ways, strict=False):
                if way.output is not None:
                    inferred[way.output] += (name,)
            stated = [write(inferred)]
        return asked, (inputs, stated), settings

    def plan(self, write=None):
        asked, strategies, settings = self._question(write or self.grid.layout)
        plan = infer_layout(*asked, *strategies, **settings)
        if not self.call.operator.overwrites:
            return plan
        at = self.call.input_names.index(self.call.operator.overwrites[0])  # which the function returns
        return replace(plan, outputs=(plan.inputs[at],), local_output_shapes=(plan.local_input_shapes[at],))

    def is_accepted(self):
        try:
            self.plan()
        except ValueError as error:
            assert str(error).startswith(f"{self.call.operator.name}: ")
            return False
        return True

    def shards(self, arrays, rank):
        return [self.grid.cut(array, split, rank) for array, split in zip(arrays, self.splits, strict=True)]

    @cached_property
    def _sharding(self):
        asked, strategies, settings = self._question(self.grid.layout)
        return sharding_of(*asked, strategies, None, None, settings)

    def function(self, rank):
        """What a rank runs on its shards."""
        sharding = self._sharding
        if not sharding.windows:
            return lambda *tensors: getattr(ms_ops, self.call.operator.name)(**self.call.bind(tensors))
        steps, names = sharding.window_steps(rank), [each.name for each in sharding.call.declared_inputs]

        def on_window(*tensors):
            named = dict(itertools.zip_longest(names, tensors)) | sharding.call.settings | steps.fixed
            return steps.function(**{name: named[name] for name in steps.parameters})

        return on_window

    def combined(self, pieces, shape, split, partial):
        """Sums over the mesh axes in `partial`. Along the other unused ones, the ranks must agree."""
        positions = np.arange(math.prod(shape)).reshape(shape)
        replicas = [axis for axis in self.grid.others(split) if axis not in partial]
        wholes = np.zeros((self.grid.parts(replicas), positions.size), pieces[0].dtype)
        for rank, piece in enumerate(pieces):
            place = self.grid.cut(positions, split, rank)
            assert piece.shape == place.shape
            wholes[self.grid.part(rank, replicas), place] += piece
        np.testing.assert_array_equal(wholes, np.broadcast_to(wholes[0], wholes.shape), "replicas differ")
        return wholes[0].reshape(shape)

    def check(self, gradient, plan=None):
        call, plan, ranks = self.call, plan or self.plan(), range(self.grid.cards)
        splits = [layout and read(layout) for layout in plan.outputs]
        cotangents = dict(zip(gradient.targets, gradient.inputs[len(call.inputs) :], strict=True))
        outputs, gradients = [], []
        for rank in ranks:
            shards, function = self.shards(call.inputs, rank), self.function(rank)
            assert [each.shape for each in shards] == list(plan.local_input_shapes[: len(shards)])
            outputs.append(list(map(to_array, as_tuple(function(*map(to_tensor, shards))))))
            assert [None if each is None else each.shape for each in outputs[-1]][: len(splits)] == list(
                plan.local_output_shapes
            )
            if gradient.sources:
                weights = {at: self.grid.cut(whole, splits[at], rank) for at, whole in cotangents.items()}
                gradients.append(differentiate(function, shards, gradient.sources, weights))

        def output(at, expected):
            pieces = [each[at] for each in outputs]
            return (
                None
                if expected is None
                else self.combined(pieces, expected.shape, splits[at], plan.partial_outputs[at])
            )

        call.check(list(itertools.starmap(output, enumerate(call.expected))))
        gradient.check(
            [
                self.combined(pieces, call.inputs[at].shape, self.splits[at], plan.partial_gradients[at])
                for at, pieces in zip(gradient.sources, zip(*gradients, strict=True), strict=True)
            ]
        )


def read(layout):
    fields = layout.to_dict()
    entries = (entry if isinstance(entry, tuple) else (entry,) for entry in fields["tensor_map"])
    return [tuple(fields["alias_name"][-1 - number] for number in entry if number >= 0) for entry in entries]


def differentiate(function, arrays, sources, weights):
    def forward(*tensors):
        outputs = as_tuple(function(*tensors))
        return tuple(outputs[at] for at in weights) if len(weights) > 1 else outputs[next(iter(weights))]

    cotangents = tuple(map(to_tensor, weights.values()))
    gradient_of = ops.GradOperation(get_all=True, sens_param=True)
    gradients = gradient_of(forward)(*map(to_tensor, arrays), cotangents if len(weights) > 1 else cotangents[0])
    return [to_array(gradients[at]) for at in sources]


def is_right(call, way):
    """Whether the shards make valid calls, whose results give the whole by joining, by adding, or each alone."""
    if way.output is not None:
        return False
    spread_call = Spread(call, [way])
    shards = [spread_call.shards(call.inputs, rank) for rank in range(spread_call.grid.cards)]

    def gives(whole, pieces):
        joined = [np.concatenate(pieces, axis) for axis in range(np.ndim(pieces[0]))]
        options = [pieces, [sum(pieces)], *([each] for each in joined)]
        return any(all(np.shape(a) == whole.shape and np.allclose(a, whole) for a in option) for option in options)

    try:
        results = [as_tuple(call.operator.reference(**call.bind(map(widen, each)))) for each in shards]
        pairs = zip(call.expected, zip(*results, strict=True), strict=True)
        if not all(whole is None or gives(whole, pieces) for whole, pieces in pairs):
            return False
        getattr(ms_ops, call.operator.name)(**call.bind(map(to_tensor, shards[0])))
    except (ValueError, IndexError):
        return False
    return True


def accepted_ways(call):
    return [way for way in candidates(call) if Spread(call, [way]).is_accepted()]


@every_operator
def test_the_right_splits_are_accepted_and_no_others(operator):
    call = call_of(operator, operator.typical)
    right = {way for way in candidates(call) if is_right(call, way)}
    on_purpose = REFUSED_ON_PURPOSE.get(operator.name, set())
    assert on_purpose <= right
    assert set(accepted_ways(call)) == (right - on_purpose) | WINDOWS.get(operator.name, set())


def varied_calls(operator):
    """The typical call, one that can be cut most often, and some others that differ in more than their sizes."""

    def kind(sample):
        ones = ([size == 1 for size in each.shape] for value in sample.arguments.values() for each in tensors_in(value))
        return repr([*ones, *(value for value in sample.arguments.values() if not tensors_in(value))])

    def evenness(sample):
        return min(math.gcd(size, 8) for size in sample.sizes), math.gcd(sample.sizes[0], 64)

    def is_plain(sample):
        """Half precision would round once per rank, and there are (rank + 1) ** inputs ways to try."""
        halves = any(getattr(value, "dtype", None) in ("float16", "bfloat16") for value in sample.arguments.values())
        tensors = [each for value in sample.arguments.values() for each in tensors_in(value)]
        few_cards = all(smallest_factor(size) in (None, 2, 3, 5) for each in tensors for size in each.shape)
        return len(tensors) <= _MOST_INPUTS and few_cards and not halves

    samples = list(filter(is_plain, small_samples(operator)))
    others = spread(list({kind(each): each for each in samples}.values()), _OTHER_SAMPLES)
    return [call_of(operator, each) for each in dict.fromkeys([operator.typical, max(samples, key=evenness), *others])]


@every_operator
def test_accepted_layouts_give_the_unsplit_values_and_gradients(operator):
    for number, call in enumerate(varied_calls(operator)):
        gradient = Gradient(call)
        ways = [Way((None,) * len(call.inputs)), *accepted_ways(call)]
        meshes = list(itertools.product(ways))
        if number < 2:  # Two axes show what their order does, so three are taken in one order.
            meshes += [*itertools.product(ways, repeat=2), *itertools.combinations_with_replacement(ways, 3)]
        for chosen in meshes:
            spread_call = Spread(call, chosen)
            if not spread_call.divides:
                with pytest.raises(ValueError, match=r"axis \d+ of \S+ has size \d+, which does not divide into"):
                    spread_call.plan()
                continue
            plan, from_tuples = spread_call.plan(), spread_call.plan(spread_call.grid.counts)
            assert from_tuples.local_input_shapes == plan.local_input_shapes
            assert from_tuples.local_output_shapes == plan.local_output_shapes
            if spread_call.grid.cards <= _MOST_CARDS_TO_RUN:
                spread_call.check(gradient, plan)


@every_operator
def test_only_a_sum_takes_partial_sums(operator):
    call = call_of(operator, operator.typical)
    grid, names = Grid(dp=2), call.input_names
    if len(set(names)) < len(names):
        names = [f"{name}[{at}]" for at, name in enumerate(names)]
    settings = {name: value for name, value in call.arguments.items() if name not in operator.tensor_arguments}

    def plan(partial):
        shapes, layouts = zip(*((each.shape, grid.layout([()] * each.ndim)) for each in call.inputs), strict=True)
        function = getattr(ms_ops, operator.name)
        return infer_layout(function, shapes, layouts, partial_inputs=dict.fromkeys(partial, ["dp"]), **settings)

    if operator.name == "add_n":
        assert plan(names).partial_outputs == (("dp",),)
    for partial in [[name] for name in names] + [names] * (operator.name != "add_n"):
        with pytest.raises(ValueError) as error:
            plan(partial)
        assert f"{partial[0]} is a partial sum over dp. All-reduce it first" in str(error.value)


@pytest.mark.parametrize(
    ("name", "way", "forgotten"),
    [
        ("rotary_position_embedding", Way((0, None, None)), "partial_gradients"),
        ("moe_token_unpermute", Way((0, None, None)), "partial_outputs"),
    ],
)
def test_control_forgets_a_sum(name, way, forgotten):
    call = call_of(BY_NAME[name], BY_NAME[name].typical)
    spread_call = Spread(call, [way])
    plan = spread_call.plan()
    with pytest.raises(AssertionError, match="replicas differ"):
        spread_call.check(Gradient(call), replace(plan, **{forgotten: ((),) * len(getattr(plan, forgotten))}))


def test_control_sums_replicas():
    call = call_of(BY_NAME["add_n"], BY_NAME["add_n"].typical)
    spread_call = Spread(call, [Way((None,) * 3)])
    with wrong_values():
        spread_call.check(Gradient(call), replace(spread_call.plan(), partial_outputs=(("a",),)))
