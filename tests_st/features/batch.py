"""Many calls as one model, so that a feature compiles one graph for them all."""

import itertools

import numpy as np

from tests_st.harness.arrays import assert_close, dtype_of, is_float, to_array, to_parameter, to_tensor, widen
from tests_st.harness.jobs import Gradient
from tests_st.harness.script import Script


class Batch:
    """`model` is a Cell from all the calls' inputs to all their outputs. What a call overwrites is its Parameter."""

    def __init__(self, calls):
        self.calls = calls
        self.gradients = [Gradient(call) for call in calls]
        self.inputs, self.sources, self.written = [], [], {}
        script, held, lines = Script(), {}, []
        for number, call in enumerate(calls):
            names = []
            for at, array in enumerate(call.inputs):
                if at in call.overwritten:
                    self.written[call] = held[f"state{number}"] = to_parameter(array)
                    names.append(f"self.state{number}")
                    continue
                self.sources += [len(self.inputs)] * (at in call.differentiable)
                names.append(f"t{len(self.inputs)}")
                self.inputs.append(array)
            if call.cell is not None:
                held[f"cell{number}"] = call.cell
            lines.append(f"y{number} = {call.expression(names, repr, f'self.cell{number}')}")
        # Times 1, because a graph that returns a Parameter gives its latest value.
        outputs = [
            f"y{number}[{at}]{' * 1' if call.overwritten else ''}"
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
            return script.load(script.function(inputs, f"return {forward}, ()"))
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
                _compare(to_array(next(outputs)), expected, dtype_of_output(call, at), precision, label)
            if call.overwritten:
                _compare(to_array(self.written[call]), call.expected[0], call.dtypes[0], precision, call.label)

    def check_gradients(self, gradients, precision, dtype=None):
        gradients = iter(gradients)
        for each in self.gradients:
            for at, expected in enumerate(each.expected):
                _compare(to_array(next(gradients)), expected, dtype or each.dtypes[at], precision, f"{at}: {each.label}")


def _compare(actual, expected, dtype, precision, label):
    precision = precision if is_float(dtype_of(actual)) else None
    assert_close(actual, expected, dtype, rounded_once=False, precision=precision, label=label)
