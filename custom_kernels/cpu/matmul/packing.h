// Copying blocks of the factors into the strips and panels of tile.h, widened to fp32 on the way.
#pragma once
#include <utility>

#include "cpu/matmul/tile.h"

namespace ms_ops::matmul {
namespace {

// One more line, so that the panels of a block do not all start in the same cache set.
constexpr int64_t PanelSize(int64_t depth) { return depth * kTileColumns + kLineBytes / sizeof(float); }

template <class T>
void PackStrips(const Block &block, float *strips) {
  for (int64_t row = 0; row < block.rows; ++row) {
    const T *from = static_cast<const T *>(block.data) + row * block.row_step;
    float *to = strips + row * Strip<false>::kRowStep;
    const auto copy = [=](int64_t at, auto lanes) { Store(to + at, Load(from + at, lanes), AllLanes{}); };
    ForEachVector(0, block.columns, copy);
  }
}

// Whole vectors are stored, and the next row of the block overwrites what was too much.
template <class T>
void PackTransposedStrips(const Block &block, float *strips) {
  const auto [data, rows, columns, row_step] = block;
  for (int64_t row = 0; row < rows; ++row) {
    const T *from = static_cast<const T *>(data) + row * row_step;
    float *to = strips + row * kTileRows;
    for (int64_t first = 0; first < columns; first += kTileRows, to += Strip<true>::kSize) {
      for (int64_t at = 0; at < kTileRows && first + at < columns; at += kLanes) {
        const int64_t left = columns - first - at;
        const T *source = from + first + at;
        Store(to + at, left >= kLanes ? Load(source, AllLanes{}) : Load(source, static_cast<int>(left)), AllLanes{});
      }
    }
  }
}

// The last panel is filled up with zeros.
template <class T>
void PackPanels(const Block &block, float *panels) {
  const auto [data, rows, columns, row_step] = block;
  for (int64_t row = 0; row < rows; ++row) {
    const T *from = static_cast<const T *>(data) + row * row_step;
    float *to = panels + row * kTileColumns;
    int64_t first = 0;
    for (; first + kTileColumns <= columns; first += kTileColumns, to += PanelSize(rows)) {
      for (int at = 0; at < kTileColumns; at += kLanes) Store(to + at, Load(from + first + at, AllLanes{}), AllLanes{});
    }
    for (int at = 0; first < columns && at < kTileColumns; at += kLanes) {
      const int lanes = std::min<int64_t>(columns - first - at, kLanes);
      Store(to + at, lanes > 0 ? Load(from + first + at, lanes) : Floats{}, AllLanes{});
    }
  }
}

// Which lane of two vectors, laid end to end, goes to `lane` of their lower or upper mix. A width of 1 interleaves
// within each four lanes, and a greater one swaps runs of that width. Each is one instruction.
constexpr int MixedLane(int width, bool upper, int lane) {
  if (width == 1) return lane / 4 * 4 + lane % 4 / 2 + 2 * upper + lane % 2 * kLanes;
  return (lane & ~width) + width * upper + (lane & width ? kLanes : 0);
}

template <int kWidth, bool kUpper, int... kLane>
[[gnu::always_inline]] inline Floats Mix(Floats a, Floats b, std::integer_sequence<int, kLane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, MixedLane(kWidth, kUpper, kLane)...);
#else
  return __builtin_shuffle(a, b, SignedWords{std::integral_constant<int, MixedLane(kWidth, kUpper, kLane)>::value...});
#endif
}

template <int kWidth, int kDistance>
[[gnu::always_inline]] inline void MixRows(Floats (&square)[kLanes]) {
#pragma GCC unroll 16
  for (int row = 0; row < kLanes; ++row) {
    if (row & kDistance) continue;
    const Floats a = square[row], b = square[row + kDistance];
    square[row] = Mix<kWidth, false>(a, b, std::make_integer_sequence<int, kLanes>{});
    square[row + kDistance] = Mix<kWidth, true>(a, b, std::make_integer_sequence<int, kLanes>{});
  }
}

[[gnu::always_inline]] inline void Transpose(Floats (&square)[kLanes]) {
  MixRows<1, 2>(square);
  MixRows<1, 1>(square);
  if constexpr (kLanes > 4) MixRows<4, 4>(square);
  if constexpr (kLanes > 8) MixRows<8, 8>(square);
}

// The rows of the block become the columns of the panels.
template <class T>
void PackTransposedPanels(const Block &block, float *panels) {
  const auto [data, rows, depth, row_step] = block;
  for (int64_t first = 0; first < DivideRoundingUp(rows, kTileColumns) * kTileColumns; first += kLanes) {
    float *to = panels + first / kTileColumns * PanelSize(depth) + first % kTileColumns;
    const T *from = static_cast<const T *>(data) + std::min(first, rows - 1) * row_step;
    int64_t at = 0;
    for (; first + kLanes <= rows && at + kLanes <= depth; at += kLanes) {
      Floats square[kLanes];
#pragma GCC unroll 16
      for (int row = 0; row < kLanes; ++row) square[row] = Load(from + row * row_step + at, AllLanes{});
      Transpose(square);
#pragma GCC unroll 16
      for (int row = 0; row < kLanes; ++row) Store(to + (at + row) * kTileColumns, square[row], AllLanes{});
    }
    for (; at < depth; ++at) {
      T column[kLanes] = {};
      for (int64_t row = 0; row < kLanes && first + row < rows; ++row) column[row] = from[row * row_step + at];
      Store(to + at * kTileColumns, Load(column, AllLanes{}), AllLanes{});
    }
  }
}

}  // namespace
}  // namespace ms_ops::matmul
