"""What the Cells of all operators share."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, TypeVar

from mindspore import nn

from ..backends.casting import eager_precision
from ..backends.dispatch import run_eagerly
from ..backends.private_capture import indivisible_cell
from ..backends.private_precision import CAST_FLAGS
from ..core.declaration import OPERATORS, Operator
from ..core.settings import parse_settings
from .eager import run_on_shards
from .graph import CellOptions
from .strategy import Strategy, parse_strategy

_Cell = TypeVar("_Cell", bound="ShardedCell")


@indivisible_cell
class ShardedCell(nn.Cell):
    """Holds checked settings and no primitive, so it copies, pickles and adds nothing to a checkpoint."""

    _cast_to: str | None = None

    def __init__(self, operator: Operator, *settings: Any, per_rank: bool = False) -> None:
        super().__init__()
        if not isinstance(per_rank, bool):
            raise TypeError(f"{operator.label}: per_rank must be a bool, got {per_rank!r}")
        self._operator_name = operator.name
        self._settings = parse_settings(operator, settings)
        self._use(Strategy(per_rank=per_rank))

    def _use(self, strategy: Strategy) -> None:
        self._strategy = strategy.dumps()
        self._arguments = (*self._settings, *CellOptions(self._strategy, self._cast_to))  # what `distributed` takes

    def add_flags(self: _Cell, **flags: Any) -> _Cell:
        """Keeps the flags of `to_float` from MindSpore, which would round every tensor that the Cell is given."""
        chosen = [dtype for flag, dtype in CAST_FLAGS.items() if flags.pop(flag, False)]
        if chosen:
            self._cast_to = chosen[0]
            self._use(Strategy.loads(self._strategy))
        return super().add_flags(**flags)

    def __setstate__(self, state: Any) -> None:
        """In a pickle of version 1, MindSpore has the flags of `to_float`."""
        super().__setstate__(state)
        flags = self.get_flags()
        self.add_flags(**{flag: flags.pop(flag) for flag in CAST_FLAGS if flag in flags})

    def shard(self: _Cell, in_strategy: Sequence[Any] | None, out_strategy: Sequence[Any] | None = None) -> _Cell:
        """Says how the tensors are split over the cards, for auto-parallel and for `on_shards`.

        Args:
            in_strategy: For each input tensor, a tuple with the number of parts along each axis, or a
                `mindspore.Layout`. What is None or left out is inferred.
            out_strategy: The same for the outputs. Only a dimension that no input has needs it.

        Returns:
            This Cell. A split that would change the result is refused once the shapes are known.
        """
        per_rank = Strategy.loads(self._strategy).per_rank
        self._use(parse_strategy(OPERATORS[self._operator_name], in_strategy, out_strategy, per_rank))
        return self

    def on_shards(self, *local_tensors: Any) -> Any:
        """Runs eagerly on this rank's shards, split as `shard` said, and returns its shard of the result.

        Partial results are summed over the ranks, and so are the gradients of inputs that several ranks share.
        Every rank must make the call.
        """
        operator = OPERATORS[self._operator_name]
        tensors = local_tensors
        if operator.variadic and len(tensors) == 1 and isinstance(tensors[0], (tuple, list)):
            tensors = tuple(tensors[0])
        elif not operator.variadic:
            if len(tensors) > len(operator.inputs):
                raise TypeError(f"{operator.label}: on_shards takes {len(operator.inputs)} tensors, got {len(tensors)}")
            tensors += (None,) * (len(operator.inputs) - len(tensors))
        return self._run_on_shards(tensors, self._settings)

    def _run_on_shards(self, tensors: Sequence[Any], settings: Sequence[Any]) -> Any:
        operator, strategy = OPERATORS[self._operator_name], Strategy.loads(self._strategy)
        launch = functools.partial(run_on_shards, operator, strategy=strategy)
        return run_eagerly(operator, eager_precision(self._cast_to), launch, tensors, settings)
