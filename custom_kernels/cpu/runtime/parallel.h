// Splitting a loop among the threads of the process's pool.
#pragma once
#include <cstdint>

namespace ms_ops {

using RangeFunction = void (*)(const void *context, int64_t begin, int64_t end);
void RunRanges(int64_t count, int64_t bytes_per_item, RangeFunction function, const void *context);

// Calls body(begin, end) on ranges that partition [0, count), and rethrows the first exception. The ranges depend on
// the thread count, so results must not depend on them. `bytes_per_item`, the memory an item reads and writes, tells
// whether other threads are worth waking. The body runs with IEEE defaults: denormals kept, rounding to nearest.
template <class Body>
void ParallelFor(int64_t count, int64_t bytes_per_item, const Body &body) {
  const RangeFunction call = [](const void *context, int64_t begin, int64_t end) {
    (*static_cast<const Body *>(context))(begin, end);
  };
  RunRanges(count, bytes_per_item, call, &body);
}

constexpr int64_t DivideRoundingUp(int64_t dividend, int64_t divisor) { return (dividend + divisor - 1) / divisor; }

}  // namespace ms_ops
