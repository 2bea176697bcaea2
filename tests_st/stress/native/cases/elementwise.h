#pragma once
#include "trial.h"

namespace stress {

inline void AddN(Trial &t) {
  const bool integers = t.OneIn(3);
  const DType dtype = integers ? t.IndexType() : t.FloatType();
  const Shape shape = t.RandomShape(t.Between(t.small() ? 0 : 1, 8));
  std::vector<const Array *> terms(t.Between(1, t.small() ? 9 : 3));
  for (const Array *&term : terms) term = integers ? &t.RawInput(dtype, shape) : &t.FloatInput(dtype, shape);
  const Array &out = t.Output(dtype, shape);
  t.Run();
  for (int64_t at = 0; at < out.size; ++at) {
    if (integers) {
      uint64_t sum = 0;
      for (const Array *term : terms) sum += term->Integer(at);
      t.ExpectInteger(out, at, dtype == DType::kInt32 ? static_cast<int32_t>(sum) : static_cast<int64_t>(sum));
    } else {
      Real sum = (*terms[0])[at];
      for (size_t term = 1; term < terms.size(); ++term) sum = sum + (*terms[term])[at];
      t.Expect(out, at, sum);
    }
  }
}

inline DType AnyType(Trial &t) { return static_cast<DType>(t.Between(1, static_cast<int>(DType::kComplex64))); }

inline void TensorMove(Trial &t) {
  const Shape shape = t.RandomShape(t.Between(t.small() ? 0 : 1, 4));
  const Array &x = t.RawInput(AnyType(t), shape), &y = t.Output(x.dtype, shape);
  t.Run();
  for (int64_t at = 0; at < x.size; ++at) t.ExpectInteger(y, at, x.Integer(at));
}

inline void AddFillerRows(Trial &t) {
  const Shape shape = t.RandomShape(2);
  const Array &matrix = t.RawInput(t.FloatType(), shape);
  const Array &resized = t.Output(matrix.dtype, {t.Between(0, 2 * shape[0] + 1), shape[1]});
  t.Run();
  for (int64_t at = 0; at < resized.size; ++at) t.ExpectInteger(resized, at, at < matrix.size ? matrix.Integer(at) : 0);
}

// Both tensors are stretches of one array, so they may be apart, overlap either way round, or be the same.
inline void Assign(Trial &t) {
  static Shape shape;  // The trial's inputs point at it after this returns.
  shape = t.RandomShape(1);
  const int64_t size = shape[0], gap = t.OneOf({size, size, t.Between(0, size), int64_t{0}});
  const int64_t to = t.OneOf({int64_t{0}, gap}), from = gap - to;
  Array &both = t.Written(t.RawInput(AnyType(t), {size + gap}));
  Shape expected(both.size);
  for (int64_t at = 0; at < both.size; ++at) {
    expected[at] = both.Integer(at >= to && at < to + size ? at - to + from : at);
  }
  t.inputs.clear();
  for (int64_t start : {to, from}) {
    t.inputs.push_back({both.data() + start * BytesOf(both.dtype), both.dtype, 1, shape.data()});
  }
  const Array &done = t.Output(both.dtype, {1});
  t.Run();
  t.ExpectInteger(done, 0, 0);
  for (int64_t at = 0; at < both.size; ++at) t.ExpectInteger(both, at, expected[at]);
}

}  // namespace stress
