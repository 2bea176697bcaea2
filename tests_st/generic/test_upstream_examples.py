"""The values that CANN publishes or computes with its own references hold for our operators and our references."""

import copy
import json
from pathlib import Path

import numpy as np
import pytest

from tests_st.cases import OPERATORS
from tests_st.harness.arrays import assert_close, cast, is_float, widen
from tests_st.harness.controls import CONTROL, wrong_values
from tests_st.harness.jobs import Call
from tests_st.harness.running import run
from tests_st.harness.selection import operators_with

EXAMPLES = Path(__file__).parents[3] / "shared" / "examples.json"


def all_examples():
    if not EXAMPLES.exists():
        pytest.skip("../shared/examples.json is not beside the checkout")
    return json.loads(EXAMPLES.read_text(encoding="utf-8"))


def examples_of(operator):
    # The one order-sensitive example adds in fp16, and we accumulate in fp32.
    return [e for e in all_examples() if e["op"] == operator.examples.op and "ORDER-SENSITIVE" not in e["source"]]


def array_of(tensor):
    values = np.array(tensor["data"], np.float32 if is_float(tensor["dtype"]) else tensor["dtype"])
    return cast(values.reshape(tensor["shape"]), tensor["dtype"])


def arguments_of(operator, example):
    given = dict(example["attrs"])
    for key, tensor in example["inputs"].items():
        name, in_list, _ = key.partition("[")
        given[name] = [*given.get(name, []), array_of(tensor)] if in_list else array_of(tensor)
    return {ours: given[theirs] for ours, theirs in operator.examples.arguments.items() if theirs in given}


def check_examples(operator, examples):
    assert examples
    jobs = [Call(operator, arguments_of(operator, example)) for example in examples]
    for example, job, outputs in zip(examples, jobs, run(jobs), strict=True):
        job.check(outputs)
        assert example["outputs"].keys() <= set(operator.examples.outputs)
        for name, output in zip(operator.examples.outputs, outputs, strict=True):
            tensor = example["outputs"].get(name)
            if tensor is None:
                assert output is None, job.label
            else:
                assert_close(output, widen(array_of(tensor)), tensor["dtype"], label=f"{name} of {job.label}")


@operators_with("examples")
def test_examples(operator):
    check_examples(operator, examples_of(operator))


def test_every_example_has_an_operator():
    assert {example["op"] for example in all_examples()} == {each.examples.op for each in OPERATORS if each.examples}


def test_control_wrong_example():
    example = copy.deepcopy(examples_of(CONTROL)[0])
    example["outputs"][CONTROL.examples.outputs[0]]["data"][0] += 1
    with wrong_values():
        check_examples(CONTROL, [example])
