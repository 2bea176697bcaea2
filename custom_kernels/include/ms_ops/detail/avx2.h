// The primitives behind simd.h, for AVX2. They use FMA and F16C if the compiler's flags allow.
#pragma once
#include "unmasked.h"
#include "x86_intrinsics.h"
#ifndef __F16C__
#include "software_float16.h"
#endif

namespace ms_ops::simd {
namespace {

inline Words Widen(Halfwords raw) { return Words(_mm256_cvtepu16_epi32(__m128i(raw))); }
inline Halfwords UpperHalves(Words words) {
  const __m256i halves = __m256i(words >> 16);
  return Halfwords(_mm_packus_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1)));
}

#ifdef __F16C__
inline Floats FromFloat16(Halfwords raw) { return _mm256_cvtph_ps(__m128i(raw)); }
inline Halfwords ToFloat16(Floats values) { return Halfwords(_mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT)); }
#endif

#ifdef __FMA__
inline Floats MulAdd(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
#else
inline Floats MulAdd(Floats a, Floats b, Floats c) { return a * b + c; }
#endif

inline Pair Unzip(Floats low, Floats high) {
  const __m256 left = _mm256_permute2f128_ps(low, high, 0x20), right = _mm256_permute2f128_ps(low, high, 0x31);
  return {_mm256_shuffle_ps(left, right, 0x88), _mm256_shuffle_ps(left, right, 0xDD)};
}

inline Pair Zip(Floats even, Floats odd) {
  const __m256 left = _mm256_unpacklo_ps(even, odd), right = _mm256_unpackhi_ps(even, odd);
  return {_mm256_permute2f128_ps(left, right, 0x20), _mm256_permute2f128_ps(left, right, 0x31)};
}

inline void Stream(void *to, Halfwords raw) { _mm_stream_si128(static_cast<__m128i *>(to), __m128i(raw)); }
inline void Stream(void *to, Words raw) { _mm256_stream_si256(static_cast<__m256i *>(to), __m256i(raw)); }

}  // namespace
}  // namespace ms_ops::simd
