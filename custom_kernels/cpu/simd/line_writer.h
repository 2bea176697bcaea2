// Streaming for kernels whose vectors do not fall on the output's cache lines: MindSpore aligns tensors to 16 bytes
// only. A line that is streamed in pieces often leaves an Intel core half full, which costs more than not streaming.
#pragma once
#include "cpu/simd/memory.h"

namespace ms_ops::simd {
namespace {

// Collects runs of output in the first-level cache, and streams them on in whole lines. One thread uses it.
class LineWriter {
 public:
  explicit LineWriter(bool stream) : stream_(stream) {}
  LineWriter(const LineWriter &) = delete;
  ~LineWriter() { Finish(); }

  // Where to write the `count` elements that belong at `to`. All must be written before the next call.
  template <class T>
  [[gnu::always_inline]] T *For(T *to, int64_t count) {
    const int64_t bytes = count * sizeof(T);
    if (!stream_ || bytes > kMostRunBytes) return to;
    if (reinterpret_cast<char *>(to) != target_ + (filled_ - sent_)) Restart(reinterpret_cast<char *>(to));
    SendLines();
    if (filled_ + bytes > kBufferBytes) Rewind();
    filled_ += bytes;
    return reinterpret_cast<T *>(buffer_ + filled_ - bytes);
  }

 private:
  static constexpr int64_t kBufferBytes = 4096, kMostRunBytes = kBufferBytes / 2;  // Longer runs do not stream.

  // The first and the last line of a stretch are shared, and cannot stream.
  [[gnu::always_inline]] void SendLines() {
    const int64_t end = filled_;
    if (end - sent_ < kLineBytes) return;
    if (const int64_t head = ElementsUntil(kLineBytes, target_)) SendPlainly(head);
    char *target = target_;
    int64_t sent = sent_;
    for (; sent + kLineBytes <= end; sent += kLineBytes, target += kLineBytes) StreamLine(target, buffer_ + sent);
    target_ = target, sent_ = sent;
  }

  [[gnu::noinline]] void SendPlainly(int64_t bytes) {
    std::memcpy(target_, buffer_ + sent_, bytes);
    target_ += bytes, sent_ += bytes;
  }

  [[gnu::noinline]] void Finish() {
    SendLines();
    if (filled_ > sent_) SendPlainly(filled_ - sent_);
  }

  void Restart(char *to) {
    Finish();
    target_ = to, sent_ = filled_ = 0;
  }

  [[gnu::noinline]] void Rewind() {
    const int64_t shift = sent_ / kLineBytes * kLineBytes;
    std::memmove(buffer_, buffer_ + shift, filled_ - shift);
    sent_ -= shift, filled_ -= shift;
  }

  const bool stream_;
  char *target_ = nullptr;  // Where buffer_[sent_] belongs.
  int64_t sent_ = 0, filled_ = 0;
  alignas(kLineBytes) char buffer_[kBufferBytes];
};

}  // namespace
}  // namespace ms_ops::simd
