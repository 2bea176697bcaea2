// Loads and stores that turn any float storage type into fp32 vectors and back, and the loop that drives them.
#pragma once
#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <type_traits>

#include "cpu/kernel.h"

#if defined(MS_OPS_AVX512)
#include "cpu/simd/avx512.h"
#elif defined(MS_OPS_AVX2)
#include "cpu/simd/avx2.h"
#else
#include "cpu/simd/portable.h"
#endif

namespace ms_ops::simd {
namespace {

enum class Float16 : uint16_t {};
enum class BFloat16 : uint16_t {};
struct BFloat16Pair {
  BFloat16 even, odd;
};

// Calls body with a value of the dtype's storage type.
template <class Body>
auto WithFloatType(DType dtype, const Body &body) {
  switch (dtype) {
    case DType::kFloat32: return body(float{});
    case DType::kFloat16: return body(Float16{});
    case DType::kBFloat16: return body(BFloat16{});
    default: throw std::invalid_argument("the CPU kernel needs float32, float16 or bfloat16");
  }
}

// How many lanes an access covers: AllLanes, or an int from 0 to kLanes. The other lanes load as zero.
struct AllLanes {};

template <class T>
using RawVector = std::conditional_t<sizeof(T) == 2, Halfwords, Words>;

template <class T, class Lanes>
inline RawVector<T> LoadRaw(const T *from, [[maybe_unused]] Lanes lanes) {
  RawVector<T> raw;
  if constexpr (std::is_same_v<Lanes, AllLanes>) {
    std::memcpy(&raw, from, sizeof raw);
  } else {
    ReadLanes(raw, from, lanes);
  }
  return raw;
}

template <class T, class Lanes>
inline void StoreRaw(T *to, RawVector<T> raw, [[maybe_unused]] Lanes lanes, [[maybe_unused]] bool stream) {
  if constexpr (!std::is_same_v<Lanes, AllLanes>) {
    WriteLanes(to, raw, lanes);
  } else if (stream) {
    Stream(to, raw);
  } else {
    std::memcpy(to, &raw, sizeof raw);
  }
}

// Rounds the upper half of each word to nearest even. A NaN is kept apart, as the carry could turn it into a number.
inline Words RoundToBFloat16(Floats values) {
  const Words bits = Words(values);
  return values == values ? bits + 0x7FFF + (bits >> 16 & 1) : bits | 0x00400000;
}

template <class T, class Lanes>
inline Floats Load(const T *from, Lanes lanes) {
  const RawVector<T> raw = LoadRaw(from, lanes);
  if constexpr (std::is_same_v<T, Float16>) {
    return FromFloat16(raw);
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return Floats(Widen(raw) << 16);
  } else {
    return Floats(raw);
  }
}

// `stream` comes from ShouldStream.
template <class T, class Lanes>
inline void Store(T *to, Floats values, Lanes lanes, bool stream = false) {
  if constexpr (std::is_same_v<T, Float16>) {
    StoreRaw(to, ToFloat16(values), lanes, stream);
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    StoreRaw(to, UpperHalves(RoundToBFloat16(values)), lanes, stream);
  } else {
    StoreRaw(to, Words(values), lanes, stream);
  }
}

// Of two vectors that hold `pairs` pairs of neighbours, the lanes in use.
inline AllLanes LowLanes(AllLanes all) { return all; }
inline AllLanes HighLanes(AllLanes all) { return all; }
inline int LowLanes(int pairs) { return std::min(2 * pairs, kLanes); }
inline int HighLanes(int pairs) { return std::max(2 * pairs - kLanes, 0); }

// Two vectors: the even and the odd elements. A pair of bf16 is one word, which comes apart without any shuffle.
template <class T, class Lanes>
inline Pair LoadEvenOdd(const T *from, Lanes pairs) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    const Words both = LoadRaw(reinterpret_cast<const BFloat16Pair *>(from), pairs);
    return {Floats(both << 16), Floats(both & 0xFFFF0000)};
  } else {
    return Unzip(Load(from, LowLanes(pairs)), Load(from + kLanes, HighLanes(pairs)));
  }
}

