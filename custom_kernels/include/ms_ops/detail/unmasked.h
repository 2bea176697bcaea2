// Moving the first lanes of a vector, for instruction sets without masked loads and stores.
#pragma once
#include <cstring>

#include "vector_types.h"

namespace ms_ops::simd {
namespace {

template <class Raw>
void ReadLanes(Raw &raw, const void *from, int count) {
  raw = Raw{};
  std::memcpy(&raw, from, count * sizeof raw[0]);
}

template <class Raw>
void WriteLanes(void *to, Raw raw, int count) {
  std::memcpy(to, &raw, count * sizeof raw[0]);
}

}  // namespace
}  // namespace ms_ops::simd
