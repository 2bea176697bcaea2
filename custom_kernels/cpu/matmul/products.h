// Any number of matrix products of different sizes, shared among the pool's threads.
//
// Each output is cut into patches, by its shape alone, and one thread computes a whole patch. For each run of
// kBlockDepth terms it packs the right factor into panels, which stay in the second-level cache, and passes each strip
// of the left factor over them. The sums are kept in fp32, and rounded once, as they are written out.
#pragma once
#include <memory>
#include <vector>

#include "cpu/matmul/packing.h"

namespace ms_ops::matmul {
namespace {

constexpr int64_t kPanelFloats = 256 * kBlockDepth;  // The panels of one block, without their padding.
constexpr int64_t kMostColumns = 512, kMostRows = 88 * kTileRows;  // Of a patch.
constexpr int64_t kPackedRows = 8 * kTileRows;                    // Of the left factor, at a time.

// out = left * right, with `depth` terms in each sum. With none, it is zero, and the factors are not looked at.
// All three are row-major. The rows of `out` are dense, and those of a factor are its step apart.
struct Product {
  const void *left, *right;
  void *out;
  int64_t rows, columns, depth, left_step, right_step;
};

// Which factor is stored as its transpose.
enum class Transposed { kNeither, kLeft, kRight };

// All that depends on the dtype and on the factors' order, so that the loops around it are compiled once.
struct Format {
  int64_t element_bytes;
  Transposed transposed;
  void (*pack_left)(const Block &, float *);
  void (*pack_right)(const Block &, float *);
  void (*write_row)(void *, const float *, int64_t, bool);
};

template <class T>
void WriteRow(void *row, const float *sums, int64_t count, bool stream) {
  T *out = static_cast<T *>(row);
  const auto write = [=](int64_t begin, int64_t end, bool streams) {
    ForEachVector(begin, end, [=](int64_t at, auto lanes) { Store(out + at, Load(sums + at, lanes), lanes, streams); });
  };
  const Interior interior(out, count, stream);
  write(0, interior.begin, false);
  write(interior.begin, interior.end, stream);
  write(interior.end, count, false);
}

template <class T>
Format FormatOf(Transposed transposed) {
  return {sizeof(T), transposed, transposed == Transposed::kLeft ? PackTransposedStrips<T> : PackStrips<T>,
          transposed == Transposed::kRight ? PackTransposedPanels<T> : PackPanels<T>, WriteRow<T>};
}

struct Patch {
  const Product *product;
  int64_t first_row, rows, first_column, columns;
  int64_t work_before;  // That of all earlier patches.
};

// Under 1 MiB for each thread that has ever multiplied. A fresh one for each call would cost its page faults.
struct Scratch {
  static constexpr int64_t kSumsPadding = kLineBytes / sizeof(float);
  alignas(kLineBytes) float strips[kPackedRows / kTileRows * Strip<true>::kSize];
  alignas(kLineBytes) float panels[kPanelFloats + kMostColumns / kTileColumns * PanelSize(0)];
  alignas(kLineBytes) float sums[kMostRows * (kPanelFloats / kBlockDepth + kSumsPadding)];

  static Scratch &OfThisThread() {
    thread_local const std::unique_ptr<Scratch> scratch(new Scratch);
    return *scratch;
  }
};

class PatchMultiplier {
 public:
  // `next` is the patch that this thread will probably take afterwards, or null.
  PatchMultiplier(const Format &format, const Patch &patch, const Patch *next, bool stream)
      : format_(format),
        patch_(patch),
        next_(next && next->product->depth ? next : nullptr),
        depth_(patch.product->depth),
        panels_(DivideRoundingUp(patch.columns, kTileColumns)),
        sums_step_(panels_ * kTileColumns + Scratch::kSumsPadding),
        stream_(stream) {}

