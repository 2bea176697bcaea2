// y = x / sqrt(max(q, epsilon)), where q sums x^2 over some axes, and its gradient.
#include <cmath>

#include "cpu/families/reduction.h"
#include "cpu/runtime/registry.h"

namespace ms_ops {
namespace {

unsigned SummedAxes(const Call &call) {
  unsigned axes = 0;
  for (int64_t axis : call.Ints("axis")) axes |= 1u << (axis < 0 ? axis + call.inputs[0].rank : axis);
  return axes;
}

// A NaN fails the comparison, and so is kept.
float InverseNorm(float squares, float epsilon) { return 1 / std::sqrt(squares <= epsilon ? epsilon : squares); }

template <class T>
void Forward(const Call &call) {
  const T *x = static_cast<const T *>(call.inputs[0].data);
  T *y = static_cast<T *>(call.outputs[0].data);
  const float epsilon = call.Float("epsilon");
  const Reduction plan(call.inputs[0], SummedAxes(call), sizeof(T));
  const bool stream = ShouldStream(2 * sizeof(T) * call.inputs[0].size(), plan.width * sizeof(T));
  const auto terms = [=](int64_t at, auto lanes, int64_t ahead) {
    PrefetchForLater(x + ahead, lanes);
    const auto values = Load(x + at, lanes);
    return std::array{values * values};
  };
  Reduce<1>(plan, 2 * sizeof(T), terms, [&](const Tile &tile, const Columns<double, 1> &sums) {
    Columns<float, 1> scales;
    for (int64_t column = 0; column < tile.columns; ++column) scales[0][column] = InverseNorm(sums[0][column], epsilon);
    Spread(plan, tile, scales, y, stream, [=, next = tile.to_next](int64_t at, auto lanes, auto coefficient) {
      PrefetchForLater(x + at + next, lanes);
      return Load(x + at, lanes) * coefficient(0);
    });
  });
}

// dx = (dy - x * sum(x * dy) / q) / sqrt(q) where q > epsilon. Elsewhere the norm is a constant.
template <class T>
void Backward(const Call &call) {
  const T *dy = static_cast<const T *>(call.inputs[0].data), *x = static_cast<const T *>(call.inputs[1].data);
  T *dx = static_cast<T *>(call.outputs[0].data);
  const float epsilon = call.Float("epsilon");
  const Reduction plan(call.inputs[0], SummedAxes(call), 2 * sizeof(T));
  const bool stream = ShouldStream(3 * sizeof(T) * call.inputs[0].size(), plan.width * sizeof(T));
  const auto terms = [=](int64_t at, auto lanes, int64_t ahead) {
    PrefetchForLater(x + ahead, lanes);
    PrefetchForLater(dy + ahead, lanes);
    const auto values = Load(x + at, lanes);
    return std::array{values * values, values * Load(dy + at, lanes)};
  };
  Reduce<2>(plan, 3 * sizeof(T), terms, [&](const Tile &tile, const Columns<double, 2> &sums) {
    Columns<float, 2> coefficients;
    for (int64_t column = 0; column < tile.columns; ++column) {
      const float squares = sums[0][column], products = sums[1][column];
      coefficients[0][column] = squares <= epsilon ? 0 : products / squares;
      coefficients[1][column] = InverseNorm(squares, epsilon);
    }
    Spread(plan, tile, coefficients, dx, stream, [=, next = tile.to_next](int64_t at, auto lanes, auto coefficient) {
      PrefetchForLater(x + at + next, lanes);
      PrefetchForLater(dy + at + next, lanes);
      return (Load(dy + at, lanes) - Load(x + at, lanes) * coefficient(0)) * coefficient(1);
    });
  });
}

void L2Normalize(const Call &call) {
  if (call.inputs[0].size() == 0) return;
  WithFloatType(call.inputs[0].dtype, [&](auto type) { Forward<decltype(type)>(call); });
}

void L2NormalizeGrad(const Call &call) {
  if (call.inputs[0].size() == 0) return;
  WithFloatType(call.inputs[0].dtype, [&](auto type) { Backward<decltype(type)>(call); });
}

MS_OPS_KERNEL("l2_normalize", L2Normalize);
MS_OPS_KERNEL("l2_normalize_grad", L2NormalizeGrad);

}  // namespace
}  // namespace ms_ops
