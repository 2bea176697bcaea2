// Preloaded, so that MindSpore runs graphs as it does on a card's host, at a cost that a small machine can bear.
//
// MindSpore picks its executor by the number of dispatch threads, which it derives from the cores. With one, it runs a
// graph as one actor per kernel, and cannot run a branch. From four on it infers, plans and launches on three threads.
#include <string>
#include <thread>

#include "original.h"

namespace {

constexpr size_t kDispatchThreads = 5;  // What any host of 28 cores or more gets.
constexpr size_t kKernelThreads = 1;    // Such a host gets 25, which only run CPU kernels.

using Question = bool(const std::string&);
constexpr char kRuntimeLibrary[] = "libmindspore_runtime_utils.so";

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
  static auto* const enabled = Original<Question>(kRuntimeLibrary, "_ZN9mindspore7runtime21IsEnableRuntimeConfigERKSs");
  static auto* const disabled =
    Original<Question>(kRuntimeLibrary, "_ZN9mindspore7runtime22IsDisableRuntimeConfigERKSs");
  return key == "new_pipeline" ? !enabled(key) : disabled(key);
}

}  // namespace runtime
}  // namespace mindspore
