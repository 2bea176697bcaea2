// Preloaded, so that a rank that waits for another leaves the cores to it.
//
// A simulated operator or collective runs inside its launch, and MindSpore waits for its launch queues by spinning.
#include <algorithm>
#include <chrono>
#include <mutex>
#include <string>
#include <thread>
#include <unordered_map>

#include "original.h"

namespace {

constexpr std::chrono::microseconds kYieldFor(200), kLongestNap(5000);

template <class T>
T* Find(const char* symbol) {
  return Original<T>("libmindspore_runtime_pipeline.so", symbol);
}

// A thread waits only for the queues of a higher level, which come later in the pipeline than its own.
int LevelOfThisThread() {
  using Levels = std::unordered_map<std::thread::id, int>;
  static auto* const mutex = Find<std::mutex>("_ZN9mindspore7runtime11AsyncRQueue12level_mutex_E");
  static auto* const levels = Find<Levels>("_ZN9mindspore7runtime11AsyncRQueue24thread_id_to_wait_level_E");
  thread_local int level = 0;
  if (level) return level;
  const std::lock_guard lock(*mutex);
  const auto found = levels->find(std::this_thread::get_id());
  return level = found == levels->end() ? 0 : found->second;
}

}  // namespace

namespace mindspore::runtime {

// The first members, as in MindSpore's runtime/pipeline/async_rqueue.h.
struct AsyncRQueue {
  void* virtual_table;
  std::thread* worker;
  std::string name;
  int level;

  void Wait();
};

void AsyncRQueue::Wait() {
  static auto* const empty = Find<bool(AsyncRQueue*)>("_ZN9mindspore7runtime11AsyncRQueue5EmptyEv");
  static auto* const wait = Find<void(AsyncRQueue*)>("_ZN9mindspore7runtime11AsyncRQueue4WaitEv");
  if (worker && !empty(this) && LevelOfThisThread() < level) {
    using Clock = std::chrono::steady_clock;
    for (const auto start = Clock::now(); !empty(this);) {
      const auto waited = Clock::now() - start;
      if (waited < kYieldFor) {
        std::this_thread::yield();
      } else {
        std::this_thread::sleep_for(std::min<Clock::duration>(waited / 8, kLongestNap));
      }
    }
  }
  wait(this);  // It raises what the tasks have raised.
}

}  // namespace mindspore::runtime
