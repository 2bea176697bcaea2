"""The Cell of an operator: settings go to its constructor, and tensors to its call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import ClassVar, TypeVar

from mindspore import nn

from .._core.declaring import check_names
from .._core.dimensions import as_names
from .._core.schema import Declaration
from .._core.settings import parse_setting
from .._core.strategy import Strategy
from .casting import eager_precision
from .dispatch import by_position, entry, users_planner, write_tensors
from .layouts import parse_strategy
from .on_shards import run_on_shards
from .private_capture import indivisible_cell
from .private_precision import CAST_FLAGS
from .source import Source, tuple_of

_Cell = TypeVar("_Cell", bound="OperatorCell")


@indivisible_cell
class OperatorCell(nn.Cell):
    """Holds checked settings and no primitive, so it copies, pickles and adds nothing to a checkpoint."""

    _declaration: ClassVar[Declaration]
    _per_call: ClassVar[tuple[str, ...]]
    _plan_arguments: ClassVar[
        Callable[..., tuple[Sequence[object], Sequence[object]]]
    ]  # from the arguments of the call to its tensors and its settings
    _cast_to: str | None = None

    def _start(self, settings: Sequence[object], per_rank: object) -> None:
        super().__init__()
        operator = self._declaration
        if not isinstance(per_rank, bool):
            raise TypeError(f"{operator.label}: per_rank must be a bool, got {per_rank!r}")
        self._settings = tuple(
            None if value is None and each.name in self._per_call else parse_setting(operator.label, each, value)
            for each, value in zip(operator.settings, settings, strict=True)
        )
        self._use(Strategy(per_rank=per_rank))

    def _use(self, strategy: Strategy) -> None:
        self._strategy = strategy.dumps()
        self._options = (self._strategy, self._cast_to)

    def add_flags(self: _Cell, **flags: bool) -> _Cell:
        """Keeps the flags of `to_float` from MindSpore, which would round every tensor that the Cell is given."""
        chosen = [dtype for flag, dtype in CAST_FLAGS.items() if flags.pop(flag, False)]
        if chosen:
            self._cast_to = chosen[0]
            self._use(Strategy.loads(self._strategy))
        return super().add_flags(**flags)

    def __setstate__(self, state: object) -> None:
        """A pickle of version 1 has no options, and MindSpore has the flags of `to_float` there."""
        super().__setstate__(state)
        self._settings = self._declaration.with_later_settings(self._settings)
        self._use(Strategy.loads(self._strategy))
        flags = self.get_flags()
        self.add_flags(**{flag: flags.pop(flag) for flag in CAST_FLAGS if flag in flags})

    def shard(self: _Cell, in_strategy: Sequence[object] | None, out_strategy: Sequence[object] | None = None) -> _Cell:
        """Says how the tensors are split over the cards, for auto-parallel and for `on_shards`.

        Args:
            in_strategy: For each input tensor, a tuple with the number of parts along each axis, or a
                `mindspore.Layout`. What is None or left out is inferred.
            out_strategy: The same for the outputs. Only a dimension that no input has needs it.

        Returns:
            This Cell. A split that would change the result is refused once the shapes are known.
        """
        self._use(parse_strategy(self._declaration, in_strategy, out_strategy, Strategy.loads(self._strategy).per_rank))
        return self

    def on_shards(self, *arguments: object, **keywords: object) -> object:
        """Runs eagerly on this rank's shards, split as `shard` said, and returns its shard of the result.

        It takes the arguments of the call. Partial results are summed over the ranks, and so are the gradients of
        inputs that several ranks share. Every rank must make the call.
        """
        operator = self._declaration
        if (
            len(operator.inputs) == operator.list_count == 1
            and arguments
            and not isinstance(arguments[0], (tuple, list))
        ):
            arguments = (arguments,)  # the members of the only list
        if len(arguments) > len(operator.inputs) + len(self._per_call):
            raise TypeError(f"{operator.label}: on_shards takes {len(operator.inputs)} tensors, got {len(arguments)}")
        tensors, settings = self._plan_arguments(*arguments, **keywords)
        return run_on_shards(
            operator, tensors, settings, Strategy.loads(self._strategy), eager_precision(self._cast_to)
        )


def cell_class(
    operator: Declaration, name: str, module: str, doc: str, per_rank: bool, per_call: Sequence[str]
) -> type[OperatorCell]:
    if not isinstance(name, str) or not name.isidentifier():
        raise ValueError(f"a Cell's name must be an identifier, got {name!r}")
    names = [each.name for each in operator.settings]
    check_names("per_call", as_names("per_call", per_call), names)
    declared = dict(operator.signature.parameters)
    declared |= {each: declared[each].replace(default=None) for each in per_call}
    of_constructor = ["self", *by_position([declared[each] for each in names])]
    if per_rank:
        of_constructor += ["*", "per_rank=False"]
    start = f"self._start({tuple_of(names)}, {'per_rank' if per_rank else False})"
    tensors = [each.name for each in operator.inputs]
    of_call = ["self", *by_position([declared[each] for each in (*tensors, *per_call)])]
    own = {each: f"self._settings[{at}]" for at, each in enumerate(names)}
    settings = [f"({own[each]} if {each} is None else {each})" if each in per_call else own[each] for each in names]
    calling, flattening = Source(), Source()
    result = calling.call(
        entry(operator, users_planner(operator), ["_options", *operator.parameters]),
        "self._options",
        *tensors,
        *settings,
    )
    flat = tuple_of([tuple_of(write_tensors(flattening, operator)), tuple_of(settings)])
    members = {
        "__module__": module,
        "__doc__": doc,
        "__init__": Source().function("__init__", of_constructor, start),
        "construct": calling.function("construct", of_call, result),
        "_plan_arguments": flattening.function("on_shards", of_call, flat),
        "_declaration": operator,
        "_per_call": tuple(per_call),
    }
    return type(name, (OperatorCell,), members)
