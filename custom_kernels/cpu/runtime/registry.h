// How a kernel makes itself known to FindKernel.
#pragma once
#include "cpu/kernel.h"
#include "cpu/runtime/config.h"

namespace ms_ops {

struct KernelEntry {
  const char *name;
  Isa isa;
  Kernel kernel;
};

}  // namespace ms_ops

// The linker gathers the entries into one array. They are constants, so loading the library runs no code that was
// compiled for an instruction set the CPU may lack. The stated alignment stops the compiler from padding the array.
#define MS_OPS_KERNEL(name, function)                                               \
  [[gnu::used, gnu::section("ms_ops_kernels"), gnu::aligned(alignof(KernelEntry))]] \
  constexpr KernelEntry kEntryOf##function {                                        \
    name, simd::kIsa, function                                                      \
  }
