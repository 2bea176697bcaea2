#include "cpu/runtime/registry.h"

#include <stdexcept>
#include <string>

// The linker defines these at the two ends of the section.
extern "C" const ms_ops::KernelEntry __start_ms_ops_kernels[], __stop_ms_ops_kernels[];

namespace ms_ops {

Kernel FindKernel(std::string_view name) {
  const Config &config = GetConfig();
  if (!config.error.empty()) throw std::invalid_argument(config.error);
  for (const KernelEntry *entry = __start_ms_ops_kernels; entry != __stop_ms_ops_kernels; ++entry) {
    if (entry->isa == config.isa && entry->name == name) return entry->kernel;
  }
  throw std::invalid_argument("there is no CPU kernel named '" + std::string(name) + "'");
}

}  // namespace ms_ops
