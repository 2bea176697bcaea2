"""Runs the cases of an examples file, and prints for each simulated one whether it held."""

import json
import sys

import numpy as np

from .. import skip_the_operators
from .direct import Tensor, call


def _arguments(case, declarations):
    inputs = {name: Tensor(t["shape"], t["data"], t["dtype"]) for name, t in case["inputs"].items()}
    outputs = {name: Tensor(t["shape"], None, t["dtype"]) for name, t in case["outputs"].items()}
    given = {"tensors": list(inputs.values()), **inputs, **outputs, **case["attrs"]}
    names = [declaration.split()[-1] for declaration in declarations[:-2]]
    return [given.get(name, Tensor([]) if name.endswith("Out") else None) for name in names], outputs


def _needs_a_detour(case):
    inputs, tensors = case["inputs"], [*case["inputs"].values(), *case["outputs"].values()]
    if case["op"] == "aclnnMoeTokenUnpermuteGrad":
        return case["outputs"]["permutedTokensGradOut"]["shape"][0] < inputs["sortedIndices"]["shape"][0]
    return "Moe" in case["op"] and any(0 in tensor["shape"] for tensor in tensors)


def main():
    skip_the_operators()
    from ms_ops.sim._headers import prototypes

    known, verdicts = prototypes(), {}
    with open(sys.argv[1]) as file:
        cases = json.load(file)
    for number, case in enumerate(cases):
        if case["op"] in known and not _needs_a_detour(case):
            arguments, outputs = _arguments(case, known[case["op"]])
            verdicts[f"{number} {case['op']}"] = call(case["op"].removeprefix("aclnn"), *arguments) == 0 and all(
                np.allclose(np.ravel(outputs[name].read()), tensor["data"], rtol=1e-6, atol=0)
                for name, tensor in case["outputs"].items()
            )
    print(json.dumps(verdicts))


if __name__ == "__main__":
    main()
