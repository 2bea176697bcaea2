// The instruction set and thread count of this process, decided once from the machine and the environment.
#pragma once
#include <ms_ops/abi.h>

#include <string>

namespace ms_ops {

// Each one needs all that the ones before it need.
enum class Isa { kPortable = MS_OPS_PORTABLE, kAvx2 = MS_OPS_AVX2, kAvx512 = MS_OPS_AVX512 };

struct Config {
  Isa isa = Isa::kPortable;
  int threads = 1;
  std::string error;  // Why the environment was refused; empty if it was not.
};

const Config &GetConfig();

}  // namespace ms_ops

// For ctypes.
extern "C" {
[[gnu::visibility("default")]] const char *MsOpsInstructionSet();
[[gnu::visibility("default")]] int MsOpsThreadCount();
[[gnu::visibility("default")]] const char *MsOpsConfigError();  // Null when the environment is fine.
}
