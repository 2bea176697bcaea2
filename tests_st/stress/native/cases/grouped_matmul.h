#pragma once
#include <map>

#include "judge.h"

namespace stress {

// Of y = x * weight, the tensor in whose place the kernel writes.
enum class Written { kY, kX, kWeight };

// The work is cubic, so only one size at a time is long enough to cross the kernel's blocks.
inline void GroupedMatmul(Trial &t, Written written) {
  const DType dtype = t.FloatType();
  Shape extents(3);
  for (int64_t &extent : extents) extent = t.small() ? t.Between(t.OneIn(12) ? 0 : 1, 19) : t.Between(60, 75);
  if (!t.small() || t.OneIn(16)) extents[t.Below(3)] = t.Between(530, 600);
  const int64_t rows = extents[0], in = extents[1], out = extents[2], groups = t.Between(t.OneIn(12) ? 0 : 1, 4);
  Shape sizes;
  int64_t used = 0;
  for (int64_t group = 0; group < groups; used += sizes[group++]) {
    sizes.push_back(t.OneOf({int64_t{0}, t.Between(0, rows - used), t.Between(0, rows - used), rows - used}));
  }

  const Array *dy = written == Written::kX ? &t.FloatInput(dtype, {rows, out}) : nullptr;
  const Array *x = written != Written::kX ? &t.FloatInput(dtype, {rows, in}) : nullptr;
  const Array *weight = written != Written::kWeight ? &t.FloatInput(dtype, {groups, in, out}) : nullptr;
  if (written == Written::kWeight) dy = &t.FloatInput(dtype, {rows, out});
  Array &counts = t.Input(t.IndexType(), {groups});
  for (int64_t group = 0; group < groups; ++group) counts.Set(group, sizes[group]);
  const Array &result = t.Output(dtype, !dy ? Shape{rows, out} : !x ? Shape{rows, in} : Shape{groups, in, out});
  if (groups > 0 && t.small() && t.OneIn(8)) {
    const int64_t group = t.Below(groups);
    counts.Set(group, t.OneOf({-t.Between(1, 9), sizes[group] + rows - used + 1, int64_t{INT32_MAX}}));
    return t.ExpectRefusal("group_sizes[");
  }
  t.Run();

  std::vector<Sum> sums(result.size);
  for (int64_t group = 0, row = 0; group < groups; ++group) {
    for (const int64_t end = row + sizes[group]; row < end; ++row) {
      for (int64_t at = 0; at < in * out; ++at) {
        const int64_t x_at = row * in + at / out, y_at = row * out + at % out, weight_at = group * in * out + at;
        if (!dy) sums[y_at] += (*x)[x_at] * (*weight)[weight_at];
        if (!x) sums[x_at] += (*dy)[y_at] * (*weight)[weight_at];
        if (!weight) sums[weight_at] += (*x)[x_at] * (*dy)[y_at];
      }
    }
  }
  t.ExpectSums(result, sums);
}

inline const std::map<std::string, Case> kGroupedMatmulCases = {
    {"grouped_matmul", [](Trial &t) { GroupedMatmul(t, Written::kY); }},
    {"grouped_matmul_input_grad", [](Trial &t) { GroupedMatmul(t, Written::kX); }},
    {"grouped_matmul_weight_grad", [](Trial &t) { GroupedMatmul(t, Written::kWeight); }},
};

}  // namespace stress
