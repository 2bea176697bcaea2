// y = silu(gate) * up * prob, where gate and up are the halves of a row of x, and its gradient.
#include <ms_ops/kernel.h>
#include <ms_ops/simd_math.h>

#include "cpu/simd/rows.h"

namespace ms_ops {
namespace {

using namespace simd;

// The time of an exponential, as the bytes that could be moved in it. It makes a small call worth sharing.
constexpr int64_t kExpBytes = 16;

template <class T>
[[gnu::flatten]] void ForwardRows(const T *x, const Tensor &probs, T *y, int64_t first, int64_t last, int64_t width,
                                  bool stream) {
  LineWriter writer(stream);
  for (int64_t row = first; row < last; ++row) {
    const T *gates = x + 2 * row * width, *ups = gates + width;
    const float prob = probs.present() ? ReadElement(probs, row) : 1;
    WriteRow(writer, y + row * width, width, [=](int64_t at, auto lanes) {
      Prefetch(gates + 2 * width + at, CountOf(lanes));
      Prefetch(ups + 2 * width + at, CountOf(lanes));
      const auto gate = Load(gates + at, lanes);
      return gate * Sigmoid(gate) * (Load(ups + at, lanes) * prob);
    });
  }
}

template <class T>
[[gnu::flatten]] void BackwardRows(const T *dy, const T *x, const Tensor &probs, T *dx, const Tensor &d_probs,
                                   int64_t first, int64_t last, int64_t width, bool stream) {
  LineWriter gate_writer(stream), up_writer(stream);
  for (int64_t row = first; row < last; ++row) {
    const T *upstream = dy + row * width, *gates = x + 2 * row * width, *ups = gates + width;
    T *d_row = dx + 2 * row * width;
    const float prob = probs.present() ? ReadElement(probs, row) : 1;
    double d_prob = 0;
    ForEachStretch(width, [&](int64_t begin, int64_t end) {
      PrefetchPagesAhead(d_row + 2 * begin, 2 * (end - begin));
      T *d_gates = gate_writer.For(d_row + begin, end - begin), *d_ups = up_writer.For(d_row + width + begin, end - begin);
      Pair sum{};
      ForEachTwoVectors(begin, end, [&](int64_t at, auto lanes) {
        Prefetch(upstream + width + at, CountOf(lanes));
        Prefetch(gates + 2 * width + at, CountOf(lanes));
        Prefetch(ups + 2 * width + at, CountOf(lanes));
        const auto gate = Load(gates + at, lanes), opened = Sigmoid(gate), silu = gate * opened;
        const auto d = Load(upstream + at, lanes), d_silu = d * Load(ups + at, lanes);
        AddProducts(sum, d_silu, silu);
        Store(d_gates + (at - begin), d_silu * prob * (opened + (silu - silu * opened)), lanes);
        Store(d_ups + (at - begin), d * prob * silu, lanes);
      });
      d_prob += SumOfLanes(sum);
    });
    if (d_probs.present()) WriteElement(d_probs, row, d_prob);
  }
}

// Checks a tensor that is shaped like y, and gives its width.
int64_t WidthOf(const Tensor &y, const Tensor &x) {
  x.RequireFit(x.dim(-1) % 2 == 0);
  return RequireRowsOf(x, y.RequireDType({x.dtype}), x.rank).RequireFit(y.dim(-1) == x.dim(-1) / 2).dim(-1);
}

void Swiglu(const Call &call) {
  const Tensor x = call.Input("x").RequireFloat(), y = call.Output("y");
  const int64_t width = WidthOf(y, x);
  const Tensor probs = RequireRowsOf(x, call.Input("probs").RequireFloat(), x.rank - 1);
  if (x.size() == 0) return;
  WithFloatType(x.dtype, [&](auto type) {
    using T = decltype(type);
    const bool stream = ShouldStream(3 * sizeof(T) * y.size());
    ParallelFor(RowCount(x), width * (3 * sizeof(T) + kExpBytes), [&](int64_t first, int64_t last) {
      ForwardRows(x.Data<T>(), probs, y.Data<T>(), first, last, width, stream);
    });
  });
}

void SwigluGrad(const Call &call) {
  const Tensor x = call.Input("x").RequireFloat(), dy = call.Input("dy"), dx = call.Output("dx").RequireLike(x);
  const int64_t width = WidthOf(dy, x);
  const Tensor probs = RequireRowsOf(x, call.Input("probs").RequireFloat(), x.rank - 1);
  const Tensor d_probs = RequireRowsOf(x, call.Output("d_probs").RequireFloat(), x.rank - 1);
  if (x.size() == 0 && d_probs.size() == 0) return;
  WithFloatType(x.dtype, [&](auto type) {
    using T = decltype(type);
    const bool stream = ShouldStream(5 * sizeof(T) * dy.size(), width * sizeof(T));
    ParallelFor(RowCount(x), width * (5 * sizeof(T) + kExpBytes), [&](int64_t first, int64_t last) {
      BackwardRows(dy.Data<T>(), x.Data<T>(), probs, dx.Data<T>(), d_probs, first, last, width, stream);
    });
  });
}

MS_OPS_KERNEL("swiglu", "x, probs? -> y", Swiglu);
MS_OPS_KERNEL("swiglu_grad", "dy, x, probs? -> dx, d_probs?", SwigluGrad);

}  // namespace
}  // namespace ms_ops
