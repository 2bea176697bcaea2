// The thread pool, for ThreadSanitizer. With the argument "race" it runs the control, which the sanitizer must report.
#include <ms_ops/parallel.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <thread>
#include <vector>

#include "cpu/runtime/config.h"
#include "cpu/runtime/parallel.h"

namespace {

using ms_ops::ParallelFor;

constexpr int64_t kHeavy = 1 << 20;  // Bytes per item, which make each one worth a thread.

void Require(bool holds, const char *what) {
  if (holds) return;
  std::fprintf(stderr, "pool: not true: %s\n", what);
  std::_Exit(1);
}

// The counters are plain, so the sanitizer sees if the pool fails to order them with the caller's accesses.
void CoverOnce(int64_t count, int64_t bytes_per_item) {
  std::vector<int> visits(count);
  ParallelFor(count, bytes_per_item, [&](int64_t begin, int64_t end) {
    for (; begin < end; ++begin) ++visits[begin];
    std::this_thread::yield();
  });
  Require(std::count(visits.begin(), visits.end(), 1) == count, "every item is visited once");
}

// Runs `body` on every thread of the pool at once. If one is missing this hangs, until the alarm.
template <class Body>
void OnEveryThread(const Body &body) {
  const int threads = MsOpsThreadCount();
  std::atomic<int> arrived{0};
  ParallelFor(threads, kHeavy, [&](int64_t, int64_t) {
    ++arrived;
    while (arrived < threads) usleep(100);
    body();
  });
}

void Ranges() {
  for (int64_t count : {0, 1, 2, 3, 7, 64, 1000, 4099}) {
    for (int64_t bytes : {int64_t{0}, int64_t{300}, int64_t{70'000}, kHeavy, kHeavy << 30}) CoverOnce(count, bytes);
  }
}

void Nested() {
  OnEveryThread([] { CoverOnce(20, kHeavy); });
}

template <class Body>
void RequireThrows(const Body &body) {
  try {
    body();
  } catch (const std::invalid_argument &) {
    return;
  }
  Require(false, "the exception reaches the caller");
}

void ThrowAt(int64_t item) {
  RequireThrows([=] {
    ParallelFor(50, kHeavy, [=](int64_t begin, int64_t end) {
      if (begin <= item && item < end) throw std::invalid_argument("one item");
    });
  });
}

void Exceptions() {
  for (int64_t item = 0; item < 50; ++item) ThrowAt(item);
  RequireThrows([] { OnEveryThread([] { throw std::invalid_argument("every thread"); }); });
  CoverOnce(50, kHeavy);
}

void RoundingMode() {
  std::fesetround(FE_UPWARD);
  OnEveryThread([] { Require(std::fegetround() == FE_TONEAREST, "the body rounds to nearest"); });
  Require(std::fegetround() == FE_UPWARD, "the caller's rounding mode is restored");
  std::fesetround(FE_TONEAREST);
}

void ConcurrentCallers() {
  std::vector<std::thread> callers;
  for (int caller = 0; caller < 4; ++caller) {
    callers.emplace_back([] {
      for (int call = 0; call < 50; ++call) {
        CoverOnce(call, kHeavy);
        ThrowAt(call);
      }
    });
  }
  for (std::thread &caller : callers) caller.join();
}

// A child's threads would reuse the stacks of the parent's, and so their ids, which the sanitizer thinks are taken.
void AvoidOldStacks() {
  pthread_attr_t attributes;
  size_t bytes = 0;
  pthread_getattr_default_np(&attributes);
  pthread_attr_getstacksize(&attributes, &bytes);
  pthread_attr_setstacksize(&attributes, 2 * bytes);
  pthread_setattr_default_np(&attributes);
}

void ForkAndUseThePool() {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    AvoidOldStacks();
    OnEveryThread([] {});
    std::_Exit(0);
  }
  int status = -1;
  Require(waitpid(child, &status, 0) == child && status == 0, "a forked child has a whole pool");
}

void Forks() {
  ForkAndUseThePool();
  // Then while another thread holds the pool, and all its threads are in the middle of a job.
  std::atomic<bool> busy{false}, done{false};
  std::thread holder([&] {
    OnEveryThread([&] {
      for (busy = true; !done;) usleep(1000);
    });
  });
  while (!busy) usleep(100);
  ForkAndUseThePool();
  done = true;
  holder.join();
}

void Race() {
  int unguarded = 0;
  OnEveryThread([&] { ++unguarded; });
}

}  // namespace

int main(int count, char **words) {
  alarm(120);
  ms_ops::detail::parallel_for = ms_ops::RunRanges;  // As the start of a kernel does.
  Require(MsOpsThreadCount() > 1, "MS_OPS_NUM_THREADS is above 1");
  if (count == 2 && words[1] == std::string("race")) return Race(), 0;
  for (auto test : {ConcurrentCallers, Ranges, Nested, Exceptions, RoundingMode, Forks}) test();
  std::printf("pool: passed with %d threads\n", MsOpsThreadCount());
}
