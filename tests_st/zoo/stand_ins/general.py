"""The general functions of `mint`."""

import numpy as np
import torch
from mindspore import mint, ops
from mindspore.ops import auto_generate as generated

from .comparing import both, call, case, ints, normal, uniform

X, Y, Z, CUBE = 3 * normal(4, 6), normal(4, 6), normal(6), normal(3, 4, 5)
UNIT, POSITIVE = uniform(-0.95, 0.95, 4, 6), uniform(1.1, 4, 4, 6)
ODD = np.array([np.nan, np.inf, -np.inf, 0, -1.5, 1], np.float32)
WHOLE, DIVISORS = ints(12, -7, 0, 9, 2**60 + 1, -30), ints(8, 2, 5, -4, 3, -7)
TIES = np.array([[1, 3, 3, 0, 0, 5], [2, 2, 1, 1, 4, 4]], np.float32)

# Elementwise
for name in "asinh atan cosh sinh erf erfc exp2 expm1 sinc".split():
    call(name, X)
for name in "acos asin atanh erfinv tan log1p".split():
    call(name, UNIT)
for name in "acosh log2 log10".split():
    call(name, POSITIVE)
for name in "ceil floor trunc frac .exp_ .floor_ .sigmoid_ .tanh_ F.relu_".split():
    call(name, X, grad=False)
call("erfinv", np.array([1, -1, 2, 0, 1e-20], np.float32), grad=False)
call(".erfinv_", UNIT, grad=False)
call(".log_", POSITIVE, grad=False)
call("isneginf", ODD, grad=False)
call("nan_to_num", ODD, 1.0, 2.0, -3.0, grad=False)
call("round", X, decimals=1, grad=False)
call("isclose", X, X + Y / 10, rtol=0.02, atol=0.05, grad=False)
call("isclose", ODD, ODD, equal_nan=True, grad=False)
for name in "atan2 logaddexp logaddexp2".split():
    call(name, X, Z)
call("xlogy", X, POSITIVE)
call("xlogy", X, 2.5)
call("xlogy", 2.5, POSITIVE)
call("xlogy", ODD[3:4], ODD[3:4], grad=False)
call("fmod", X, Z, grad=False)
call("fmod", X, 1.5)
call("fmod", WHOLE, DIVISORS)
call("pow", 1.5, X)
call("remainder", 5.0, X, grad=False)
call("lerp", X, Y, UNIT)
call("lerp", X, Y, 0.3)
case("lerp", lambda x, y: generated.LerpScalar()(x, y, 0.3), lambda x, y: x.lerp(y, 0.3), X, Y)
call("logical_xor", X > 0, Y > 0)
call("bitwise_xor", WHOLE, DIVISORS)
for name in "bitwise_and bitwise_or bitwise_xor".split():
    call(name, WHOLE, 6)
call(".bitwise_not", WHOLE)
call(".bitwise_not", X > 0)
case("gcd", ops.gcd, torch.gcd, WHOLE, DIVISORS)
case("left shift", ops.bitwise_left_shift, torch.bitwise_left_shift, DIVISORS, abs(DIVISORS))
case("addcmul", lambda *xs: generated.addcmul_ext_op(*xs, 0.5), lambda x, a, b: x.addcmul(a, b, value=0.5), X, Y, UNIT)
case("addcdiv", lambda *xs: generated.addcdiv_ext_op(*xs, 0.5), lambda x, a, b: x.addcdiv(a, b, value=0.5), X, Y, UNIT)
for first, second in ((X, Z), (X, 1.5), (WHOLE, DIVISORS)):
    call(".div_", first, second, rounding_mode="floor", grad=False)
    call(".div_", first, second, rounding_mode="trunc", grad=False)
    call(".floor_divide_", first, second, grad=False)
    call(".remainder_", first, second, grad=False)

# Activations
for name in "hardsigmoid hardswish mish selu logsigmoid glu".split():
    call(f"F.{name}", X)
