// The primitives behind simd.h, for AVX-512.
#pragma once
#include "x86_intrinsics.h"

namespace ms_ops::simd {
namespace {

inline Words Widen(Halfwords raw) { return Words(_mm512_cvtepu16_epi32(__m256i(raw))); }
inline Halfwords UpperHalves(Words words) { return Halfwords(_mm512_cvtepi32_epi16(__m512i(words >> 16))); }
inline Floats FromFloat16(Halfwords raw) { return _mm512_cvtph_ps(__m256i(raw)); }
inline Halfwords ToFloat16(Floats values) { return Halfwords(_mm512_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT)); }

inline Floats MulAdd(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }

inline Pair Unzip(Floats low, Floats high) {
  const Words even = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
  return {_mm512_permutex2var_ps(low, __m512i(even), high), _mm512_permutex2var_ps(low, __m512i(even + 1), high)};
}

inline Pair Zip(Floats even, Floats odd) {
  const Words low = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
  return {_mm512_permutex2var_ps(even, __m512i(low), odd), _mm512_permutex2var_ps(even, __m512i(low + 8), odd)};
}

inline void Stream(void *to, Halfwords raw) { _mm256_stream_si256(static_cast<__m256i *>(to), __m256i(raw)); }
inline void Stream(void *to, Words raw) { _mm512_stream_si512(static_cast<__m512i *>(to), __m512i(raw)); }

inline __mmask16 FirstLanes(int count) { return static_cast<__mmask16>((1u << count) - 1); }
inline void ReadLanes(Words &raw, const void *from, int count) {
  raw = Words(_mm512_maskz_loadu_epi32(FirstLanes(count), from));
}
inline void ReadLanes(Halfwords &raw, const void *from, int count) {
  raw = Halfwords(_mm256_maskz_loadu_epi16(FirstLanes(count), from));
}
inline void WriteLanes(void *to, Words raw, int count) {
  _mm512_mask_storeu_epi32(to, FirstLanes(count), __m512i(raw));
}
inline void WriteLanes(void *to, Halfwords raw, int count) {
  _mm256_mask_storeu_epi16(to, FirstLanes(count), __m256i(raw));
}

}  // namespace
}  // namespace ms_ops::simd
