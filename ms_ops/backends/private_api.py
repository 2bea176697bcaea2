"""MindSpore's private API for primitives. Only modules whose names start with `private_` use such API."""

from __future__ import annotations

import functools
import itertools
import threading
from collections.abc import Callable, Sequence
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
from mindspore.ops.auto_generate import gen_ops_prim  # noqa: E402
from mindspore.ops.composite.multitype_ops.zeros_like_impl import zeros_like  # noqa: E402
from mindspore.ops.operations._sequence_ops import TensorToTuple, TupleToTensor  # noqa: E402
from mindspore.ops.primitive import _run_op  # noqa: E402

from ..core.call import Argument, NotATensor, TensorSpec  # noqa: E402
from ..core.declaration import OPERATORS  # noqa: E402
from ..core.settings import UNKNOWN  # noqa: E402
from .inference import Signature, from_mindspore, to_mindspore  # noqa: E402

tensor_to_tuple, tuple_to_tensor = TensorToTuple(), TupleToTensor()
zero_gradient = zeros_like  # unlike the public one, this takes None and scalars
EagerFunction = _Function  # unlike Cell.bprop, this also works under MSAdapter's backward()
no_gradients = _no_grad
# MindSpore's own bindings of aclnn functions.
inplace_copy = gen_ops_prim.InplaceCopy()
index_add = gen_ops_prim.IndexAddExt()  # `mint.index_add` writes in place, which a graph cannot differentiate twice
native_nsa_compress, native_nsa_compress_grad = gen_ops_prim.NsaCompress(), gen_ops_prim.NsaCompressGrad()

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


class CompileTimePrimitive(ops.PrimitiveWithInfer):
    """A graph evaluates this while it compiles. MindSpore would take two of one name for the same one."""

    _numbers = itertools.count()

    def __init__(self, name: str, numbered: bool = True) -> None:
        super().__init__(f"{name}_{next(self._numbers)}" if numbered else name)
        self.set_const_prim(True)  # not `constexpr_prim`, which fills a full-size dummy for every tensor argument
        self.add_prim_attr("forbid_reuse_result", True)  # an answer may depend on the device and the parallel mode


class _TrueInGraphs(CompileTimePrimitive):
    def __init__(self, eagerly: Callable[..., bool]) -> None:
        super().__init__("true_in_graphs")
        self._eagerly = eagerly

    def __call__(self, *tensors: ms.Tensor) -> bool:
        return self._eagerly(*tensors)

    def __infer__(self, *tensors: Any) -> dict[str, Any]:
        return {"dtype": None, "shape": None, "value": True}


is_compiling = _TrueInGraphs(lambda: False)
# Whether a bprop has to compute these tensors' gradients. A graph drops the unused ones by itself.
any_needs_gradient = _TrueInGraphs(lambda *tensors: any(tensor._requires_grad for tensor in tensors))


def dtype_name(dtype: Any) -> str:
    return str(dtype).lower()


def dtype_of(name: str) -> Any:
    return getattr(ms, name)


def _argument(dtype: Any, shape: Any) -> Argument:
    if isinstance(dtype, tensor_type):
        return TensorSpec(dtype_name(dtype.element_type()), from_mindspore(shape))
    if isinstance(dtype, (tuple, list)):
        return NotATensor(type(dtype).__name__)
    return None if dtype is None else NotATensor(dtype_name(dtype))


def _setting(dtype: Any, value: Any) -> Any:
    if isinstance(dtype, (tuple, list)) and value is not None:
        items = [_setting(*pair) for pair in zip(dtype, value, strict=False)]
        return UNKNOWN if any(item is UNKNOWN for item in items) else tuple(items)
    if isinstance(dtype, tensor_type):
        return NotATensor("a Tensor")
    if value is not None or dtype is None:
        return value
    if isinstance(dtype, (typing.Tuple, typing.List)):  # a graph that is run again can keep the first length
        return NotATensor("a dynamic_len sequence; repeat its last item to a fixed length instead")
    is_integral = isinstance(dtype, (tuple, list)) or dtype in ms.dtype.int_type
    return UNKNOWN if is_integral else NotATensor(f"a variable {dtype_name(dtype)}")


class Planner(CompileTimePrimitive):
    """`planner(settings, *tensors)` is the function that carries out such a call.

    Eagerly it is `eager(tensors, settings)`. In a graph it is `compiled(arguments, settings)`, evaluated once while the
    graph compiles. Unlike `ops.constexpr`, this sees dtypes and shapes, and tells a variable from None.
    """

    def __init__(self, name: str, eager: Callable[..., Any], compiled: Callable[..., Any]) -> None:
        super().__init__(name)
        self._eager, self._compiled = eager, compiled

    def __call__(self, settings: Any, *tensors: Any) -> Any:
        return self._eager(tensors, settings)

    def __infer__(self, settings: dict[str, Any], *tensors: dict[str, Any]) -> dict[str, Any]:
        arguments = tuple(_argument(each["dtype"], each["shape"]) for each in tensors)
        values = settings["value"] or [None] * len(settings["dtype"])
        known = [_setting(*pair) for pair in zip(settings["dtype"], values, strict=True)]
        return {"dtype": None, "shape": None, "value": self._compiled(arguments, known)}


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

    def __init__(self, function: str, signature: Signature, bprop: Any, dtypes: Sequence[str], compiled: bool) -> None:
        # Given None, MindSpore asks `<symbol>InferShape` and `<symbol>InferType`; a running graph cannot ask Python.
        super().__init__(function, None if compiled else (), None if compiled else (), "aot", bprop)
        self.add_prim_attr("multi_output", len(dtypes) > 1)
        if compiled:
            self.add_prim_attr("output_types", [typing.type_to_type_id(dtype_of(name)) for name in dtypes])
        self.add_prim_attr("reg_op_name", f"ms_ops.{signature.operator}")
        self.add_prim_attr("signature", signature.dumps())

    def _generate_reg_info(self) -> None:
        self.is_ascend_c = False  # ops.Custom calls this first, and then skips its own aclnn code generation


