// The instruction set and thread count of this process, decided once from the machine and the environment.
#pragma once
#include <string>

namespace ms_ops {

// Each one needs all that the ones before it need.
enum class Isa { kPortable, kAvx2, kAvx512 };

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
