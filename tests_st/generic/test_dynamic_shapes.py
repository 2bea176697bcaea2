"""One compiled graph serves sizes and settings that change every step."""

import mindspore as ms
import numpy as np
import pytest

import ms_ops
from ms_ops.testing.cases import tensors_in
from tests_st.harness.controls import CONTROL, WRONG_REFERENCE, wrong_values
from tests_st.harness.jobs import Call, Gradient, Mutable
from tests_st.harness.running import (
    build,
    build_dynamic,
    check_results,
    context_for,
    feed,
    read,
    unknown_rank,
    unknown_sizes,
)
from tests_st.harness.selection import every_operator, operators_with

every_placeholder = pytest.mark.parametrize("placeholder", [unknown_sizes, unknown_rank])


def jobs_of(operator, series, dtype):
    settings = [name for name, value in series[0].arguments.items() if not tensors_in(value)]
    varying = [name for name in settings if len({repr(sample.arguments[name]) for sample in series}) > 1]
    samples = [sample.but(**{name: Mutable(sample.arguments[name]) for name in varying}) for sample in series]
    return [Call(operator, sample.filled(dtype)) for sample in samples]


def steps_of(operator, dtypes):
    """Per step, one job from each series."""
    columns = [jobs_of(operator, series, dtypes[n % len(dtypes)]) for n, series in enumerate(operator.series)]
    return [[jobs[step % len(jobs)] for jobs in columns] for step in range(max(map(len, columns)))]


def check_steps(steps, placeholder):
    with context_for("graph"):
        net = build_dynamic(steps[0], placeholder) if placeholder else build(steps[0], "graph")
        for jobs in steps:
            check_results(jobs, read(net(*feed(jobs))))
    assert len(net.compile_cache) == 1, "compiled more than once"


@every_placeholder
@every_operator
def test_values(operator, placeholder):
    check_steps(steps_of(operator, operator.dtypes), placeholder)


@every_placeholder
@operators_with("differentiable")
def test_gradients(operator, placeholder):
    steps = steps_of(operator, ["float32"])
    check_steps([[Gradient(job, dynamic=True) for job in jobs] for jobs in steps], placeholder)


@every_operator
def test_mutable_settings_under_jit(operator):
    """The shapes are static here, so only the settings are unknown while the graph compiles."""
    steps = steps_of(operator, ["float32"])[:2]
    function = build(steps[0], "jit")
    for jobs in steps:
        check_results(jobs, read(function(*feed(jobs))))


def test_a_tuple_of_changing_length_is_refused():
    """MindSpore may run the graph again with the first length."""

    def compress(x, ends):
        return ms_ops.nsa_compress(x, x[0], 1, 1, actual_seq_len=ends)

    with pytest.raises(TypeError, match="actual_seq_len.*repeat its last item"):
        ms.jit(compress)(ms.Tensor(np.ones((2, 1, 1), np.float32)), ms.mutable((1, 2), dynamic_len=True))


def test_control_wrong_reference():
    with wrong_values():
        check_steps(steps_of(WRONG_REFERENCE, ["float32"]), unknown_sizes)


def test_control_static_shapes_compile_again():
    with pytest.raises(AssertionError, match="compiled more than once"):
        check_steps(steps_of(CONTROL, ["float32"])[:2], None)
