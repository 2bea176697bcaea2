// The primitives behind simd.h in plain vector arithmetic, which the compiler turns into SSE2 or NEON.
#pragma once
#ifdef __aarch64__
#include <arm_neon.h>
#else
#include "software_float16.h"
#endif

#include "unmasked.h"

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
