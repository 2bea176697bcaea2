"""MindSpore's private API for primitives. Only modules whose names start with `private_` use such API."""

from __future__ import annotations

import ctypes
import itertools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import mindspore as ms

SUPPORTED_VERSION = "2.10"

if ms.__version__.split(".")[:2] != SUPPORTED_VERSION.split("."):
    raise ImportError(
        f"ms_ops relies on internals of MindSpore {SUPPORTED_VERSION} and could be silently wrong on another version; "
        f"found {ms.__version__}. Install it with `pip install 'mindspore=={SUPPORTED_VERSION}.*'`."
    )

from mindspore import ops  # noqa: E402
from mindspore._c_expression import MSContext, ms_ctx_param, typing  # noqa: E402
from mindspore.common._grad_function import _Function  # noqa: E402
from mindspore.graph.api import _cell_graph_executor, _no_grad, _pynative_executor  # noqa: E402
from mindspore.ops.composite.multitype_ops.zeros_like_impl import zeros_like  # noqa: E402
from mindspore.ops.operations._sequence_ops import TensorToTuple, TupleToTensor  # noqa: E402
from mindspore.ops.primitive import _run_op  # noqa: E402

from .._core import registry  # noqa: E402
from .._core.call import Argument, NotATensor, TensorSpec  # noqa: E402
from .._core.identity import Identity  # noqa: E402
from .._core.schema import Function  # noqa: E402
from .._core.settings import UNKNOWN, IntVector  # noqa: E402
from .inference import from_mindspore  # noqa: E402

tensor_to_tuple, tuple_to_tensor = TensorToTuple(), TupleToTensor()
zero_gradient = zeros_like  # unlike the public one, this takes None and scalars
EagerFunction = _Function  # unlike Cell.bprop, this also works under MSAdapter's backward()
no_gradients = _no_grad

_one_graph_for_all_shapes = _pynative_executor._executor.set_cell_use_dynamic_shape_process
_context = MSContext.get_instance()
tensor_type = ms.dtype.TensorType


def device_target() -> str:
    """What `ms.get_context("device_target")` says, in a tenth of the time."""
    return _context.get_param(ms_ctx_param.device_target)


def tensors_are_already_local() -> bool:
    """Whether the graph being compiled is past auto-parallel. The bodies of Morphs and bprops are compiled then."""
    return any(name.endswith(".parallel") for name in _cell_graph_executor._graph_executor.get_running_passes())


def is_recording_gradients() -> bool:
    return _pynative_executor.requires_grad()


def wait_for_eager_calls() -> None:
    """Raises the error of a kernel that has failed."""
    _pynative_executor.sync()


def is_part_of_another(tensor: ms.Tensor) -> bool:
    """Whether a Custom primitive would be handed a copy of it."""
    return bool(tensor.size) and (tensor._need_contiguous() or tensor.untyped_storage().size() > tensor.nbytes)


def soc_version() -> str:
    return _context.get_ascend_soc_version()


def address_in_cann(function: str) -> int:
    """As MindSpore finds it, among CANN's libraries and vendors' packages."""
    library = ctypes.CDLL(str(Path(ms.__file__).parent / "lib/plugin/libmindspore_ops_ascend.so"), os.RTLD_NOLOAD)
    find = library._ZN9mindspore6device6ascend12GetOpApiFuncEPKc
    find.restype = ctypes.c_void_p
    if not (address := find(function.encode())):
        raise RuntimeError(f"ms_ops: MindSpore does not find {function} in CANN's libraries")
    return address


class CompileTimePrimitive(ops.PrimitiveWithInfer):
    """A graph evaluates this while it compiles. MindSpore would take two of one name for the same one."""

    _numbers = itertools.count()

    def __init__(self, name: str, numbered: bool = True) -> None:
        super().__init__(f"{name}_{next(self._numbers)}" if numbered else name)
        self.set_const_prim(True)  # not `constexpr_prim`, which fills a full-size dummy for every tensor argument
        self.add_prim_attr("forbid_reuse_result", True)  # an answer may depend on the device and the parallel mode


