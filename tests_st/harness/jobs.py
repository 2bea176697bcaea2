"""A job is a function of a flat list of inputs that knows its own source and its own right answer."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ms_ops.testing.cases import describe, map_tensors, tensors_in
from tests_st.harness.arrays import assert_close, draw, dtype_of, is_float, widen

_STEP = 1e-4


@dataclass(frozen=True)
class Mutable:
    """A setting that reaches the graph as an input."""

    value: object


class _Source(str):
    __repr__ = str.__str__


def _listed(names):
    return "".join(f"{name}, " for name in names)


class Job:
    """Subclasses give `label`, `inputs`, `differentiable`, `expected`, `dtypes`, `weighted_sum` and `define`."""

    rounded_once = True
    overwritten = ()  # positions in `inputs`; each ends up equal to the first output

    @property
    def parameters(self):
        return [f"t{position}" for position in range(len(self.inputs))]

    @property
    def exact_inputs(self):
        return [value.value if isinstance(value, Mutable) else widen(value) for value in self.inputs]

    def check(self, outputs):
        assert len(outputs) == len(self.expected), self.label
        for position, output in enumerate(zip(outputs, self.expected, self.dtypes, strict=True)):
            assert_close(*output, rounded_once=self.rounded_once, label=f"output {position} of {self.label}")


class Call(Job):
    """One call of a public function, or of `cell` on the call's tensors."""

    def __init__(self, operator, arguments, cell=None):
        self.operator, self.arguments, self.cell = operator, arguments, cell
        self.label = f"{operator.name}({describe(arguments)})"
        self.inputs, self.input_names = [], []
        for name, value in arguments.items():
            inputs = [value] if isinstance(value, Mutable) else tensors_in(value)
            self.inputs += inputs
            self.input_names += [name] * len(inputs)
        self.differentiable = [at for at, name in enumerate(self.input_names) if name in operator.differentiable]
        self.overwritten = [at for at, name in enumerate(self.input_names) if name in operator.overwrites]

    def bind(self, inputs):
        """The arguments, with `inputs` in place of the job's own."""
        supply = iter(inputs)
        return {
            name: next(supply) if isinstance(value, Mutable) else map_tensors(lambda _: next(supply), value)
            for name, value in self.arguments.items()
        }

    def reference(self, inputs):
        result = self.operator.reference(**self.bind(inputs))
        outputs = result if isinstance(result, tuple) else (result,)
        return [None if output is None else np.asarray(output) for output in outputs]

    @cached_property
    def expected(self):
        return self.reference(self.exact_inputs)

    @property
    def dtypes(self):
        named = {name: dtype_of(tensor) for name, value in self.arguments.items() for tensor in tensors_in(value)}
        return [named.get(source, source) for source in self.operator.output_dtypes]

    def weighted_sum(self, inputs, weights):
        outputs = self.reference(inputs)
        return sum(np.vdot(weight, outputs[position]) for position, weight in weights.items())

    def expression(self, inputs, spelled, cell=None):
        """The source of the call, as a tuple, from that of each input. `spelled` gives the source of a constant."""
        bound = self.bind(map(_Source, inputs))
        tensors = {name: repr(value) for name, value in bound.items() if name in self.input_names}
        if self.cell is None:
            passed = (f"{name}={tensors.get(name) or spelled(value)}" for name, value in bound.items())
            if self.overwritten:  # A cast model would hand over a copy of a Parameter that is passed by name.
                passed = (tensors.get(name) or spelled(value) for name, value in bound.items())
            call = f"{self.operator.module}.{self.operator.name}({_listed(passed)})"
        else:
            call = f"{cell or spelled(self.cell)}({_listed(tensors.values())})"
        return f"({call},)" if len(self.operator.output_dtypes) == 1 else call

    def define(self, script):
        return script.function(self.parameters, f"return {self.expression(self.parameters, script.constant)}")


class Gradient(Job):
    """The gradients of a job, given random cotangents; the right answer comes from central differences.

    `part` picks among both the differentiable inputs and the float outputs.
    """

    rounded_once = False

    def __init__(self, job, part=slice(None), recompute=False, dynamic=False):
        self.job, self.recompute, self.dynamic = job, recompute, dynamic
        self.label = f"the gradient of {job.label}"
        self.sources = job.differentiable[part]
        present = [at for at, output in enumerate(job.expected) if output is not None]
        self.targets = [at for at in present if is_float(job.dtypes[at])][part]
        rng = np.random.default_rng(len(job.inputs))
        self.inputs = job.inputs + [draw(rng, job.expected[at].shape, job.dtypes[at]) for at in self.targets]
        self.differentiable = job.differentiable + list(range(len(job.inputs), len(self.inputs)))
        self.dtypes = [dtype_of(job.inputs[at]) for at in self.sources]

    def weighted_sum(self, inputs, weights):
        """A weighted sum of gradients is a directional derivative, which takes two evaluations."""
        count = len(self.job.inputs)
        cotangents = dict(zip(self.targets, inputs[count:], strict=True))

        def moved(step):
            point = inputs[:count]
            for position, direction in weights.items():
                point[self.sources[position]] = point[self.sources[position]] + step * direction
            return self.job.weighted_sum(point, cotangents)

        return (moved(_STEP) - moved(-_STEP)) / (2 * _STEP)

    @cached_property
    def expected(self):
        inputs = self.exact_inputs
        gradients = []
        for position, source in enumerate(self.sources):
            shape, size = inputs[source].shape, inputs[source].size
            slopes = [self.weighted_sum(inputs, {position: unit.reshape(shape)}) for unit in np.eye(size)]
            gradients.append(np.array(slopes, np.float64).reshape(shape))
        return gradients

    def define(self, script):
        forward = self.job.define(script)
        if self.recompute:
            forward = script.cell(self.job.parameters, forward, recompute=True)
        passed = list(self.sources)
        # MindSpore cannot compile a closure over graph values that is recomputed, or differentiate one that branches
        # at run time, as dynamic graphs on Ascend do.
        if self.recompute or self.dynamic:
            read = self.inputs if self.dynamic else self.job.inputs
            passed += [at for at in range(len(read)) if at not in passed]
        sources = _listed(self.parameters[at] for at in passed)
        cotangents = self.parameters[len(self.job.inputs) :]
        outputs = [f"outputs[{at}]" for at in self.targets]
        if self.dynamic:  # MindSpore refuses a cotangent of dynamic shape, so it becomes a factor.
            outputs = [f"{output} * {cotangent}" for output, cotangent in zip(outputs, cotangents, strict=True)]
            gradients = f"gradient_of_sum(forward)({sources})"
        else:
            gradients = f"gradient_of(forward)({sources}({', '.join(cotangents)}))"
        return script.function(
            self.parameters,
            f"def forward({sources}):",
            f"    outputs = {forward}({_listed(self.job.parameters)})",
            f"    return {', '.join(outputs)}",
            f"return {gradients}[:{len(self.sources)}]",
        )


def calls(operator, samples, dtypes):
    """Every sample in every dtype."""
    return [Call(operator, sample.filled(dtype)) for sample in samples for dtype in dtypes]


def calls_in_turn(operator, samples, dtypes, first=0):
    """Every sample and every dtype at least once, for graphs: compiling costs far more than running."""
    turns = range(max(len(samples), len(dtypes)))
    return [Call(operator, samples[n % len(samples)].filled(dtypes[(first + n) % len(dtypes)])) for n in turns]
