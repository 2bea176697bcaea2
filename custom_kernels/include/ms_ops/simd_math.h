// Elementary functions of whole vectors. They rely on the order of their operations, which -ffast-math would change.
#pragma once
#include "simd.h"

namespace ms_ops::simd {
namespace {

// e^x within two units in the last place. It underflows gradually, overflows to infinity and keeps a NaN.
inline Floats Exp(Floats x) {
  x = x < -104.0f ? Floats{} - 104.0f : x;
  x = x > 89.0f ? Floats{} + 89.0f : x;

  // x = n ln 2 + r. Floats next to kShift are 1 apart, so the addition rounds, and leaves n in the low bits.
  constexpr float kShift = 0x1.8p23f, kLog2E = 1.44269504f, kLn2High = 0.693359375f, kLn2Low = -2.12194440e-4f;
  const Floats shifted = x * kLog2E + kShift, n = shifted - kShift;
  const Floats r = MulAdd(n, -kLn2Low, MulAdd(n, -kLn2High, x));

  // Taylor's series, as |r| < 0.35.
  Floats series = r * (1.0f / 5040) + 1.0f / 720;
  series = MulAdd(series, r, Floats{} + 1.0f / 120);
  series = MulAdd(series, r, Floats{} + 1.0f / 24);
  series = MulAdd(series, r, Floats{} + 1.0f / 6);
  series = MulAdd(series, r, Floats{} + 1.0f / 2);
  series = MulAdd(series, r * r, r) + 1.0f;

  // 2^n in two factors, because one float cannot hold it at either end of the range.
  const Words exponents = Words(shifted) - Words(Floats{} + kShift) + 2 * 127, first = exponents >> 1;
  return series * Floats(first << 23) * Floats((exponents - first) << 23);
}

// 1 / (1 + e^-x). It is 0 below -88.7, where e^-x overflows.
inline Floats Sigmoid(Floats x) { return 1.0f / (1.0f + Exp(-x)); }
inline Pair Sigmoid(Pair x) { return {Sigmoid(x.first), Sigmoid(x.second)}; }

}  // namespace
}  // namespace ms_ops::simd
