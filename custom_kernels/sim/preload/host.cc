// Preloaded, so that MindSpore runs graphs as it does on a card's host, at a cost that a small machine can bear.
//
// MindSpore picks its executor by the number of dispatch threads, which it derives from the cores. With one, it runs a
// graph as one actor per kernel, and cannot run a branch. From four on it infers, plans and launches on three threads.
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>

namespace {

constexpr size_t kDispatchThreads = 5;  // What any host of 28 cores or more gets.
constexpr size_t kKernelThreads = 1;    // Such a host gets 25, which only run CPU kernels.

bool AskMindSpore(const char* symbol, const std::string& key) {
  static void* const library = dlopen("libmindspore_runtime_utils.so", RTLD_LAZY | RTLD_NOLOAD);
  const auto function = reinterpret_cast<bool (*)(const std::string&)>(library ? dlsym(library, symbol) : nullptr);
  if (!function) {
    std::fprintf(stderr, "ms_ops.sim: this MindSpore has no %s\n", symbol);
    std::abort();
  }
  return function(key);
}

}  // namespace

// MindSpore starts no more threads in a pool than this.
unsigned std::thread::hardware_concurrency() noexcept { return kDispatchThreads + kKernelThreads; }

namespace mindspore {

// Idle threads of the pool would spin for as long as a graph runs.
struct ThreadPool {
  void SetSpinCountMaxValue();
};
void ThreadPool::SetSpinCountMaxValue() {}

namespace runtime {

void ComputeThreadNums(size_t* dispatch_threads, size_t* all_threads) {
  *dispatch_threads = kDispatchThreads;
  *all_threads = kDispatchThreads + kKernelThreads;
}

// The "new pipeline" joins the three threads by queues that spin without yielding, so on few cores each hand-over costs
// a time slice. The old one does the same work and sleeps. MS_DEV_RUNTIME_CONF=new_pipeline:True brings the new back.
bool IsDisableRuntimeConfig(const std::string& key) {
  if (key == "new_pipeline") return !AskMindSpore("_ZN9mindspore7runtime21IsEnableRuntimeConfigERKSs", key);
  return AskMindSpore("_ZN9mindspore7runtime22IsDisableRuntimeConfigERKSs", key);
}

}  // namespace runtime
}  // namespace mindspore