class HostCheck(_PrebuiltCustom):
    """Checks a call on the host while a graph runs, whatever the device. Its output answers one of HOST_QUESTIONS."""

    def __init__(self, function: str, signature: Signature, question: str, answer_length: int) -> None:
        super().__init__(function, signature, None, ["int64"], True)
        self.add_prim_attr("question", question)
        self.add_prim_attr("answer_length", answer_length)
        self.set_device("CPU")


class CheckOnCard(_PrebuiltCustom):
    """The same check, made while a card's graph infers this primitive's shape. Its launch does nothing.

    An operator on the host would cut the graph in two, which `lazy_inline` does not allow. The inputs are an empty
    tensor, the call's tensors and the text for the shim.
    """

    def __init__(self, library: str, function: str, signature: Signature, question: str, bprop: Any) -> None:
        super().__init__(f"{library}:MsOpsOne", signature, bprop, ["float32"], True)
        tensor_count = 1 + sum(dtype is not None for dtype in signature.dtypes)
        self.add_prim_attr("signature", f"shapes {question} {signature.dumps()}")
        self.add_prim_attr("tensor_count", tensor_count)
        _through_the_shim(self, library, function, ["aclTensor*"] * tensor_count + ["char*", "aclTensor*"])


def _through_the_shim(primitive: ops.Custom, library: str, aclnn_function: str, c_types: list[str]) -> None:
    primitive.add_prim_attr("reg_op_name", aclnn_function)
    primitive.add_prim_attr("custom_callback_func", f"{library}:MsOpsAclnn")
    primitive.add_prim_attr("custom_inputs_type", c_types)


class DeclaredCustom(_PrebuiltCustom):
    """A Custom primitive whose outputs follow from a signature.

    A `compiled` one infers through C++, which graphs need and which would slow an eager call. An eager one has no
    bprop, because it runs inside the autograd function of `autograd`.
    """

    def __init__(
        self,
        library: str,
        signature: Signature,
        bprop: Callable[..., Any] | None,
        output_dtypes: Sequence[str],
        compiled: bool,
        tensor_count: int,
    ) -> None:
        function = f"{library}:{'MsOpsOne' if len(output_dtypes) == 1 else 'MsOpsMany'}"
        super().__init__(function, signature, bprop, output_dtypes, compiled)
        self._signature = signature
        operator = OPERATORS[signature.operator]
        if operator.inputs[0].written:
            self.add_prim_attr("side_effect_mem", True)
        if operator.fresh and compiled:
            self.add_prim_attr("side_effect_hidden", True)
        if compiled:
            self.add_prim_attr("tensor_count", tensor_count)

    def __infer__(self, *arguments: dict[str, Any]) -> dict[str, Any]:
        return _inferred(self._signature, _tensor_shapes(arguments))

    def __call__(self, *arguments: Any) -> Any:
        _one_graph_for_all_shapes(False)  # a Cell with dynamic inputs turns it on; see AnyShapeCustom
        return _run_op(self, "Custom", arguments)


class AnyShapeCustom(DeclaredCustom):
    """An eager primitive for which MindSpore keeps one graph, instead of 40 KB for each new shape.

    When a call on that graph fails, or is dropped because an earlier operator failed, MindSpore gives its output
    buffer to the next call, whatever the shape. So each call is waited for: a `sync` that raises discards the graph.
    """

    _in_use = threading.Lock()

    def __call__(self, *arguments: Any) -> Any:
        with self._in_use:
            _one_graph_for_all_shapes(True)
            try:
                outputs = _run_op(self, "Custom", arguments)
            finally:
                _one_graph_for_all_shapes(False)
            wait_for_eager_calls()
        return outputs


class AclnnCustom(DeclaredCustom):
    """Calls an aclnn function through the prebuilt shim. Its last input is the text that tells the shim how."""

    def __init__(
        self,
        library: str,
        aclnn_function: str,
        c_types: list[str],
        signature: Signature,
        bprop: Callable[..., Any] | None,
        output_dtypes: Sequence[str],
        compiled: bool,
    ) -> None:
        tensor_count = sum(dtype is not None for dtype in signature.dtypes)
        super().__init__(library, signature, bprop, output_dtypes, compiled, tensor_count)
        _through_the_shim(self, library, aclnn_function, c_types)

    def __infer__(self, *arguments: dict[str, Any]) -> dict[str, Any]:
        return _inferred(Signature.in_text(arguments[-1]["value"]), _tensor_shapes(arguments))


def _tensor_shapes(arguments: Sequence[dict[str, Any]]) -> tuple[tuple[int, ...], ...]:
    if isinstance(arguments[0]["dtype"], (tuple, list)):
        return tuple(map(tuple, arguments[0]["shape"]))
    return tuple([tuple(each["shape"]) for each in arguments if isinstance(each["dtype"], tensor_type)])


@functools.lru_cache(4096)  # every eager call asks
def _inferred(signature: Signature, input_shapes: tuple[tuple[int, ...], ...]) -> dict[str, Any]:
    outputs = signature.infer(list(map(from_mindspore, input_shapes)))
    shapes = tuple(to_mindspore(spec.shape) for spec in outputs)
    dtypes = tuple(tensor_type(dtype_of(spec.dtype)) for spec in outputs)
    if len(outputs) > 1:
        return {"shape": shapes, "dtype": dtypes, "value": None}
    return {"shape": shapes[0], "dtype": dtypes[0], "value": None}
