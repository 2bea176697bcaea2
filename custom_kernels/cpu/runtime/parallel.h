// The process's thread pool, which kernels reach through ParallelFor in <ms_ops/parallel.h>.
#pragma once
#include <ms_ops/abi.h>

namespace ms_ops {

// The ABI's MsOpsParallelFor.
int RunRanges(int64_t count, int64_t bytes_per_item, MsOpsRangeFunction function, void *context) noexcept;

}  // namespace ms_ops
