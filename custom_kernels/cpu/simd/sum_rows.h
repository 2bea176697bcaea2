// The sum of several rows, optionally weighted, in one pass.
#pragma once
#include "cpu/simd/vector.h"

namespace ms_ops::simd {
namespace {

// out[i] = the sum of weights[r] * rows[r][i] in order of r, for i in [begin, end). Needs at least one row.
// `weights` is an array of floats, or nullptr for a plain sum.
template <class T, class Weights>
[[gnu::flatten]] void SumRows(T *out, const T *const *rows, Weights weights, int64_t row_count, int64_t begin,
                              int64_t end, bool stream) {
  const auto term = [&](int64_t row, int64_t at, auto lanes) {
    const Floats values = Load(rows[row] + at, lanes);
    if constexpr (std::is_null_pointer_v<Weights>) {
      return values;
    } else {
      return values * weights[row];
    }
  };
  constexpr int kUnroll = 4;
  for (; begin + kUnroll * kLanes <= end; begin += kUnroll * kLanes) {
    Floats sums[kUnroll];
    for (int i = 0; i < kUnroll; ++i) sums[i] = term(0, begin + i * kLanes, AllLanes{});
    for (int64_t row = 1; row < row_count; ++row) {
      for (int i = 0; i < kUnroll; ++i) sums[i] += term(row, begin + i * kLanes, AllLanes{});
    }
    for (int i = 0; i < kUnroll; ++i) Store(out + begin + i * kLanes, sums[i], AllLanes{}, stream);
  }
  ForEachVector(begin, end, [&](int64_t at, auto lanes) {
    Floats sum = term(0, at, lanes);
    for (int64_t row = 1; row < row_count; ++row) sum += term(row, at, lanes);
    Store(out + at, sum, lanes, stream);
  });
}

}  // namespace
}  // namespace ms_ops::simd
