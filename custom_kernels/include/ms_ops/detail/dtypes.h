// The names, sizes and C++ types of the dtypes.
#pragma once
#include <cstdint>
#include <string_view>
#include <type_traits>

#include "../abi.h"

namespace ms_ops::detail {

struct DTypeFacts {
  std::string_view name;  // As MindSpore spells it.
  int bytes;
};

// In the order of the ABI's numbers.
[[gnu::visibility("hidden")]] inline constexpr DTypeFacts kDTypes[] = {
    {"none", 0},    {"bool", 1},     {"int8", 1},    {"int16", 2},   {"int32", 4},
    {"int64", 8},   {"uint8", 1},    {"uint16", 2},  {"uint32", 4},  {"uint64", 8},
    {"float16", 2}, {"bfloat16", 2}, {"float32", 4}, {"float64", 8}, {"complex64", 8},
};
static_assert(sizeof kDTypes / sizeof *kDTypes == MS_OPS_COMPLEX64 + 1);

// The place of T among Types, counted from 1; or 0.
template <class T, class... Types>
constexpr int PlaceAmong() {
  int place = 0;
  return ((++place, std::is_same_v<T, Types>) || ...) ? place : 0;
}

}  // namespace ms_ops::detail
