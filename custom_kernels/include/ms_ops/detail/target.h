/* What the compiler's flags let this file's code assume of the CPU. */
#ifndef MS_OPS_DETAIL_TARGET_H_
#define MS_OPS_DETAIL_TARGET_H_

#define MS_OPS_PORTABLE 0
#define MS_OPS_AVX2 1
#define MS_OPS_AVX512 2

/* The one that the SIMD helpers use. A build may ask for a narrower one than its flags allow. */
#ifndef MS_OPS_INSTRUCTION_SET
#if defined(__AVX512F__) && defined(__AVX512BW__) && defined(__AVX512DQ__) && defined(__AVX512VL__)
#define MS_OPS_INSTRUCTION_SET MS_OPS_AVX512
#elif defined(__AVX2__)
#define MS_OPS_INSTRUCTION_SET MS_OPS_AVX2
#else
#define MS_OPS_INSTRUCTION_SET MS_OPS_PORTABLE
#endif
#endif

#define MS_OPS_JOIN_EXPANDED(a, b) a##b
#define MS_OPS_JOIN(a, b) MS_OPS_JOIN_EXPANDED(a, b)

/* A feature's macro expands to one digit if the feature is on, and otherwise stays its own, longer name. */
#define MS_OPS_QUOTE(text) #text
#define MS_OPS_BIT(bit, macro) ((uint64_t)(sizeof MS_OPS_QUOTE(macro) == 2) << bit)

/* The bits are part of the ABI. */
#if defined(__x86_64__)
#define MS_OPS_CPU_FEATURES                                                                                    \
  (MS_OPS_BIT(0, __SSE3__) | MS_OPS_BIT(1, __SSSE3__) | MS_OPS_BIT(2, __SSE4_1__) | MS_OPS_BIT(3, __SSE4_2__) | \
   MS_OPS_BIT(4, __POPCNT__) | MS_OPS_BIT(5, __MOVBE__) | MS_OPS_BIT(6, __LZCNT__) | MS_OPS_BIT(7, __BMI__) |  \
   MS_OPS_BIT(8, __BMI2__) | MS_OPS_BIT(9, __GFNI__) | MS_OPS_BIT(10, __SSE4A__) | MS_OPS_BIT(11, __AVX__) |   \
   MS_OPS_BIT(12, __AVX2__) | MS_OPS_BIT(13, __FMA__) | MS_OPS_BIT(14, __F16C__) |                             \
   MS_OPS_BIT(15, __AVXVNNI__) | MS_OPS_BIT(16, __FMA4__) | MS_OPS_BIT(17, __XOP__) |                          \
   MS_OPS_BIT(18, __AVX512F__) | MS_OPS_BIT(19, __AVX512BW__) | MS_OPS_BIT(20, __AVX512DQ__) |                 \
   MS_OPS_BIT(21, __AVX512VL__) | MS_OPS_BIT(22, __AVX512CD__) | MS_OPS_BIT(23, __AVX512IFMA__) |              \
   MS_OPS_BIT(24, __AVX512VBMI__) | MS_OPS_BIT(25, __AVX512VBMI2__) | MS_OPS_BIT(26, __AVX512VNNI__) |         \
   MS_OPS_BIT(27, __AVX512BITALG__) | MS_OPS_BIT(28, __AVX512VPOPCNTDQ__) | MS_OPS_BIT(29, __AVX512BF16__) |   \
   MS_OPS_BIT(30, __AVX512FP16__))
#elif defined(__aarch64__)
#define MS_OPS_CPU_FEATURES                                                                     \
  (MS_OPS_BIT(0, __ARM_FEATURE_ATOMICS) | MS_OPS_BIT(1, __ARM_FEATURE_QRDMX) |                  \
   MS_OPS_BIT(2, __ARM_FEATURE_FP16_VECTOR_ARITHMETIC) | MS_OPS_BIT(3, __ARM_FEATURE_DOTPROD) | \
   MS_OPS_BIT(4, __ARM_FEATURE_SVE) | MS_OPS_BIT(5, __ARM_FEATURE_SVE2) |                       \
   MS_OPS_BIT(6, __ARM_FEATURE_MATMUL_INT8) | MS_OPS_BIT(7, __ARM_FEATURE_BF16_VECTOR_ARITHMETIC))
#else
#define MS_OPS_CPU_FEATURES 0
#endif

#endif