  void Run() {
    if (depth_ == 0) return WriteZeros();
    for (int64_t term = 0; term < depth_; term += kBlockDepth) {
      format_.pack_right(RightBlock(patch_, term), scratch_.panels);
      right_ahead_ = {};
      for (int64_t row = 0; row < patch_.rows; row += kTileRows) {
        if (row % kPackedRows == 0) PackLeft(row, term);
        LookAheadOnTheRight(row, term);
        MultiplyStrip(row, term);
      }
    }
    WriteRowsUntil(patch_.rows);
  }

 private:
  Block BlockOf(const void *data, int64_t step, int64_t row, int64_t rows, int64_t column, int64_t columns,
                bool transposed) const {
    if (transposed) std::swap(row, column), std::swap(rows, columns);
    return {static_cast<const char *>(data) + (row * step + column) * format_.element_bytes, rows, columns, step};
  }
  Block LeftBlock(const Patch &patch, int64_t row, int64_t term) const {
    const Product &product = *patch.product;
    return BlockOf(product.left, product.left_step, patch.first_row + row, std::min(kPackedRows, patch.rows - row),
                   term, std::min(kBlockDepth, product.depth - term), format_.transposed == Transposed::kLeft);
  }
  Block RightBlock(const Patch &patch, int64_t term) const {
    const Product &product = *patch.product;
    return BlockOf(product.right, product.right_step, term, std::min(kBlockDepth, product.depth - term),
                   patch.first_column, patch.columns, format_.transposed == Transposed::kRight);
  }
  bool IsLast(int64_t term) const { return term + kBlockDepth >= depth_; }

  void PackLeft(int64_t row, int64_t term) {
    format_.pack_left(LeftBlock(patch_, row, term), scratch_.strips);
    const Block following = row + kPackedRows < patch_.rows ? LeftBlock(patch_, row + kPackedRows, term)
                            : !IsLast(term)                 ? LeftBlock(patch_, 0, term + kBlockDepth)
                            : next_                         ? LeftBlock(*next_, 0, 0)
                                                            : Block{};
    const int64_t strips = DivideRoundingUp(std::min(kPackedRows, patch_.rows - row), kTileRows);
    left_ahead_ = {following, format_.element_bytes, strips * panels_};
  }

  // Only during the last strips, or what is fetched would push the panels out of the cache for nothing.
  void LookAheadOnTheRight(int64_t row, int64_t term) {
    constexpr int64_t kLastStrips = 12;
    const int64_t strips = DivideRoundingUp(patch_.rows - row, kTileRows);
    if (strips != kLastStrips && (row > 0 || strips > kLastStrips)) return;
    const Block following = !IsLast(term) ? RightBlock(patch_, term + kBlockDepth)
                            : next_       ? RightBlock(*next_, 0)
                                          : Block{};
    const int64_t calls = strips * panels_ * (std::min(kBlockDepth, depth_ - term) / kStepsPerFetch);
    right_ahead_ = {following, format_.element_bytes, calls};
  }

  void MultiplyStrip(int64_t row, int64_t term) {
    const int64_t rows = std::min(kTileRows, patch_.rows - row), depth = std::min(kBlockDepth, depth_ - term);
    const TileFunction multiply = format_.transposed == Transposed::kLeft ? TileOf<true>(rows) : TileOf<false>(rows);
    const float *strip = scratch_.strips + row % kPackedRows / kTileRows * Strip<true>::kSize;
    Tile tile{strip, scratch_.panels, depth, SumsOf(row), sums_step_, term > 0};
    for (int64_t at = 0; IsLast(term) && at < rows; ++at) PrefetchOutput(row + at);
    // The strip before is written out between this one's tiles, so that its stores drain while the sums go on.
    const int64_t tiles_per_row = std::max<int64_t>(panels_ / kTileRows, 1);
    for (int64_t panel = 0, until_write = 1; panel < panels_; ++panel) {
      left_ahead_.Fetch();
      for (int64_t at = 0; depth_ > kBlockDepth && at < rows; ++at) Prefetch(tile.sums + at * sums_step_, kTileColumns);
      multiply(tile, right_ahead_);
      tile.panel += PanelSize(depth);
      tile.sums += kTileColumns;
      if (!IsLast(term) || --until_write > 0) continue;
      WriteRowsUntil(std::min(written_ + 1, row));
      until_write = tiles_per_row;
    }
    if (IsLast(term)) WriteRowsUntil(row);
  }

