"""Tiny tensors with absurd ids and settings, in a process that may take 4 GB more than it has after a first call."""

import json
import resource

import mindspore as ms
import numpy as np
import psutil

import ms_ops

LARGEST = 2**31 - 1


def tokens(hidden=1):
    return ms.Tensor(np.repeat(np.float32([[1], [2], [3]]), hidden, 1))


def ids(*values, dtype=np.int32):
    return ms.Tensor(np.array(values, dtype))


def permute(indices, count=None):
    return ms_ops.moe_token_permute(tokens(), indices, count)[0]


def permute_window(window):
    return ms_ops.moe_token_permute_with_ep(tokens(), ids(1, 0, 1), row_range=window)[0]


def unpermute_window(window, top_k=1):
    return ms_ops.moe_token_unpermute_with_ep(tokens(), ids(1, 0, 2), num_topk=top_k, row_range=window)


def dispatch(experts, capacity=None, routing=(1, 0, 1), hidden=1):
    return ms_ops.nn.MoeDispatcher(experts, capacity).dispatch(tokens(hidden), ids(*routing))[0]


CALLS = {
    "int32 id": lambda: permute(ids(LARGEST, 0, LARGEST - 1)),
    "int64 id": lambda: permute(ids(2**63 - 1, 0, LARGEST, dtype=np.int64)),
    "dispatcher id": lambda: dispatch(2, routing=(0, LARGEST, 1)),
    "num_out_tokens": lambda: permute(ids(1, 0, 1), 2**62),
    "long row_range": lambda: permute_window((0, LARGEST)),
    "row_range past int64": lambda: permute_window((0, 2**70)),
    "negative row_range": lambda: permute_window((-(2**62), 1)),
    "far row_range": lambda: unpermute_window((2**62, 2**62 + 3)),
    "num_topk": lambda: unpermute_window((0, 3), 2**62),
    "num_experts": lambda: dispatch(LARGEST),
    "capacity": lambda: dispatch(2, LARGEST),
    "capacity past int64": lambda: dispatch(2, 2**70),
    "most experts": lambda: dispatch(2**24 - 2),
    "capacity past memory": lambda: dispatch(2, 2**22, hidden=4096),
    "afterwards": lambda: permute(ids(1, 0, 1)),
    "control": lambda: np.empty(5 * 10**9, np.uint8)[:0],
}


def outcome(call):
    try:
        return np.asarray(call()).ravel().tolist()
    except (ValueError, RuntimeError, MemoryError) as error:
        return f"{type(error).__name__}: {error}"


if __name__ == "__main__":
    ms.set_device("CPU")
    dispatch(2, 2).asnumpy()
    cap = psutil.Process().memory_info().vms + 4 * 10**9
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    print(json.dumps({name: outcome(call) for name, call in CALLS.items()}))
