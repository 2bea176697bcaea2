"""Declares operators. Ours are written with these names and no others; docs/adding-an-operator.md is the tutorial."""

from __future__ import annotations

import contextlib
import inspect
import os
import sys
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Generic, ParamSpec, TypeVar

from mindspore import Tensor

from ._core import registry
from ._core.aclnn_binding import bind_aclnn
from ._core.call import Call
from ._core.cpu_binding import bind_cpu_kernel
from ._core.declaring import Reader, steps_of
from ._core.dimensions import TextRule, numbered_axes
from ._core.schema import FLOATS, Declaration, Detour, Function, Input, Output, Rule, Setting, Size, Steps, Target
from ._core.settings import UNKNOWN, integer, integers, numbered, one_of, only, parsed, positive, real
from ._runtime import native
from ._runtime.cells import OperatorCell, cell_class
from ._runtime.dispatch import by_position, entry, spelled, users_planner
from ._runtime.exchange import all_gather, all_to_all, place_in, require_agreement
from ._runtime.explaining import explanation
from ._runtime.launcher import reshape
from ._runtime.local import local_planner
from ._runtime.private_api import device, is_compiling, needs_gradient
from ._runtime.private_capture import indivisible, indivisible_cell

__all__ = [
    "operator", "Operator", "OperatorCell", "explain", "include_dir",
    "Input", "Output", "Setting", "Rule", "Size", "Call", "Target", "FLOATS", "UNKNOWN", "numbered_axes",
    "integer", "integers", "positive", "real", "numbered", "one_of", "only", "parsed",
    "device", "is_compiling", "needs_gradient", "reshape", "indivisible", "indivisible_cell",
    "all_gather", "all_to_all", "place_in", "require_agreement",
]  # fmt: skip

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")
_Function = TypeVar("_Function", bound=Function)
_Widen = bool | Callable[[Call], bool]


@contextlib.contextmanager
def _naming(name: object) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


