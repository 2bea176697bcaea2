"""A call without its shapes, as a primitive holds it in an attribute and a MindIR file stores it."""

from __future__ import annotations

import functools
import json
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from . import registry
from .call import Call, Shape, TensorSpec, present_outputs, shape_of
from .schema import PLACEHOLDER, DeclaredSetting
from .settings import UNKNOWN, Exact, parse_setting


def frozen(value: object) -> object:
    """JSON gives lists back where hashable tuples went in."""
    return tuple(map(frozen, value)) if isinstance(value, list) else value


def derived_shape(call: Call) -> tuple[int, ...]:
    """The shape of an empty tensor that tells shape inference the output sizes which no input has."""
    return (0, *(call.sizes.get(dim, 0) for dim in call.derived_dims()))


class Identity(NamedTuple):
    """All that a primitive's outputs and bprop depend on, apart from its inputs.

    MindSpore takes two primitives with equal attributes for the same one, so this goes into an attribute whole.
    The settings named in `variables` reach the primitive end to end in one int64 tensor, and are None in `settings`.
    `order` names the tensors as the primitive takes them, if that is not as they are declared. `omitted` has the
    shapes of those that it does not take.
    """

    operator: str
    dtypes: tuple[str | None, ...]
    settings: tuple[object, ...]
    variables: tuple[str, ...]
    outputs: tuple[str, ...]
    order: tuple[str, ...] = ()
    omitted: tuple[tuple[str, Shape], ...] = ()

    @classmethod
    def of(cls, call: Call, outputs: Sequence[str] = ()) -> Identity:
        dtypes = tuple(spec and spec.dtype for spec in call.arguments)
        settings = Exact(None if value is UNKNOWN else value for value in call.settings.values())
        return cls(call.operator.name, dtypes, settings, call.variables, tuple(outputs or call.results))

    def dumps(self) -> str:
        return json.dumps(self)

    @staticmethod
    @functools.lru_cache(1024)
    def loads(text: str | bytes) -> Identity:
        identity = Identity(*frozen(json.loads(text)))  # type: ignore[misc]
        if "::" in identity.operator:
            return identity
        # Version 1 had no namespaces, and gave a gradient without its optional last input a name of its own.
        name = registry.OWN_NAMESPACE + identity.operator
        operator = registry.OPERATORS.get(name) or registry.named(name.replace("_input_grad", "_grad"))
        absent = (None,) * (len(operator.inputs) - len(identity.dtypes))
        return identity._replace(operator=operator.name, dtypes=identity.dtypes + absent)

    @property
    def tensor_count(self) -> int:
        return len(self.order) or sum(dtype is not None for dtype in self.dtypes)

    def declared_variables(self) -> list[DeclaredSetting]:
        return [each for each in registry.named(self.operator).settings if each.name in self.variables]

    def outline(self) -> Call:
        """The call as far as it is known without shapes. Nothing is checked."""
        operator = registry.named(self.operator)
        declared = operator.inputs_for(len(self.dtypes))
        inputs = {
            each.name: TensorSpec(dtype, None) for each, dtype in zip(declared, self.dtypes, strict=True) if dtype
        }
        values = operator.with_later_settings(self.settings)
        settings = {each.name: value for each, value in zip(operator.settings, values, strict=True)}
        call = Call(operator, declared, inputs, settings | dict.fromkeys(self.variables, UNKNOWN))
        call.outputs = {name: TensorSpec(call.output_dtype(name), None) for name in present_outputs(call)}
        return call

    def call(self, shapes: Iterable[Shape | None], numbers: Sequence[int] | None = None) -> Call:
        """The call with these shapes for the tensors that are present, and these numbers for the variables."""
        call = self.outline()
        for start, each in enumerate(self.declared_variables() if numbers is not None else ()):
            value = tuple((numbers or ())[start:]) if each.is_sequence else (numbers or ())[start]
            call.settings[each.name] = parse_setting(call.operator.label, each, value)
        return call.with_shapes(dict([*self.omitted, *zip(self.order or call.inputs, shapes, strict=False)]))

    def infer(self, shapes: Sequence[Shape | None]) -> list[TensorSpec]:
        """The outputs for the shapes of all of a primitive's tensors, of which an extra last one is `derived_shape`."""
        call = self.call(shapes)
        extra = shapes[-1] if len(shapes) > self.tensor_count else None
        given = zip(call.derived_dims(), (extra or ())[1:], strict=False)
        sizes = call.sizes | {dim: size for dim, size in given if size is not None}
        dims = {PLACEHOLDER: (1,), **call.rule.dims}
        return [
            TensorSpec(call.output_dtype(name), shape_of(dims[name], sizes) if call.rule.dims else None)
            for name in self.outputs
        ]
