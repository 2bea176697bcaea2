#pragma once
#include "trial.h"

namespace stress {

inline std::vector<Sum> SumsOfProducts(const Array &left, const Array *right, const Shape &reduced) {
  std::vector<Sum> sums(SizeOf(reduced));
  for (int64_t at = 0; at < left.size; ++at) {
    sums[BroadcastIndex(at, left.shape, reduced)] += right ? left[at] * (*right)[at] : left[at];
  }
  return sums;
}

// 1 / sqrt(max(squares, epsilon))
inline Real InverseNorm(Real squares, double epsilon) {
  if (std::isinf(squares.value)) return 0;
  const double floored = squares.value <= epsilon ? epsilon : squares.value, inverse = 1 / std::sqrt(floored);
  return {inverse, inverse * (squares.error / floored + 3 * kRoundoff)};
}

inline void L2Normalize(Trial &t, bool backward) {
  const DType dtype = t.FloatType();
  const int64_t rank = t.Between(1, t.small() ? 8 : 4);
  const Shape shape = t.RandomShape(rank);
  Shape reduced = shape;
  for (int64_t count = t.Between(1, rank); count > 0; --count) {
    const int64_t axis = t.Between(-rank, rank - 1);
    t.ints["axis"].push_back(axis);
    reduced[(axis + rank) % rank] = 1;
  }
  const double epsilon = t.floats["epsilon"] = t.OneOf({1e-12f, 1e-4f, 10.1f});
  const Array *dy = backward ? &t.FloatInput(dtype, shape) : nullptr;
  const Array &x = t.FloatInput(dtype, shape), &out = t.Output(dtype, shape);
  t.Run();

  const std::vector<Sum> squares = SumsOfProducts(x, &x, reduced), products = SumsOfProducts(x, dy, reduced);
  for (int64_t at = 0; at < x.size; ++at) {
    const int64_t sum = BroadcastIndex(at, shape, reduced);
    const Real square = squares[sum], scale = InverseNorm(square, epsilon);
    if (!backward) {
      t.Expect(out, at, x[at] * scale);
    } else if (!(std::abs(square.value - epsilon) < square.error)) {  // The gradient jumps at epsilon.
      const Real along_x = square.value <= epsilon ? 0 : products[sum] * (scale * scale);
      t.Expect(out, at, ((*dy)[at] - x[at] * along_x) * scale);
    }
  }
}

inline void InTrainingReduce(Trial &t, bool backward) {
  const DType dtype = t.FloatType();
  const int64_t rank = t.Between(2, 5), channels_last = t.Below(2), channel_axis = channels_last ? rank - 1 : 1;
  t.ints["channels_last"] = {channels_last};
  const Array &x = t.FloatInput(dtype, t.RandomShape(rank));
  Shape reduced(rank, 1);
  for (int64_t axis : {int64_t{0}, channel_axis}) reduced[axis] = x.shape[axis];
  if (!backward) {
    const Array &sums = t.Output(DType::kFloat32, reduced), &squares = t.Output(DType::kFloat32, reduced);
    t.Run();
    t.ExpectSums(sums, SumsOfProducts(x, nullptr, reduced));
    return t.ExpectSums(squares, SumsOfProducts(x, &x, reduced));
  }
  const Array &d_sums = t.FloatInput(DType::kFloat32, reduced), &d_squares = t.FloatInput(DType::kFloat32, reduced);
  const Array &dx = t.Output(dtype, x.shape);
  t.Run();
  for (int64_t at = 0; at < x.size; ++at) {
    const int64_t sum = BroadcastIndex(at, x.shape, reduced);
    t.Expect(dx, at, x[at] * (2 * d_squares[sum].value) + d_sums[sum]);
  }
}

}  // namespace stress
