// Fetching the next block of a matrix a few lines at a time, so that memory works while the present one is multiplied.
#pragma once
#include <ms_ops/parallel.h>

#include "cpu/simd/memory.h"

namespace ms_ops::matmul {
namespace {

using namespace simd;

// A part of a row-major matrix, as it lies in memory. All but `data` count elements.
struct Block {
  const void *data;
  int64_t rows, columns, row_step;
};

class Lookahead {
 public:
  Lookahead() = default;
  // The whole block has been asked for after `calls` calls of Fetch.
  Lookahead(const Block &block, int64_t element_bytes, int64_t calls)
      : row_(reinterpret_cast<uintptr_t>(block.data)),
        next_(row_ & -kLineBytes),
        row_bytes_(block.columns * element_bytes),
        step_bytes_(block.row_step * element_bytes),
        rows_(block.rows),
        pace_(DivideRoundingUp(rows_ * (row_bytes_ / kLineBytes + 1), std::max<int64_t>(calls, 1))) {}

  [[gnu::always_inline]] void Fetch() {
    for (int64_t count = pace_; count > 0; --count) {
      __builtin_prefetch(reinterpret_cast<const void *>(next_), 0, 2);
      next_ += kLineBytes;
      if (next_ < row_ + row_bytes_) continue;
      row_ += step_bytes_;
      next_ = row_ & -kLineBytes;
      if (--rows_ == 0) count = pace_ = 0;
    }
  }

 private:
  uintptr_t row_ = 0, next_ = 0;
  int64_t row_bytes_ = 0, step_bytes_ = 0, rows_ = 0, pace_ = 0;
};

}  // namespace
}  // namespace ms_ops::matmul
