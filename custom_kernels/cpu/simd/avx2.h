// The primitives behind vector.h, for AVX2 with FMA and F16C.
#pragma once
#include "cpu/simd/unmasked.h"
#include "cpu/simd/x86_intrinsics.h"

namespace ms_ops::simd {
namespace {

inline Words Widen(Halfwords raw) { return Words(_mm256_cvtepu16_epi32(__m128i(raw))); }
inline Halfwords UpperHalves(Words words) {
  const __m256i halves = __m256i(words >> 16);
  return Halfwords(_mm_packus_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1)));
}
inline Floats FromFloat16(Halfwords raw) { return _mm256_cvtph_ps(__m128i(raw)); }
inline Halfwords ToFloat16(Floats values) { return Halfwords(_mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT)); }

inline Floats MulAdd(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }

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
