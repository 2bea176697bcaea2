// Fetching far ahead, for kernels that keep the first-level cache busy with what they read twice.
#pragma once
#include "cpu/simd/memory.h"

namespace ms_ops::simd {
namespace {

// Like Prefetch, but into the second-level cache. `lanes` is as for Load.
template <class T, class Lanes>
[[gnu::always_inline]] inline void PrefetchForLater(const T *from, Lanes lanes) {
  for (int64_t at = 0; at < CountOf(lanes); at += kLineBytes / sizeof(T)) __builtin_prefetch(from + at, 0, 2);
}

}  // namespace
}  // namespace ms_ops::simd