call("F.glu", X, 0)
call("F.elu", X, 0.7)
call("F.elu", X, 0.7, inplace=True)
call("F.hardshrink", X, 1.0)
call("F.softshrink", X, 1.0)
call("F.hardtanh", X, -2.0, 1.0)
call("F.hardtanh_", X, -2.0, 1.0, grad=False)
call("F.leaky_relu", X, 0.2)
call("F.softplus", X, 2.0, 3.0)
call("F.threshold", X, 0.5, -2.0)
call("F.threshold_", X, 0.5, -2.0, grad=False)
call("F.prelu", CUBE, normal(4))
call("F.prelu", CUBE, normal(1))

# Losses
PROBABILITIES, LABELS = uniform(0.05, 0.95, 4, 6), uniform(0, 1, 4, 6)
for reduction in ("none", "mean", "sum"):
    call("F.l1_loss", X, Y, reduction=reduction)
    call("F.mse_loss", X, Y, reduction=reduction)
    call("F.smooth_l1_loss", X, Y, reduction=reduction, beta=2.0)
    call("F.soft_margin_loss", X, np.sign(Y), reduction=reduction, grad=[0])
    call("F.kl_div", X, LABELS, reduction=reduction, log_target=reduction == "sum", grad=[0])
    call("F.binary_cross_entropy", PROBABILITIES, LABELS, POSITIVE, reduction=reduction, grad=[0])
    call("F.binary_cross_entropy_with_logits", X, LABELS, POSITIVE, reduction=reduction, pos_weight=abs(Z), grad=[0])
call("F.binary_cross_entropy", PROBABILITIES, LABELS, grad=[0])
call("F.binary_cross_entropy_with_logits", X, LABELS, grad=[0])

# Matrices
SQUARE = normal(4, 4) + 4 * np.eye(4, dtype=np.float32)
call("addmm", Z, normal(4, 3), normal(3, 6), beta=0.5, alpha=2)
call("addmm", ODD, normal(4, 3), normal(3, 6), beta=0, grad=False)
call(".addmm_", X, normal(4, 3), normal(3, 6), beta=0.5, alpha=2, grad=False)
call("addbmm", X, CUBE, normal(3, 5, 6), beta=0.5, alpha=2)
call("baddbmm", X, CUBE, normal(3, 5, 6), beta=0.5, alpha=2)
call("addmv", normal(4), X, Z, beta=0.5, alpha=2)
call("mv", X, Z)
call("dot", Z, normal(6))
case(
    "addr_",
    lambda x, a, b: generated.inplace_addr_op(x.clone(), a, b, 0.5, 2),
    lambda x, a, b: x.addr(a, b, beta=0.5, alpha=2),
    X,
    normal(4),
    Z,
    grad=False,
)
call("cross", CUBE, normal(3, 4, 5), 0)
call("inverse", SQUARE)
call("trace", X)
call("linalg.qr", normal(5, 3), grad=False)
call("linalg.qr", normal(5, 3), "complete", grad=False)
call("triangular_solve", X, SQUARE, grad=False)
call("triangular_solve", X, SQUARE, False, True, True, grad=False)

# Reductions
for name in ("all", "any"):
    call(name, X > -2)
    call(name, X > (-3 if name == "all" else 3), 1, True)
for name in ("max", "min", "median"):
    call(name, CUBE, 1)
    call(name, CUBE, -1, True)
call("median", X)
call("median", ODD, grad=False)
call("argmin", CUBE, 1, grad=False)
call("argmin", CUBE, grad=False)
case("kthvalue", lambda x: generated.kthvalue_op(x, 2, 1, False), lambda x: x.kthvalue(2, 1), CUBE, grad=False)
for name in ("cummax", "cummin"):
    call(name, CUBE, 1, grad=False)
    call(name, TIES, -1, grad=False)
call("logsumexp", 40 * CUBE, (0, 2))
for name in "std var std_mean var_mean".split():
    call(name, CUBE)
    call(name, CUBE, (0, 2), correction=0, keepdim=True)
for order in (0.0, 1.0, 2.0, 3.5, np.inf, -np.inf):
    call("norm", CUBE, order, 1, grad=order == 2)
    call("linalg.vector_norm", CUBE, order, grad=order == 2)
