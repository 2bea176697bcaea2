// The yardstick: ways to copy memory on several threads. Which is fastest depends on the CPU and the size.
// memmove alone is not enough: libc sizes its streaming threshold by the cache, which a virtual machine overstates.
#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstring>
#include <thread>
#include <vector>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace {

constexpr size_t kLine = 64;
constexpr size_t kLeastBytesPerThread = size_t{1} << 19;

// Threads take pieces in turn, so that one that starts late does not hold up the rest. Both buffers are line-aligned.
template <typename Copy>
void InPieces(char *target, const char *source, size_t bytes, size_t threads, size_t pieces_per_thread, Copy copy) {
  threads = std::clamp(bytes / kLeastBytesPerThread, size_t{1}, threads);
  const size_t piece = (bytes / (threads * pieces_per_thread) / kLine + 1) * kLine;
  std::atomic<size_t> next{0};
  const auto work = [&] {
    for (size_t start; (start = next.fetch_add(piece)) < bytes;) {
      copy(target + start, source + start, std::min(piece, bytes - start));
    }
  };
  std::vector<std::thread> workers;
  for (size_t i = 1; i < threads; ++i) workers.emplace_back(work);
  work();
  for (auto &worker : workers) worker.join();
}

#if defined(__x86_64__)
void Stream(char *target, const char *source, size_t bytes) {
  size_t at = 0;
#if defined(__AVX512F__)
  for (; at + kLine <= bytes; at += kLine) {
    _mm512_stream_si512(reinterpret_cast<__m512i *>(target + at), _mm512_load_si512(source + at));
  }
#endif
  for (; at + sizeof(__m128i) <= bytes; at += sizeof(__m128i)) {
    _mm_stream_si128(reinterpret_cast<__m128i *>(target + at),
                     _mm_load_si128(reinterpret_cast<const __m128i *>(source + at)));
  }
  _mm_sfence();
  std::memcpy(target + at, source + at, bytes - at);
}

void RepMovsb(char *target, const char *source, size_t bytes) {
  asm volatile("rep movsb" : "+D"(target), "+S"(source), "+c"(bytes) : : "memory");
}
#endif

}  // namespace

extern "C" void copy_memmove(char *target, const char *source, size_t bytes, size_t threads) {
  // One piece each, so that libc sees the size at which it would stream.
  InPieces(target, source, bytes, threads, 1, std::memmove);
}

#if defined(__x86_64__)
extern "C" void copy_stream(char *target, const char *source, size_t bytes, size_t threads) {
  InPieces(target, source, bytes, threads, 16, Stream);
}

extern "C" void copy_movsb(char *target, const char *source, size_t bytes, size_t threads) {
  InPieces(target, source, bytes, threads, 16, RepMovsb);
}
#endif
