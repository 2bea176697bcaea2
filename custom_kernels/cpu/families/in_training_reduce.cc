// The sum and the sum of squares over the spatial axes, and their gradient.
#include <ms_ops/kernel.h>

#include "cpu/families/reduction.h"

namespace ms_ops {
namespace {

// The tensor that is summed, checked.
struct Images {
  explicit Images(const Call &call)
      : x(call.Input("x").RequireFloat().RequireRank(2, kMaxRank)),
        channel_axis(call.Int("channels_last") ? x.rank - 1 : 1) {}

  Reduction OverSpatialAxes() const { return Reduction(x, ~(1u | 1u << channel_axis)); }

  int64_t sum_count() const { return x.dim(0) * x.dim(channel_axis); }
  float *OnePerSum(const Tensor &tensor) const { return tensor.RequireSize(sum_count()).Data<float>(); }

  Tensor x;
  int channel_axis;
};

template <class T>
void Forward(const Images &images, float *sum, float *square_sum) {
  const T *x = images.x.Data<T>();
  const auto terms = [=](int64_t at, auto lanes, int64_t ahead) {
    PrefetchForLater(x + ahead, lanes);
    const auto values = Load(x + at, lanes);
    return std::array{values, values * values};
  };
  Reduce<2>(images.OverSpatialAxes(), sizeof(T), terms, [&](const Tile &tile, const Columns<double, 2> &sums) {
    if (tile.first_piece > 0) return;
    std::copy_n(sums[0], tile.columns, sum + tile.first_sum);
    std::copy_n(sums[1], tile.columns, square_sum + tile.first_sum);
  });
}

template <class T>
void Backward(const Images &images, const float *d_sum, const float *d_square_sum, T *dx) {
  const T *x = images.x.Data<T>();
  const Reduction plan = images.OverSpatialAxes();
  const bool stream = ShouldStream(2 * sizeof(T) * images.x.size(), plan.width * sizeof(T));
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
  const Images images(call);
  float *sum = images.OnePerSum(call.Output("sum")), *square_sum = images.OnePerSum(call.Output("square_sum"));
  if (images.x.size() == 0) {
    for (float *sums : {sum, square_sum}) std::fill_n(sums, images.sum_count(), 0);
    return;
  }
  WithFloatType(images.x.dtype, [&](auto type) { Forward<decltype(type)>(images, sum, square_sum); });
}

void InTrainingReduceGrad(const Call &call) {
  const Images images(call);
  const float *d_sum = images.OnePerSum(call.Input("d_sum"));
  const float *d_square_sum = images.OnePerSum(call.Input("d_square_sum"));
  const Tensor dx = call.Output("dx").RequireLike(images.x);
  if (dx.size() == 0) return;
  WithFloatType(dx.dtype, [&](auto type) { Backward(images, d_sum, d_square_sum, dx.Data<decltype(type)>()); });
}

MS_OPS_KERNEL("in_training_reduce", "x -> sum, square_sum; channels_last", InTrainingReduce);
MS_OPS_KERNEL("in_training_reduce_grad", "x, d_sum, d_square_sum -> dx; channels_last", InTrainingReduceGrad);

}  // namespace
}  // namespace ms_ops
