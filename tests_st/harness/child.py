"""Runs every sample under the kernel settings of this process's environment, and writes what it saw as JSON."""

import hashlib
import json
import sys
from pathlib import Path

import mindspore as ms
import numpy as np
import psutil

import ms_ops
from tests_st.cases import OPERATORS
from tests_st.harness.arrays import cast, to_array, to_tensor, widen
from tests_st.harness.jobs import calls, calls_in_turn
from tests_st.harness.running import run


def digest(outputs):
    return hashlib.sha1(b"".join(output.tobytes() for output in outputs if output is not None)).hexdigest()


def mismatches(jobs, results):
    for job, outputs in zip(jobs, results, strict=True):
        try:
            job.check(outputs)
        except AssertionError as error:
            yield str(error)


def observe(operator, compare):
    large = calls_in_turn(operator, operator.large_samples, operator.dtypes)
    results = run(large)
    seen = {"digests": [[job.label, digest(outputs)] for job, outputs in zip(large, results, strict=True)]}
    if compare:
        small = calls(operator, operator.samples, operator.dtypes)
        seen["mismatches"] = list(mismatches(large + small, results + run(small)))
    return seen


def misrounded(dtype):
    """Adds up pairs that take in every 16-bit pattern: subnormals, ties, overflow, infinities and NaNs."""
    patterns = np.arange(2**16, dtype=np.uint16)
    partners = [patterns, np.roll(patterns, 1), np.random.default_rng(0).permutation(patterns), 0 * patterns]
    a, b = (bits.view(cast(0, dtype).dtype) for bits in (np.tile(patterns, len(partners)), np.concatenate(partners)))
    with np.errstate(all="ignore"):
        expected = widen(cast(a.astype(np.float32) + b.astype(np.float32), dtype))
        actual = widen(to_array(ms_ops.add_n([to_tensor(a), to_tensor(b)])))
        wrong = np.flatnonzero(~np.isclose(actual, expected, rtol=0, atol=0, equal_nan=True))
    return [f"{a[at]} + {b[at]} gave {actual[at]}, not {expected[at]}" for at in wrong[:5]]


if __name__ == "__main__":
    ms.set_device("CPU")
    seen = {operator.name: observe(operator, compare="--compare" in sys.argv) for operator in OPERATORS}
    report = {
        "operators": seen,
        "misrounded": misrounded("float16") + misrounded("bfloat16"),
        "threads": psutil.Process().num_threads(),
    }
    Path(sys.argv[1]).write_text(json.dumps(report))
