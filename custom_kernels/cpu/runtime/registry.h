// Finding a kernel by name, among our own or in a user's library.
#pragma once
#include <ms_ops/abi.h>

#include <string>

#include "cpu/runtime/interface.h"

namespace ms_ops {

struct Kernel {
  // The widest build that MS_OPS_ISA allows. Throws std::invalid_argument if there is none, or the environment is bad.
  const MsOpsKernel &ChooseBuild() const;

  std::string name, interface_text;
  Interface interface;
  const MsOpsKernel *builds[MS_OPS_AVX512 + 1] = {};  // By instruction set; only those that this CPU can run.
};

// A null library means our own. Throws std::invalid_argument unless the kernel is there and can run on this CPU.
const Kernel &FindKernel(const char *library, std::string_view name);

}  // namespace ms_ops

// For ctypes: the interface, or "!" and what is wrong. The text lasts until the thread's next call.
extern "C" [[gnu::visibility("default")]] const char *MsOpsKernelInterface(const char *library, const char *name);
