"""Runs the cases whose names match a pattern, and writes what failed in each, or null, to a JSON file."""

import json
import re
import sys
import traceback
from pathlib import Path

import mindspore as ms
import torch

from . import general, language_models, older_interface, sampling  # noqa: F401
from .comparing import CHECKS, case, check, normal
from .language_models import K, Q, V

# The controls: tanh's approximation is not GELU, and a detached factor spoils the gradient alone.
case("wrong value", ms.ops.GeLU(), torch.nn.functional.gelu, normal(50), grad=False)
case("wrong gradient", ms.mint.sinh, lambda x: x.tanh() * x.cosh().detach(), normal(50))
# This one ends the run, so it is last.
check(lambda: language_models.plain(*map(ms.Tensor, (Q, K, V, normal(2, 4, 8, 16))))[3].asnumpy(), "refused")


def main(report, pattern):
    ms.set_device("Ascend")
    torch.set_num_threads(1)
    failures = {}
    for name in filter(re.compile(pattern).search, CHECKS):
        print(name, flush=True)  # a stand-in that raises ends the run, and this says where
        try:
            CHECKS[name]()
            failures[name] = None
        except Exception:
            failures[name] = traceback.format_exc()
    Path(report).write_text(json.dumps(failures))


if __name__ == "__main__":
    main(*sys.argv[1:])
