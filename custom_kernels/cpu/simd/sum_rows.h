// The sum of several rows, optionally weighted, in one pass.
#pragma once
#include "cpu/simd/memory.h"

namespace ms_ops::simd {
namespace {

// out[i] = the sum of weights[r] * rows[r][i] in order of r, for i < length. Needs at least one row. `weights` is an
// array of floats, or nullptr for a plain sum. Prefetching runs on from each row into the same entry of `next_rows`.
template <class T, class Weights>
[[gnu::flatten]] void SumRows(T *out, const T *const *rows, const T *const *next_rows, Weights weights,
                              int64_t row_count, int64_t length, bool stream) {
  const int64_t lead = std::min<int64_t>(2048 / sizeof(T), length);
  ForEachOutputVector(out, length, stream, [&](int64_t at, auto lanes, bool streamed) {
    const bool near_end = at + lead >= length;
    const T *const *ahead = near_end ? next_rows : rows;
    const int64_t ahead_at = at + lead - (near_end ? length : 0);
    const auto term = [&](int64_t row) {
      Prefetch(ahead[row] + ahead_at, 2 * kLanes);
      if constexpr (std::is_null_pointer_v<Weights>) {
        return Load(rows[row] + at, lanes);
      } else {
        return Load(rows[row] + at, lanes) * weights[row];
      }
    };
    PrefetchPagesAhead(out + at, 2 * kLanes);
    auto sum = term(0);
    for (int64_t row = 1; row < row_count; ++row) sum = sum + term(row);
    Store(out + at, sum, lanes, streamed);
  });
}

}  // namespace
}  // namespace ms_ops::simd
