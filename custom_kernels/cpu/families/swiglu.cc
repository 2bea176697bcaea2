// y = silu(gate) * up * prob, where gate and up are the halves of a row of x, and its gradient.
#include <ms_ops/kernel.h>
#include <ms_ops/simd_math.h>

#include "cpu/simd/rows.h"

namespace ms_ops {
namespace {

using namespace simd;

// The time of an exponential, as the bytes that could be moved in it. It makes a small call worth sharing.
constexpr int64_t kExpBytes = 16;

// How many elements ahead to fetch. Whole rows keep each half ahead of itself, unless they would crowd the cache.
template <class T>
int64_t Lead(int64_t row_elements) {
  constexpr int64_t kLeast = 2048 / sizeof(T), kMost = 8192 / sizeof(T);
  return row_elements > kMost ? kLeast : DivideRoundingUp(kLeast, row_elements) * row_elements;
}

template <class T>
[[gnu::flatten]] void ForwardRows(const T *x, const Tensor &probs, T *y, int64_t first, int64_t last, int64_t width,
                                  bool stream) {
  const int64_t lead = Lead<T>(2 * width);
  LineWriter writer(stream);
  WriteRows(writer, y, first, last, width, [&](int64_t row) {
    const T *gates = x + 2 * row * width, *ups = gates + width;
    const float prob = probs.present() ? ReadElement(probs, row) : 1;
    return [=](int64_t at, auto lanes) {
      Prefetch(gates + lead + at, CountOf(lanes));
      Prefetch(ups + lead + at, CountOf(lanes));
      const auto gate = Load(gates + at, lanes);
      return gate * Sigmoid(gate) * (Load(ups + at, lanes) * prob);
    };
  });
}

template <class T>
[[gnu::flatten]] void BackwardRows(const T *dy, const T *x, const Tensor &probs, T *dx, const Tensor &d_probs,
                                   int64_t first, int64_t last, int64_t width, bool stream) {
  const int64_t lead = Lead<T>(2 * width);
  LineWriter writer(stream), second_writer(stream);
  double d_prob = 0;
  ForEachBlock(first, last, width, [&](Block block) {
    // Whole rows are one run of dx, and a stretch is two.
    T *target = dx + 2 * block.first_row * width + block.begin;
    const bool whole = width <= kBlockElements;
    PrefetchPagesAhead(target + block.begin, 2 * block.size());
    T *d_gates = writer.For(target, whole ? 2 * block.size() : block.size());
    T *d_ups = whole ? d_gates + width : second_writer.For(target + width, block.size());
    for (int64_t row = block.first_row; row < block.last_row; ++row) {
      const T *upstream = dy + row * width + block.begin, *gates = x + 2 * row * width + block.begin;
      const int64_t place = 2 * (row - block.first_row) * width;
      const float prob = probs.present() ? ReadElement(probs, row) : 1;
      Pair sum{};
      ForEachTwoVectors(0, block.end - block.begin, [&](int64_t at, auto lanes) {
        Prefetch(upstream + lead + at, CountOf(lanes));
        Prefetch(gates + lead + at, CountOf(lanes));
        Prefetch(gates + width + lead + at, CountOf(lanes));
        const auto gate = Load(gates + at, lanes), opened = Sigmoid(gate), silu = gate * opened;
        const auto d = Load(upstream + at, lanes), d_silu = d * Load(gates + width + at, lanes);
        AddProducts(sum, d_silu, silu);
        Store(d_gates + place + at, d_silu * prob * (opened + (silu - silu * opened)), lanes);
        Store(d_ups + place + at, d * prob * silu, lanes);
      });
      d_prob = (block.begin ? d_prob : 0) + SumOfLanes(sum);
      if (block.end == width && d_probs.present()) WriteElement(d_probs, row, d_prob);
    }
  });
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
  if (x.size() == 0) {
    for (int64_t row = 0; row < d_probs.size(); ++row) WriteElement(d_probs, row, 0);
    return;
  }
  WithFloatType(x.dtype, [&](auto type) {
    using T = decltype(type);
    const bool stream = ShouldStream(5 * sizeof(T) * dy.size());
    ParallelFor(RowCount(x), width * (5 * sizeof(T) + kExpBytes), [&](int64_t first, int64_t last) {
      BackwardRows(dy.Data<T>(), x.Data<T>(), probs, dx.Data<T>(), d_probs, first, last, width, stream);
    });
  });
}

MS_OPS_KERNEL("swiglu", "x, probs? -> y", Swiglu);
MS_OPS_KERNEL("swiglu_grad", "dy, x, probs? -> dx, d_probs?", SwigluGrad);

}  // namespace
}  // namespace ms_ops
