"""Many calls as one model, so that a feature compiles one graph for them all."""

import itertools

import numpy as np

from ms_ops.testing.cases import map_tensors
from tests_st.harness.arrays import assert_close, dtype_of, is_float, to_array, to_parameter, to_tensor, widen
from tests_st.harness.jobs import Call, Gradient
from tests_st.harness.script import Script


class Batch:
    """`model` is a Cell from all the calls' inputs to all their outputs. What a call overwrites is its Parameter."""

    def __init__(self, calls, share_inputs=False):
        """With `share_inputs`, the float inputs of a call that are shaped alike are one tensor."""
        self.calls = calls = [_with_equal_inputs(call) for call in calls] if share_inputs else calls
        self.gradients = [Gradient(call) for call in calls]
        self.inputs, self.sources, self.written = [], [], {}
        self.places = []  # for each call, where each of its differentiable inputs is
        script, held, lines = Script(), {}, []
        for number, call in enumerate(calls):
            names, place_of = [], {}
            for at, array in enumerate(call.inputs):
                if at in call.overwritten:
                    self.written[call] = held[f"state{number}"] = to_parameter(array)
                    names.append(f"self.state{number}")
                    continue
                place = place_of.setdefault(id(array), len(self.inputs))
                if place == len(self.inputs):
                    self.sources += [place] * (at in call.differentiable)
                    self.inputs.append(array)
                names.append(f"t{place}")
            self.places.append([place_of[id(call.inputs[at])] for at in call.differentiable])
            if call.cell is not None:
                held[f"cell{number}"] = call.cell
            lines.append(f"y{number} = {call.expression(names, repr, f'self.cell{number}')}")
        outputs = [
            f"y{number}[{at}]" + " * 1" * bool(call.overwritten)  # A feature may write to what the model returns.
            for number, call in enumerate(calls)
            for at in range(len(call.expected))
        ]
        script.source(
            "class Model(nn.Cell):",
            "    def __init__(self, held):",
            "        super().__init__()",
            *(f"        self.{name} = held[{name!r}]" for name in held),
            f"    def construct(self, {', '.join(f't{at}' for at in range(len(self.inputs)))}):",
            *(f"        {line}" for line in lines),
            f"        return ({', '.join(outputs)},)",
        )
        self.output_count = len(outputs)
        self.model = script.load("Model")(held)
        starts = [0, *itertools.accumulate(len(call.expected) for call in calls)]
        self.targets = [start + at for start, each in zip(starts, self.gradients, strict=False) for at in each.targets]
        self.cotangents = [array for each in self.gradients for array in each.inputs[len(each.job.inputs) :]]

    def tensors(self):
        return [to_tensor(array) for array in self.inputs]

    def both_ways(self, model):
        """The function from the inputs, and then the cotangents, to the outputs and the gradients."""
        script, inputs = Script(), [f"t{at}" for at in range(len(self.inputs))]
        weights = [f"weights{at}" for at in self.targets]
        terms = [f"(outputs[{at}].astype(ms.float32) * weights{at}).sum()" for at in self.targets]
        forward = f"{script.constant(model)}({', '.join(inputs)})"
        if not self.sources:
            return script.load(script.function(inputs + weights, f"return {forward}, ()"))
        loss = script.function(inputs + weights, f"outputs = {forward}", f"return {' + '.join(terms)}, outputs")
        gradient = f"ms.value_and_grad({loss}, {tuple(self.sources)}, has_aux=True)"
        step = script.function(
            inputs + weights,
            f"values, gradients = {gradient}({', '.join(inputs + weights)})",
            f"return values[1], {'gradients' if len(self.sources) > 1 else '(gradients,)'}",
        )
        return script.load(step)

    def weights(self):
        return [to_tensor(widen(array).astype(np.float32)) for array in self.cotangents]

    def check_outputs(self, outputs, precision, dtype_of_output=lambda call, at: call.dtypes[at]):
        outputs = iter(outputs)
        for call in self.calls:
            for at, expected in enumerate(call.expected):
                label = f"output {at} of {call.label}"
                output = to_array(next(outputs))
                # A cast model casts a Parameter that it returns.
                dtype = dtype_of(output) if call.overwritten else dtype_of_output(call, at)
                _compare(output, expected, dtype, precision, label)
            if call.overwritten:
                _compare(to_array(self.written[call]), call.expected[0], call.dtypes[0], precision, call.label)

    def check_gradients(self, gradients, precision):
        by_place = dict(zip(self.sources, gradients, strict=True))
        for gradient, places in zip(self.gradients, self.places, strict=True):
            for place in set(places):
                expected = sum(each for each, at in zip(gradient.expected, places, strict=True) if at == place)
                label = f"{gradient.label} for input {places.index(place)}"
                _compare(to_array(by_place[place]), expected, dtype_of(self.inputs[place]), precision, label)

    def of_floats(self):
        """The model as a function from its differentiable inputs to its float outputs."""
        script = Script()
        inputs = [f"t{at}" if at in self.sources else script.constant(each) for at, each in enumerate(self.tensors())]
        body = f"outputs = {script.constant(self.model)}({', '.join(inputs)})"
        result = f"return {', '.join(f'outputs[{at}]' for at in self.targets)}"
        return script.load(script.function([inputs[at] for at in self.sources], body, result))

    def check_slopes(self, slopes, tangents):
        """Each float output's derivative along `tangents`, against a central difference of the reference."""
        slopes, tangent_of = iter(slopes), dict(zip(self.sources, tangents, strict=True))
        for gradient, places in zip(self.gradients, self.places, strict=True):
            call, moved = gradient.job, []
            for step in (1e-5, -1e-5):
                point = call.exact_inputs
                for at, place in zip(call.differentiable, places, strict=True):
                    point[at] = point[at] + step * widen(tangent_of[place])
                moved.append(call.reference(point))
            for at in gradient.targets:
                expected = (moved[0][at] - moved[1][at]) / 2e-5
                _compare(to_array(next(slopes)), expected, call.dtypes[at], None, f"slope {at} of {call.label}")


def _with_equal_inputs(call):
    first = {}

    def shared(array):
        return first.setdefault(array.shape, array) if is_float(dtype_of(array)) else array

    return Call(call.operator, {name: map_tensors(shared, value) for name, value in call.arguments.items()}, call.cell)


def _compare(actual, expected, dtype, precision, label):
    precision = precision if is_float(dtype_of(actual)) else None
    assert_close(actual, expected, dtype, rounded_once=False, precision=precision, label=label)
