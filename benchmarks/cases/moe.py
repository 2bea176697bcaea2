"""MoE permute and unpermute under uniform routing: on all the sorted rows, and on the first rank's window of them."""

from collections.abc import Iterator

import mindspore as ms
import numpy as np
from mindspore import Tensor, ops

import ms_ops

from ..case import Case, Function, uniform

Formulations = dict[str, dict[str, Function]]


def argsort(values: Tensor) -> Tensor:
    return ops.Sort()(values.reshape(-1).astype(ms.float32))[1]


def composed(tokens: int, top_k: int, rows: int) -> Formulations:
    """Each operator from built-ins, on the first `rows` sorted rows."""

    def permute(x: Tensor, ids: Tensor) -> object:
        slots = argsort(ids)
        return ops.gather(x, slots[:rows] // top_k, 0), argsort(slots)

    def scatter_sum(grad: Tensor, row_of_slot: Tensor) -> Tensor:
        return ops.unsorted_segment_sum(grad, argsort(row_of_slot)[:rows] // top_k, tokens)

    def scatter_weighted(permuted: Tensor, row_of_slot: Tensor, probs: Tensor) -> Tensor:
        slots = argsort(row_of_slot)[:rows]
        return ops.unsorted_segment_sum(permuted * ops.gather(probs.reshape(-1, 1), slots, 0), slots // top_k, tokens)

    def gather_sum(grad: Tensor, row_of_slot: Tensor) -> Tensor:
        return ops.gather(grad, row_of_slot.reshape(tokens, top_k), 0).sum(1)

    def gather_matmul(permuted: Tensor, row_of_slot: Tensor, probs: Tensor) -> Tensor:
        by_token = ops.gather(permuted, row_of_slot.reshape(tokens, top_k), 0)
        return ops.bmm(probs.reshape(tokens, 1, top_k), by_token).reshape(tokens, -1)

    def unpermute_grad(permuted: Tensor, grad: Tensor, row_of_slot: Tensor, probs: Tensor) -> object:
        slots = argsort(row_of_slot)[:rows]
        by_row = ops.gather(grad, slots // top_k, 0)
        d_probs = ops.unsorted_segment_sum((by_row * permuted).sum(1), slots, tokens * top_k)
        return by_row * ops.gather(probs.reshape(-1, 1), slots, 0), d_probs.reshape(tokens, top_k)

    found: Formulations = {
        "permute": {"gather": permute},
        "permute_grad": {"scatter": scatter_sum},
        "unpermute": {"scatter": scatter_weighted},
        "unpermute_grad": {"gather": unpermute_grad},
    }
    if rows == tokens * top_k:
        found["permute_grad"]["gather"] = gather_sum
        found["unpermute"]["matmul"] = gather_matmul
    return found


def fused(top_k: int) -> dict[str, Function]:
    def permute(x: Tensor, ids: Tensor) -> object:
        return ms_ops.moe_token_permute(x, ids)

    def permute_grad(grad: Tensor, row_of_slot: Tensor) -> object:
        return ms_ops.moe_token_permute_grad(grad, row_of_slot, top_k)

    def unpermute(permuted: Tensor, row_of_slot: Tensor, probs: Tensor) -> object:
        return ms_ops.moe_token_unpermute(permuted, row_of_slot, probs)

    def unpermute_grad(permuted: Tensor, grad: Tensor, row_of_slot: Tensor, probs: Tensor) -> object:
        return ms_ops.moe_token_unpermute_grad(permuted, grad, row_of_slot, probs)

    return {"permute": permute, "permute_grad": permute_grad, "unpermute": unpermute, "unpermute_grad": unpermute_grad}


def fused_with_ep(top_k: int, rows: int) -> dict[str, Function]:
    window = (0, rows)

    def permute(x: Tensor, ids: Tensor) -> object:
        return ms_ops.moe_token_permute_with_ep(x, ids, row_range=window)[:2]

    def permute_grad(grad: Tensor, row_of_slot: Tensor) -> object:
        return ms_ops.moe_token_permute_with_ep_grad(grad, row_of_slot, num_topk=top_k, row_range=window)[0]

    def unpermute(permuted: Tensor, row_of_slot: Tensor, probs: Tensor) -> object:
        return ms_ops.moe_token_unpermute_with_ep(permuted, row_of_slot, probs, num_topk=top_k, row_range=window)

    def unpermute_grad(permuted: Tensor, grad: Tensor, row_of_slot: Tensor, probs: Tensor) -> object:
        return ms_ops.moe_token_unpermute_with_ep_grad(
            grad, row_of_slot, permuted, probs, num_topk=top_k, row_range=window
        )

    return {"permute": permute, "permute_grad": permute_grad, "unpermute": unpermute, "unpermute_grad": unpermute_grad}


def window_cases(ids: np.ndarray, hidden: int, rows: int, ours: dict[str, Function], form: str) -> Iterator[Case]:
    tokens, top_k = ids.shape
    slot_of_row = np.argsort(ids.ravel(), kind="stable")
    row_of_slot = np.argsort(slot_of_row).astype(np.int32)
    x, permuted = (tokens, hidden), (rows, hidden)
    # A token with no row in the window is written, as zeros, but never has to be read.
    read = len(np.unique(slot_of_row[:rows] // top_k))
    builtins = composed(tokens, top_k, rows)
    for name, inputs, floats, indices in (
        ("permute", lambda: (*uniform(x), ids), (read + rows) * hidden, 2 * ids.size),
        ("permute_grad", lambda: (*uniform(permuted), row_of_slot), (rows + tokens) * hidden, ids.size),
        (
            "unpermute",
            lambda: (*uniform(permuted), row_of_slot, *uniform(ids.shape)),
            (rows + tokens) * hidden + rows,
            ids.size,
        ),
        (
            "unpermute_grad",
            lambda: (*uniform(permuted, x), row_of_slot, *uniform(ids.shape)),
            (2 * rows + read) * hidden + rows + ids.size,
            ids.size,
        ),
    ):
        operator = "moe_" + name.replace("permute", "permute" + form)
        formulations = {"ms_ops": {"fused": ours[name]}, "mindspore": builtins[name]}
        size, in_torch = f"{tokens}x{hidden}, {rows} rows", ("moe", name, tokens, top_k, rows)
        yield Case(operator, size, inputs, floats, formulations, in_torch, indices_moved=indices)


def cases(tokens: int, hidden: int, top_k: int, experts: int, ranks: int) -> Iterator[Case]:
    if top_k > experts:
        raise ValueError(f"top_k ({top_k}) must not exceed experts ({experts})")
    ids = np.argsort(uniform((tokens, experts))[0])[:, :top_k].astype(np.int32)
    yield from window_cases(ids, hidden, ids.size, fused(top_k), "")
    yield from window_cases(ids, hidden, ids.size // ranks, fused_with_ep(top_k, ids.size // ranks), "_with_ep")
