"""Functions of one element of each operand, broadcast."""

from collections.abc import Callable

import numpy as np

from ._formula import Array, choose, family, formula
from ._special import erf, erfc, erfinv, sigmoid, xlogy


def _real(**functions: Callable[..., Array]) -> dict[str, Callable[..., Array]]:
    """NumPy would compute a function of bools in float16."""

    def of_floats(function: Callable[..., Array]) -> Callable[..., Array]:
        return lambda *operands: function(*(np.asarray(each, float) for each in operands))

    return {name: of_floats(function) for name, function in functions.items()}


def _rounding(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """A large integer would not survive float64."""
    return lambda x: function(x) if x.dtype.kind == "f" else x


def divide_towards_zero(a: Array, b: Array) -> Array:
    return np.trunc(a / b) if np.result_type(a, b).kind == "f" else (a - np.fmod(a, b)) // b


family(
    "const aclTensor *self, aclTensor *out",
    **_real(Acos=np.arccos, Acosh=np.arccosh, Asin=np.arcsin, Asinh=np.arcsinh, Atan=np.arctan, Atanh=np.arctanh),
    **_real(Cosh=np.cosh, Sinh=np.sinh, Tan=np.tan, Sinc=np.sinc, Erf=erf, Erfc=erfc, Erfinv=erfinv),
    **_real(Exp2=np.exp2, Expm1=np.expm1, Log10=np.log10, Log1p=np.log1p, Log2=np.log2),
    Ceil=_rounding(np.ceil),
    Floor=_rounding(np.floor),
    Trunc=_rounding(np.trunc),
    Frac=lambda x: x - np.trunc(x),
    IsNegInf=np.isneginf,
    BitwiseNot=np.invert,
)
family(
    "aclTensor *selfRef",
    InplaceErfinv=erfinv,
    InplaceExp=np.exp,
    InplaceFloor=_rounding(np.floor),
    InplaceLog=np.log,
    InplaceSigmoid=sigmoid,
    InplaceTanh=np.tanh,
)
family(
    "const aclTensor *self, const aclTensor *other, aclTensor *out",
    **_real(Atan2=np.arctan2, LogAddExp=np.logaddexp, LogAddExp2=np.logaddexp2, XLogYTensor=xlogy),
    BitwiseXorTensor=np.bitwise_xor,
    FmodTensor=np.fmod,
    Gcd=np.gcd,
    LeftShift=np.left_shift,
    LogicalXor=np.logical_xor,
)
family(
    "const aclTensor *self, const aclScalar *other, aclTensor *out",
    BitwiseAndScalar=np.bitwise_and,
    BitwiseOrScalar=np.bitwise_or,
    BitwiseXorScalar=np.bitwise_xor,
    FmodScalar=np.fmod,
    XLogYScalarOther=xlogy,
)
family(
    "const aclScalar *self, const aclTensor *other, aclTensor *out",
    PowScalarTensor=np.power,
    RemainderScalarTensor=np.remainder,
    XLogYScalarSelf=xlogy,
)
family(
    "aclTensor *selfRef, const aclTensor *other",
    InplaceFloorDivide=np.floor_divide,
    InplaceRemainderTensorTensor=np.remainder,
)
family(
    "aclTensor *selfRef, const aclScalar *other",
    InplaceFloorDivides=np.floor_divide,
    InplaceRemainderTensorScalar=np.remainder,
)
family(
    "const aclTensor *self, const aclTensor *tensor1, const aclTensor *tensor2, const aclScalar *value, aclTensor *out",
    Addcdiv=lambda x, a, b, value: x + value * a / b,
    Addcmul=lambda x, a, b, value: x + value * a * b,
)


@formula("aclnnInplaceDivMod(aclTensor *selfRef, const aclTensor *other, int mode)")
@formula("aclnnInplaceDivMods(aclTensor *selfRef, const aclScalar *other, int mode)")
def divide(x: Array, other: Array, mode: int) -> Array:
    return choose("mode", mode, {0: np.divide, 1: divide_towards_zero, 2: np.floor_divide})(x, other)


@formula("aclnnLerp(const aclTensor *self, const aclTensor *end, const aclTensor *weight, aclTensor *out)")
@formula("aclnnLerps(const aclTensor *self, const aclTensor *end, const aclScalar *weight, aclTensor *out)")
def lerp(start: Array, end: Array, weight: Array) -> Array:
    return start + weight * (end - start)


@formula("aclnnNanToNum(const aclTensor *self, float nan, float posinf, float neginf, aclTensor *out)")
def nan_to_num(x: Array, nan: float, above: float, below: float) -> Array:
    return np.nan_to_num(x, nan=nan, posinf=above, neginf=below)


@formula("aclnnRoundDecimals(const aclTensor *self, int64_t decimals, aclTensor *out)")
def round_decimals(x: Array, decimals: int) -> Array:
    return np.round(x, decimals)


@formula(
    "aclnnIsClose(const aclTensor *self, const aclTensor *other, double rtol, double atol, bool equalNan,"
    " aclTensor *out)"
)
def is_close(x: Array, other: Array, rtol: float, atol: float, equal_nan: bool) -> Array:
    return np.isclose(x, other, rtol, atol, equal_nan)
