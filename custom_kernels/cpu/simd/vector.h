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

// a * b + c, rounded once where the instruction set can. Sums use it, as they are bound by their instruction count.
inline Floats MulAdd(Floats a, float b, Floats c) { return MulAdd(a, b - Floats{}, c); }
inline Pair MulAdd(Pair a, float b, Pair c) { return {MulAdd(a.first, b, c.first), MulAdd(a.second, b, c.second)}; }
inline Pair MulAdd(Pair a, Pair b, Pair c) {
  return {MulAdd(a.first, b.first, c.first), MulAdd(a.second, b.second, c.second)};
}

// For a sum over all lanes, where it does not matter which lane takes a term.
inline void AddProducts(Pair &sum, Pair a, Pair b) { sum = MulAdd(a, b, sum); }
inline void AddProducts(Pair &sum, Floats a, Floats b) { sum.first = MulAdd(a, b, sum.first); }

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

// To stream, the address must be aligned to the vector.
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

// Rounds two vectors at once, in 16-bit lanes. A NaN must show in its upper half, as one from arithmetic does.
inline Words RoundToBFloat16Pairs(Pair values) {
  const Words even = Words(values.first), odd = Words(values.second);
  const auto kept = HalfwordPairs(even >> 16 | (odd & 0xFFFF0000)), lost = HalfwordPairs((even & 0xFFFF) | odd << 16);
  const HalfwordPairs rounded = (lost | (kept & 1)) > 0x8000 ? kept + 1 : kept;
  return Words((kept & 0x7FFF) <= 0x7F80 ? rounded : kept | 0x0040);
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
inline void StoreEvenOdd(T *to, Pair values, Lanes pairs, bool stream = false) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    StoreRaw(reinterpret_cast<BFloat16Pair *>(to), RoundToBFloat16Pairs(values), pairs, stream);
  } else {
    const Pair zipped = Zip(values.first, values.second);
    Store(to, zipped.first, LowLanes(pairs), stream);
    Store(to + kLanes, zipped.second, HighLanes(pairs), stream);
  }
}

// Two whole vectors in the order that is cheapest for T, for elementwise work on tensors that all have that type.
struct TwoVectors {};

constexpr int64_t CountOf(TwoVectors) { return 2 * kLanes; }
constexpr int64_t CountOf(AllLanes) { return kLanes; }
constexpr int64_t CountOf(int64_t count) { return count; }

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

// The same, with TwoVectors as far as it goes.
template <class Body>
[[gnu::always_inline]] inline void ForEachTwoVectors(int64_t begin, int64_t end, const Body &body) {
  for (; begin + 2 * kLanes <= end; begin += 2 * kLanes) body(begin, TwoVectors{});
  ForEachVector(begin, end, body);
}

template <class T>
inline void Copy(T *to, const T *from, int64_t count) {
  ForEachVector(0, count, [=](int64_t at, auto lanes) { StoreRaw(to + at, LoadRaw(from + at, lanes), lanes, false); });
}

inline float SumOfLanes(Floats values) {
  typedef float Four __attribute__((vector_size(16)));
  Four fours[kLanes / 4];
  std::memcpy(fours, &values, sizeof values);
  for (int half = kLanes / 8; half > 0; half /= 2) {
    for (int index = 0; index < half; ++index) fours[index] += fours[index + half];
  }
  return (fours[0][0] + fours[0][2]) + (fours[0][1] + fours[0][3]);
}

inline float SumOfLanes(Pair values) { return SumOfLanes(values.first + values.second); }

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

}  // namespace
}  // namespace ms_ops::simd
