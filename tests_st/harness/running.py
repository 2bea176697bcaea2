"""Running jobs in each of MindSpore's modes, many to a graph."""

import contextlib

import mindspore as ms

from tests_st.harness.arrays import assert_same_bits, to_array, to_tensor
from tests_st.harness.jobs import Call, Mutable
from tests_st.harness.script import Script

MODES = ("pynative", "jit", "graph")


@contextlib.contextmanager
def context_for(mode):
    ms.set_context(mode=ms.GRAPH_MODE if mode == "graph" else ms.PYNATIVE_MODE)
    try:
        yield
    finally:
        ms.set_context(mode=ms.PYNATIVE_MODE)


def build(jobs, mode):
    """One callable from the inputs of all the jobs to a tuple of outputs per job. In graph mode it is a Cell."""
    script, parameters, results = Script(), [], []
    for number, job in enumerate(jobs):
        own = [f"job{number}_{name}" for name in job.parameters]
        parameters += own
        results.append(f"{job.define(script)}({', '.join(own)}),")
    main = script.function(parameters, "return (", *results, ")")
    if mode == "graph":
        return script.load(script.cell(parameters, main))
    return ms.jit(script.load(main)) if mode == "jit" else script.load(main)


def feed(jobs, make_tensor=to_tensor):
    values = [value for job in jobs for value in job.inputs]
    return [ms.mutable(value.value) if isinstance(value, Mutable) else make_tensor(value) for value in values]


def read(results):
    return [[to_array(output) for output in outputs] for outputs in results]


def run(jobs, mode="pynative"):
    with context_for(mode):
        return read(build(jobs, mode)(*feed(jobs)))


def check_results(jobs, results):
    assert jobs, "nothing to check"
    for job, outputs in zip(jobs, results, strict=True):
        job.check(outputs)


def check_inputs_intact(jobs, fed):
    fed = iter(fed)
    for job in jobs:
        for position, value in enumerate(job.inputs):
            tensor = next(fed)
            overwritten = isinstance(job, Call) and job.input_names[position] in job.operator.overwrites
            if not isinstance(value, Mutable) and not overwritten:
                assert_same_bits(to_array(tensor), value, f"input {position} of {job.label}")


def check(jobs, mode="pynative", make_tensor=to_tensor):
    """The jobs give their right answers and leave their inputs alone."""
    with context_for(mode):
        fed = feed(jobs, make_tensor)
        check_results(jobs, read(build(jobs, mode)(*fed)))
        check_inputs_intact(jobs, fed)


def unknown_sizes(tensor):
    return ms.Tensor(shape=[None] * tensor.ndim, dtype=tensor.dtype) if tensor.ndim else tensor


def unknown_rank(tensor):
    return ms.Tensor(shape=None, dtype=tensor.dtype)


def build_dynamic(jobs, placeholder):
    """A Cell for graph mode that knows of each tensor only what `placeholder` keeps."""
    net = build(jobs, "graph")
    net.set_inputs(*(placeholder(value) if isinstance(value, ms.Tensor) else value for value in feed(jobs)))
    return net
