"""Compiles many cases into one training step under auto-parallel, and checks its numbers and its call log."""

import contextlib
import itertools
import math
from collections import Counter

import mindspore as ms
import numpy as np
from mindspore import nn, ops
from mindspore.parallel.auto_parallel import AutoParallel

from tests_st.ascend_sim.calls import recording
from tests_st.distributed.ranks import check_shards
from tests_st.harness.arrays import cast, to_array, to_tensor, widen
from tests_st.harness.script import Script

_NUMBERS = itertools.count()
_LOSS_BYTES = 4


@contextlib.contextmanager
def parallel_mode(name="semi_auto_parallel"):
    if name in ("sharding_propagation", "Cell.shard"):
        ms.set_auto_parallel_context(parallel_mode="auto_parallel", search_mode="sharding_propagation", full_batch=True)
    elif name == "data_parallel":
        ms.set_auto_parallel_context(parallel_mode=name)
    elif name != "AutoParallel":
        ms.set_auto_parallel_context(parallel_mode="semi_auto_parallel", full_batch=True)
    try:
        yield
    finally:
        ms.reset_auto_parallel_context()


def parameter(array, trainable=True):
    return ms.Parameter(to_tensor(array), name=f"parameter_{next(_NUMBERS)}", requires_grad=trainable)


def morph(function, infer_shape, infer_dtype, inputs, outputs):
    primitive = ops.Morph(function, infer_shape, infer_dtype).add_prim_attr("self_define_shard", True)
    return primitive.add_prim_attr("number", next(_NUMBERS)).shard(tuple(inputs), tuple(outputs))


def _first(first, *others):
    return first


def _weighted(output, weights):
    return (output.astype(ms.float32).reshape(weights.shape) * weights).sum().reshape((1,))


def _probe(case, at):
    """Each rank's term of the loss, from its shard of an output. The weights' gradient then shows that shard.

    A Morph takes the output in the layout that the case expects, so any other layout shows up as a collective.
    """
    grid, split = case.grid, case.outputs[at]
    cotangent = widen(case.cotangents.get(at, np.zeros(case.call.expected[at].shape))) / grid.parts(grid.others(split))
    weights = np.stack([grid.cut(cotangent, split, rank).ravel() for rank in range(grid.cards)])
    by_rank = tuple(grid.sizes)

    def shape(*inputs):
        return [grid.cards]

    def dtype(output, weights):
        return weights

    layouts = [grid.layout(split), grid.layout([by_rank, ()])], [grid.layout([by_rank])]
    return morph(_weighted, shape, dtype, *layouts), parameter(cast(weights, "float32"))


def _define(case, script):
    """The name of a function from the case's inputs to a tuple of its outputs."""
    names, function = case.call.parameters, case.call.define(script)
    listed = ", ".join(names)
    if case.wrapper == "recompute":
        return script.cell(names, function, recompute=True)
    if case.form != "morph" and not case.wrapper:
        return function
    bare = script.function(names, f"return {function}({listed})[0]")
    if case.wrapper:
        wrapped = script.load(script.cell(names, bare))
        wrapped.shard(tuple(map(case.grid.counts, case.inputs)))
    else:
        layouts = map(case.grid.layout, case.inputs), map(case.grid.layout, case.outputs)
        wrapped = morph(script.load(bare), _first, _first, *layouts)
    return script.function(names, f"return ({script.constant(wrapped)}({listed}),)")


class Loss(nn.Cell):
    """`function(parameters, first, second)`. MindSpore cannot differentiate a Cell that takes `*inputs`."""

    def __init__(self, function, parameters):
        super().__init__()
        self.function, self.tensors = function, ms.ParameterTuple(parameters)

    def construct(self, first, second):
        return self.function(self.tensors, first, second)


class Step(nn.Cell):
    def __init__(self, loss):
        super().__init__(auto_prefix=False)
        self.loss, self.weights = loss, ms.ParameterTuple(loss.trainable_params())
        self.set_train()

    def construct(self, first, second):
        return ms.grad(self.loss, None, self.weights)(first, second)