class _Question(CompileTimePrimitive):
    def __init__(self, name: str, eagerly: Callable[..., object], in_a_graph: Callable[[], object]) -> None:
        super().__init__(name)
        self._eagerly, self._in_a_graph = eagerly, in_a_graph

    def __call__(self, *tensors: ms.Tensor | None) -> Any:
        return self._eagerly(*tensors)

    def __infer__(self, *tensors: Any) -> dict[str, Any]:
        return {"dtype": None, "shape": None, "value": self._in_a_graph()}


def _any_requires_grad(*tensors: ms.Tensor | None) -> bool:
    return any(getattr(tensor, "_requires_grad", False) for tensor in tensors)


is_compiling: Callable[[], bool] = _Question("is_compiling", lambda: False, lambda: True)
# A graph drops the gradients that nobody needs by itself.
needs_gradient: Callable[..., bool] = _Question("needs_gradient", _any_requires_grad, lambda: True)
device: Callable[[], str] = _Question("device", device_target, device_target)


def dtype_name(dtype: Any) -> str:
    return str(dtype).lower()


def dtype_of(name: str) -> Any:
    return getattr(ms, name)


def type_id_of(name: str) -> int:
    return int(typing.type_to_type_id(dtype_of(name)))


def _argument(dtype: Any, shape: Any) -> Argument:
    if isinstance(dtype, tensor_type):
        return TensorSpec(dtype_name(dtype.element_type()), from_mindspore(shape))
    if isinstance(dtype, (tuple, list)):
        return NotATensor(type(dtype).__name__)
    return None if dtype is None else NotATensor(dtype_name(dtype))


def _setting(dtype: Any, value: Any, shape: Any = ()) -> Any:
    if isinstance(dtype, (tuple, list)) and value is not None:
        items = [_setting(*pair) for pair in zip(dtype, value, strict=False)]
        return UNKNOWN if any(item is UNKNOWN for item in items) else tuple(items)
    if isinstance(dtype, tensor_type):
        if dtype.element_type() not in ms.dtype.int_type or len(shape) != 1:
            return NotATensor("a Tensor")
        if shape[0] < 0:
            return NotATensor("a Tensor of dynamic length; repeat its last item to a fixed length instead")
        return IntVector(shape[0]) if value is None else value
    if value is not None or dtype is None:
        return value
    if isinstance(dtype, (typing.Tuple, typing.List)):  # a graph that is run again can keep the first length
        return NotATensor("a dynamic_len sequence; repeat its last item to a fixed length instead")
    is_integral = isinstance(dtype, (tuple, list)) or dtype in ms.dtype.int_type
    return UNKNOWN if is_integral else NotATensor(f"a variable {dtype_name(dtype)}")


class Planner(CompileTimePrimitive):
    """`planner(options, settings, *tensors)` is the function that carries out such a call.

    Eagerly that is `eager(options, settings, tensors)`. In a graph it is `compiled(options, settings, arguments)`,
    evaluated while the graph compiles. Unlike `ops.constexpr`, this sees shapes, and tells a variable from None.
    """

    def __init__(self, name: str, eager: Callable[..., Function], compiled: Callable[..., Function]) -> None:
        super().__init__(name)
        self._eager, self._compiled = eager, compiled

    def __call__(self, options: object, settings: Sequence[object], *tensors: object) -> Function:
        return self._eager(options, settings, tensors)

    def __infer__(self, options: dict[str, Any], settings: dict[str, Any], *tensors: dict[str, Any]) -> dict[str, Any]:
        arguments = tuple(_argument(each["dtype"], each["shape"]) for each in tensors)
        values = settings["value"] or [None] * len(settings["dtype"])
        known = [_setting(*each) for each in zip(settings["dtype"], values, settings["shape"], strict=True)]
        return {"dtype": None, "shape": None, "value": self._compiled(options["value"], known, arguments)}


class GradientMarker(ops.Primitive):
    """Returns its one input, a tuple, and has the given bprop. It costs nothing at run time.

    It borrows the name of a primitive that MindSpore removes once the gradients are built. A Cell with a bprop would
    do the same, but breaks the gradient of any closure that calls it.
    """

    _numbers = itertools.count()

    def __init__(self, bprop: Callable[..., Any]) -> None:
        super().__init__("InsertGradientOf")
        self.add_prim_attr("ms_ops_marker", next(self._numbers))  # bprops are cached by name and attributes
        self._bprop = bprop

    def get_bprop(self) -> Callable[..., Any]:
        return self._bprop


