"""Routed experts for a batch in `groups` parts, each of which routes its own tokens and has its own capacity."""

from collections.abc import Callable
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Layout, Tensor, ops

from .config import ModelConfig, ParallelConfig
from .experts import RoutedExperts
from .operators import Operators


class GroupsInTurn(RoutedExperts):
    """One process takes the groups one after the other."""

    def __init__(
        self,
        parallel: ParallelConfig,
        config: ModelConfig,
        tokens: int,
        operators: Operators,
        random: np.random.Generator,
    ) -> None:
        super().__init__(config, tokens // parallel.data, operators, random)
        self.groups, self.split = parallel.data, ops.Split(0, parallel.data)

    def construct(self, x: Tensor) -> tuple[Tensor, Tensor]:
        outputs, balance_loss = [], 0.0
        for group in self.split(x):
            output, group_loss = self.route(group)
            outputs.append(output)
            balance_loss = group_loss + balance_loss
        return ops.concat(outputs), balance_loss * (1 / self.groups)


class GroupsOnCards(RoutedExperts):
    """Each group has cards of its own, and each of those cards takes the rows of its own experts."""

    def __init__(
        self,
        parallel: ParallelConfig,
        config: ModelConfig,
        tokens: int,
        operators: Operators,
        random: np.random.Generator,
    ) -> None:
        super().__init__(config, tokens // parallel.data, operators, random, per_rank=True)
        self.groups, self.sum = parallel.data, ops.ReduceSum()
        self.by_expert = (parallel.data, config.experts, -1, config.hidden)
        router, choices = self.router, (tokens, config.top_k)

        def choose(scores: Tensor) -> tuple[Tensor, ...]:
            ids, probs, balance_loss = router.choose(scores)
            return ids, probs, balance_loss.reshape(1, 1)

        shapes, dtypes = (choices, choices, (parallel.data, 1)), (ms.int32, ms.float32, ms.float32)
        self.choose = _in_each_group(parallel, choose, shapes, dtypes)

    def construct(self, x: Tensor) -> tuple[Tensor, Tensor]:
        ids, probs, balance_losses = self.choose(self.router.score(x))
        return self.through_experts(x, ids, probs), self.sum(balance_losses) * (1 / self.groups)


def _in_each_group(
    parallel: ParallelConfig,
    function: Callable[..., Any],
    shapes: tuple[Any, ...],
    dtypes: tuple[Any, ...],
) -> ops.Morph:
    """Runs `function` on a group's own rows of a matrix. `shapes` are those of all groups' outputs together."""
    types = tuple(ms.dtype.TensorType(dtype) for dtype in dtypes)

    def infer_shape(*_: Any) -> Any:
        return shapes

    def infer_dtype(*_: Any) -> Any:
        return types

    by_group = Layout((parallel.data, parallel.cards // parallel.data), ("data", "rest"))("data", "None")
    morph = ops.Morph(function, infer_shape, infer_dtype).add_prim_attr("self_define_shard", True)
    return morph.shard((by_group,), (by_group,) * len(shapes))
