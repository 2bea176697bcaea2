"""Running jobs in each of MindSpore's modes, many to a graph."""

import contextlib

import mindspore as ms

from tests_st.harness.arrays import assert_same_bits, to_array, to_parameter, to_tensor
from tests_st.harness.jobs import Mutable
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
    """An input that is overwritten becomes a Parameter, as a graph requires."""

    def fed(value, make):
        return ms.mutable(value.value) if isinstance(value, Mutable) else make(value)

    return [
        fed(value, to_parameter if position in job.overwritten else make_tensor)
        for job in jobs
        for position, value in enumerate(job.inputs)
    ]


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
            if position in job.overwritten:
                job.check([to_array(tensor)])
            elif not isinstance(value, Mutable):
                assert_same_bits(to_array(tensor), value, f"input {position} of {job.label}")


def check(jobs, mode="pynative", make_tensor=to_tensor):
    """The jobs give their right answers and leave alone the inputs that they do not overwrite."""
    with context_for(mode):
        fed = feed(jobs, make_tensor)
        check_results(jobs, read(build(jobs, mode)(*fed)))
        check_inputs_intact(jobs, fed)


def unknown_sizes(tensor):
    return ms.Tensor(shape=[None] * tensor.ndim, dtype=tensor.dtype) if tensor.ndim else tensor


def unknown_rank(tensor):
    return ms.Tensor(shape=None, dtype=tensor.dtype)


def build_dynamic(jobs, placeholder):
    """A Cell for graph mode that knows of each tensor only what `placeholder` keeps. Parameters stay known."""
    net = build(jobs, "graph")
    net.set_inputs(*feed(jobs, lambda array: placeholder(to_tensor(array))))
    return net
