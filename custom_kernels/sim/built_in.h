// What the stand-ins for MindSpore's own operators share. They compute in double, or in int64 if nothing is floating.
#pragma once
#include <cmath>

#include "aclnn.h"

namespace sim {

using Tensor = const aclTensor*;
using TensorList = const aclTensorList*;
using Scalar = const aclScalar*;
using Ints = const aclIntArray*;

// The body of a BUILT_IN that checks nothing.
#define DOES(...) \
  { return [=] { __VA_ARGS__; }; }

// A tensor or a scalar in an elementwise formula.
struct Operand {
  aclTensor view;
  bool floating;

  Operand(Tensor tensor);
  Operand(Scalar scalar);
};

template <class T>
using Formula = T (*)(T, T, T);

// out = formula(a, b, c), broadcast. Operands that are not given are 0.
void Map(Tensor out, std::initializer_list<Operand> operands, Formula<double> real, Formula<int64_t> whole);

// Where a formula of a, b and c is written once for both kinds of number.
#define FORMULA(...) \
  [](auto a, [[maybe_unused]] auto b, [[maybe_unused]] auto c) -> decltype(a) { return __VA_ARGS__; }
#define MAP(out, formula, ...) sim::Map(out, {__VA_ARGS__}, FORMULA(formula), FORMULA(formula))

// Calls visit(double{}) or visit(int64_t{}).
template <class Visit>
void WithNumberType(Tensor tensor, Visit visit) {
  IsFloating(tensor->dtype) ? visit(double{}) : visit(int64_t{});
}

// These two pass a NaN on.
template <class T>
T Larger(T a, T b) {
  return a > b || a != a ? a : b;
}

template <class T>
T Smaller(T a, T b) {
  return a < b || a != a ? a : b;
}

void Concatenate(const std::vector<aclTensor>& parts, int64_t axis, const aclTensor& whole);
void Split(const aclTensor& whole, int64_t axis, const std::vector<aclTensor>& parts);
void Tile(aclTensor source, const aclTensor& out);
void IndexSelect(const aclTensor& source, int64_t axis, const aclTensor& index, const aclTensor& out);
// Stable, with NaN as the largest value. Keeps as many of each row as `indices` has room for.
void SortRows(Tensor self, int64_t axis, bool descending, Tensor values, Tensor indices);
void RunningSum(Tensor self, int64_t axis, Tensor out);
void LogSoftmax(double* row, const double* unused, int64_t count);

enum class Reduction { kSum, kMean, kMax, kMin, kProduct };
// No axes means all of them.
void Reduce(Reduction reduction, const aclTensor& source, const Shape& axes, const aclTensor& out);

}  // namespace sim
