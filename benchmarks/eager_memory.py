"""Memory that a process keeps per new token count, forward and backward: `python -m benchmarks.eager_memory [DEVICE]`.

Each figure comes from a process of its own, so that no bounded cache is already full.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import mindspore as ms
import numpy as np
import psutil
from mindspore import Tensor, mint, ops
from mindspore.ops.auto_generate import gen_ops_prim
from tabulate import tabulate

import ms_ops

from .eager_work import EXPERTS, native_operators, on_cpu, on_device, ones, our_operators

WARM_UP = 50
# MindSpore's queues then run each task at once. Their idle threads would spin, and make this ten times as slow.
ONE_THREAD = {"MS_DEV_HOST_BLOCKING_RUN": "1", "MS_OPS_NUM_THREADS": "1"}
# The simulator then plans and launches, and computes nothing. Only a dropless dispatcher's sizes depend on values.
WITHOUT_VALUES, NEEDS_VALUES = {"ASCEND_SIM_SKIP_WORK": "1"}, ("MoeDispatcher",)
Step = Callable[[Tensor], Any]


class Job(NamedTuple):
    """Each step takes a tensor whose first axis is the tokens."""

    other_axes: tuple[int, ...]
    ours: Step
    native: Step


def jobs(most_tokens: int) -> dict[str, Job]:
    ours, native = our_operators(), native_operators()
    experts = on_device(Tensor(np.arange(most_tokens).reshape(-1, 1) % EXPERTS, ms.int32))
    probs, table, weight, scratch = ones(most_tokens, 1), ones(most_tokens, 2), ones(16, 1), ones(1)
    matrices, group_sizes = ones(1, 16, 1), on_device(Tensor([16], ms.int64))
    with_capacity = ms_ops.nn.MoeDispatcher(EXPERTS, capacity=4)

    def both(other_axes: tuple[int, ...], step: Callable[..., Any]) -> Job:
        return Job(other_axes, lambda x: step(ours, x), lambda x: step(native, x))

    def rope(use: Any, x: Tensor) -> Tensor:
        cos = table[: len(x)].reshape((-1, 1, 1, 2))
        return use.rope(x, cos, cos, 0)

    def round_trip(use: Any, x: Tensor) -> Tensor:
        return use.unpermute(*use.permute(x, experts[: len(x)]), probs[: len(x)])

    def on_a_window(x: Tensor) -> Tensor:
        window = (len(x) // 3, len(x) // 2)
        rows, order, _ = ms_ops.moe_token_permute_with_ep(x, experts[: len(x)], row_range=window)
        return ms_ops.moe_token_unpermute_with_ep(rows, order, probs[: len(x)], num_topk=1, row_range=window)

    def rotary(use: Any, x: Tensor) -> Tensor:
        q = x.reshape((1, -1, 1, 2))
        return use.apply_rotary(q, q, table[: len(x)], table[: len(x)])

    def dispatched(use: Any, x: Tensor) -> Tensor:
        return use.dispatch_and_combine(x, experts[: len(x)], probs[: len(x)])

    def dispatched_with_capacity(x: Tensor) -> Tensor:
        rows, _, routed = with_capacity.dispatch(x, experts[: len(x)])
        return with_capacity.combine(rows, routed, probs[: len(x)])

    def assigned(assign: Callable[..., Any]) -> Step:
        return lambda x: (assign(mint.empty(x.shape, dtype=scratch.dtype), ops.stop_gradient(x)), mint.neg(x))[1]

    def compressed(compress: Callable[..., Any]) -> Step:
        return lambda x: compress(x, weight, 16, 16, actual_seq_len=(len(x),))

    nsa = gen_ops_prim.NsaCompress()
    return {
        "RoPE": both((1, 1, 2), rope),
        "permute and unpermute": both((1,), round_trip),
        "their EP forms": Job((1,), on_a_window, lambda x: round_trip(native, x)),
        "add_n": Job((), lambda x: ms_ops.add_n([x, x]), lambda x: mint.add(x, x)),
        "tensor_move": Job((), ms_ops.tensor_move, mint.clone),
        "assign": Job((), assigned(ms_ops.assign), assigned(Tensor.copy_)),
        "l2_normalize": Job((1,), lambda x: ms_ops.l2_normalize(x, 1), lambda x: _normalised(x.float()).to(x.dtype)),
        "in_training_reduce_v2": Job((1, 1), ms_ops.in_training_reduce_v2, lambda x: _sums(x.float())),
        "nsa_compress": Job(
            (1, 16),
            compressed(ms_ops.nsa_compress),
            compressed(lambda *given, actual_seq_len: nsa(*given, actual_seq_len)),
        ),
        "swiglu": Job((2,), ms_ops.swiglu, ops.swiglu),
        "rms_norm": Job((1,), lambda x: ms_ops.rms_norm(x, scratch), lambda x: ops.rms_norm(x, scratch)[0]),
        "moe_top_k": Job((2,), lambda x: ms_ops.moe_top_k(x, 1)[0], lambda x: mint.topk(mint.softmax(x, 1), 1)[0]),
        "grouped_matmul": Job(
            (16,), lambda x: ms_ops.grouped_matmul(x, matrices, group_sizes), lambda x: mint.matmul(x, weight)
        ),
        "apply_rotary": both((2,), rotary),
        "MoeDispatcher": both((1,), dispatched),
        "MoeDispatcher with a capacity": Job((1,), dispatched_with_capacity, lambda x: round_trip(native, x)),
    }


def _normalised(x: Tensor) -> Tensor:
    return x * mint.rsqrt(mint.clamp(mint.sum(x * x, 1, keepdim=True), min=1e-4))


def _sums(x: Tensor) -> tuple[Tensor, Tensor]:
    return mint.sum(x, 2, keepdim=True), mint.sum(x * x, 2, keepdim=True)


def kilobytes_per_count(name: str, is_ours: bool, counts: int) -> float:
    """The largest count comes first, so that MindSpore's memory pool has grown before the first reading."""
    least = 16
    most = least + counts + WARM_UP
    job = jobs(most)[name]
    gradient, tokens = (
        ms.grad(job.ours if is_ours else mint.neg if on_cpu() else job.native),
        ones(most, *job.other_axes),
    )

    def resident_after(token_counts: range) -> int:
        for count in token_counts:
            result = gradient(tokens[:count])
        result.asnumpy()
        return psutil.Process().memory_info().rss

    before = resident_after(range(most, most - WARM_UP, -1))
    return (resident_after(range(most - WARM_UP, least, -1)) - before) / counts / 1000


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.eager_memory", description=__doc__)
    parser.add_argument("device", nargs="?", choices=("CPU", "Ascend"), default="CPU")
    parser.add_argument("--counts", type=int, default=20_000, help="how many distinct token counts")
    parser.add_argument("--only", default="", help="the rows whose name has this in it")
    parser.add_argument("--measure", choices=("ours", "native"), help="print one figure, of the row named by --only")
    options = parser.parse_args()
    ms.set_device(options.device)
    if options.measure:
        print(kilobytes_per_count(options.only, options.measure == "ours", options.counts))
        return

    def measured(name: str, side: str) -> float:
        command = [sys.executable, "-m", __spec__.name, options.device, f"--counts={options.counts}"]
        output = subprocess.check_output(
            [*command, f"--only={name}", f"--measure={side}"],
            text=True,
            timeout=3600,
            env={**os.environ, **ONE_THREAD, **({} if name in NEEDS_VALUES else WITHOUT_VALUES)},
        )
        return float(output.splitlines()[-1])

    names = [name for name in jobs(1) if options.only in name]
    with ThreadPoolExecutor(2) as pool:
        ours = list(pool.map(measured, names, ["ours"] * len(names)))
        native = (
            [measured(names[0], "native")] * len(names)
            if on_cpu()
            else pool.map(measured, names, ["native"] * len(names))
        )
        headers = [f"kept per token count on {options.device}", "ours KB", "native KB"]
        print(tabulate(zip(names, ours, native, strict=True), headers, floatfmt=".2f"))


if __name__ == "__main__":
    main()
