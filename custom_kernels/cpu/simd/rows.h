// For kernels that work through a tensor row by row.
#pragma once
#include "cpu/simd/line_writer.h"

namespace ms_ops::simd {
namespace {

// A lane adds up 64 terms in fp32 at most; the rest of a long sum is in fp64.
constexpr int64_t kSummedInFloat32 = 128 * kLanes;

// Whether a call should stream its output, which is one unbroken run.
inline bool ShouldStream(int64_t bytes_moved) { return ShouldStream(bytes_moved, bytes_moved); }

// Calls body(begin, end) on stretches of a row that are short enough for a LineWriter. Each begins at a multiple of
// two vectors, so the vectors of a row do not depend on its address.
template <class Body>
[[gnu::always_inline]] inline void ForEachStretch(int64_t width, const Body &body) {
  constexpr int64_t kStretch = 256;
  for (int64_t begin = 0; begin < width; begin += kStretch) body(begin, std::min(width, begin + kStretch));
}

// Writes formula(column, lanes) over a row.
template <class T, class Formula>
[[gnu::always_inline]] inline void WriteRow(LineWriter &writer, T *row, int64_t width, const Formula &formula) {
  ForEachStretch(width, [&](int64_t begin, int64_t end) {
    PrefetchPagesAhead(row + begin, end - begin);
    T *to = writer.For(row + begin, end - begin);
    ForEachTwoVectors(begin, end, [&](int64_t at, auto lanes) { Store(to + (at - begin), formula(at, lanes), lanes); });
  });
}

// The number of rows, where each is the last axis.
inline int64_t RowCount(const Tensor &tensor) {
  int64_t count = 1;
  for (int axis = 0; axis + 1 < tensor.rank; ++axis) count *= tensor.shape[axis];
  return count;
}

// Checks that `tensor` has `rank` axes, and starts with all but the last of `model`.
inline Tensor RequireRowsOf(const Tensor &model, const Tensor &tensor, int rank) {
  return tensor.RequireFit(tensor.rank == rank && std::equal(model.shape, model.shape + model.rank - 1, tensor.shape));
}

}  // namespace
}  // namespace ms_ops::simd
