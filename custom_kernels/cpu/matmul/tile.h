// The innermost loop of a matrix product: a tile of sums that stays in registers.
#pragma once
#include "cpu/matmul/lookahead.h"

namespace ms_ops::matmul {
namespace {

// The sums, one row of the right factor and one value of the left must fit the registers: 32 of them, or else 16.
#if MS_OPS_INSTRUCTION_SET == MS_OPS_AVX512 || defined(__aarch64__)
constexpr int kTileVectors = 4;
#else
constexpr int kTileVectors = 2;
#endif
constexpr int64_t kTileRows = 6, kTileColumns = kTileVectors * kLanes;

// A sum is cut into runs of this many terms, whatever the other sizes. So a row's result depends on no other row.
constexpr int64_t kBlockDepth = 256;
constexpr int64_t kStepsPerFetch = 8;

// A strip is kTileRows rows of the left factor, in fp32. It keeps the order of its source, so packing it is a copy.
template <bool kTransposed>
struct Strip {
  // The padding keeps the rows out of each other's cache sets, and takes what packing writes past the end.
  static constexpr int64_t kSize = kTileRows * (kBlockDepth + 16);
  static constexpr int64_t kRowStep = kTransposed ? 1 : kSize / kTileRows, kDepthStep = kTransposed ? kTileRows : 1;
};

// A panel is kTileColumns columns of the right factor, in fp32, row after row.
struct Tile {
  const float *strip, *panel;
  int64_t depth;
  float *sums;
  int64_t sums_step;
  bool adds;  // To what `sums` holds.
};

template <int kRows, bool kTransposed>
void MultiplyTile(const Tile &tile, Lookahead &lookahead) {
  using Left = Strip<kTransposed>;
  const float *left = tile.strip, *right = tile.panel;
  Floats sums[kRows][kTileVectors] = {};
  const auto step = [&]() __attribute__((always_inline)) {
    Floats factors[kTileVectors];
#pragma GCC unroll 4
    for (int at = 0; at < kTileVectors; ++at) factors[at] = *reinterpret_cast<const Floats *>(right + at * kLanes);
#pragma GCC unroll 6
    for (int row = 0; row < kRows; ++row) {
      const Floats value = left[row * Left::kRowStep] - Floats{};
#pragma GCC unroll 4
      for (int at = 0; at < kTileVectors; ++at) sums[row][at] = MulAdd(factors[at], value, sums[row][at]);
    }
    left += Left::kDepthStep;
    right += kTileColumns;
  };
  int64_t remaining = tile.depth;
  for (; remaining >= kStepsPerFetch; remaining -= kStepsPerFetch) {
    lookahead.Fetch();
#pragma GCC unroll 4
    for (int count = 0; count < kStepsPerFetch; ++count) step();
  }
#pragma GCC unroll 1
  for (; remaining > 0; --remaining) step();

  float *const out = tile.sums;
  const int64_t out_step = tile.sums_step;
  const bool adds = tile.adds;
#pragma GCC unroll 6
  for (int row = 0; row < kRows; ++row) {
    Floats *to = reinterpret_cast<Floats *>(out + row * out_step);
#pragma GCC unroll 4
    for (int at = 0; at < kTileVectors; ++at) to[at] = adds ? to[at] + sums[row][at] : sums[row][at];
  }
}

using TileFunction = void (*)(const Tile &, Lookahead &);

template <bool kTransposed>
TileFunction TileOf(int64_t rows) {
  static constexpr TileFunction kByRows[kTileRows] = {
      MultiplyTile<1, kTransposed>, MultiplyTile<2, kTransposed>, MultiplyTile<3, kTransposed>,
      MultiplyTile<4, kTransposed>, MultiplyTile<5, kTransposed>, MultiplyTile<6, kTransposed>};
  return kByRows[rows - 1];
}

}  // namespace
}  // namespace ms_ops::matmul
