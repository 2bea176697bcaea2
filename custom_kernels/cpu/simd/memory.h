// Keeping memory busy: fetching ahead, and writing whole cache lines past the cache.
#pragma once
#include <ms_ops/simd.h>

namespace ms_ops::simd {
namespace {

constexpr int64_t kLineBytes = 64, kPageBytes = 4096;

// Asks for the memory of `count` elements. The address need not be valid. GCC drops calls to a
// function that does nothing but prefetch, unless it is inlined first.
template <class T>
[[gnu::always_inline]] inline void Prefetch(const T *from, int64_t count) {
  for (int64_t at = 0; at < count; at += kLineBytes / sizeof(T)) __builtin_prefetch(from + at);
}

// How many elements lie between `from` and the next multiple of `bytes`.
template <class T>
inline int64_t ElementsUntil(int64_t bytes, const T *from) {
  return (-reinterpret_cast<uintptr_t>(from) & (bytes - 1)) / sizeof(T);
}

// Asks for one line of each page that starts within `count` elements. MindSpore's memory is in small pages, and a
// store to a page whose address is not yet translated holds up all the stores behind it.
template <class T>
[[gnu::always_inline]] inline void PrefetchPages(const T *from, int64_t count) {
  for (int64_t at = ElementsUntil(kPageBytes, from); at < count; at += kPageBytes / sizeof(T)) {
    __builtin_prefetch(from + at);
  }
}

// For a pass in address order that has reached these elements: asks for as many, a little further on.
template <class T, class Count>
[[gnu::always_inline]] inline void PrefetchAhead(const T *input, Count count) {
  Prefetch(input + 2048 / sizeof(T), CountOf(count));
}

template <class T>
[[gnu::always_inline]] inline void PrefetchPagesAhead(const T *output, int64_t count) {
  PrefetchPages(output + 2 * kPageBytes / sizeof(T), count);
}

// The pages of a row, and the lines at its ends, which it shares with its neighbours and so cannot stream.
template <class T>
[[gnu::always_inline]] inline void PrefetchOutline(const T *row, int64_t count) {
  __builtin_prefetch(row);
  PrefetchPages(row, count);
  __builtin_prefetch(row + count - 1);
}

// Streaming stores bypass the cache and so save reading the output before it is overwritten. They pay once a call
// moves more than the cache holds, if each run of output is long enough to be mostly whole lines.
inline bool ShouldStream(int64_t bytes_moved, int64_t run_bytes) {
  constexpr int64_t kCacheBytes = 32 << 20;
  return MS_OPS_INSTRUCTION_SET != MS_OPS_PORTABLE && bytes_moved >= kCacheBytes && run_bytes >= 8 * kLineBytes;
}

// The part [begin, end) of `count` output elements that fills whole lines, or all of them if none is to be streamed.
struct Interior {
  template <class T>
  Interior(const T *out, int64_t count, bool stream) : begin(0), end(count) {
    if (!stream) return;
    begin = std::min(ElementsUntil(kLineBytes, out), count);
    end -= (count - begin) % (kLineBytes / sizeof(T));
  }

  int64_t begin, end;
};

// Calls body(offset, lanes, stream) to write each vector of `out`. Where the vectors begin depends on the address.
template <class T, class Body>
[[gnu::always_inline]] inline void ForEachOutputVector(const T *out, int64_t count, bool stream, const Body &body) {
  const Interior interior(out, count, stream);
  const auto edge = [&](int64_t at, auto lanes) { body(at, lanes, false); };
  ForEachVector(0, interior.begin, edge);
  ForEachTwoVectors(interior.begin, interior.end, [&](int64_t at, auto lanes) { body(at, lanes, stream); });
  ForEachVector(interior.end, count, edge);
}

inline void StreamLine(void *to, const void *from) {
  for (int64_t at = 0; at < kLineBytes / 4; at += kLanes) {
    Stream(static_cast<uint32_t *>(to) + at, LoadRaw(static_cast<const uint32_t *>(from) + at, AllLanes{}));
  }
}

// Copies while `next`, which is as long, is fetched.
template <class T>
inline void CopyRow(T *to, const T *from, const T *next, int64_t count, bool stream) {
  const auto copy = [=](int64_t begin, int64_t end) {
    if constexpr (sizeof(T) == 1) {  // which no vector holds
      std::memcpy(to + begin, from + begin, end - begin);
    } else {
      Copy(to + begin, from + begin, end - begin);
    }
  };
  if (!stream) return copy(0, count);
  const Interior interior(to, count, stream);
  copy(0, interior.begin);
  for (int64_t at = interior.begin; at < interior.end; at += kLineBytes / sizeof(T)) {
    __builtin_prefetch(next + at);
    StreamLine(to + at, from + at);
  }
  copy(interior.end, count);
}

}  // namespace
}  // namespace ms_ops::simd
