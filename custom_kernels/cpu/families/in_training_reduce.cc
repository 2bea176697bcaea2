// The sum and the sum of squares over the spatial axes, and their gradient.
#include "cpu/families/reduction.h"
#include "cpu/runtime/registry.h"

namespace ms_ops {
namespace {

Reduction OverSpatialAxes(const Call &call) {
  const Tensor &x = call.inputs[0];
  const int channel_axis = call.Int("channels_last") ? x.rank - 1 : 1;
  return Reduction(x, ~(1u | 1u << channel_axis));
}

template <class T>
void Forward(const Call &call) {
  const T *x = static_cast<const T *>(call.inputs[0].data);
  const auto terms = [=](int64_t at, auto lanes, int64_t ahead) {
    PrefetchForLater(x + ahead, lanes);
    const auto values = Load(x + at, lanes);
    return std::array{values, values * values};
  };
  Reduce<2>(OverSpatialAxes(call), sizeof(T), terms, [&](const Tile &tile, const Columns<double, 2> &sums) {
    if (tile.first_piece > 0) return;
    for (int sum = 0; sum < 2; ++sum) {
      std::copy_n(sums[sum], tile.columns, static_cast<float *>(call.outputs[sum].data) + tile.first_sum);
    }
  });
}

template <class T>
void Backward(const Call &call) {
  const T *x = static_cast<const T *>(call.inputs[0].data);
  const float *d_sum = static_cast<const float *>(call.inputs[1].data);
  const float *d_square_sum = static_cast<const float *>(call.inputs[2].data);
  T *dx = static_cast<T *>(call.outputs[0].data);
  const Reduction plan = OverSpatialAxes(call);
  const bool stream = ShouldStream(2 * sizeof(T) * call.inputs[0].size(), plan.width * sizeof(T));
  plan.ForEachPart(2 * sizeof(T), [&](const Tile &tile, int64_t) {
    Columns<float, 2> coefficients;
    for (int64_t column = 0; column < tile.columns; ++column) {
      coefficients[0][column] = 2 * d_square_sum[tile.first_sum + column];
      coefficients[1][column] = d_sum[tile.first_sum + column];
    }
    Spread(plan, tile, coefficients, dx, stream, [=](int64_t at, auto lanes, auto coefficient) {
      PrefetchAhead(x + at, lanes);
      return Load(x + at, lanes) * coefficient(0) + coefficient(1);
    });
  });
}

void InTrainingReduce(const Call &call) {
  if (call.inputs[0].size() == 0) {
    for (const Tensor &sums : call.outputs) std::fill_n(static_cast<float *>(sums.data), sums.size(), 0);
    return;
  }
  WithFloatType(call.inputs[0].dtype, [&](auto type) { Forward<decltype(type)>(call); });
}

void InTrainingReduceGrad(const Call &call) {
  if (call.inputs[0].size() == 0) return;
  WithFloatType(call.inputs[0].dtype, [&](auto type) { Backward<decltype(type)>(call); });
}

MS_OPS_KERNEL("in_training_reduce", InTrainingReduce);
MS_OPS_KERNEL("in_training_reduce_grad", InTrainingReduceGrad);

}  // namespace
}  // namespace ms_ops
