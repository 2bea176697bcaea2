// The vector types of the instruction set that this file is being compiled for.
#pragma once
#include <cstdint>

#include "target.h"

// All SIMD code is in an unnamed namespace, as it differs between instruction sets.
namespace ms_ops::simd {
namespace {

constexpr int kLanes = MS_OPS_INSTRUCTION_SET == MS_OPS_AVX512 ? 16 : MS_OPS_INSTRUCTION_SET == MS_OPS_AVX2 ? 8 : 4;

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
