// Splitting a loop among the threads of ms_ops' pool.
#pragma once
#include <atomic>
#include <exception>
#include <stdexcept>

#include "abi.h"

namespace ms_ops {
namespace detail {

// Set before a kernel runs. Hidden, so that every library has its own.
[[gnu::visibility("hidden")]] inline std::atomic<MsOpsParallelFor> parallel_for{nullptr};

}  // namespace detail

// Calls body(begin, end) on ranges that partition [0, count), and rethrows the first exception. The ranges depend on
// the thread count, so results must not depend on them. `bytes_per_item`, the memory an item reads and writes, tells
// whether other threads are worth waking. The body runs with IEEE defaults: denormals kept, rounding to nearest.
template <class Body>
static void ParallelFor(int64_t count, int64_t bytes_per_item, const Body &body) {
  struct Loop {
    const Body &body;
    std::atomic<bool> failed{false};
    std::exception_ptr error{};
  } loop{body};
  const MsOpsRangeFunction run_range = [](void *context, int64_t begin, int64_t end) noexcept {
    Loop &shared = *static_cast<Loop *>(context);
    try {
      shared.body(begin, end);
      return 0;
    } catch (...) {
      if (!shared.failed.exchange(true)) shared.error = std::current_exception();
      return 1;
    }
  };
  const MsOpsParallelFor run = detail::parallel_for.load(std::memory_order_relaxed);
  if (!run) throw std::logic_error("ParallelFor works only inside a kernel");
  if (run(count, bytes_per_item, run_range, &loop) == 0) return;
  if (loop.error) std::rethrow_exception(loop.error);
  throw std::runtime_error("the pool could not start its threads");
}

constexpr int64_t DivideRoundingUp(int64_t dividend, int64_t divisor) { return (dividend + divisor - 1) / divisor; }

}  // namespace ms_ops
