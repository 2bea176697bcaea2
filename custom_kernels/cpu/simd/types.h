// The vector types of the instruction set that this file is being compiled for.
#pragma once
#include <cstdint>

#include "cpu/runtime/config.h"

// Everything under simd/ and families/ is in an unnamed namespace, as it differs between instruction sets.
namespace ms_ops::simd {
namespace {

#if defined(MS_OPS_AVX512)
constexpr Isa kIsa = Isa::kAvx512;
constexpr int kLanes = 16;
#elif defined(MS_OPS_AVX2)
constexpr Isa kIsa = Isa::kAvx2;
constexpr int kLanes = 8;
#else
constexpr Isa kIsa = Isa::kPortable;
constexpr int kLanes = 4;
#endif

// A cast between vectors of one size keeps the bits.
typedef float Floats __attribute__((vector_size(4 * kLanes)));
typedef uint32_t Words __attribute__((vector_size(4 * kLanes)));
typedef int32_t SignedWords __attribute__((vector_size(4 * kLanes)));
typedef uint16_t Halfwords __attribute__((vector_size(2 * kLanes)));
typedef uint16_t HalfwordPairs __attribute__((vector_size(4 * kLanes)));

struct Pair {
  Floats first, second;
};

inline Pair operator+(Pair a, Pair b) { return {a.first + b.first, a.second + b.second}; }
inline Pair operator-(Pair a, Pair b) { return {a.first - b.first, a.second - b.second}; }
inline Pair operator*(Pair a, Pair b) { return {a.first * b.first, a.second * b.second}; }
inline Pair operator+(Pair a, float b) { return {a.first + b, a.second + b}; }
inline Pair operator*(Pair a, float b) { return {a.first * b, a.second * b}; }

// For a sum over all lanes, where it does not matter which lane takes a term.
inline void Accumulate(Pair &sum, Pair terms) { sum = sum + terms; }
inline void Accumulate(Pair &sum, Floats terms) { sum.first += terms; }

}  // namespace
}  // namespace ms_ops::simd