class Trained:
    """One step of a network that holds these cases, with every tensor a Parameter."""

    def __init__(self, cases, rank):
        self._cases, self._rank, self._parameters = cases, rank, {}
        script, lines, held = Script(), ["terms = ()"], []

        def hold(tensor):
            held.append(tensor)
            return f"tensors[{len(held) - 1}]"

        for case in cases:
            inputs = [parameter(array, at in case.gradient.sources) for at, array in enumerate(case.call.inputs)]
            probes = [_probe(case, at) for at in range(len(case.outputs))]
            lines.append(f"outputs = {_define(case, script)}({', '.join(map(hold, inputs))})")
            for at, (probe, weights) in enumerate(probes):
                lines.append(f"terms += ({script.constant(probe)}(outputs[{at}], {hold(weights)}),)")
            self._parameters[case] = [weights for _, weights in probes], [inputs[at] for at in case.gradient.sources]
        lines += [
            "total = terms[0]",
            "for term in terms[1:]:",
            "    total = total + term",
            "return (total * first).sum()",
        ]
        step = network = Step(Loss(script.load(script.function(["tensors", "first", "_"], *lines)), held))
        if cases[0].graph == "AutoParallel":
            network = AutoParallel(step, parallel_mode="semi_auto")
            network.dataset_strategy("full_batch")
        ones = ms.Tensor(np.ones(cases[0].grid.cards, np.float32))  # Propagation starts from a network's inputs.
        with parallel_mode(cases[0].graph), recording() as self.log:
            gradients = network(ones, ones)
        self._gradients = {id(weight): to_array(each) for weight, each in zip(step.weights, gradients, strict=True)}

    def check(self, case):
        shown, gradients = ([self._gradients[id(each)] for each in group] for group in self._parameters[case])
        outputs = [
            cast(flat.reshape(case.grid.cut(whole, split, self._rank).shape), dtype)
            for flat, whole, split, dtype in zip(
                shown, case.call.expected, case.outputs, case.call.dtypes, strict=False
            )
        ]
        check_shards(case, self._rank, outputs, gradients)

    def check_kernels(self):
        """The operators' kernels ran on the shards of their first inputs, and on nothing else."""
        expected = Counter(
            (
                case.kernel or case.call.operator.aclnn,
                _rows(case.grid.cut(case.call.inputs[0], case.inputs[0], 0).shape),
            )
            for case in self._cases
            if case.call.operator.aclnn not in (None, "aclnnInplaceCopy")  # MindSpore launches copies of its own
        )
        functions = {function for function, _ in expected}
        seen = Counter((call.function, _rows(_first_shape(call))) for call in self.log if call.function in functions)
        assert seen >= expected and set(seen) == set(expected), f"the kernels saw {seen}, not {expected}"

    def check_collectives(self):
        """Beside the loss, only the all-reduces ran that a shared Parameter or a partial output needs."""
        expected, seen = Counter(), Counter()
        for case in self._cases:
            grid = case.grid
            sums = [
                (case.call.inputs[at], case.inputs[at], grid.others(case.inputs[at])) for at in case.gradient.sources
            ]
            # MindSpore differentiates an all-reduce into another one.
            for whole, dtype, split in zip(case.call.expected, case.call.dtypes, case.outputs, strict=False):
                sums += [(cast(whole, dtype), split, case.summed)] * 2
            for array, split, axes in sums:
                if axes:
                    expected["HcclAllReduce", grid.peers(self._rank, axes)] += grid.cut(array, split, 0).nbytes
        for call in self.log:
            if call.group is not None and call.bytes != _LOSS_BYTES:
                seen[call.function, tuple(call.group)] += call.bytes or 1
        assert seen == expected, f"the collectives moved {dict(seen)} bytes, not {dict(expected)}"


def _first_shape(call):
    first = next(iter(call.arguments.values()))
    return tuple((first[0] if isinstance(first, list) else first)["shape"])


def _rows(shape):
    """A detour may merge the leading axes."""
    return math.prod(shape[:-1]), shape[-1]
