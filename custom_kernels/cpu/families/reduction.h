// Sums over any set of axes, and the pass that spreads what follows from them back over the tensor.
#pragma once
#include <ms_ops/kernel.h>

#include <array>
#include <functional>

#include "cpu/simd/prefetch_later.h"

namespace ms_ops {
namespace {

using namespace simd;

constexpr int kMaxRank = 8;
constexpr int64_t kCachedElements = 1 << 20;
constexpr int64_t kMaxColumns = 4096, kNarrowColumns = 1024, kWideTileBytes = 4 << 20;
constexpr int64_t kLead = 2048;  // Elements between a load and its prefetch, at least.

// Some of a tensor's axes, innermost first, numbered as one.
class Axes {
 public:
  void Add(int64_t size, int64_t stride) {
    sizes_[rank_] = size;
    strides_[rank_++] = stride;
    count_ *= size;
  }
  int64_t count() const { return count_; }
  int64_t Offset(int64_t index) const {
    int64_t offset = 0;
    int axis = 0;
    for (; axis + 1 < rank_; index /= sizes_[axis++]) offset += index % sizes_[axis] * strides_[axis];
    return offset + index * strides_[axis];
  }

 private:
  int rank_ = 0;
  int64_t count_ = 1, sizes_[kMaxRank] = {}, strides_[kMaxRank] = {};
};

// Elements whose sums are taken together: `columns` neighbouring sums, from number `first_sum` in row-major order.
// They lie in contiguous pieces, of which this covers [first_piece, last_piece).
struct Tile {
  int64_t offset, first_sum, columns, first_piece, last_piece;
  int64_t to_next;  // How far a second pass prefetches: into the next tile, if both fit the cache.
};

// How a non-empty tensor is cut up. It depends on the shape and dtype alone, and so does the order of every sum.
// If the innermost axis is summed ("along"), a tile has one sum, or a batch of short rows with a piece and a sum each.
// Otherwise each piece has one element of each sum.
struct Reduction {
  // Bit i of `summed_axes` stands for axis i. A second pass reads `reread_bytes` per element.
  Reduction(const Tensor &tensor, unsigned summed_axes, int64_t reread_bytes = 0) {
    if (tensor.rank > kMaxRank) throw std::invalid_argument("the CPU kernel needs a rank of at most 8");
    int64_t stride = 1;
    for (int axis = tensor.rank - 1; axis >= 0;) {
      const bool summed = summed_axes >> axis & 1;
      int64_t size = 1;
      for (; axis >= 0 && (tensor.shape[axis] == 1 || (summed_axes >> axis & 1) == summed); --axis) {
        size *= tensor.shape[axis];
      }
      if (stride == 1) {
        along = summed;
        length = size;
      } else {
        (summed ? runs : groups).Add(size, stride);
      }
      stride *= size;
    }
    // A lane adds up 64 terms in fp32 at most; the rest of a sum is in fp64.
    width = along ? 128 * kLanes : kMaxColumns;
    // Long rows stream best, but a tile that is read twice should stay near the core.
    if (!along && runs.count() * std::min(width, length) * reread_bytes > kWideTileBytes &&
        runs.count() * kNarrowColumns <= kCachedElements) {
      width = kNarrowColumns;
    }
    cuts = DivideRoundingUp(length, width);
    width = std::min(width, length);
    pieces = runs.count() * (along ? cuts : 1);
    // One short row alone would mostly wait for its sum.
    if (along && pieces == 1) pieces = batch = std::max<int64_t>(kLead / length, 1);
    tiles = along ? DivideRoundingUp(groups.count(), batch) : groups.count() * cuts;
    constexpr int64_t kEnoughTiles = 16, kEnoughParts = 64, kSmallestPart = 64 << 10;
    if (tiles < kEnoughTiles) parts = std::clamp<int64_t>(pieces * width / kSmallestPart, 1, kEnoughParts / tiles);
  }

  Tile TileAt(int64_t index) const {
    if (batch > 1) {
      const int64_t first = index * batch, rows = std::min(batch, groups.count() - first);
      return {first * length, first, rows, 0, rows, batch * length};
    }
    const bool fit = pieces * width <= kCachedElements;
    if (along) return {groups.Offset(index), index, 1, 0, pieces, fit ? length : kLead};
    const int64_t group = index / cuts, column = index % cuts * width;
    const int64_t offset = groups.Offset(group) + column;
    const int64_t to_next = column + width < length ? width : groups.Offset(group + 1) - offset;
    return {offset, group * length + column, std::min(width, length - column), 0, pieces, fit ? to_next : kLead};
  }

