// The yardstick: ways to copy memory on several threads. Which is fastest depends on the CPU and the size.
// memmove alone is not enough: libc sizes its streaming threshold by the cache, which a virtual machine overstates.
#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <thread>
#include <vector>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace {

constexpr size_t kLine = 64, kPage = 4096;
constexpr size_t kLeastBytesPerThread = size_t{1} << 19;

// Calls body(start, count) over [head, bytes). Threads take pieces in turn, so that a late one holds up no other.
template <typename Body>
void InPieces(size_t head, size_t bytes, size_t threads, size_t pieces_per_thread, Body body) {
  threads = std::clamp(bytes / kLeastBytesPerThread, size_t{1}, threads);
  const size_t piece = (bytes / (threads * pieces_per_thread) / kLine + 1) * kLine;
  std::atomic<size_t> next{head};
  const auto work = [&] {
    for (size_t start; (start = next.fetch_add(piece)) < bytes;) body(start, std::min(piece, bytes - start));
  };
  std::vector<std::thread> workers;
  for (size_t i = 1; i < threads; ++i) workers.emplace_back(work);
  work();
  for (auto &worker : workers) worker.join();
}

// Each piece starts a line of the target.
template <typename Copy>
void CopyInPieces(char *target, const char *source, size_t bytes, size_t threads, size_t pieces_per_thread, Copy copy) {
  const size_t head = std::min(-reinterpret_cast<uintptr_t>(target) % kLine, bytes);
  std::memcpy(target, source, head);
  InPieces(head, bytes, threads, pieces_per_thread,
           [&](size_t start, size_t count) { copy(target + start, source + start, count); });
}

char XorOf(const char *source, size_t bytes) {
  // A vector wider than the processor's would be kept in memory, and be slower than the reading.
  using Quarter = char __attribute__((vector_size(kLine / 4), aligned(1), may_alias));
  Quarter quarters{};
  size_t at = 0;
  for (; at + kLine <= bytes; at += kLine) {
    if (at % kPage == 0) __builtin_prefetch(source + at + 4 * kPage);
    __builtin_prefetch(source + at + kPage);
    const Quarter *line = reinterpret_cast<const Quarter *>(source + at);
    quarters ^= line[0] ^ line[1] ^ line[2] ^ line[3];
  }
  char result = 0;
  for (size_t lane = 0; lane < sizeof(Quarter); ++lane) result ^= quarters[lane];
  for (; at < bytes; ++at) result ^= source[at];
  return result;
}

#if defined(__x86_64__)
inline void StreamLine(char *target, const char *source) {
#if defined(__AVX512F__)
  _mm512_stream_si512(reinterpret_cast<__m512i *>(target), _mm512_loadu_si512(source));
#else
  for (size_t at = 0; at < kLine; at += sizeof(__m128i)) {
    _mm_stream_si128(reinterpret_cast<__m128i *>(target + at),
                     _mm_loadu_si128(reinterpret_cast<const __m128i *>(source + at)));
  }
#endif
}

void Stream(char *target, const char *source, size_t bytes) {
  size_t at = 0;
  for (; at + kLine <= bytes; at += kLine) StreamLine(target + at, source + at);
  _mm_sfence();
  std::memcpy(target + at, source + at, bytes - at);
}

// In small pages the hardware stops fetching at the end of each one, and has yet to translate the next.
void StreamPrefetching(char *target, const char *source, size_t bytes) {
  size_t at = 0;
  for (; at + kLine <= bytes; at += kLine) {
    if (at % kPage == 0) {
      __builtin_prefetch(source + at + 4 * kPage);
      __builtin_prefetch(target + at + 4 * kPage);
    }
    __builtin_prefetch(source + at + kPage);
    StreamLine(target + at, source + at);
  }
  Stream(target + at, source + at, bytes - at);
}

void RepMovsb(char *target, const char *source, size_t bytes) {
  asm volatile("rep movsb" : "+D"(target), "+S"(source), "+c"(bytes) : : "memory");
}
#endif

}  // namespace

// Each has the signature of a Custom operator. Its buffers are the source, the thread count and the target.
#define COPY_OPERATOR(name, pieces_per_thread, copy)                                                     \
  extern "C" int name(int, char **buffers, int *, int64_t **shapes, const char **, void *, void *) {     \
    const int64_t threads = *reinterpret_cast<const int64_t *>(buffers[1]);                              \
    CopyInPieces(buffers[2], buffers[0], shapes[0][0], threads, pieces_per_thread, copy);                \
    return 0;                                                                                            \
  }

COPY_OPERATOR(copy_memmove, 1, std::memmove)  // One piece each, so that libc sees the size at which it would stream.
#if defined(__x86_64__)
COPY_OPERATOR(copy_stream, 16, Stream)
COPY_OPERATOR(copy_prefetch, 16, StreamPrefetching)
COPY_OPERATOR(copy_movsb, 16, RepMovsb)
#endif

extern "C" int read_all(int, char **buffers, int *, int64_t **shapes, const char **, void *, void *) {
  std::atomic<char> result{0};
  InPieces(0, shapes[0][0], *reinterpret_cast<const int64_t *>(buffers[1]), 16,
           [&](size_t start, size_t count) { result ^= XorOf(buffers[0] + start, count); });
  *buffers[2] = result;
  return 0;
}
