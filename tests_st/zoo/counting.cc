// Stands in front of the CPU library and notes each kernel that MindSpore launches, in a graph or not.
// MindSpore finds the library's other functions through this one, which links to it.
#include <dlfcn.h>

#include <mutex>

#include "common/mindspore_abi.h"

namespace {
std::mutex mutex;
std::string launched, taken;
}  // namespace

MS_OPS_EXPORT int MsOpsOne(int count, void **data, int *ranks, int64_t **shapes, const char **dtypes, void *stream,
                           ms_ops::Attributes *attributes) {
  static const auto real = reinterpret_cast<decltype(&MsOpsOne)>(dlsym(dlopen(REAL_LIBRARY, RTLD_NOW), "MsOpsOne"));
  {
    std::lock_guard lock(mutex);
    launched += attributes->String("kernel") + " ";
  }
  return real(count, data, ranks, shapes, dtypes, stream, attributes);
}

MS_OPS_EXPORT decltype(MsOpsOne) MsOpsMany __attribute__((alias("MsOpsOne")));

MS_OPS_EXPORT const char *TakeLaunches() {
  std::lock_guard lock(mutex);
  taken = launched;
  launched.clear();
  return taken.c_str();
}
