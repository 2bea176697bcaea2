// For kernels that work through a tensor row by row.
#pragma once
#include "cpu/simd/line_writer.h"

namespace ms_ops::simd {
namespace {

// A lane adds up 64 terms in fp32 at most; the rest of a long sum is in fp64.
constexpr int64_t kSummedInFloat32 = 128 * kLanes;

// Whether a call should stream its output, which is one unbroken run.
inline bool ShouldStream(int64_t bytes_moved) { return ShouldStream(bytes_moved, bytes_moved); }

// What a LineWriter takes at once: some short rows, or a stretch of a long one. A stretch begins at a multiple of two
// vectors, so the vectors of a row do not depend on its address.
constexpr int64_t kBlockElements = 256;
struct Block {
  int64_t first_row, last_row, begin, end;
  int64_t size() const { return (last_row - first_row) * (end - begin); }
};

// The width must not be 0.
template <class Body>
[[gnu::always_inline]] inline void ForEachBlock(int64_t first, int64_t last, int64_t width, const Body &body) {
  for (const int64_t rows = std::max<int64_t>(kBlockElements / width, 1); first < last; first += rows) {
    for (int64_t begin = 0; begin < width; begin += kBlockElements) {
      body(Block{first, std::min(last, first + rows), begin, std::min(width, begin + kBlockElements)});
    }
  }
}

// formula_of(row) gives the function of (column, lanes) whose values are written over that row of `out`.
template <class T, class FormulaOf>
[[gnu::always_inline]] inline void WriteRows(LineWriter &writer, T *out, int64_t first, int64_t last, int64_t width,
                                             const FormulaOf &formula_of) {
  ForEachBlock(first, last, width, [&](Block block) {
    T *target = out + block.first_row * width + block.begin;
    PrefetchPagesAhead(target, block.size());
    T *to = writer.For(target, block.size());
    for (int64_t row = block.first_row; row < block.last_row; ++row, to += block.end - block.begin) {
      const auto formula = formula_of(row);
      ForEachTwoVectors(block.begin, block.end,
                        [&](int64_t at, auto lanes) { Store(to + (at - block.begin), formula(at, lanes), lanes); });
    }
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