  // Calls body(tile, index) in parallel for each part of each tile. `element_bytes` is the traffic per element.
  template <class Body>
  void ForEachPart(int64_t element_bytes, const Body &body) const {
    ParallelFor(tiles * parts, pieces * width / parts * element_bytes, [&](int64_t first, int64_t last) {
      for (int64_t index = first; index < last; ++index) {
        Tile tile = TileAt(parts == 1 ? index : index / parts);
        if (parts > 1) {
          tile.first_piece = pieces * (index % parts) / parts;
          tile.last_piece = pieces * (index % parts + 1) / parts;
        }
        body(tile, index);
      }
    });
  }

  // Calls body(offset, count, column) for each piece, where `column` is that of its first element.
  template <class Body>
  [[gnu::always_inline]] void ForEachPiece(const Tile &tile, const Body &body) const {
    if (batch > 1) {
      for (int64_t row = 0; row < tile.columns; ++row) body(tile.offset + row * length, length, row);
      return;
    }
    int64_t run = tile.first_piece, start = 0;
    if (along && run > 0) {
      start = run % cuts * width;
      run /= cuts;
    }
    for (int64_t piece = tile.first_piece; piece < tile.last_piece; ++piece) {
      body(tile.offset + runs.Offset(run) + start, along ? std::min(width, length - start) : tile.columns, 0);
      start += width;
      if (!along || start >= length) start = 0, ++run;
    }
  }