case("Norm", lambda x: generated.Norm()(x, 2.0, (1,), False), lambda x: x.norm(2, 1), CUBE)
call("prod", Z)
call("prod", CUBE, 1)
call("nansum", np.where(Y > 0, X, np.nan), 1, grad=False)
call("equal", X, X, grad=False)
call("equal", X, Y, grad=False)
case("histc", lambda x: mint.histc(x, 5, -2, 3), lambda x: x.histc(5, -2, 3), X, grad=False)
case("histc", lambda x: mint.histc(x.int(), 4), lambda x: x.double().histc(4), ints(0, 3, 3, 7, 8, 1))
call("bincount", ints(1, 4, 1, 0, 2, 1), minlength=7)
call("bincount", ints(1, 4, 1, 0, 2, 1), Z, grad=False)

# Indexing
ROWS, COLUMNS = ints(2, 0, 2, -1), ints(1, 3, 1, 0)


def assigned(library, x, rows, values):
    x = x.clone()
    x[:, rows] = values
    return x


both("index", lambda _, x, rows, columns: x[rows, columns], CUBE, ROWS, COLUMNS)
both("index", lambda _, x, rows: x[:, rows], CUBE, ROWS)
both("index", lambda _, x, rows, columns: x[rows, :, columns], CUBE, ROWS, COLUMNS)
both("assign by index", assigned, X, ints(4, 1), normal(4, 2))
both("assign by an empty index", assigned, X, ints(), normal(1), grad=False)
call(".put_", X, ints(3, 20, 3), normal(3), True, grad=False)
call(".take", X, ints(3, 20, -1), grad=False)
case(
    "gather_nd", generated.gather_nd_ext_op, lambda x, at: x[at[:, 0], at[:, 1]], CUBE, ints([2, 3], [0, 1]), grad=False
)
case(
    "index_fill",
    lambda x, at: generated.index_fill_scalar_op(x, 1, at, 2.5),
    lambda x, at: x.index_fill(1, at, 2.5),
    X,
    ints(4, 1),
)
call(".index_fill_", X, -1, ints(4, 1), 2.5, grad=False)
call(".index_copy_", X, 1, ints(4, 1), normal(4, 2), grad=False)
call(".masked_scatter_", X, Z > 0, Y, grad=False)
call(".fill_diagonal_", normal(7, 3), 2.5, True, grad=False)
call("searchsorted", np.sort(TIES), TIES, right=True, grad=False)
call("searchsorted", Z, Y, sorter=Z.argsort(), grad=False)
call("F.one_hot", ints([1, 0], [3, 3]), 5)

# Outputs whose shape depends on the values
REPEATS = ints([2, 2, 0, 2], [2, 2, 0, 2], [1, 1, 5, 0])
call("nonzero", REPEATS)
call("nonzero", REPEATS, as_tuple=True)
call("nonzero", 0 * REPEATS)
call("masked_select", X, Z > 0)
both("index by a mask", lambda _, x, mask: x[mask], X, Y > 0)
call("unique", REPEATS)
for name in ("unique", "unique_consecutive"):
    for dim in (None, 0, 1):
        call(name, REPEATS, return_inverse=True, return_counts=True, dim=dim)

# Shapes
call("tril", CUBE, 1)
call("triu", CUBE, -1)
call("diag", X, 1, grad=False)
call("diag", Z, -1, grad=False)
call("eye", 3, 5, grad=False)
call("linspace", -1.0, 2.0, 7, grad=False)
call("roll", CUBE, (1, -2), (0, 2))
call("roll", CUBE, 7)
call("repeat_interleave", X, 2)
call("repeat_interleave", X, 3, 1)
call("repeat_interleave", X, ints(2, 0, 1, 3), 0)
call("repeat_interleave", Z, ints(2, 0, 1, 3, 1, 1))
call("F.pad", CUBE, (2, 3), "reflect")
call("F.pad", CUBE, (2, 3), "replicate")
