"""Functions that make a tensor, or repeat, move or pad the elements of one."""

import numpy as np

from ._formula import Array, family, formula, refuse

family("const aclTensor *self, int64_t diagonal, aclTensor *out", Tril=np.tril, Triu=np.triu, Diag=np.diag)
family("int64_t n, int64_t m, aclTensor *out", Eye=np.eye)
family("const aclScalar *start, const aclScalar *end, int64_t steps, aclTensor *out", Linspace=np.linspace)


@formula("aclnnRoll(const aclTensor *x, const aclIntArray *shifts, const aclIntArray *dims, aclTensor *out)")
def roll(x: Array, shifts: list[int], dims: list[int]) -> Array:
    return np.roll(x, shifts, dims or None)


_SIZED = "int64_t outputSize, aclTensor *out"


@formula(f"aclnnRepeatInterleave(const aclTensor *self, const aclTensor *repeats, {_SIZED})")
@formula(f"aclnnRepeatInterleaveInt(const aclTensor *self, int64_t repeats, {_SIZED})")
def repeat(x: Array, repeats: Array | int, size: int) -> Array:
    return x.repeat(repeats)


@formula(f"aclnnRepeatInterleaveWithDim(const aclTensor *self, const aclTensor *repeats, int64_t dim, {_SIZED})")
@formula(f"aclnnRepeatInterleaveIntWithDim(const aclTensor *self, int64_t repeats, int64_t dim, {_SIZED})")
def repeat_along(x: Array, repeats: Array | int, dim: int, size: int) -> Array:
    return x.repeat(repeats, dim)


def _sum_into(dy: Array, sources: Array, count: int, axis: int) -> Array:
    """The gradient of taking `sources` along an axis of `count` elements."""
    dy = dy.swapaxes(0, axis)
    dx = np.zeros((count, *dy.shape[1:]))
    np.add.at(dx, sources, dy)
    return dx.swapaxes(0, axis)


@formula("aclnnRepeatInterleaveGrad(const aclTensor *yGrad, const aclTensor *repeats, int64_t axis, aclTensor *out)")
def repeat_backward(dy: Array, repeats: Array, axis: int) -> Array:
    refuse(the_gradient_of_no_elements=not repeats.any())
    count = repeats.size if repeats.size > 1 else dy.shape[axis] // repeats.item()
    return _sum_into(dy, np.arange(count).repeat(repeats), count, axis)


def _padding(name: str, reflects: bool) -> None:
    def sources(x: Array, padding: list[int]) -> Array:
        last = x.shape[-1] - 1
        places = np.arange(-padding[0], last + 1 + padding[1])
        return last - np.abs(last - np.abs(places)) if reflects else places.clip(0, last)

    signature = "const aclTensor *self, const aclIntArray *padding, aclTensor *out"
    formula(f"aclnn{name}({signature})")(lambda x, padding: x[..., sources(x, padding)])
    formula(f"aclnn{name}Backward(const aclTensor *gradOutput, {signature})")(
        lambda dy, x, padding: _sum_into(dy, sources(x, padding), x.shape[-1], -1)
    )


_padding("ReflectionPad1d", reflects=True)
_padding("ReplicationPad1d", reflects=False)
