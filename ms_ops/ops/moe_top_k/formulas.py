"""The router and its gradients in MindSpore's operators, all in float32."""

from __future__ import annotations

from mindspore import Tensor, float32, int32, mint, ops

from ... import library

ADDED_TO_SUM = 1e-30  # so that scores which all underflow give probs of 0


def _total(values: Tensor) -> Tensor:
    return mint.sum(values, 1, keepdim=True)


def chosen(table: Tensor, ids: Tensor) -> Tensor:
    return mint.gather(table, 1, ids)


def added_at(table: Tensor, ids: Tensor, values: Tensor) -> Tensor:
    if library.device() == "CPU":  # which lacks the other
        return ops.tensor_scatter_elements(table, ids, values, 1, "add")
    return mint.scatter_add(table, 1, ids, values)


def _best(values: Tensor, count: int) -> Tensor:
    """The places of each row's largest values. A top-k would leave the order of ties open."""
    return mint.narrow(mint.sort(values, dim=1, descending=True, stable=True)[1], 1, 0, count)


def _best_in_groups(values: Tensor, k: int, groups: int, top_groups: int) -> Tensor:
    """Gathers the eligible experts, in order. A mask of -inf would tie with an eligible expert whose bias is -inf."""
    tokens, size = values.shape[0], values.shape[1] // groups
    runs = mint.sort(values.reshape((tokens, groups, size)), dim=2, descending=True)[0]
    taken = mint.sort(_best(mint.sum(mint.narrow(runs, 2, 0, 2), 2), top_groups).astype(float32), dim=1)[0]
    eligible = (ops.expand_dims(taken.astype(int32) * size, 2) + mint.arange(size, dtype=int32)).reshape(
        (tokens, top_groups * size)
    )
    return chosen(eligible, _best(chosen(values, eligible), k))


def choose(scores: Tensor, bias: Tensor | None, k: int, groups: int, top_groups: int) -> Tensor:
    values = scores if bias is None else scores + bias
    return (_best(values, k) if top_groups == groups else _best_in_groups(values, k, groups, top_groups)).astype(int32)


def weights(scores: Tensor, ids: Tensor, normalize: bool) -> Tensor:
    """The probs before `scale`."""
    picked = chosen(scores, ids)
    return picked / (_total(picked) + ADDED_TO_SUM) if normalize else picked


def scaled(values: Tensor, scale: float) -> Tensor:
    return values if scale == 1 else values * scale


def _through_scores(d_logs: Tensor, scores: Tensor, score: str) -> Tensor:
    """From the gradient of the scores' logarithms to that of the logits."""
    return d_logs - scores * (_total(d_logs) if score == "softmax" else d_logs)


def _centred(values: Tensor, shares: Tensor, normalize: bool) -> Tensor:
    return values - _total(values * shares) if normalize else values


def _d_logs(d_shares: Tensor, d_scores: Tensor | None, ids: Tensor, scores: Tensor) -> Tensor:
    return added_at(scores * (0 if d_scores is None else d_scores), ids, d_shares)


def sigmoid_gradient(d_probs: Tensor, ids: Tensor, scores: Tensor, scale: float) -> Tensor:
    """Through normalised probs alone."""
    shares = weights(scores, ids, True)
    return _d_logs(scaled(shares * _centred(d_probs, shares, True), scale), None, ids, scores) * (1 - scores)


def second_order(
    direction: Tensor,
    d_probs: Tensor,
    d_scores: Tensor | None,
    ids: Tensor,
    scores: Tensor,
    score: str,
    normalize: bool,
    scale: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """How the probs, the scores and the logits' gradient change as the logits move in `direction`.

    A Hessian is symmetric, so these are that gradient's own, for `d_probs`, `d_scores` and the logits.
    """
    shares = weights(scores, ids, normalize)
    logs_moved = direction - (_total(scores * direction) if score == "softmax" else scores * direction)
    scores_moved, shares_moved = scores * logs_moved, shares * _centred(chosen(logs_moved, ids), shares, normalize)
    centred = _centred(d_probs, shares, normalize)
    chosen_moved = shares_moved * centred
    if normalize:
        chosen_moved = chosen_moved - shares * _total(shares_moved * d_probs)
    d_logs = _d_logs(scaled(shares * centred, scale), d_scores, ids, scores)
    moved = _through_scores(_d_logs(scaled(chosen_moved, scale), d_scores, ids, scores_moved), scores, score)
    moved = moved - scores_moved * (_total(d_logs) if score == "softmax" else d_logs)
    return scaled(shares_moved, scale), scores_moved, moved
