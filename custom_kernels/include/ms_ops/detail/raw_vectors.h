// Moving and rounding the bits of a vector, in whichever instruction set this file is compiled for.
#pragma once
#include <algorithm>
#include <cstring>
#include <type_traits>

#include "target.h"

#if MS_OPS_INSTRUCTION_SET == MS_OPS_AVX512
#include "avx512.h"
#elif MS_OPS_INSTRUCTION_SET == MS_OPS_AVX2
#include "avx2.h"
#else
#include "portable.h"
#endif

namespace ms_ops::simd {
namespace {

struct BFloat16Pair {
  uint16_t even, odd;
};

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

// Of two vectors that hold `pairs` pairs of neighbours, the lanes in use.
inline AllLanes LowLanes(AllLanes all) { return all; }
inline AllLanes HighLanes(AllLanes all) { return all; }
inline int LowLanes(int pairs) { return std::min(2 * pairs, kLanes); }
inline int HighLanes(int pairs) { return std::max(2 * pairs - kLanes, 0); }

}  // namespace
}  // namespace ms_ops::simd
