// The primitives behind vector.h in plain vector arithmetic, which the compiler turns into SSE2 or NEON.
#pragma once
#ifdef __aarch64__
#include <arm_neon.h>
#endif

#include "cpu/simd/unmasked.h"

namespace ms_ops::simd {
namespace {

#ifdef __aarch64__

inline Words Widen(Halfwords raw) { return Words(vmovl_u16(uint16x4_t(raw))); }
inline Halfwords UpperHalves(Words words) { return Halfwords(vshrn_n_u32(uint32x4_t(words), 16)); }
inline Floats FromFloat16(Halfwords raw) { return Floats(vcvt_f32_f16(float16x4_t(raw))); }
inline Halfwords ToFloat16(Floats values) { return Halfwords(vcvt_f16_f32(float32x4_t(values))); }
inline Floats MulAdd(Floats a, Floats b, Floats c) {
  return Floats(vfmaq_f32(float32x4_t(c), float32x4_t(a), float32x4_t(b)));
}

#else

inline Floats MulAdd(Floats a, Floats b, Floats c) { return a * b + c; }
inline Words Widen(Halfwords raw) { return __builtin_convertvector(raw, Words); }
inline Halfwords UpperHalves(Words words) { return __builtin_convertvector(words >> 16, Halfwords); }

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

#endif

inline Pair Unzip(Floats low, Floats high) {
  return {Floats{low[0], low[2], high[0], high[2]}, Floats{low[1], low[3], high[1], high[3]}};
}

inline Pair Zip(Floats even, Floats odd) {
  return {Floats{even[0], odd[0], even[1], odd[1]}, Floats{even[2], odd[2], even[3], odd[3]}};
}

// There is no portable streaming store.
template <class Raw>
void Stream(void *to, Raw raw) {
  std::memcpy(to, &raw, sizeof raw);
}

}  // namespace
}  // namespace ms_ops::simd