class Operator(Generic[_Parameters, _Result]):
    """What `operator` returns: a plain function, as MindSpore's compiler needs, that also has these methods.

    Each addition is optional. A slip in one raises ValueError. In `fixed`, a value may also be a function of the
    `Call`, or a `Size`.
    """

    if typing.TYPE_CHECKING:
        __name__: str

        def __call__(self, *arguments: _Parameters.args, **keywords: _Parameters.kwargs) -> _Result: ...

    def __init__(self, declaration: Declaration) -> None:
        self._declaration = declaration

    @contextlib.contextmanager
    def _adding(self, part: str | None = None) -> Iterator[Declaration]:
        with _naming(self._declaration.name):
            if part and getattr(self._declaration, part) is not None:
                raise ValueError(f"it already has its {part}")
            yield self._declaration
        self._declaration.revision += 1

    def _steps(
        self, function: Function | None, fixed: Mapping[str, object] | None, widen: _Widen, *extra: str
    ) -> Steps:
        if function is None and (fixed or widen):
            raise ValueError("fixed and widen need a function to go with")
        if function is None:
            return self._declaration.body
        return steps_of(function, (*self._declaration.parameters, *extra), fixed, widen)

    def backward(self, function: _Function) -> _Function:
        """Decorates the function that gives the gradients. Without one, they are those of the body.

        It takes a gradient for each float output, in order, and then by name any inputs, outputs and settings. Only the
        tensors that it names are kept for it. It returns a gradient or None for each tensor input.
        """
        with self._adding("backward") as declared:
            if declared.is_in_place:
                raise ValueError("an operator that writes in place has no gradient")
            names = (*declared.parameters, *(each.name for each in declared.outputs))
            declared.backward = steps_of(function, names, leading=len(declared.differentiable_outputs))
        return function

    def aclnn(
        self,
        prototype: str,
        fixed: Mapping[str, object] | None = None,
        *,
        omits: Sequence[str] = (),
        not_on: Sequence[str] = (),
        counted: Sequence[str] = (),
        takes_views: bool = True,
    ) -> None:
        """Binds the aclnn function that does the work on Ascend. docs/aclnn.md lists the types and the limits.

        Args:
            prototype: CANN's, with each parameter renamed to an input, output or setting, or to a key of `fixed`.
            fixed: The values of the other parameters. None is a null pointer.
            omits: Inputs and settings that the function does without.
            not_on: The chips, of "910B", "910_93" and "950", that cannot run it.
            counted: Arrays and scalars that CANN's kernel takes as input tensors, and so numbers among them. For an
                operator with both in-place and new outputs, also all of those, in the kernel's order.
            takes_views: False for a function that refuses a tensor which is not contiguous. It then gets a copy.
        """
        with self._adding("aclnn") as declared:
            declared.aclnn = bind_aclnn(
                declared,
                prototype=prototype,
                fixed=fixed or {},
                omits=omits,
                not_on=not_on,
                counted=counted,
                takes_views=takes_views,
            )

    def cpu_kernel(
        self,
        library: str | os.PathLike[str] | None,
        name: str,
        *,
        names: Mapping[str, str] | None = None,
        fixed: Mapping[str, object] | None = None,
        omits: Sequence[str] = (),
        checks_contents: bool = False,
    ) -> None:
        """Binds the C++ kernel that does the work on CPU.

        Args:
            library: The path of a shared library that was built against `include_dir()`, or None for ms_ops' own.
            name: As `MS_OPS_KERNEL` gives it.
            names: The operator's name for each tensor or setting that the kernel calls otherwise.
            fixed: The values of kernel settings that are none of the operator's.
            omits: Inputs and settings that the kernel does without.
            checks_contents: The kernel may refuse what a tensor holds, so an eager call waits for it.
        """
        with self._adding("cpu_kernel") as declared:
            path = None if library is None else os.path.abspath(library)
            declared.cpu_kernel = bind_cpu_kernel(
                declared,
                library=path,
                name=name,
                interface=native.kernel_interface(path, name),
                names=names or {},
                fixed=fixed or {},
                omits=omits,
                checks_contents=checks_contents,
            )

    def detour(
        self,
        name: str,
        reason: str,
        *,
        when: Callable[[Call, Target], bool],
        run: Function | None = None,
        fixed: Mapping[str, object] | None = None,
        widen: _Widen = False,
        eager_only: bool = False,
    ) -> None:
        """Adds a way around what the aclnn function gets wrong or refuses. The first that applies is taken.

        Args:
            name: For the log and for `explain`.
            reason: Likewise.
            when: Says yes whenever the function might not do. A size that a graph learns late is not in `call.sizes`.
            run: Takes inputs, settings and `fixed` by name, and returns what the operator does. By default, the body.
                It need not be differentiable.
            fixed: Further arguments of `run`.
            widen: As for `operator`.
            eager_only: A graph never takes it, as `run` needs if it writes in place.
        """
        with self._adding() as declared:
            if not callable(when):
                raise ValueError(f"when must be a function of the call and the target, got {when!r}")
            if any(each.name == name for each in declared.detours):
                raise ValueError(f"it already has a detour named {name!r}")
            declared.detours += (Detour(name, reason, when, self._steps(run, fixed, widen), eager_only),)

    def on_window(self, function: _Function) -> _Function:
        """Decorates what a rank runs when the rule's `windowed` dimension is split. It also takes `window`, a pair."""
        with self._adding("on_window") as declared:
            declared.on_window = self._steps(function, None, False, "window")
        return function

    def across_stages(self, run: Function | None = None) -> None:
        """Has a pipeline run MindSpore's own operators, by default the body, for a call that nobody sharded.

        An operator needs this if it writes in place, or takes tensors of several stages, as in a sum of losses.
        """
        with self._adding("across_stages") as declared:
            declared.across_stages = self._steps(run, None, False)

    def local(self, detours: bool = True) -> Callable[_Parameters, _Result]:
        """The operator for use inside another one: its tensors are neither cast nor sharded.

        It takes keyword-only arguments by position too. Inside a backward function or a sharded call, MindSpore cannot
        compile a keyword argument that is a tensor or a variable.

        `detours=False` is for a detour that has prepared the tensors in a way that unknown sizes do not show.
        """
        declared = self._declaration
        return entry(declared, local_planner(declared, detours), by_position(declared.signature.parameters.values()))  # type: ignore[return-value]

    def cell(
        self, name: str, doc: str = "", *, per_rank: bool = False, per_call: Sequence[str] = ()
    ) -> type[OperatorCell]:
        """A Cell class whose constructor takes the settings. Assign it to a global of this name, so that it pickles.

        Args:
            name: Of the class.
            doc: Its docstring.
            per_rank: The constructor also takes `per_rank`, for a rule that has such dimensions.
            per_call: Settings that the call takes too, after the tensors, in place of the constructor's.
        """
        declared, module = self._declaration, sys._getframe(1).f_globals["__name__"]
        with _naming(declared.name):
            return cell_class(declared, name, module, doc or f"`{declared.label}` as a Cell.", per_rank, per_call)


