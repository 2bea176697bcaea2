#pragma once
#include "cases/indices.h"
#include "cases/rope.h"

namespace stress {

inline void ApplyRotary(Trial &t, bool table_gradients) {
  const int64_t mode = t.Below(4), step = mode == 2 ? 4 : 2, rank = t.Between(3, 4);
  const int64_t sequence_axis = rank == 3 ? 0 : t.Below(3), batch_axis = sequence_axis == 0;
  const Shape q_shape = t.RandomShape(rank, step);
  const int64_t head = q_shape.back(), rotated = head && t.OneIn(2) ? step * t.Between(1, head / step) : head;
  const int64_t width = t.OneIn(2) ? rotated : rotated / 2, batch = rank == 3 ? 1 : q_shape[batch_axis];
  const int64_t start = t.Between(0, head - rotated) - (t.OneIn(2) ? head : 0);
  const bool has_ids = t.OneIn(2), has_k = !t.OneIn(3);
  const bool casts = !table_gradients && t.OneIn(3), backwards = !table_gradients && t.OneIn(2);
  Shape k_shape = q_shape, sections;
  k_shape[sequence_axis == 2 ? 1 : rank - 2] = 1, k_shape.back() += t.Below(3);
  if (!has_ids) k_shape[sequence_axis] = t.Between(0, q_shape[sequence_axis]);
  if (has_ids && t.OneIn(2)) {
    const int64_t first = t.Between(0, rotated / 2), second = t.Between(0, rotated / 2 - first);
    sections = {first, second, rotated / 2 - first - second};
  }
  t.ints = {{"sequence_axis", {sequence_axis}}, {"mode", {mode}}, {"rotary_dim", {rotated}}, {"rotary_start", {start}},
            {"sections", sections}, {"cast_tables", {casts}}, {"backwards", {backwards}}};

  const int64_t length = q_shape[sequence_axis], positions = has_ids ? t.Between(1, 50) : length + t.Below(2);
  const int64_t table_batch = t.OneIn(2) ? 1 : batch, id_batch = t.OneIn(2) ? 1 : batch;
  const Shape table{table_batch, positions, width};
  const DType dtype = t.FloatType(), table_dtype = t.FloatType();
  const Array *ins[] = {&t.FloatInput(dtype, q_shape), t.OptionalInput(has_k, dtype, k_shape)}, *xs[2] = {};
  if (table_gradients) xs[0] = &t.FloatInput(dtype, q_shape), xs[1] = t.OptionalInput(has_k, dtype, k_shape);
  const Array &cos = t.FloatInput(table_dtype, table), &sin = table_gradients ? cos : t.FloatInput(table_dtype, table);
  const Shape id_shape = sections.empty() ? Shape{id_batch, length} : Shape{3, id_batch, length};
  Array *ids = has_ids ? &t.Input(DType::kInt64, id_shape) : t.OptionalInput(false, dtype, {});
  const Array *outs[] = {&t.Output(table_gradients ? table_dtype : dtype, table_gradients ? table : q_shape),
                         table_gradients ? &t.Output(table_dtype, table) : t.OptionalOutput(has_k, dtype, k_shape)};
  if (ids && FillWithIndices(t, *ids, 0, positions)) return t.ExpectRefusal("position_ids must be in");
  t.Run();

  const auto read = [&](const Array &from, int64_t at) -> Real {
    return casts && table_dtype == DType::kFloat32 ? RoundTo(dtype, from[at].value) : from[at].value;
  };
  std::vector<Sum> cos_sums(table_gradients ? cos.size : 0), sin_sums(cos_sums);
  for (int which = 0; which < 1 + has_k; ++which) {
    const Array &in = *ins[which], &out = *outs[which];
    const int64_t channels = in.shape.back(), first = start < 0 ? start + channels : start;
    for (int64_t row = 0; row < in.size; row += channels) {
      const auto index = [&](int64_t axis) {
        return row / SizeOf({in.shape.begin() + axis + 1, in.shape.end()}) % in.shape[axis];
      };
      const int64_t sample = rank == 3 ? 0 : index(batch_axis), token = index(sequence_axis), at = row + first;
      for (int64_t pair = 0; pair < rotated / 2; ++pair) {
        const int64_t section = sections.empty() ? 0 : (pair >= sections[0]) + (pair >= sections[0] + sections[1]);
        const int64_t position = ids ? ids->Integer((section * id_batch + sample % id_batch) * length + token) : token;
        const int64_t table_row = (sample % table_batch * positions + position) * width;
        const auto [a, b, p, q] = ChannelsOf(mode, pair, rotated);
        const int64_t of_p = table_row + (width == rotated ? p : pair), of_q = table_row + (width == rotated ? q : pair);
        if (table_gradients) {
          const Array &x = *xs[which];
          cos_sums[of_p] += in[at + p] * x[at + a], cos_sums[of_q] += in[at + q] * x[at + b];
          sin_sums[of_p] += in[at + p] * -x[at + b].value, sin_sums[of_q] += in[at + q] * x[at + a];
        } else if (backwards) {
          t.Expect(out, at + a, in[at + p] * read(cos, of_p) + in[at + q] * read(sin, of_q));
          t.Expect(out, at + b, in[at + q] * read(cos, of_q) - in[at + p] * read(sin, of_p));
        } else {
          t.Expect(out, at + p, in[at + a] * read(cos, of_p) - in[at + b] * read(sin, of_p));
          t.Expect(out, at + q, in[at + b] * read(cos, of_q) + in[at + a] * read(sin, of_q));
        }
      }
      for (int64_t rest = row; !table_gradients && rest < row + channels; ++rest) {
        if (rest < at || rest >= at + rotated) t.ExpectInteger(out, rest, in.Integer(rest));
      }
    }
  }
  if (table_gradients) t.ExpectSums(*outs[0], cos_sums), t.ExpectSums(*outs[1], sin_sums);
}

}  // namespace stress
