#include "cpu/runtime/cpu_features.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

#include <vector>

namespace ms_ops {
namespace {

struct Feature {
  std::string_view name;
  bool present;
};

[[maybe_unused]] bool Bit(uint64_t word, int bit) { return word >> bit & 1; }

// In the order of the bits in <ms_ops/detail/target.h>.
#if defined(__x86_64__)

struct Leaf {
  Leaf(unsigned leaf, unsigned subleaf) { __get_cpuid_count(leaf, subleaf, &a, &b, &c, &d); }
  unsigned a = 0, b = 0, c = 0, d = 0;
};

// Older compilers cannot ask for most of these by name. The two that are so asked also need the system's support.
std::vector<Feature> Detect() {
  const Leaf basic(1, 0), more(7, 0), newest(7, 1), amd(0x80000001, 0);
  const bool avx = __builtin_cpu_supports("avx"), avx512 = __builtin_cpu_supports("avx512f");
  return {
      {"sse3", Bit(basic.c, 0)},
      {"ssse3", Bit(basic.c, 9)},
      {"sse4.1", Bit(basic.c, 19)},
      {"sse4.2", Bit(basic.c, 20)},
      {"popcnt", Bit(basic.c, 23)},
      {"movbe", Bit(basic.c, 22)},
      {"lzcnt", Bit(amd.c, 5)},
      {"bmi", Bit(more.b, 3)},
      {"bmi2", Bit(more.b, 8)},
      {"gfni", Bit(more.c, 8)},
      {"sse4a", Bit(amd.c, 6)},
      {"avx", avx},
      {"avx2", avx && Bit(more.b, 5)},
      {"fma", avx && Bit(basic.c, 12)},
      {"f16c", avx && Bit(basic.c, 29)},
      {"avxvnni", avx && Bit(newest.a, 4)},
      {"fma4", avx && Bit(amd.c, 16)},
      {"xop", avx && Bit(amd.c, 11)},
      {"avx512f", avx512},
      {"avx512bw", avx512 && Bit(more.b, 30)},
      {"avx512dq", avx512 && Bit(more.b, 17)},
      {"avx512vl", avx512 && Bit(more.b, 31)},
      {"avx512cd", avx512 && Bit(more.b, 28)},
      {"avx512ifma", avx512 && Bit(more.b, 21)},
      {"avx512vbmi", avx512 && Bit(more.c, 1)},
      {"avx512vbmi2", avx512 && Bit(more.c, 6)},
      {"avx512vnni", avx512 && Bit(more.c, 11)},
      {"avx512bitalg", avx512 && Bit(more.c, 12)},
      {"avx512vpopcntdq", avx512 && Bit(more.c, 14)},
      {"avx512bf16", avx512 && Bit(newest.a, 5)},
      {"avx512fp16", avx512 && Bit(more.d, 23)},
  };
}

#elif defined(__aarch64__)

std::vector<Feature> Detect() {
  const uint64_t first = getauxval(AT_HWCAP), second = getauxval(AT_HWCAP2);
  return {
      {"lse", Bit(first, 8)},  {"rdma", Bit(first, 12)}, {"fp16", Bit(first, 10)},  {"dotprod", Bit(first, 20)},
      {"sve", Bit(first, 22)}, {"sve2", Bit(second, 1)}, {"i8mm", Bit(second, 13)}, {"bf16", Bit(second, 14)},
  };
}

#else

std::vector<Feature> Detect() { return {}; }

#endif

const std::vector<Feature> &Features() {
  static const auto &features = *new std::vector<Feature>(Detect());  // Never destroyed: kernels may run during exit.
  return features;
}

}  // namespace

bool CpuHas(std::string_view feature) {
  for (const Feature &each : Features()) {
    if (each.name == feature) return each.present;
  }
  return false;
}

std::string MissingCpuFeatures(uint64_t wanted) {
  std::string missing;
  for (const Feature &each : Features()) {
    if ((wanted & 1) && !each.present) (missing += missing.empty() ? "" : ", ") += each.name;
    wanted >>= 1;
  }
  if (wanted) (missing += missing.empty() ? "" : ", ") += "features that only a newer ms_ops knows";
  return missing;
}

}  // namespace ms_ops
