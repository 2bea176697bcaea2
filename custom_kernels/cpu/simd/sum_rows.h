// The sum of several rows, optionally weighted, in one pass.
#pragma once
#include <array>

#include "cpu/simd/memory.h"

namespace ms_ops::simd {
namespace {

// `weights` is an array of floats, or nullptr for a plain sum.
template <class T, class Weights, class Lanes>
[[gnu::always_inline]] inline auto SumAt(const T *const *rows, Weights weights, int64_t row_count, int64_t at,
                                         Lanes lanes) {
  auto sum = Load(rows[0] + at, lanes);
  if constexpr (std::is_null_pointer_v<Weights>) {
    for (int64_t row = 1; row < row_count; ++row) sum = sum + Load(rows[row] + at, lanes);
  } else {
    sum = sum * weights[0];
    for (int64_t row = 1; row < row_count; ++row) sum = MulAdd(Load(rows[row] + at, lanes), weights[row], sum);
  }
  return sum;
}

// Whole steps of two vectors in [begin, end), while `ahead` is fetched `lead` elements further on. With kRows, the
// number of rows is a constant, and their addresses and weights stay in registers.
template <int kRows, class T, class Weights>
[[gnu::flatten, gnu::noinline]] void SumSteps(T *out, const T *const *rows, const T *const *ahead, int64_t lead,
                                              Weights weights, int64_t row_count, int64_t begin, int64_t end,
                                              bool stream) {
  // Copies, because the compiler must assume that vector stores overwrite the caller's arrays.
  [[maybe_unused]] const T *own_rows[kRows + 1], *own_ahead[kRows + 1];
  [[maybe_unused]] float own_weights[kRows + 1];
  if constexpr (kRows > 0) {
    row_count = kRows;
    for (int row = 0; row < kRows; ++row) {
      own_rows[row] = rows[row], own_ahead[row] = ahead[row];
      if constexpr (!std::is_null_pointer_v<Weights>) own_weights[row] = weights[row];
    }
    rows = own_rows, ahead = own_ahead;
    if constexpr (!std::is_null_pointer_v<Weights>) weights = own_weights;
  }
  for (int64_t at = begin; at < end; at += 2 * kLanes) {
    for (int64_t row = 0; row < row_count; ++row) Prefetch(ahead[row] + at + lead, 2 * kLanes);
    PrefetchPagesAhead(out + at, 2 * kLanes);
    Store(out + at, SumAt(rows, weights, row_count, at, TwoVectors{}), TwoVectors{}, stream);
  }
}

// out[i] = the sum of weights[r] * rows[r][i] in order of r, for i < length. Needs at least one row. Prefetching runs
// on from each row into the same entry of `next_rows`.
template <class T, class Weights>
void SumRows(T *out, const T *const *rows, const T *const *next_rows, Weights weights, int64_t row_count,
             int64_t length, bool stream) {
  static constexpr std::array kByRows = {SumSteps<0, T, Weights>, SumSteps<1, T, Weights>, SumSteps<2, T, Weights>,
                                         SumSteps<3, T, Weights>, SumSteps<4, T, Weights>, SumSteps<0, T, Weights>,
                                         SumSteps<6, T, Weights>, SumSteps<0, T, Weights>, SumSteps<8, T, Weights>};
  const auto steps = kByRows[row_count < int64_t{kByRows.size()} ? row_count : 0];
  const auto edge = [&](int64_t at, auto lanes) { Store(out + at, SumAt(rows, weights, row_count, at, lanes), lanes); };
  const Interior interior(out, length, stream);
  const int64_t end = interior.end - (interior.end - interior.begin) % (2 * kLanes);
  const int64_t lead = std::min<int64_t>(2048 / sizeof(T), end - interior.begin);
  ForEachVector(0, interior.begin, edge);
  steps(out, rows, rows, lead, weights, row_count, interior.begin, end - lead, stream);
  steps(out, rows, next_rows, lead - end, weights, row_count, end - lead, end, stream);
  ForEachVector(end, length, edge);
}

}  // namespace
}  // namespace ms_ops::simd