  // Sums of a single run need room only for the strip that is being made, and the one that is being written.
  float *SumsOf(int64_t row) const {
    return scratch_.sums + (depth_ > kBlockDepth ? row : row % (2 * kTileRows)) * sums_step_;
  }
  char *OutputOf(int64_t row) const {
    const int64_t at = (patch_.first_row + row) * patch_.product->columns + patch_.first_column;
    return static_cast<char *>(patch_.product->out) + at * format_.element_bytes;
  }
  [[gnu::always_inline]] void PrefetchOutput(int64_t row) const {
    PrefetchOutline(OutputOf(row), patch_.columns * format_.element_bytes);
  }
  void WriteRowsUntil(int64_t end) {
    for (; written_ < end; ++written_) format_.write_row(OutputOf(written_), SumsOf(written_), patch_.columns, stream_);
  }
  void WriteZeros() {
    std::fill_n(scratch_.sums, patch_.columns, 0.0f);
    for (int64_t row = 0; row < patch_.rows; ++row) {
      format_.write_row(OutputOf(row), scratch_.sums, patch_.columns, stream_);
    }
  }

  const Format &format_;
  const Patch &patch_;
  const Patch *const next_;
  const int64_t depth_, panels_, sums_step_;
  const bool stream_;
  Scratch &scratch_ = Scratch::OfThisThread();
  Lookahead left_ahead_, right_ahead_;
  int64_t written_ = 0;  // Rows.
};

// The length of the fewest equal parts, in multiples of `unit`, that are at most `most` long.
inline int64_t PartLength(int64_t length, int64_t most, int64_t unit) {
  const int64_t units = DivideRoundingUp(length, unit);
  return DivideRoundingUp(units, DivideRoundingUp(units, most / unit)) * unit;
}

// In the bytes that could be moved meanwhile, as the pool counts. Packing and writing cost about 8 rows and 8 terms.
inline int64_t WorkOf(int64_t rows, int64_t columns, int64_t depth) { return (rows + 8) * columns * (depth + 8) / 4; }

inline void Multiply(const Format &format, const std::vector<Product> &products) {
  std::vector<Patch> patches;
  int64_t work = 0, out_bytes = 0;
  for (const Product &product : products) {
    if (product.rows == 0 || product.columns == 0) continue;
    const int64_t fitting = kPanelFloats / std::clamp<int64_t>(product.depth, 1, kBlockDepth);
    const int64_t width = PartLength(product.columns, std::min(fitting, kMostColumns), kTileColumns);
    const int64_t height = PartLength(product.rows, kMostRows, kTileRows);
    for (int64_t row = 0; row < product.rows; row += height) {
      for (int64_t column = 0; column < product.columns; column += width) {
        const int64_t rows = std::min(height, product.rows - row), columns = std::min(width, product.columns - column);
        patches.push_back({&product, row, rows, column, columns, work});
        work += WorkOf(rows, columns, product.depth);
      }
    }
    out_bytes += product.rows * product.columns * format.element_bytes;
  }
  // The pool cuts up the work and not the patches, which differ a hundredfold if the groups are skewed.
  ParallelFor(work, 1, [&](int64_t begin, int64_t end) {
    const Patch *patch = patches.data(), *const last = &patches.back();
    patch = std::partition_point(patch, last + 1, [=](const Patch &each) { return each.work_before < begin; });
    for (; patch <= last && patch->work_before < end; ++patch) {
      const bool stream = ShouldStream(2 * out_bytes, patch->columns * format.element_bytes);
      PatchMultiplier(format, *patch, patch < last ? patch + 1 : nullptr, stream).Run();
    }
  });
}

}  // namespace
}  // namespace ms_ops::matmul
