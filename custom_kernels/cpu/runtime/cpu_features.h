// Which extensions of its instruction set this CPU has.
#pragma once
#include <cstdint>
#include <string>
#include <string_view>

namespace ms_ops {

bool CpuHas(std::string_view feature);

// The names of those bits of MS_OPS_CPU_FEATURES that this CPU lacks. Empty if it has them all.
std::string MissingCpuFeatures(uint64_t wanted);

}  // namespace ms_ops
