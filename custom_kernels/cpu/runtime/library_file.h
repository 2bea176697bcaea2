// Loading a library of kernels from its file.
#pragma once
#include <ms_ops/abi.h>

#include <string>

namespace ms_ops {

// The library stays loaded for ever. Throws std::invalid_argument if it cannot be used here.
MsOpsKernelTable LoadKernelTable(const std::string &path);

}  // namespace ms_ops
