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

// 1 / (1 + e^-x) within four units in the last place. It is 0 below -88.4, and keeps a NaN.
// As 1 is added to it, the exponential may skip Exp's care for tiny results, which makes it a third shorter.
inline Floats Sigmoid(Floats x) {
  x = x < -88.7f ? Floats{} - 88.7f : x;
  x = x > 87.0f ? Floats{} + 87.0f : x;

  // x = r - n ln 2. The low bits of `shifted` are the exponent field of 2^n, which is infinity for n = 128.
  constexpr float kShift = 0x1.8p23f + 127, kLog2E = 1.44269504f, kLn2High = 0.693359375f, kLn2Low = -2.12194440e-4f;
  const Floats shifted = MulAdd(x, -kLog2E, Floats{} + kShift), n = shifted - kShift;
  const Floats r = MulAdd(n, kLn2Low, MulAdd(n, kLn2High, x));

  // A minimax fit to e^-r, in pairs of terms, because a chain of them would keep the core waiting.
  const Floats square = r * r, low = MulAdd(r, -0.166665206f, Floats{} + 0.499999934f);
  const Floats high = MulAdd(square, 0.00138146018f, MulAdd(r, -0.00836871522f, Floats{} + 0.0416683879f));
  const Floats series = MulAdd(MulAdd(high, square, low), square, 1.0f - r);
  return 1.0f / MulAdd(series, Floats(Words(shifted) << 23), Floats{} + 1.0f);
}

inline Pair Sigmoid(Pair x) { return {Sigmoid(x.first), Sigmoid(x.second)}; }

}  // namespace
}  // namespace ms_ops::simd
