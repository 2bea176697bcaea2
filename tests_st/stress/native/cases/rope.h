#pragma once
#include "trial.h"

namespace stress {

// A pair is read from channels (a, b) and written to (p, q).
struct Channels {
  int64_t a, b, p, q;
};

inline Channels ChannelsOf(int64_t mode, int64_t pair, int64_t width) {
  const int64_t half = width / 2, quarter = width / 4;
  if (mode == 0) return {pair, pair + half, pair, pair + half};
  if (mode == 1) return {2 * pair, 2 * pair + 1, 2 * pair, 2 * pair + 1};
  if (mode == 3) return {2 * pair, 2 * pair + 1, pair, pair + half};
  const int64_t first = pair / quarter * half + pair % quarter;
  return {first, first + quarter, first, first + quarter};
}

enum RopeOutputs { kY = 1, kDx = 2, kTables = 4 };

inline void Rope(Trial &t, int outputs) {
  const int64_t mode = t.Below(4), step = mode == 2 ? 4 : 2;
  t.ints["mode"] = {mode};
  const DType dtype = t.FloatType(), table_dtype = t.OneIn(3) ? DType::kFloat32 : dtype;
  const Shape shape = t.RandomShape(t.Between(3, 4), step), rows(shape.begin(), shape.end() - 1);
  const int64_t width = shape.back(), rotated = width && t.OneIn(3) ? step * t.Between(1, width / step) : width;
  Shape table_rows = rows;
  for (int64_t &extent : table_rows) extent = t.OneIn(2) ? 1 : extent;
  Shape table = table_rows;
  table.push_back(rotated);

  const Array &in = t.FloatInput(dtype, shape);
  const Array &cos = t.FloatInput(table_dtype, table), &sin = t.FloatInput(table_dtype, table);
  const Array *x = outputs & kTables ? &t.FloatInput(dtype, shape) : nullptr;
  const Array *out = outputs & (kY | kDx) ? &t.Output(dtype, shape) : nullptr;
  const Array *dcos = x ? &t.Output(table_dtype, table) : nullptr, *dsin = x ? &t.Output(table_dtype, table) : nullptr;
  t.Run();

  std::vector<Sum> cos_sums(x ? cos.size : 0), sin_sums(cos_sums);
  for (int64_t row = 0; row < SizeOf(rows); ++row) {
    const int64_t at = row * width, table_at = BroadcastIndex(row, rows, table_rows) * rotated;
    for (int64_t pair = 0; pair < rotated / 2; ++pair) {
      const auto [a, b, p, q] = ChannelsOf(mode, pair, rotated);
      const Real cos_p = cos[table_at + p], cos_q = cos[table_at + q];
      const Real sin_p = sin[table_at + p], sin_q = sin[table_at + q];
      if (outputs & kY) {
        t.Expect(*out, at + p, in[at + a] * cos_p - in[at + b] * sin_p);
        t.Expect(*out, at + q, in[at + b] * cos_q + in[at + a] * sin_q);
      }
      if (outputs & kDx) {
        t.Expect(*out, at + a, in[at + p] * cos_p + in[at + q] * sin_q);
        t.Expect(*out, at + b, in[at + q] * cos_q - in[at + p] * sin_p);
      }
      if (outputs & kTables) {
        cos_sums[table_at + p] += in[at + p] * (*x)[at + a];
        cos_sums[table_at + q] += in[at + q] * (*x)[at + b];
        sin_sums[table_at + p] += in[at + p] * -(*x)[at + b].value;
        sin_sums[table_at + q] += in[at + q] * (*x)[at + a];
      }
    }
    for (int64_t rest = at + rotated; out && rest < at + width; ++rest) t.ExpectInteger(*out, rest, in.Integer(rest));
  }
  if (x) t.ExpectSums(*dcos, cos_sums);
  if (x) t.ExpectSums(*dsin, sin_sums);
}

}  // namespace stress
