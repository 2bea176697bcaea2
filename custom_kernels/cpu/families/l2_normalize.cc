// y = x / sqrt(max(q, floor)), where q is an addend plus the sum of x^2 over some axes, and its gradient.
#include <ms_ops/kernel.h>

#include <cmath>

#include "cpu/families/reduction.h"

namespace ms_ops {
namespace {

unsigned SummedAxes(const Call &call, const Tensor &x) {
  x.RequireRank(0, kMaxRank);
  unsigned axes = 0;
  for (int64_t axis : call.Ints("axis")) {
    x.RequireFit(-x.rank <= axis && axis < x.rank);
    axes |= 1u << (axis < 0 ? axis + x.rank : axis);
  }
  return axes;
}

// The setting holds the floor, and then the addend unless that is 0.
struct Epsilon {
  explicit Epsilon(const Call &call) : floor(call.Double("epsilon")) {
    if (const std::vector<double> values = call.Doubles("epsilon"); values.size() > 1) addend = values[1];
  }

  float floor, addend = 0;
};

// A NaN fails the comparison, and so is kept.
float InverseNorm(float squares, float floor) { return 1 / std::sqrt(squares <= floor ? floor : squares); }

template <class T>
void Forward(const Tensor &input, T *y, unsigned axes, Epsilon epsilon) {
  const T *x = input.Data<T>();
  const Reduction plan(input, axes, sizeof(T));
  const bool stream = ShouldStream(2 * sizeof(T) * input.size(), plan.width * sizeof(T));
  const auto terms = [=](int64_t at, auto lanes, int64_t ahead) {
    PrefetchForLater(x + ahead, lanes);
    const auto values = Load(x + at, lanes);
    return std::array{values * values};
  };
  Reduce<1>(plan, 2 * sizeof(T), terms, [&](const Tile &tile, const Columns<double, 1> &sums) {
    Columns<float, 1> scales;
    for (int64_t column = 0; column < tile.columns; ++column) {
      scales[0][column] = InverseNorm(sums[0][column] + epsilon.addend, epsilon.floor);
    }
    Spread(plan, tile, scales, y, stream, [=, next = tile.to_next](int64_t at, auto lanes, auto coefficient) {
      PrefetchForLater(x + at + next, lanes);
      return Load(x + at, lanes) * coefficient(0);
    });
  });
}

// dx = (dy - x * sum(x * dy) / q) / sqrt(q) where q > floor. Elsewhere the norm is a constant.
template <class T>
void Backward(const T *dy, const Tensor &input, T *dx, unsigned axes, Epsilon epsilon) {
  const T *x = input.Data<T>();
  const Reduction plan(input, axes, 2 * sizeof(T));
  const bool stream = ShouldStream(3 * sizeof(T) * input.size(), plan.width * sizeof(T));
  const auto terms = [=](int64_t at, auto lanes, int64_t ahead) {
    PrefetchForLater(x + ahead, lanes);
    PrefetchForLater(dy + ahead, lanes);
    const auto values = Load(x + at, lanes);
    return std::array{values * values, values * Load(dy + at, lanes)};
  };
  Reduce<2>(plan, 3 * sizeof(T), terms, [&](const Tile &tile, const Columns<double, 2> &sums) {
    Columns<float, 2> coefficients;
    for (int64_t column = 0; column < tile.columns; ++column) {
      const float squares = sums[0][column] + epsilon.addend, products = sums[1][column];
      coefficients[0][column] = squares <= epsilon.floor ? 0 : products / squares;
      coefficients[1][column] = InverseNorm(squares, epsilon.floor);
    }
    Spread(plan, tile, coefficients, dx, stream, [=, next = tile.to_next](int64_t at, auto lanes, auto coefficient) {
      PrefetchForLater(x + at + next, lanes);
      PrefetchForLater(dy + at + next, lanes);
      return (Load(dy + at, lanes) - Load(x + at, lanes) * coefficient(0)) * coefficient(1);
    });
  });
}

void L2Normalize(const Call &call) {
  const Tensor x = call.Input("x").RequireFloat(), y = call.Output("y").RequireLike(x);
  const unsigned axes = SummedAxes(call, x);
  if (x.size() == 0) return;
  WithFloatType(x.dtype, [&](auto type) { Forward(x, y.Data<decltype(type)>(), axes, Epsilon(call)); });
}

void L2NormalizeGrad(const Call &call) {
  const Tensor x = call.Input("x").RequireFloat();
  const Tensor dy = call.Input("dy").RequireLike(x), dx = call.Output("dx").RequireLike(x);
  const unsigned axes = SummedAxes(call, x);
  if (x.size() == 0) return;
  WithFloatType(x.dtype, [&](auto type) {
    using T = decltype(type);
    Backward(dy.Data<T>(), x, dx.Data<T>(), axes, Epsilon(call));
  });
}

MS_OPS_KERNEL("l2_normalize", "x -> y; axis, epsilon", L2Normalize);
MS_OPS_KERNEL("l2_normalize_grad", "dy, x -> dx; axis, epsilon", L2NormalizeGrad);

}  // namespace
}  // namespace ms_ops
