#include "cpu/runtime/config.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <optional>
#include <stdexcept>
#include <string_view>

#include "cpu/runtime/cpu_features.h"

namespace ms_ops {
namespace {

constexpr const char *kIsaNames[] = {"portable", "avx2", "avx512"};
constexpr int kMaxThreads = 1024;
constexpr int kUsualWorkersPerHost = 8;

std::string Environment(const char *name) {
  const char *value = std::getenv(name);
  return value ? value : "";
}

std::optional<int> ParsePositive(std::string_view text) {
  int value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || value < 1) return std::nullopt;
  return value;
}

Isa WidestIsa() {
  if (!CpuHas("avx2") || !CpuHas("fma") || !CpuHas("f16c")) return Isa::kPortable;
  const bool avx512 = CpuHas("avx512f") && CpuHas("avx512bw") && CpuHas("avx512dq") && CpuHas("avx512vl");
  return avx512 ? Isa::kAvx512 : Isa::kAvx2;
}

Isa ChooseIsa() {
  const std::string wanted = Environment("MS_OPS_ISA");
  const Isa widest = WidestIsa();
  if (wanted.empty()) return widest;
  std::string supported;
  for (int isa = static_cast<int>(widest); isa >= 0; --isa) {
    if (wanted == kIsaNames[isa]) return static_cast<Isa>(isa);
    supported += std::string(kIsaNames[isa]) + (isa ? ", " : "");
  }
  throw std::invalid_argument("MS_OPS_ISA is '" + wanted + "', but this CPU supports only: " + supported);
}

// The container's CPU limit, rounded up. Version 2 of cgroups keeps both numbers in one file, and "max" for no limit.
int CpuQuota() {
  int64_t quota = 0, period = 0;
  if (!(std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period)) {
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_quota_us") >> quota;
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return kMaxThreads;
  return static_cast<int>(std::min<int64_t>((quota + period - 1) / period, kMaxThreads));
}

int AllowedCpus() {
  cpu_set_t allowed;
  if (sched_getaffinity(getpid(), sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
  return static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN));  // More CPUs than a cpu_set_t holds.
}

// msrun exports the size of the whole job only. With a scheduler on the loopback address all of it is on this host.
int LocalWorkers() {
  const int workers = ParsePositive(Environment("MS_WORKER_NUM")).value_or(1);
  const std::string scheduler = Environment("MS_SCHED_HOST");
  const bool one_host = scheduler.rfind("127.", 0) == 0 || scheduler == "localhost";
  return one_host ? workers : std::min(workers, kUsualWorkersPerHost);
}

int ChooseThreads() {
  const std::string wanted = Environment("MS_OPS_NUM_THREADS");
  if (wanted.empty()) {
    const int workers = LocalWorkers();
    const bool has_own_cpus = !Environment("MSRUN_CPU_LIST").empty();  // Set by msrun --bind_core.
    return std::max(1, std::min(AllowedCpus() / (has_own_cpus ? 1 : workers), CpuQuota() / workers));
  }
  const std::optional<int> threads = ParsePositive(wanted);
  if (threads && *threads <= kMaxThreads) return *threads;
  throw std::invalid_argument("MS_OPS_NUM_THREADS is '" + wanted + "', but must be an integer from 1 to " +
                              std::to_string(kMaxThreads));
}

Config ReadConfig() {
  try {
    return {ChooseIsa(), ChooseThreads(), ""};
  } catch (const std::invalid_argument &refusal) {
    return {Isa::kPortable, 1, refusal.what()};
  }
}

}  // namespace

const Config &GetConfig() {
  static const Config &config = *new Config(ReadConfig());  // Never destroyed: kernels may still run during exit.
  return config;
}

}  // namespace ms_ops

const char *MsOpsInstructionSet() { return ms_ops::kIsaNames[static_cast<int>(ms_ops::GetConfig().isa)]; }

int MsOpsThreadCount() { return ms_ops::GetConfig().threads; }

const char *MsOpsConfigError() {
  const std::string &error = ms_ops::GetConfig().error;
  return error.empty() ? nullptr : error.c_str();
}
