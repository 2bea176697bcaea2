// Device memory: host memory that starts out poisoned and whose allocations are known.
#pragma once
#include <cstddef>

namespace sim {

// NaN in every floating dtype, and -1 as an index.
constexpr int kPoisonByte = 0xff;

// Fatal unless the bytes lie inside one live device allocation.
void CheckOnDevice(const void* address, size_t bytes);

}  // namespace sim
