// GCC 12 warns about the deliberately undefined vectors inside its own intrinsics.
#pragma once
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

#include "cpu/simd/types.h"

namespace ms_ops::simd {
namespace {

// A streaming store must be aligned to its size, and MindSpore aligns tensors to 16 bytes only.
inline void StreamInPieces(void *to, __m256i raw) {
  _mm_stream_si128(static_cast<__m128i *>(to), _mm256_castsi256_si128(raw));
  _mm_stream_si128(static_cast<__m128i *>(to) + 1, _mm256_extracti128_si256(raw, 1));
}

}  // namespace
}  // namespace ms_ops::simd
