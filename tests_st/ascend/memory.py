"""Prints how many bytes the process grows by per call, while the setting named by the first argument keeps changing."""

import sys

import mindspore as ms
import numpy as np
import psutil

import ms_ops
from ms_ops._runtime import launcher


def row_range(steps):
    """Returns a function that makes the call of a step, and one that tells whether its result is right."""
    length = 4
    sorted_indices = ms.Tensor(np.arange(steps + length, dtype=np.int32))
    rows = ms.Tensor(np.ones((length, 1), np.float32))

    def call(step):
        return ms_ops.moe_token_unpermute_with_ep(rows, sorted_indices, num_topk=1, row_range=(step, step + length))

    return call, lambda step, result: np.flatnonzero(result).tolist() == list(range(step, step + length))


def actual_seq_len(steps):
    """Every step packs one window into the same tokens. The digits of the step are the lengths of the rest."""
    tokens = ms.Tensor(np.arange(80).repeat(16).reshape(80, 1, 16), ms.float16)
    weight = ms.Tensor(np.eye(64, 1), ms.float16)

    def short_ends(step):
        return np.cumsum([int(digit) for digit in np.base_repr(step + 3**9, 3)[-9:]]).clip(max=16).tolist()

    def call(step):
        ends = (*short_ends(step), 80)
        compressed = ms_ops.nsa_compress(tokens, weight, 64, 32, actual_seq_len=ends)
        return ms_ops.nsa_compress_grad(compressed, tokens, weight, 64, 32, actual_seq_len=ends)[0]

    # The weight picks the window's first token, and the gradient puts it back.
    return call, lambda step, result: (result == tokens.asnumpy() * (tokens.asnumpy() == short_ends(step)[-1])).all()


# Per setting: the steps to measure, and the steps before them, which fill every bounded cache.
SETTINGS = {"row_range": (row_range, 5000, 1500), "actual_seq_len": (actual_seq_len, 1500, 1500)}


def main(setting, count, warm_up):
    ms.set_device("Ascend")
    call, is_right = setting(warm_up + count)

    def resident_after(steps):
        for step in steps:
            result = call(step)
        assert is_right(step, result.asnumpy())
        return psutil.Process().memory_info().rss

    before = resident_after(range(warm_up))
    print((resident_after(range(warm_up, warm_up + count)) - before) // count)


if __name__ == "__main__":
    if "--fallback" in sys.argv:
        with launcher.choosing(launcher.FALLBACK):
            main(SETTINGS[sys.argv[1]][0], 200, 50)
    else:
        main(*SETTINGS[sys.argv[1]])