class _PrebuiltCustom(ops.Custom):
    """A Custom primitive for "library:symbol" that never runs a compiler or writes a file, as the stock one does."""

    def __init__(self, function: str, identity: Identity, bprop: Any, dtypes: Sequence[str]) -> None:
        # Given None, MindSpore asks `<symbol>InferShape` and `<symbol>InferType`; a running graph cannot ask Python.
        super().__init__(function, None, None, "aot", bprop)
        self.add_prim_attr("multi_output", len(dtypes) > 1)
        self.add_prim_attr("output_types", list(map(type_id_of, dtypes)))
        self.add_prim_attr("reg_op_name", identity.operator.replace("::", "."))
        self.add_prim_attr("signature", identity.dumps())

    def _generate_reg_info(self) -> None:
        self.is_ascend_c = False  # ops.Custom calls this first, and then skips its own aclnn code generation


class HostCheck(_PrebuiltCustom):
    """Checks a call on the host while a graph runs, whatever the device. It answers a question of `inference`."""

    def __init__(self, function: str, identity: Identity, question: str, answer_length: int) -> None:
        super().__init__(function, identity, None, ["int64"])
        self.add_prim_attr("question", question)
        self.add_prim_attr("answer_length", answer_length)
        self.set_device("CPU")


class CheckOnCard(_PrebuiltCustom):
    """The same check, made while a card's graph infers this primitive's shape. Its launch does nothing.

    An operator on the host would cut the graph in two, which `lazy_inline` does not allow. The inputs are an empty
    tensor, the call's tensors and the text for the shim.
    """

    def __init__(self, library: str, function: str, identity: Identity, question: str, bprop: Any) -> None:
        super().__init__(f"{library}:MsOpsOne", identity, bprop, ["float32"])
        tensor_count = 1 + identity.tensor_count
        self.add_prim_attr("signature", f"shapes {question} {identity.dumps()}")
        self.add_prim_attr("tensor_count", tensor_count)
        _through_the_shim(self, library, function, ["aclTensor*"] * tensor_count + ["char*", "aclTensor*"])


def _through_the_shim(primitive: ops.Custom, library: str, aclnn_function: str, c_types: list[str]) -> None:
    primitive.add_prim_attr("reg_op_name", aclnn_function)
    primitive.add_prim_attr("custom_callback_func", f"{library}:MsOpsAclnn")
    primitive.add_prim_attr("custom_inputs_type", c_types)


class DeclaredCustom(_PrebuiltCustom):
    """A Custom primitive whose outputs follow from an identity."""

    def __init__(
        self,
        library: str,
        identity: Identity,
        bprop: Callable[..., Any] | None,
        output_dtypes: Sequence[str],
        tensor_count: int,
    ) -> None:
        function = f"{library}:{'MsOpsOne' if len(output_dtypes) == 1 else 'MsOpsMany'}"
        super().__init__(function, identity, bprop, output_dtypes)
        operator = registry.named(identity.operator)
        self.add_prim_attr("revision", operator.revision)  # MindSpore caches kernels and bprops by attributes
        if operator.is_in_place:
            self.add_prim_attr("side_effect_mem", True)
        if operator.fresh:
            self.add_prim_attr("side_effect_hidden", True)
        self.add_prim_attr("tensor_count", tensor_count)

    def __call__(self, *arguments: Any) -> Any:
        # A Cell with dynamic inputs turns this on. A failed call's output would then go to the next, of any shape.
        _one_graph_for_all_shapes(False)
        return _run_op(self, "Custom", arguments)


class AclnnCustom(DeclaredCustom):
    """Calls an aclnn function through the prebuilt shim. Its last input is the text that tells the shim how."""

    def __init__(
        self,
        library: str,
        aclnn_function: str,
        c_types: list[str],
        identity: Identity,
        bprop: Callable[..., Any] | None,
        output_dtypes: Sequence[str],
    ) -> None:
        super().__init__(library, identity, bprop, output_dtypes, identity.tensor_count)
        _through_the_shim(self, library, aclnn_function, c_types)
