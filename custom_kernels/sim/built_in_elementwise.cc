// Elementwise operators: one line each.
#include "built_in.h"

namespace sim {
namespace {

template <class T>
void MapAs(Tensor out, std::initializer_list<Operand> operands, Formula<T> formula) {
  std::vector<T> values[3] = {{0}, {0}, {0}}, results(out->size());
  size_t steps[3] = {}, count = 0;
  for (const Operand& operand : operands) {
    steps[count] = operand.view.size() != 1;
    values[count] = Read<T>(steps[count] ? operand.view.Broadcast(out->shape) : operand.view);
    ++count;
  }
  for (size_t i = 0; i < results.size(); ++i) {
    results[i] = formula(values[0][i * steps[0]], values[1][i * steps[1]], values[2][i * steps[2]]);
  }
  Write(*out, results);
}

enum Rounding { kExact, kTowardZero, kDown };

double Divide(double a, double b, int rounding) {
  return rounding == kDown ? std::floor(a / b) : rounding == kTowardZero ? std::trunc(a / b) : a / b;
}

int64_t Divide(int64_t a, int64_t b, int rounding) {
  Promised(b != 0, "an integer division by zero");
  if (b == -1) return -a;
  return a / b - (rounding == kDown && a % b != 0 && (a < 0) != (b < 0));
}

int64_t Remainder(int64_t a, int64_t b) { return a - b * Divide(a, b, kDown); }

double Remainder(double a, double b) {
  const double rest = std::fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

double Power(double base, double exponent) { return exponent == 2 ? base * base : std::pow(base, exponent); }

int64_t Power(int64_t base, int64_t exponent) {
  Promised(exponent >= 0, "a negative power of an integer");
  int64_t result = 1;
  for (; exponent; exponent /= 2, base *= base) result *= exponent % 2 ? base : 1;
  return result;
}

double Sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

void DivideRounded(Tensor out, Operand self, Operand other, int64_t rounding) {
  const aclTensor mode = Dense(kInt64, {}, &rounding);
  MAP(out, Divide(a, b, c), self, other, &mode);
}

template <class Bound>
void Clamp(Tensor out, Tensor self, Bound low, Bound high) {
  Copy(*out, *self);
  if (low) MAP(out, Larger(a, b), out, low);
  if (high) MAP(out, Smaller(a, b), out, high);
}

}  // namespace

Operand::Operand(Tensor tensor) : view(*tensor), floating(IsFloating(tensor->dtype)) {}

// MindSpore passes alpha = 1.0 with integer tensors too, which must not cost them their precision.
Operand::Operand(Scalar scalar) : view(AsTensor(*scalar)) {
  const double value = Read<double>(view)[0];
  floating = IsFloating(scalar->dtype) && (value != std::trunc(value) || std::abs(value) > 0x1p62);
}

void Map(Tensor out, std::initializer_list<Operand> operands, Formula<double> real, Formula<int64_t> whole) {
  if (out->size() == 0) return;
  bool floating = IsFloating(out->dtype);
  for (const Operand& operand : operands) floating |= operand.floating;
  floating ? MapAs(out, operands, real) : MapAs(out, operands, whole);
}

#define UNARY(name, formula) \
  BUILT_IN(aclnn##name, Tensor self, Tensor out) { return [=] { MAP(out, formula, self); }; }
#define BINARY(name, Other, formula) \
  BUILT_IN(aclnn##name, Tensor self, Other other, Tensor out) { return [=] { MAP(out, formula, self, other); }; }
#define TERNARY(name, Second, Third, formula)                                 \
  BUILT_IN(aclnn##name, Tensor self, Second other, Third third, Tensor out) { \
    return [=] { MAP(out, formula, self, other, third); };                    \
  }
#define BINARY_AND_INPLACE(name, Other, formula)                \
  BINARY(name, Other, formula)                                  \
  BUILT_IN(aclnnInplace##name, Tensor selfRef, Other other) {   \
    return [=] { MAP(selfRef, formula, selfRef, other); };      \
  }
#define SCALED_AND_INPLACE(name, Other, formula)                            \
  BUILT_IN(aclnn##name, Tensor self, Other other, Scalar alpha, Tensor out) { \
    return [=] { MAP(out, formula, self, other, alpha); };                  \
  }                                                                         \
  BUILT_IN(aclnnInplace##name, Tensor selfRef, Other other, Scalar alpha) { \
    return [=] { MAP(selfRef, formula, selfRef, other, alpha); };           \
  }
#define COMPARISON(name, formula) BINARY(name##Tensor, Tensor, formula) BINARY(name##Scalar, Scalar, formula)

UNARY(Neg, -a)
UNARY(Abs, std::abs(a))
UNARY(Sign, (a > 0) - (a < 0))
UNARY(Sqrt, std::sqrt(a))
UNARY(Rsqrt, 1 / std::sqrt(a))
UNARY(Reciprocal, 1.0 / a)
UNARY(Exp, std::exp(a))
UNARY(Log, std::log(a))
UNARY(Sin, std::sin(a))
UNARY(Cos, std::cos(a))
UNARY(Tanh, std::tanh(a))
UNARY(Relu, a < 0 ? 0 : a)
UNARY(Sigmoid, Sigmoid(a))
UNARY(Silu, a * Sigmoid(a))
UNARY(IsFinite, std::isfinite(a))
UNARY(LogicalNot, !a)

SCALED_AND_INPLACE(Add, Tensor, a + b * c)
SCALED_AND_INPLACE(Adds, Scalar, a + b * c)
SCALED_AND_INPLACE(Sub, Tensor, a - b * c)
SCALED_AND_INPLACE(Subs, Scalar, a - b * c)
BINARY_AND_INPLACE(Mul, Tensor, a * b)
BINARY_AND_INPLACE(Muls, Scalar, a * b)
BINARY_AND_INPLACE(Div, Tensor, Divide(a, b, kExact))
BINARY_AND_INPLACE(Divs, Scalar, Divide(a, b, kExact))
BINARY(FloorDivide, Tensor, Divide(a, b, kDown))
BINARY(FloorDivides, Scalar, Divide(a, b, kDown))
BINARY(RemainderTensorTensor, Tensor, Remainder(a, b))
BINARY(RemainderTensorScalar, Scalar, Remainder(a, b))
BINARY(PowTensorTensor, Tensor, Power(a, b))
BINARY(PowTensorScalar, Scalar, Power(a, b))
BINARY(Maximum, Tensor, Larger(a, b))
BINARY(Minimum, Tensor, Smaller(a, b))
BINARY(ClampMin, Scalar, Larger(a, b))
BINARY(LogicalAnd, Tensor, a && b)
BINARY(LogicalOr, Tensor, a || b)
BINARY(BitwiseAndTensor, Tensor, int64_t(a) & int64_t(b))
BINARY(BitwiseOrTensor, Tensor, int64_t(a) | int64_t(b))
BINARY(SigmoidBackward, Tensor, a * b * (1 - b))
BINARY(TanhBackward, Tensor, a * (1 - b * b))
BINARY(SiluBackward, Tensor, a * Sigmoid(b) * (1 + b * (1 - Sigmoid(b))))
TERNARY(ThresholdBackward, Tensor, Scalar, b <= c ? 0 : a)
TERNARY(SWhere, Tensor, Tensor, a ? b : c)

COMPARISON(Eq, a == b)
COMPARISON(Ne, a != b)
COMPARISON(Lt, a < b)
COMPARISON(Le, a <= b)
COMPARISON(Gt, a > b)
COMPARISON(Ge, a >= b)

BUILT_IN(aclnnDivMod, Tensor self, Tensor other, int mode, Tensor out) {
  return [=] { DivideRounded(out, self, other, mode); };
}
BUILT_IN(aclnnDivMods, Tensor self, Scalar other, int mode, Tensor out) {
  return [=] { DivideRounded(out, self, other, mode); };
}
BUILT_IN(aclnnClamp, Tensor self, Scalar min, Scalar max, Tensor out) {
  return [=] { Clamp(out, self, min, max); };
}
BUILT_IN(aclnnClampTensor, Tensor self, Tensor min, Tensor max, Tensor out) {
  return [=] { Clamp(out, self, min, max); };
}
BUILT_IN(aclnnInplaceMaskedFillScalar, Tensor selfRef, Tensor mask, Scalar value) {
  return [=] { MAP(selfRef, b ? c : a, selfRef, mask, value); };
}
BUILT_IN(aclnnInplaceMaskedFillTensor, Tensor selfRef, Tensor mask, Tensor value) {
  return [=] { MAP(selfRef, b ? c : a, selfRef, mask, value); };
}

}  // namespace sim
