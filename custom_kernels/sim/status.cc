#include "status.h"

#include <cstdio>
#include <cstdlib>

namespace sim {
namespace {
thread_local const char* running = nullptr;
thread_local bool forgiving = false;
struct Forgiven {};
}  // namespace

Running::Running(const char* function) { running = function; }
Running::~Running() { running = nullptr; }

void Forgive(const std::function<void()>& work) {
  forgiving = true;
  try {
    work();
  } catch (const Forgiven&) {
  }
  forgiving = false;
}

void Fatal(const std::string& reason) {
  if (forgiving) throw Forgiven{};
  const std::string line = "ms_ops.sim: fatal: " + (running ? std::string(running) + ": " : "") + reason + "\n";
  // The launcher prints this file, so the reason is seen even when a test runner has captured stderr.
  const char* path = std::getenv("ASCEND_SIM_FATAL_FILE");
  FILE* file = path ? std::fopen(path, "a") : nullptr;
  std::fputs(line.c_str(), file ? file : stderr);
  if (file) std::fclose(file);
  std::abort();
}

const char* Setting(const char* name) {
  const char* value = std::getenv(name);
  if (!value) Fatal(std::string(name) + " is not set: start with python -m ms_ops.sim");
  return value;
}

std::string& RecentError() {
  static thread_local std::string text;
  return text;
}

void Require(bool holds, int status, const char* reason) {
  if (!holds) throw Refusal{status, reason};
}

void Promised(bool holds, const char* what) {
  if (!holds) Fatal(std::string("CANN promises nothing for ") + what);
}

}  // namespace sim

extern "C" {
const char* aclGetRecentErrMsg() { return sim::RecentError().c_str(); }
void AscendSimFatal(const char* reason) { sim::Fatal(reason); }
}
