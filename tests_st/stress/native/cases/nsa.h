#pragma once
#include "trial.h"

namespace stress {

inline void NsaCompress(Trial &t, bool backward) {
  const DType dtype = t.FloatType();
  Shape shape = t.RandomShape(3);
  if (shape[0] && shape[0] < shape[1] && !t.OneIn(4)) std::swap(shape[0], shape[1]);
  const int64_t rows = shape[0], heads = shape[1], head_size = shape[2], row_size = heads * head_size;
  const int64_t stride = t.Between(1, t.small() ? 5 : 16), block = t.OneOf({2 * stride, t.Between(1, 4 * stride)});
  Shape ends, first_rows;  // Some sequences are empty, and some too short for a window.
  for (int64_t start = 0; ends.empty() || start < rows; start = ends.back()) {
    ends.push_back(std::min(rows, start + t.OneOf({int64_t{0}, t.Between(1, block), t.Between(0, rows), rows})));
    for (int64_t row = start; row + block <= ends.back(); row += stride) first_rows.push_back(row);
  }
  if (ends.size() > 1 && t.OneIn(4)) {  // The last sequence becomes padding.
    ends.pop_back();
    while (!first_rows.empty() && first_rows.back() >= ends.back()) first_rows.pop_back();
  }
  t.ints = {{"block", {block}}, {"stride", {stride}}, {"ends", ends}};
  const Shape compressed{static_cast<int64_t>(first_rows.size()), heads, head_size};
  const Array *grad = backward ? &t.FloatInput(dtype, compressed) : nullptr;
  const Array &input = t.FloatInput(dtype, shape), &weight = t.FloatInput(dtype, {block, heads});
  const Array &out = t.Output(dtype, backward ? shape : compressed);
  const Array *d_weight = backward ? &t.Output(dtype, weight.shape) : nullptr;
  t.Run();

  std::vector<Sum> sums(out.size), weight_sums(weight.size);
  for (int64_t window_at = 0; window_at < SizeOf(compressed); ++window_at) {
    const int64_t window = window_at / row_size, column = window_at % row_size, head = column / head_size;
    for (int64_t place = 0; place < block; ++place) {
      const int64_t at = (first_rows[window] + place) * row_size + column, weight_at = place * heads + head;
      if (backward) {
        sums[at] += (*grad)[window_at] * weight[weight_at];
        weight_sums[weight_at] += (*grad)[window_at] * input[at];
      } else {
        sums[window_at] += input[at] * weight[weight_at];
      }
    }
  }
  t.ExpectSums(out, sums);
  if (backward) t.ExpectSums(*d_weight, weight_sums);
}

}  // namespace stress
