"""Matrix products and linear algebra. `cubeMathType` permits a card to be less precise, which these never are."""

import numpy as np

from ._formula import Array, choose, family, formula

_SCALES = "const aclScalar *beta, const aclScalar *alpha"
_PRODUCT = f"const aclTensor *mat1, const aclTensor *mat2, {_SCALES}"


def _scaled_sum(x: Array, product: Array, beta: float, alpha: float) -> Array:
    """A beta of 0 drops x with its NaNs."""
    return alpha * product + (beta * x if beta else 0)


@formula(f"aclnnAddmm(const aclTensor *self, {_PRODUCT}, aclTensor *out, int8_t cubeMathType)")
@formula(f"aclnnBaddbmm(const aclTensor *self, {_PRODUCT}, aclTensor *out, int8_t cubeMathType)")
@formula(f"aclnnInplaceAddmm(aclTensor *selfRef, {_PRODUCT}, int8_t cubeMathType)")
def addmm(x: Array, left: Array, right: Array, beta: float, alpha: float, math_type: int) -> Array:
    return _scaled_sum(x, left @ right, beta, alpha)


@formula(f"aclnnAddbmm(const aclTensor *self, {_PRODUCT}, aclTensor *out, int8_t cubeMathType)")
def addbmm(x: Array, left: Array, right: Array, beta: float, alpha: float, math_type: int) -> Array:
    return _scaled_sum(x, (left @ right).sum(0), beta, alpha)


@formula(
    "aclnnAddmv(const aclTensor *self, const aclTensor *mat, const aclTensor *vec, const aclScalar *alpha,"
    " const aclScalar *beta, aclTensor *out, int8_t cubeMathType)"
)
def addmv(x: Array, matrix: Array, vector: Array, alpha: float, beta: float, math_type: int) -> Array:
    return _scaled_sum(x, matrix @ vector, beta, alpha)


@formula(f"aclnnInplaceAddr(aclTensor *selfRef, const aclTensor *vec1, const aclTensor *vec2, {_SCALES})")
def addr(x: Array, left: Array, right: Array, beta: float, alpha: float) -> Array:
    return _scaled_sum(x, np.outer(left, right), beta, alpha)


@formula("aclnnMv(const aclTensor *self, const aclTensor *vec, aclTensor *out, int8_t cubeMathType)")
@formula("aclnnDot(const aclTensor *self, const aclTensor *tensor, aclTensor *out)")
def times_vector(x: Array, vector: Array, math_type: int = 0) -> Array:
    return x @ vector


@formula("aclnnLinalgCross(const aclTensor *self, const aclTensor *other, int64_t dim, aclTensor *out)")
def cross(x: Array, other: Array, dim: int) -> Array:
    return np.cross(x, other, axis=dim)


@formula("aclnnLinalgQr(const aclTensor *self, int64_t mode, aclTensor *Q, aclTensor *R)")
def qr(x: Array, mode: int) -> tuple[Array, ...]:
    return tuple(np.linalg.qr(x, choose("mode", mode, {0: "reduced", 1: "complete", 2: "reduced"})))


@formula(
    "aclnnTriangularSolve(const aclTensor *self, const aclTensor *A, bool upper, bool transpose, bool unitriangular,"
    " aclTensor *xOut, aclTensor *mOut)"
)
def triangular_solve(b: Array, a: Array, upper: bool, transpose: bool, unit: bool) -> tuple[Array, Array]:
    triangle = np.triu(a) if upper else np.tril(a)
    if unit:
        triangle = np.where(np.eye(a.shape[-1]), 1, triangle)
    return np.linalg.inv(triangle.swapaxes(-1, -2) if transpose else triangle) @ b, a


family("const aclTensor *self, aclTensor *out", Inverse=np.linalg.inv, Trace=np.trace)
