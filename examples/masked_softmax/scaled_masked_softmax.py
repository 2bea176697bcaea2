"""CANN's ScaledMaskedSoftmax for MindSpore, with its gradient and its shard rule."""

from mindspore import Tensor, ops

from ms_ops.library import Call, Input, Target, operator

_SPLIT, _BOOL = ["b", "n", "q"], {"mask": Input(dtypes=["bool"])}


@operator("example::masked_softmax", "x[b n q k], mask[b? n? q k] -> y[=x]", split=_SPLIT, inputs=_BOOL, widen=True)
def masked_softmax(x: Tensor, mask: Tensor, scale: float = 1.0) -> Tensor:
    """The softmax over the last axis of `x * scale`, with -10000 in its place wherever `mask` is true."""
    return ops.softmax(ops.masked_fill(x * scale, mask, -10000.0), -1)


@operator("example::masked_softmax_grad", "dy[b n q k], y[=dy], mask[b? n? q k] -> dx[=dy]", inputs=_BOOL, widen=True)
def _gradient(dy: Tensor, y: Tensor, mask: Tensor, scale: float) -> Tensor:
    return ops.masked_fill((dy - (dy * y).sum(-1, keepdims=True)) * y * scale, mask, 0.0)


@masked_softmax.backward
def _backward(dy: Tensor, y: Tensor, mask: Tensor, scale: float) -> tuple[Tensor, None]:
    return _local_gradient(dy, y, mask, scale), None


def _may_be_too_long(call: Call, target: Target) -> bool:
    return "k" not in call.sizes or call.sizes["k"] > (8192 if target.chip == "950" else 4096)


_SHARED = "const aclTensor *mask, double scale, bool fixedTriuMask"  # CANN refuses fixedTriuMask=true
masked_softmax.aclnn(f"aclnnScaledMaskedSoftmax(const aclTensor *x, {_SHARED}, aclTensor *y)", {"fixedTriuMask": False})
_gradient.aclnn(
    f"aclnnScaledMaskedSoftmaxBackward(const aclTensor *dy, const aclTensor *y, {_SHARED}, aclTensor *dx)",
    {"fixedTriuMask": False},
)
masked_softmax.detour("long rows", "CANN takes rows of up to 4096, or 8192 on 950", when=_may_be_too_long)
_gradient.detour("long rows", "CANN takes rows of up to 4096, or 8192 on 950", when=_may_be_too_long)
_local_gradient = _gradient.local()
MaskedSoftmax = masked_softmax.cell("MaskedSoftmax")
