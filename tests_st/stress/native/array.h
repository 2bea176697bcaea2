// A tensor in a heap block of its own, so that any stray access shows.
#pragma once
#include <cstdlib>
#include <new>

#include "numbers.h"
#include "primitive.h"

// Null unless AddressSanitizer is linked in.
extern "C" [[gnu::weak]] void __asan_poison_memory_region(const volatile void *, size_t);

namespace stress {

using Shape = std::vector<int64_t>;

inline int64_t SizeOf(const Shape &shape) {
  int64_t size = 1;
  for (int64_t extent : shape) size *= extent;
  return size;
}

inline int BytesOf(DType dtype) {
  switch (dtype) {
    case DType::kBool: case DType::kInt8: case DType::kUInt8: return 1;
    case DType::kInt16: case DType::kUInt16: case DType::kFloat16: case DType::kBFloat16: return 2;
    case DType::kInt32: case DType::kUInt32: case DType::kFloat32: return 4;
    default: return 8;
  }
}

class Array {
 public:
  // The margins, in bytes, reveal the stray writes that no sanitizer sees: masked, streaming or emulated ones.
  Array(DType dtype, const Shape &shape, int64_t before, int64_t after)
      : dtype(dtype), shape(shape), size(SizeOf(shape)), bytes(size * BytesOf(dtype)), before_(before), after_(after) {
    if (posix_memalign(reinterpret_cast<void **>(&block_), 64, before + bytes + after)) throw std::bad_alloc();
    std::memset(block_, kUnwritten, before + bytes + after);
    if (__asan_poison_memory_region) {
      __asan_poison_memory_region(block_, before);
      __asan_poison_memory_region(data() + bytes, after);
    }
  }
  Array(const Array &) = delete;
  ~Array() { std::free(block_); }

  unsigned char *data() const { return block_ + before_; }
  Buffer tensor() const {
    return {size ? data() : nullptr, dtype, static_cast<int>(shape.size()), shape.data()};
  }

  // An element's bits, with the sign extended.
  int64_t Integer(int64_t at) const {
    switch (BytesOf(dtype)) {
      case 1: return As<int8_t>(at);
      case 2: return As<int16_t>(at);
      case 4: return As<int32_t>(at);
      default: return As<int64_t>(at);
    }
  }
  void Set(int64_t at, int64_t bits) {
    switch (BytesOf(dtype)) {
      case 1: As<int8_t>(at) = bits; break;
      case 2: As<int16_t>(at) = bits; break;
      case 4: As<int32_t>(at) = bits; break;
      default: As<int64_t>(at) = bits;
    }
  }
  Real operator[](int64_t at) const { return Decode(dtype, Integer(at)); }

  uint64_t Digest() const {
    uint64_t digest = 0;
    for (int64_t at = 0; at < size; ++at) digest = digest * 1099511628211 + Integer(at);
    return digest;
  }

  bool MarginsIntact() const {
    const auto unwritten = [](unsigned char byte) { return byte == kUnwritten; };
    return std::all_of(block_, data(), unwritten) && std::all_of(data() + bytes, data() + bytes + after_, unwritten);
  }

  const DType dtype;
  const Shape shape;
  const int64_t size, bytes;

 private:
  static constexpr unsigned char kUnwritten = 0x5A;

  template <class T>
  T &As(int64_t at) const {
    return reinterpret_cast<T *>(data())[at];
  }

  unsigned char *block_;
  const int64_t before_, after_;
};

}  // namespace stress
