"""Counts what a step launches on the simulator, and the bytes that it writes."""

import math

from tests_st.ascend_sim.calls import recording
from tests_st.features.table import compiled
from tests_st.harness.script import Script

BYTES = {"bool": 1, "bfloat16": 2, "float16": 2, "float32": 4, "int32": 4, "int64": 8}


def bytes_written(call):
    """Of every output, also those that CANN insists on and leaves alone."""
    tensors = {name: each for name, each in call.arguments.items() if isinstance(each, dict) and "shape" in each}
    outputs = [each for name, each in tensors.items() if name.lower().endswith(("out", "output", "ref"))]
    outputs = outputs or call.arguments.get("outputs") or [[*tensors.values()][0 if "Inplace" in call.function else -1]]
    return sum(math.prod(each["shape"]) * BYTES[each["dtype"]] for each in outputs)


def launches_of_a_step(function, sources, constants, upstream, mode):
    """Forward and backward, without the size checks of a dynamic graph, which write nothing and start no kernel."""
    script = Script()
    own, others = [f"x{at}" for at in range(len(sources))], [f"c{at}" for at in range(len(constants))]
    call, listed = script.constant(function), ", ".join(own + others)
    gradient = f"ops.GradOperation(get_all=True, sens_param=True)({call})({listed}, upstream)[:{len(own)}]"
    if mode == "jit":  # which would leave out a result that nothing needs
        body = [f"return {call}({listed}), {gradient}"]
    else:  # where every argument gets a gradient
        body = [f"def of_sources({', '.join(own)}):", f"    return {call}({listed})"]
        body += [f"return gradient_of(of_sources)({', '.join(own)}, upstream)"]
    step = compiled(script.load(script.function([*own, *others, "upstream"], *body)), mode)
    step(*sources, *constants, upstream)
    with recording() as log:
        step(*sources, *constants, upstream)
    return [call for call in log if bytes_written(call)]
