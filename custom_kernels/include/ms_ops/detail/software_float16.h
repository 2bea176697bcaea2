// Converting float16 in integer arithmetic, for x86 without F16C.
#pragma once
#include "vector_types.h"

namespace ms_ops::simd {
namespace {

// The including file defines these.
inline Words Widen(Halfwords raw);
inline Halfwords UpperHalves(Words words);

constexpr uint32_t kExponentBiasGap = (127 - 15) << 23;
constexpr int kExtraMantissaBits = 13;

inline Floats FromFloat16(Halfwords raw) {
  const Words bits = Widen(raw);
  const SignedWords magnitude = SignedWords(bits & 0x7FFF);
  const Words normal = (Words(magnitude) << kExtraMantissaBits) + kExponentBiasGap;
  const Words denormal = Words(__builtin_convertvector(magnitude, Floats) * 0x1p-24f);
  const Words finite = magnitude < 0x0400 ? denormal : normal;
  return Floats((magnitude >= 0x7C00 ? normal | 0x7F800000 : finite) | (bits & 0x8000) << 16);
}

inline Halfwords ToFloat16(Floats values) {
  const Words bits = Words(values) & 0x7FFFFFFF;
  const SignedWords magnitude = SignedWords(bits);
  const Words normal = (bits - kExponentBiasGap + 0xFFF + (bits >> kExtraMantissaBits & 1)) >> kExtraMantissaBits;
  // Floats next to 0.5 are 2^-24 apart, like fp16 denormals, so this addition does the rounding.
  const Words denormal = Words(Floats(bits) + 0.5f) & 0xFFFF;
  Words result = magnitude < 0x38800000 ? denormal : normal;     // Below 2^-14.
  result = magnitude >= 0x47800000 ? Words{} + 0x7C00 : result;  // From 2^16: infinity.
  result = magnitude > 0x7F800000 ? Words{} + 0x7E00 : result;   // NaN.
  return UpperHalves(result << 16 | (Words(values) & 0x80000000));
}

}  // namespace
}  // namespace ms_ops::simd
