"""Host time of a tiny eager call: `python -m benchmarks.eager [CPU|Ascend]`.

On CPU the yardstick is `mint.neg`. On Ascend it is MindSpore's own binding of the same aclnn function.
"""

from __future__ import annotations

import argparse
import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import mint, ops
from mindspore.ops.auto_generate import gen_ops_prim
from tabulate import tabulate

import ms_ops

TURNS, CALLS_PER_TURN = 40, 200


def microseconds(contenders: list[Callable[[], Any]]) -> list[float]:
    """Each contender's fastest turn. A turn ends when its last result has been read."""
    best = [math.inf] * len(contenders)
    for _ in range(TURNS):
        for index, call in enumerate(contenders):
            start = time.perf_counter()
            for _ in range(CALLS_PER_TURN):
                result = call()
            np.asarray((result[-1] if isinstance(result, tuple) else result).astype(ms.float32))
            best[index] = min(best[index], (time.perf_counter() - start) / CALLS_PER_TURN * 1e6)
    return best


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.eager", description=__doc__)
    parser.add_argument("device", nargs="?", choices=("CPU", "Ascend"), default="CPU")
    device = parser.parse_args().device
    ms.set_device(device)
    dtype = ms.float32 if device == "CPU" else ms.bfloat16  # the native unpermute takes nothing else
    x, rows, probs = (ms.Tensor(np.ones(shape), dtype) for shape in ((1, 1, 2, 8), (2, 8), (1, 2)))
    experts = ms.Tensor([0, 1], ms.int32)
    table: dict[str, tuple[Callable[..., Any], Callable[..., Any], tuple[object, ...]]] = {
        "rope": (ms_ops.rotary_position_embedding, gen_ops_prim.RotaryPositionEmbedding(), (x, x, x, 0)),
        "moe_permute": (ms_ops.moe_token_permute, ops.moe_token_permute, (rows, experts)),
        "moe_unpermute": (ms_ops.moe_token_unpermute, ops.moe_token_unpermute, (rows, experts, probs)),
    }
    lines = []
    for name, (ours, native, arguments) in table.items():
        yardstick = partial(mint.neg, x) if device == "CPU" else partial(native, *arguments)
        mine, theirs = microseconds([partial(ours, *arguments), yardstick])
        lines.append([name, mine, theirs, mine / theirs])
    headers = [f"tiny eager call on {device}", "ours us", "mint.neg us" if device == "CPU" else "native us", "ratio"]
    print(tabulate(lines, headers, floatfmt=".1f"))


if __name__ == "__main__":
    main()
