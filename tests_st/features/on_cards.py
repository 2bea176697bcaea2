"""One rank of a launch on two cards: `on_cards DIRECTORY FEATURE`. It trains every operator under that feature."""

import gc
import sys
from dataclasses import dataclass, field, replace

import mindspore as ms
import numpy as np
from mindspore import nn, ops
from mindspore.communication import get_rank, init

import ms_ops
from tests_st.distributed.network import parameter
from tests_st.distributed.ranks import Outcomes
from tests_st.features.batch import Batch
from tests_st.features.subjects import control, subjects
from tests_st.features.table import DROPLESS, scaled
from tests_st.harness.arrays import assert_close, to_array, widen
from tests_st.harness.controls import wrong_values
from tests_st.harness.jobs import Call
from tests_st.harness.script import Script

ROWS, MICRO_BATCHES = 4, 2


@dataclass(frozen=True)
class CardFeature:
    context: dict = field(default_factory=dict)
    wrapper: type | None = None  # which cuts the batch into micro-batches


_SHARDED = {"enable_parallel_optimizer": True, "parallel_optimizer_config": {"parallel_optimizer_threshold": 0}}
FEATURES = {
    "pipeline": CardFeature({"pipeline_stages": 2}, nn.PipelineCell),
    "accumulation": CardFeature(wrapper=nn.GradAccumulationCell),
    "sharded optimizer": CardFeature(_SHARDED),
}


class Stage(nn.Cell):
    """Adds a weighted sum of its calls' outputs to each row. The gradients of those weights show the outputs."""

    def __init__(self, calls):
        super().__init__()
        self.batch = batch = Batch(calls)
        self.model = batch.model
        for state in batch.written.values():
            state.requires_grad = False
        self.inputs = ms.ParameterTuple([parameter(each, at in batch.sources) for at, each in enumerate(batch.inputs)])
        self.weights = ms.ParameterTuple([parameter(to_array(each)) for each in batch.weights()])
        script, terms = Script(), (f"(outputs[{at}] * weights[{n}]).sum()" for n, at in enumerate(batch.targets))
        self.total = script.load(script.function(["outputs", "weights"], f"return {' + '.join(terms)}"))

    def construct(self, rows):
        one = ops.stop_gradient(rows * 0).sum() + 1  # Accumulation wants every Parameter to meet the data.
        return rows + self.total(self.model(*scaled(self.inputs, one)), self.weights)

    def expected_gradients(self):
        """By Parameter, with a label."""
        batch, weights = self.batch, iter(self.weights)
        for gradient, places in zip(batch.gradients, batch.places, strict=True):
            for at in gradient.targets:
                yield next(weights), gradient.job.expected[at], f"output {at} of {gradient.job.label}"
            for place, expected in zip(places, gradient.expected, strict=True):
                yield self.inputs[place], expected, gradient.label


class Network(nn.Cell):
    def __init__(self, calls):
        super().__init__()
        self.first, self.second = Stage(calls[::2]), Stage(calls[1::2])
        self.first.pipeline_stage, self.second.pipeline_stage = 0, 1

    def construct(self, rows):
        return self.second(self.first(rows)).sum()


def _after(accumulated, gradient):
    return ops.depend(accumulated, gradient) * 1.5 / 1.5


def _squared_norm(gradient):
    return ops.square(gradient).sum()


def _keep(kept, gradient):
    return ops.assign(kept, gradient)


class Step(nn.Cell):
    """Keeps the gradients, and returns their squared norm as a clip computes it."""

    def __init__(self, network, accumulates):
        super().__init__(auto_prefix=False)
        self.network, self.accumulates, self.each = network, accumulates, ops.HyperMap()
        self.weights = ms.ParameterTuple(network.trainable_params())
        self.kept = self.weights.clone("kept", "zeros")
        if accumulates:
            self.accu_grads = self.weights.clone("accu_grads", "zeros")  # MindSpore finds them by this name.
        self.set_train()

    def construct(self, rows):
        loss, gradients = ms.value_and_grad(self.network, None, self.weights)(rows)
        if self.accumulates:
            gradients = self.each(_after, self.accu_grads, gradients)
        norm = ms_ops.add_n(self.each(_squared_norm, gradients))
        return ops.depend(ops.depend(norm, self.each(_keep, self.kept, gradients)), loss)


def own_part(whole, shape, rank):
    for axis, size in enumerate(shape):
        whole = whole if whole.shape[axis] == size else np.split(whole, 2, axis)[rank]
    return whole


def check(feature, calls, rank):
    ms.reset_auto_parallel_context()
    ms.set_auto_parallel_context(**{"parallel_mode": "semi_auto_parallel", "full_batch": True} | feature.context)
    network = Network(calls)
    step = Step(feature.wrapper(network, MICRO_BATCHES) if feature.wrapper else network, feature.wrapper is not None)
    norm = step(ms.Tensor(np.ones((ROWS, 2), np.float32)))
    kept = {id(weight): each for weight, each in zip(step.weights, step.kept, strict=True)}
    stages, squares = [network.first, network.second], 0
    for stage in [stages[rank]] if "pipeline_stages" in feature.context else stages:
        for weight, expected, label in stage.expected_gradients():
            gradient = to_array(kept[id(weight)])
            squares += np.square(widen(gradient)).sum()
            own = own_part(expected, gradient.shape, rank)
            assert_close(gradient / np.float32(2 * ROWS), own, "float32", rounded_once=False, label=label)
        for call, written in stage.batch.written.items():
            assert_close(
                to_array(written), own_part(call.expected[0], written.shape, rank), "float32", label=call.label
            )
    assert_close(to_array(norm), np.asarray(squares), "float32", rounded_once=False, label="the norm")


def main(directory, name, *words):
    ms.set_device("Ascend")
    ms.set_context(mode=ms.GRAPH_MODE)
    init()
    gc.freeze()  # A Cell runs the collector when it compiles.
    feature, rank, outcomes = FEATURES[name], get_rank(), Outcomes()
    with outcomes.of("the native operator"):
        check(feature, [control("float32"), control("float32")], rank)
    with outcomes.of("a wrong answer is noticed"), wrong_values():
        right = control("float32")
        wrong = Call(replace(right.operator, reference=lambda input, other: 1.25 * input * other), right.arguments)
        check(feature, [wrong, wrong], rank)
    with outcomes.of("every operator"):
        calls = [call for call in subjects("float32") if DROPLESS not in call.label]
        check(
            feature,
            [call for call in calls if not words or call.operator.name in (*words, "add_n", "tensor_move")],
            rank,
        )
    outcomes.save(directory, rank)


if __name__ == "__main__":
    main(*sys.argv[1:])
