// Loads and stores that turn any float storage type into fp32 vectors and back, and the loop that drives them.
//
// `Floats` holds `kLanes` floats: 4, or 8 with -mavx2, or 16 with AVX-512 F, BW, DQ and VL. It is a GCC vector, with
// arithmetic, comparisons and [lane]. A `Pair` is two of them, `first` and `second`, with +, - and *.
// The `lanes` of a load or store is what ForEachVector passes, or an int from 0 to kLanes. Other lanes load as zero.
#pragma once
#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <type_traits>

#include "detail/raw_vectors.h"
#include "tensor.h"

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

// Rounds to nearest even. `stream` bypasses the cache: only inside ParallelFor, at an address aligned to the vector.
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