def operator(
    name: str,
    rule: str | Callable[[Call], Rule],
    *,
    split: Sequence[str] = (),
    summed: Sequence[str] = (),
    independent: Sequence[str] = (),
    inputs: Mapping[str, Input] | None = None,
    outputs: Mapping[str, Output] | None = None,
    settings: Mapping[str, Setting] | None = None,
    check: Callable[[Call], None] | None = None,
    label: str = "",
    widen: _Widen = False,
    fresh: bool = False,
    linear: bool = False,
    zero_when_empty: bool = False,
    static_ranks: bool = False,
) -> Callable[[Callable[_Parameters, _Result]], Operator[_Parameters, _Result]]:
    """Declares an operator from a typed function, its body, which is made of MindSpore's operators.

    The body runs wherever no kernel applies. Its parameters that are not tensors are settings, and it gets them parsed.

    Args:
        name: "namespace::name", which no other operator has.
        rule: The dimensions of each tensor, as in "x[... 2*h], gamma[h?] -> y[... h]", where `...` is any axes and `?`
            marks what may also be 1. An output with an input's name is written in place. Or a function that returns
            the `Rule` of a call.
        split: The dimensions that may be split over cards, and that every output has. Others stay whole.
        summed: Those that may be split, and over which an output that lacks them is a sum.
        independent: Those that may be split, and on which an output that lacks them does not depend.
        inputs: By name, what an input must be beyond its shape.
        outputs: The same for the outputs. A rule that is a function needs them all, in order.
        settings: The same for the settings, where an annotation does not say enough.
        check: For conditions beyond equal sizes, such as an even head size. It refuses with `call.refuse`, and puts
            the sizes that no input has into `call.sizes`.
        label: The operator's name in messages, by default what follows "::".
        widen: The body gets half precision as float32, and its results are rounded back. Or a function of the call.
        fresh: Two equal calls in a graph must not share one result.
        linear: It is linear in all inputs together, so it may be given partial sums.
        zero_when_empty: With an input that has no elements, every output is zero.
        static_ranks: A graph that does not know the rank of every input is refused.

    Returns:
        The decorator.

    Raises:
        ValueError: For a slip that can be seen at definition. The message names it.

    Examples:
        >>> import mindspore as ms
        >>> from ms_ops import library
        >>> @library.operator("example::scale", "x[... h], gain[h] -> y[... h]", split=["...", "h"])
        ... def scale(x: ms.Tensor, gain: ms.Tensor, *, offset: float = 0.0) -> ms.Tensor:
        ...     return x * gain + offset
        >>> scale(ms.Tensor([[1.0, 2.0]]), ms.Tensor([3.0, 4.0]), offset=1).asnumpy().tolist()
        [[4.0, 9.0]]
    """
    registry.check_name(name)
    listed = {"split": split, "summed": summed, "independent": independent}
    with _naming(name):
        if not isinstance(rule, str) and not callable(rule):
            raise ValueError(f"the rule must be a str or a function of the call, got {rule!r}")
        if callable(rule) and any(listed.values()):
            raise ValueError(
                "a rule that is a function gives split, summed and independent in the Rule that it returns"
            )
        if check is not None and not callable(check):
            raise ValueError(f"check must be a function of the call, got {check!r}")
        read_rule = TextRule(rule, **listed) if isinstance(rule, str) else rule

    def declare(body: Callable[_Parameters, _Result]) -> Operator[_Parameters, _Result]:
        with _naming(name):
            reader = Reader(body, read_rule, Tensor)
            declared_inputs = reader.inputs(inputs, reader.output_names(outputs))
            declared_outputs = reader.outputs(outputs, declared_inputs)
            signature = inspect.signature(body)
            declaration = Declaration(
                name=name,
                label=label or name.partition("::")[2],
                signature=signature,
                inputs=declared_inputs,
                outputs=tuple(each for each in declared_outputs if not each.scratch),
                scratch=tuple(each for each in declared_outputs if each.scratch),
                settings=reader.settings(settings),
                rule=read_rule,
                check=check,
                body=replace(steps_of(body, signature.parameters), widen=widen),
                fresh=fresh,
                linear=linear,
                zero_when_empty=zero_when_empty,
                static_ranks=static_ranks,
            )
            reader.check_text_rule(declaration)
        registry.register(declaration)
        function, methods = (
            entry(declaration, users_planner(declaration), spelled(signature.parameters.values())),
            Operator[..., object](declaration),
        )
        for attribute in ("__module__", "__qualname__", "__doc__", "__annotations__"):
            setattr(function, attribute, getattr(body, attribute))
        for attribute in ("_declaration", *(each for each in vars(Operator) if not each.startswith("_"))):
            setattr(function, attribute, getattr(methods, attribute))
        return typing.cast(Operator[_Parameters, _Result], function)

    return declare


def explain(operator: Function, /, *arguments: object, **settings: object) -> str:
    """Says which route an eager call would take on this device, and why. It runs nothing.

    Args:
        operator: Any declared operator.
        *arguments: Those of the call.
        **settings: Likewise.

    Returns:
        A few lines of text.

    Raises:
        TypeError: As the call would.
        ValueError: Likewise.

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> print(ms_ops.library.explain(ms_ops.tensor_move, ms.Tensor([1.0, 2.0])))
        ms_ops::tensor_move on CPU
          inputs: x float32[2]
          outputs: y float32[2]
          route: the CPU kernel 'tensor_move'
          because: the device is the CPU
          gradient: the backward function
    """
    if isinstance(operator, OperatorCell):
        raise TypeError("explain: operator must be an operator's function, got a Cell")
    return explanation(registry.declaration_of(operator, "explain"), arguments, settings)


def include_dir() -> str:
    """The folder to give a compiler with `-I`, for a CPU kernel that includes `<ms_ops/kernel.h>`."""
    return str(Path(native.LIBRARY_DIRECTORY, "include"))