  bool along = false;
  int64_t length = 1;  // Of the innermost axis, merged with its like. `groups` and `runs` hold the other axes.
  Axes groups, runs;   // Kept, and summed.
  int64_t width, cuts;  // The innermost axis is cut into `cuts` stretches of `width`.
  int64_t batch = 1;
  int64_t tiles, pieces, parts = 1;  // When tiles are few, threads share each one in parts.
};

// A tile's values for each of kCount sums, or of kCount coefficients.
template <class Number, size_t kCount>
using Columns = Number[kCount][kMaxColumns];

// `terms(offset, lanes, ahead)` returns a std::array of one vector per sum, with zero in lanes that are not in use.
// It prefetches from offset `ahead`.
template <size_t kSums, class Terms>
inline void SumAlong(const Reduction &plan, const Tile &tile, Terms terms, Columns<double, kSums> &sums) {
  for (auto &sum : sums) std::fill_n(sum, tile.columns, 0);
  plan.ForEachPiece(tile, [&](int64_t offset, int64_t count, int64_t column) {
    Pair lanes_of[kSums] = {};
    ForEachTwoVectors(offset, offset + count, [&](int64_t at, auto lanes) {
      const auto values = terms(at, lanes, at + kLead);
      for (size_t sum = 0; sum < kSums; ++sum) Accumulate(lanes_of[sum], values[sum]);
    });
    for (size_t sum = 0; sum < kSums; ++sum) {
      sums[sum][column] += SumOfLanes(lanes_of[sum].first + lanes_of[sum].second);
    }
  });
}

template <size_t kSums, class Terms>
inline void SumAcross(const Reduction &plan, const Tile &tile, Terms terms, Columns<double, kSums> &sums) {
  constexpr int64_t kRowsAtOnce = 4, kRowsInFloat32 = 64;
  const int64_t columns = tile.columns, padded = DivideRoundingUp(columns, kLanes) * kLanes;
  const int64_t lead = plan.runs.Offset(std::max(kRowsAtOnce, kLead / columns));
  const bool adjacent = plan.runs.Offset(1) == columns;
  alignas(kLineBytes) Columns<float, kSums> block;
  for (auto &sum : sums) std::fill_n(sum, columns, 0);
  for (int64_t row = tile.first_piece; row < tile.last_piece;) {
    for (auto &sum : block) std::fill_n(sum, padded, 0);
    for (const int64_t end = std::min(row + kRowsInFloat32, tile.last_piece); row < end;) {
      int64_t offsets[kRowsAtOnce], rows = 0;
      while (rows < kRowsAtOnce && row < end) offsets[rows++] = tile.offset + plan.runs.Offset(row++);
      ForEachVector(0, columns, [&](int64_t at, auto lanes) {
        Floats totals[kSums];
        for (size_t sum = 0; sum < kSums; ++sum) totals[sum] = Load(block[sum] + at, AllLanes{});
        for (int64_t index = 0; index < rows; ++index) {
          // Rows that follow each other are fetched in address order, which the hardware continues.
          const int64_t ahead = adjacent ? offsets[0] + at * rows + index * kLanes : offsets[index] + at;
          const auto values = terms(offsets[index] + at, lanes, ahead + lead);
          for (size_t sum = 0; sum < kSums; ++sum) totals[sum] += values[sum];
        }
        for (size_t sum = 0; sum < kSums; ++sum) Store(block[sum] + at, totals[sum], AllLanes{});
      });
    }
    for (size_t sum = 0; sum < kSums; ++sum) {
      for (int64_t column = 0; column < columns; ++column) sums[sum][column] += block[sum][column];
    }
  }
}

// Calls finish(tile, sums) for each part of each tile, with the sums of the whole tile. Where a tile has one part,
// that follows at once, while its elements are in the cache.
template <size_t kSums, class Terms, class Finish>
void Reduce(const Reduction &plan, int64_t element_bytes, const Terms &terms, const Finish &finish) {
  const int64_t columns = plan.along ? 1 : plan.width;
  std::vector<double> partial(plan.parts > 1 ? plan.tiles * plan.parts * kSums * columns : 0);
  const auto partial_of = [&](int64_t index, size_t sum) { return &partial[(index * kSums + sum) * columns]; };
  plan.ForEachPart(element_bytes, [&](const Tile &tile, int64_t index) __attribute__((flatten)) {
    Columns<double, kSums> sums;
    if (plan.along) {
      SumAlong(plan, tile, terms, sums);
    } else {
      SumAcross(plan, tile, terms, sums);
    }
    if (plan.parts == 1) return finish(tile, sums);
    for (size_t sum = 0; sum < kSums; ++sum) std::copy_n(sums[sum], tile.columns, partial_of(index, sum));
  });
  if (plan.parts == 1) return;
  for (int64_t index = 0; index < plan.tiles * plan.parts; ++index) {
    if (index % plan.parts == 0) continue;
    double *total = partial_of(index - index % plan.parts, 0);
    std::transform(total, total + kSums * columns, partial_of(index, 0), total, std::plus<>());
  }
  plan.ForEachPart(element_bytes, [&](const Tile &tile, int64_t index) {
    Columns<double, kSums> sums;
    for (size_t sum = 0; sum < kSums; ++sum) {
      std::copy_n(partial_of(index - index % plan.parts, sum), tile.columns, sums[sum]);
    }
    finish(tile, sums);
  });
}

// Writes formula(offset, lanes, coefficient) over the tile, where coefficient(i) is that of each element's column.
template <size_t kCount, class T, class Formula>
[[gnu::flatten]] inline void Spread(const Reduction &plan, const Tile &tile, const Columns<float, kCount> &coefficients,
                                    T *out, bool stream, Formula formula) {
  const bool along = plan.along, contiguous = along || plan.cuts == 1;
  plan.ForEachPiece(tile, [&](int64_t offset, int64_t count, int64_t column) {
    if (contiguous) {
      PrefetchPagesAhead(out + offset, count);
      __builtin_prefetch(out + offset + 3 * count);  // A line that two pieces share.
    } else {
      PrefetchOutline(out + offset + plan.runs.Offset(2), count);
    }
    if (along) {
      std::array<float, kCount> scalars;
      for (size_t index = 0; index < kCount; ++index) scalars[index] = coefficients[index][column];
      ForEachOutputVector(out + offset, count, stream, [&](int64_t at, auto lanes, bool streamed) {
        const auto coefficient = [&](size_t index) { return scalars[index]; };
        Store(out + offset + at, formula(offset + at, lanes, coefficient), lanes, streamed);
      });
    } else {
      // One vector at a time, because a pair of bf16 vectors is not in the order of the coefficients.
      const auto write = [&](int64_t begin, int64_t end, bool streamed) {
        ForEachVector(begin, end, [&](int64_t at, auto lanes) {
          const auto coefficient = [&](size_t index) { return Load(coefficients[index] + at, lanes); };
          Store(out + offset + at, formula(offset + at, lanes, coefficient), lanes, streamed);
        });
      };
      const Interior interior(out + offset, count, stream);
      write(0, interior.begin, false);
      write(interior.begin, interior.end, stream);
      write(interior.end, count, false);
    }
  });
}

}  // namespace
}  // namespace ms_ops