template <class T, class Lanes>
inline void StoreEvenOdd(T *to, Pair values, Lanes pairs, bool stream) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    const Words both = RoundToBFloat16(values.first) >> 16 | (RoundToBFloat16(values.second) & 0xFFFF0000);
    StoreRaw(reinterpret_cast<BFloat16Pair *>(to), both, pairs, stream);
  } else {
    const Pair zipped = Zip(values.first, values.second);
    Store(to, zipped.first, LowLanes(pairs), stream);
    Store(to + kLanes, zipped.second, HighLanes(pairs), stream);
  }
}

// Two whole vectors in the order that is cheapest for T, for elementwise work on tensors that all have that type.
struct TwoVectors {};

template <class T>
inline Pair Load(const T *from, TwoVectors) {
  if constexpr (std::is_same_v<T, BFloat16>) return LoadEvenOdd(from, AllLanes{});
  return {Load(from, AllLanes{}), Load(from + kLanes, AllLanes{})};
}

template <class T>
inline void Store(T *to, Pair values, TwoVectors, bool stream = false) {
  if constexpr (std::is_same_v<T, BFloat16>) return StoreEvenOdd(to, values, AllLanes{}, stream);
  Store(to, values.first, AllLanes{}, stream);
  Store(to + kLanes, values.second, AllLanes{}, stream);
}

// Calls body(offset, lanes) for each vector of [begin, end).
template <class Body>
[[gnu::always_inline]] inline void ForEachVector(int64_t begin, int64_t end, const Body &body) {
  for (; begin + kLanes <= end; begin += kLanes) body(begin, AllLanes{});
  if (begin < end) body(begin, static_cast<int>(end - begin));
}

// The same over [0, count), with TwoVectors as far as it goes.
template <class Body>
[[gnu::always_inline]] inline void ForEachTwoVectors(int64_t count, const Body &body) {
  int64_t at = 0;
  for (; at + 2 * kLanes <= count; at += 2 * kLanes) body(at, TwoVectors{});
  ForEachVector(at, count, body);
}

template <class T>
inline void Copy(T *to, const T *from, int64_t count, bool stream) {
  ForEachVector(0, count, [=](int64_t at, auto lanes) { StoreRaw(to + at, LoadRaw(from + at, lanes), lanes, stream); });
}

inline float SumOfLanes(Floats values) {
  float sum = 0;
  for (int lane = 0; lane < kLanes; ++lane) sum += values[lane];
  return sum;
}

// Single elements of a small tensor, whose dtype is not worth a template parameter.
inline float ReadElement(const Tensor &tensor, int64_t index) {
  return WithFloatType(tensor.dtype, [&](auto type) -> float {
    return Load(static_cast<const decltype(type) *>(tensor.data) + index, 1)[0];
  });
}

inline void WriteElement(const Tensor &tensor, int64_t index, float value) {
  WithFloatType(tensor.dtype,
                [&](auto type) { Store(static_cast<decltype(type) *>(tensor.data) + index, Floats{value}, 1); });
}

constexpr int64_t kCacheLineBytes = 64;

// Asks for the memory of `count` elements. The address need not be valid. GCC drops calls to a
// function that does nothing but prefetch, unless it is inlined first.
template <class T>
[[gnu::always_inline]] inline void Prefetch(const T *from, int64_t count) {
  for (int64_t at = 0; at < count; at += kCacheLineBytes / sizeof(T)) __builtin_prefetch(from + at);
}

// Streaming stores bypass the cache and so save reading the output before it is overwritten. They pay once a call
// moves more than the cache holds, and need the output written in aligned runs (of `run` elements) of whole vectors.
template <class T>
bool ShouldStream(const T *output, int64_t run, int64_t bytes_moved) {
  constexpr int64_t kCacheBytes = 32 << 20;
  return bytes_moved >= kCacheBytes && reinterpret_cast<uintptr_t>(output) % 16 == 0 && run % kLanes == 0;
}

}  // namespace
}  // namespace ms_ops::simd
