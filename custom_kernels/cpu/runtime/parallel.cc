#include "cpu/runtime/parallel.h"

#include <ms_ops/parallel.h>
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>

#include "cpu/runtime/config.h"

namespace ms_ops {
namespace {

// Waking a thread takes about as long as moving this much memory.
constexpr int64_t kBytesPerThread = 512 << 10;
constexpr int64_t kSmallestRangeBytes = 128 << 10;

// The calling thread may flush denormals to zero, which would make a result depend on who computed it.
class DefaultFloatEnvironment {
 public:
  DefaultFloatEnvironment() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatEnvironment() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_;
};

// Streaming stores are not ordered by the locks that publish ordinary ones.
void FinishStreamingStores() {
#ifdef __x86_64__
  __builtin_ia32_sfence();
#endif
}

struct Job {
  MsOpsRangeFunction function;
  void *context;
  int64_t count, smallest_range;
  int threads;
  std::atomic<int64_t> next{0};
  std::atomic<bool> failed{false};

  // Ranges shrink as the work runs out: long ones suit the prefetcher, and short ones let all threads end together.
  void Work() noexcept {
    const DefaultFloatEnvironment environment;
    for (int64_t begin = next; begin < count;) {
      const int64_t end = std::min(count, begin + std::max(smallest_range, (count - begin) / (4 * threads)));
      if (!next.compare_exchange_weak(begin, end)) continue;
      if (function(context, begin, end) != 0) {
        next = count;
        failed = true;
      }
      begin = next;
    }
    FinishStreamingStores();
  }
};

// Serves one job at a time. Idle threads sleep, as the cores belong to MindSpore's own operators between our calls.
class Pool {
 public:
  // The caller works too, and waits only for threads that joined in. If the pool is taken, it works alone.
  void Run(Job &job) {
    const std::unique_lock turn(turn_, std::try_to_lock);
    if (!turn) return job.Work();
    const int helpers = job.threads - 1;
    for (; started_ < helpers; ++started_) std::thread(&Pool::Serve, this).detach();
    {
      const std::lock_guard lock(mutex_);
      job_ = &job;
      vacancies_ = helpers;
    }
    for (int helper = 0; helper < helpers; ++helper) job_posted_.notify_one();
    job.Work();
    std::unique_lock lock(mutex_);
    vacancies_ = 0;
    all_left_.wait(lock, [this] { return working_ == 0; });
  }

 private:
  void Serve() {
    pthread_setname_np(pthread_self(), "ms_ops");
    // The thread that started this one may be pinned to a single core.
    cpu_set_t allowed;
    if (sched_getaffinity(getpid(), sizeof allowed, &allowed) == 0) sched_setaffinity(0, sizeof allowed, &allowed);

    std::unique_lock lock(mutex_);
    for (;;) {
      job_posted_.wait(lock, [this] { return vacancies_ > 0; });
      --vacancies_;
      ++working_;
      Job &job = *job_;
      lock.unlock();
      job.Work();
      lock.lock();
      if (--working_ == 0) all_left_.notify_one();
    }
  }

  std::mutex turn_;  // Held for a whole job; guards started_.
  int started_ = 0;
  std::mutex mutex_;  // Guards the rest.
  std::condition_variable job_posted_, all_left_;
  Job *job_ = nullptr;
  int vacancies_ = 0, working_ = 0;
};

// Never destroyed, since its threads outlive main. A forked child has none of them, so it gets a new pool.
Pool *pool = [] {
  pthread_atfork(nullptr, nullptr, [] { pool = new Pool; });
  return new Pool;
}();

}  // namespace

int RunRanges(int64_t count, int64_t bytes_per_item, MsOpsRangeFunction function, void *context) noexcept try {
  if (count <= 0) return 0;
  bytes_per_item = std::max<int64_t>(bytes_per_item, 1);
  const int64_t worthwhile = count / DivideRoundingUp(kBytesPerThread, bytes_per_item);
  const int threads = static_cast<int>(std::clamp<int64_t>(worthwhile, 1, GetConfig().threads));
  Job job{function, context, count, threads == 1 ? count : DivideRoundingUp(kSmallestRangeBytes, bytes_per_item),
          threads};
  if (threads == 1) {
    job.Work();
  } else {
    pool->Run(job);
  }
  return job.failed;
} catch (const std::exception &) {  // A thread could not be started.
  return 1;
}

}  // namespace ms_ops
