#include "missing.h"

#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <mutex>
#include <set>

#include "status.h"

namespace sim {
namespace {

// All ranks share it, as garbage travels in collectives. It exists once something is missing.
const char* ListPath() {
  static const char* path = std::getenv("ASCEND_SIM_MISSING_FILE");
  return path;
}

void List(const std::string& function) {
  static std::mutex mutex;
  static auto& listed = *new std::set<std::string>;
  const std::lock_guard lock(mutex);
  if (!listed.insert(function).second) return;
  if (!(std::ofstream(ListPath(), std::ios::app) << function + "\n" << std::flush)) Fatal("cannot list " + function);
}

}  // namespace

bool SkipsMissing() { return ListPath() != nullptr; }

void MissOperator(const std::string& function) {
  if (SkipsMissing()) return List(function);
  const Running nothing(nullptr);
  const bool older = function.rfind("aclop", 0) == 0;
  Fatal(function + " is not simulated. " +
        (older ? "It is an operator of CANN's older interface: use its counterpart in mindspore.mint"
               : "Write a stand-in for it and pass that file with --stand-ins") +
        ". --missing lists all that this program lacks");
}

void Compute(const std::function<void()>& work) {
  static const bool skips_work = std::getenv("ASCEND_SIM_SKIP_WORK");  // For benchmarks/eager_memory.py.
  if (skips_work) return;
  if (!SkipsMissing() || access(ListPath(), F_OK) != 0) return work();
  Forgive(work);
}

// The body of a stub that is no operator. Its caller would use results that nobody wrote, so no run goes on past it.
extern "C" void AscendSimMissing(const char* function) {
  if (SkipsMissing()) List(function);
  Fatal(std::string(function) + " is not simulated. It is part of CANN's runtime, which a stand-in cannot replace: " +
        "turn off the feature of MindSpore that calls it");
}

}  // namespace sim
