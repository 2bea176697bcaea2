"""The features. Each takes calls and a mode, and checks the calls' values and gradients with itself turned on."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import mindspore as ms
import numpy as np
from mindspore import nn
from mindspore.common.initializer import Initializer, initializer
from mindspore.nn.utils import no_init_parameters

from ms_ops.testing.cases import map_tensors
from tests_st.features.batch import Batch
from tests_st.harness.arrays import cast, draw, dtype_of, is_float, to_array, to_tensor, widen
from tests_st.harness.jobs import Call, Gradient
from tests_st.harness.running import check, context_for
from tests_st.harness.script import Script

PRECISE = ("cos", "sin", "probs", "permuted_probs_grad")
DROPLESS = "capacity=None"  # whose number of rows depends on the values of a tensor
FLOATS = (ms.float32, ms.float16, ms.bfloat16)


@dataclass(frozen=True)
class Feature:
    name: str
    check: Callable
    modes: tuple[str, ...] = ("pynative", "jit")
    dtype: str = "float32"  # of the inputs
    with_cells: bool = False
    leaves_out: tuple[str, ...] = ()

    def __repr__(self):
        return self.name

    def takes(self, call):
        return not any(word in call.label for word in self.leaves_out)


def compiled(function, mode):
    return ms.jit(function) if mode == "jit" else function


def around(wrap, precision=None, output_dtype=None, takes_batch=False):
    """For a feature that wraps the model and changes none of its numbers."""

    def run(calls, mode):
        batch = Batch(calls)
        step = compiled(batch.both_ways(wrap(batch) if takes_batch else wrap(batch.model)), mode)
        for _ in range(2):  # A graph, a trace or a cached executor is used again only the second time.
            outputs, gradients = step(*batch.tensors(), *batch.weights())
            batch.check_outputs(outputs, precision, *filter(None, [output_dtype]))
            batch.check_gradients(gradients, precision)

    return run


def scaled(tensors, factor):
    results = ()
    for at in range(len(tensors)):  # A graph's lists lose in-place writes.
        results += (tensors[at] * factor if tensors[at].dtype in FLOATS else tensors[at],)
    return results


# Mixed precision


def to_float(dtype):
    def run(calls, mode):
        def output_dtype(call, at):
            source = call.operator.output_dtypes[at]
            if source in ("int32", "float32"):
                return source
            if call.dtypes[at] == "int8":
                return "int8"
            if mode == "jit":  # MindSpore has cast the model's own arguments.
                return dtype
            if call.operator.name == "tensor_move" or call.dtypes[0] == "int8":  # No ordinary tensor is cast.
                return call.dtypes[at]
            return "float32" if source in PRECISE else dtype

        around(lambda model: model.to_float(getattr(ms, dtype)), "float16", output_dtype)(calls, mode)

    return run


def amp(level):
    return around(partial(ms.amp.auto_mixed_precision, amp_level=level), "float16" if level in ("O2", "O3") else None)


# Recomputing and reusing


def recomputed_cell(model):
    model.recompute()
    return model


def recomputed(**options):
    def wrap(model):
        def forward(*inputs):
            return ms.recompute(model, *inputs, **options)

        return forward

    return around(wrap)


def one_by_one(check):
    """For a feature that treats the last call of a block in its own way."""

    def run(calls, mode):
        for call in calls:
            check([call], mode)

    return run


class Reused(nn.Cell):
    @ms.lazy_inline
    def __init__(self, model):
        super().__init__()
        self.model = model

    def construct(self, *inputs):
        return self.model(*inputs)


# Capturing


def captured(**options):
    def wrap(model):
        def forward(*inputs):
            return model(*inputs)

        return ms.jit(forward, **options)

    return around(wrap)


def unknown_first_size(tensor):
    return ms.Tensor(shape=[None, *tensor.shape[1:]], dtype=tensor.dtype)


def with_dynamic_shapes(calls, mode):
    batch = Batch(calls)
    batch.model.construct = ms.jit(batch.model)
    batch.model.set_inputs(*map(unknown_first_size, batch.tensors()))
    outputs, gradients = batch.both_ways(batch.model)(*batch.tensors(), *batch.weights())
    batch.check_outputs(outputs, None)
    batch.check_gradients(gradients, None)


def reused_with_dynamic_shapes(calls, mode):
    batch = Batch(calls)
    script, inputs = Script(), batch.tensors() + batch.weights()
    names = [f"t{at}" for at in range(len(inputs))]
    step = script.load(script.cell(names, script.constant(batch.both_ways(Reused(batch.model)))))
    step.set_inputs(*map(unknown_first_size, inputs))
    with context_for("graph"):
        outputs, gradients = step(*inputs)
    batch.check_outputs(outputs, None)
    batch.check_gradients(gradients, None)


# Control flow


def under_if(model):
    switch = ms.Parameter(ms.Tensor(1.0), name="switch", requires_grad=False)

    def forward(*inputs):
        if switch > 0:
            return model(*inputs)
        return model(*scaled(inputs, 2))

    return forward


def under_while(batch):
    """Written out, because a loop cannot carry a tuple."""
    script, turns = Script(), ms.Parameter(ms.Tensor(2.0), name="turns", requires_grad=False)
    inputs = [f"t{at}" for at in range(len(batch.inputs))]
    given, outputs = "".join(f"{each}, " for each in inputs), "".join(f"y{at}, " for at in range(batch.output_count))
    call = f"{outputs} = {script.constant(batch.model)}({given})"
    body = (
        f"{given} = {script.constant(scaled)}(({given}), 4)",
        call,
        f"left = {script.constant(turns)} * 1",
        "while left > 0:",
        f"    {given} = {script.constant(scaled)}(({given}), 0.5)",
        f"    {call}",
        "    left = left - 1",
        f"return {outputs}",
    )
    return script.load(script.function(inputs, *body))


# Writing in place


def doubled_in_place(tensors):
    for at in range(len(tensors)):
        if tensors[at].dtype in FLOATS:
            tensors[at].copy_(tensors[at] * 2)
    return tensors


def input_written_before(model):
    def forward(*inputs):
        return model(*doubled_in_place(scaled(inputs, 0.5)))

    return forward


def result_written_after(model):
    def forward(*inputs):
        return scaled(doubled_in_place(model(*inputs)), 0.5)

    return forward


# Transforms


def variant(call, factor):
    """The same call on other values. Powers of two keep them exact."""

    def changed(array):
        return cast(widen(array) * factor, dtype_of(array)) if is_float(dtype_of(array)) else array

    return Call(call.operator, {name: map_tensors(changed, value) for name, value in call.arguments.items()}, call.cell)


def mapped(calls, mode, indices_too=True):
    if ms.get_context("device_target") == "Ascend":  # where MindSpore cannot map its own grouped product
        calls = [call for call in calls if "grouped_matmul" not in call.label]
    batches = Batch(calls), Batch([variant(call, -0.5) for call in calls])
    axes = tuple(0 if indices_too or is_float(dtype_of(array)) else None for array in batches[0].inputs)
    pairs = zip(*(batch.inputs for batch in batches), strict=True)
    inputs = [to_tensor(pair[0] if axis is None else np.stack(pair)) for pair, axis in zip(pairs, axes, strict=True)]
    weights = [to_tensor(np.stack([to_array(each)] * 2)) for each in batches[0].weights()]
    outputs, gradients = compiled(batches[0].both_ways(ms.vmap(batches[0].model, axes)), mode)(*inputs, *weights)
    for at, batch in enumerate(batches):
        batch.check_outputs([each[at] for each in outputs], None)
        batch.check_gradients([each[at] for each in gradients], None)


def forward_mode(calls, mode):
    batch, rng = Batch(calls), np.random.default_rng(0)
    tangents = [draw(rng, batch.inputs[at].shape, "float32") for at in batch.sources]
    primals = tuple(to_tensor(batch.inputs[at]) for at in batch.sources)
    _, slopes = ms.jvp(batch.of_floats(), primals, tuple(map(to_tensor, tangents)))
    batch.check_slopes(slopes if isinstance(slopes, tuple) else [slopes], tangents)


def second_order(calls, mode):
    check([Gradient(Gradient(call)) for call in calls if call.differentiable], mode)


# Unusual inputs


def passed_twice(calls, mode):
    batch = Batch(calls, share_inputs=True)
    outputs, gradients = compiled(batch.both_ways(batch.model), mode)(*batch.tensors(), *batch.weights())
    batch.check_outputs(outputs, None)
    batch.check_gradients(gradients, None)


class Given(Initializer):
    def __init__(self, values):
        super().__init__()
        self.values = values

    def _initialize(self, array):
        array[...] = self.values


def uninitialised(calls, mode):
    """The Parameters belong to no Cell, which would initialise them."""
    batch = Batch(calls)
    with no_init_parameters():
        held = [
            ms.Parameter(initializer(Given(array), array.shape, tensor.dtype), name=f"input_{at}")
            if at in batch.sources
            else tensor
            for at, (array, tensor) in enumerate(zip(batch.inputs, batch.tensors(), strict=True))
        ]
    assert all(held[at].has_init for at in batch.sources)
    if mode == "pynative":  # where nothing can be initialised while its own gradient is recorded
        batch.check_outputs(batch.model(*held), None)
    outputs, gradients = compiled(batch.both_ways(batch.model), mode)(*held, *batch.weights())
    batch.check_outputs(outputs, None)
    batch.check_gradients(gradients, None)


_EAGER, _JIT, _NOT_MAPPED = ("pynative",), ("jit",), ("assign", DROPLESS)
FEATURES = {
    "plain": [Feature("nothing", around(lambda model: model), with_cells=True)],
    "precision": [
        Feature("bfloat16", around(lambda model: model, "bfloat16"), dtype="bfloat16"),
        Feature("to_float(float16)", to_float("float16"), with_cells=True),
        Feature("to_float(float32)", to_float("float32"), dtype="float16", with_cells=True),
    ],
    "amp": [Feature(f"amp {level}", amp(level), with_cells=True) for level in ("O1", "O2", "O3", "auto")],
    "reuse": [
        Feature("Cell.recompute", around(recomputed_cell)),
        Feature("reentrant recompute", recomputed()),
        Feature("non-reentrant recompute", one_by_one(recomputed(use_reentrant=False)), _EAGER),
        Feature("lazy_inline", around(Reused), _JIT),
        Feature("lazy_inline with dynamic shapes", reused_with_dynamic_shapes, _JIT),
    ],
    "capture": [
        *(Feature(f"{how} capture", captured(capture_mode=how), _EAGER) for how in ("ast", "bytecode", "trace")),
        Feature("bytecode capture of one graph", captured(capture_mode="bytecode", fullgraph=True), _EAGER),
        Feature("dynamic shapes under an eager gradient", with_dynamic_shapes, _EAGER),
    ],
    "control flow": [
        Feature("if", around(under_if), _JIT),
        Feature("while", around(under_while, takes_batch=True), _JIT),
    ],
    "writes": [
        Feature("input written before", around(input_written_before)),
        # The router's gradient reads its results, as that of MindSpore's softmax does.
        Feature("result written after", around(result_written_after), leaves_out=("moe_top_k",)),
        Feature("one tensor passed twice", passed_twice),
        Feature("uninitialised Parameters", uninitialised),
    ],
    "transforms": [
        Feature("vmap", mapped, _EAGER, leaves_out=_NOT_MAPPED),
        Feature("vmap of the floats", partial(mapped, indices_too=False), _JIT, leaves_out=_NOT_MAPPED),
        Feature("jvp", forward_mode, _EAGER, leaves_out=_NOT_MAPPED),
        Feature("second order", second_order),
    ],
}
