#pragma once
#include "trial.h"

namespace stress {

// The sizes of a call, and the window of sorted rows that it works on.
struct Layer {
  explicit Layer(Trial &t) : dtype(t.FloatType()), top_k(t.Between(1, t.small() ? 9 : 4)) {
    const Shape shape = t.RandomShape(2, 1, top_k);
    tokens = shape[0], hidden = shape[1], rows = slots = tokens * top_k;
    if (t.OneIn(2)) {
      first_row = t.Between(0, t.small() ? slots : slots / 16);
      rows = t.small() ? t.Between(0, slots - first_row) : slots - 2 * first_row;
    }
    t.ints["first_row"] = {first_row};
  }

  // The slot's row within the window, or -1.
  int64_t RowOf(const Array &sorted, int64_t slot) const {
    const int64_t row = sorted.Integer(slot) - first_row;
    return row >= 0 && row < rows ? row : -1;
  }

  DType dtype;
  int64_t top_k, tokens, hidden, slots, rows, first_row = 0;
};

inline Array &Permutation(Trial &t, int64_t slots) {
  Array &sorted = t.Input(DType::kInt32, {slots});
  for (int64_t slot = 0; slot < slots; ++slot) {
    const int64_t other = t.Between(0, slot);
    sorted.Set(slot, sorted.Integer(other));
    sorted.Set(other, slot);
  }
  return sorted;
}

// Now and then spoils the permutation, and sees that the kernel refuses it.
inline bool RanOnBadPermutation(Trial &t, Array &sorted) {
  if (!t.small() || sorted.size < 2 || !t.OneIn(4)) return false;
  const int64_t slot = t.Below(sorted.size), other = (slot + t.Between(1, sorted.size - 1)) % sorted.size;
  const bool duplicate = t.OneIn(2);
  sorted.Set(slot, duplicate ? sorted.Integer(other) : t.OneOf<int64_t>({-1, sorted.size, INT32_MAX, INT32_MIN}));
  t.ExpectRefusal(duplicate ? "duplicate" : "out of range");
  return true;
}

inline void Permute(Trial &t) {
  const Layer l(t);
  const Array &tokens = t.RawInput(t.OneOf({l.dtype, l.dtype, DType::kInt8}), {l.tokens, l.hidden});
  Array &ids = t.Input(t.IndexType(), l.top_k == 1 && t.OneIn(2) ? Shape{l.tokens} : Shape{l.tokens, l.top_k});
  const int64_t largest = ids.dtype == DType::kInt32 ? INT32_MAX : INT64_MAX;
  const int64_t highest = t.OneOf<int64_t>({0, 7, l.slots - 1, l.slots, largest});
  for (int64_t slot = 0; slot < l.slots; ++slot) ids.Set(slot, t.OneIn(8) ? highest : t.Bits() % (highest + 1ull));
  const Array *probs = t.OptionalInput(t.OneIn(2), l.dtype, ids.shape);
  const Array &permuted = t.Output(tokens.dtype, {l.rows, l.hidden}), &sorted = t.Output(DType::kInt32, {l.slots});
  const Array *permuted_probs = t.OptionalOutput(probs, l.dtype, {l.rows});
  if (t.small() && l.slots && t.OneIn(5)) {
    const int64_t slot = t.Below(l.slots);
    ids.Set(slot, t.OneOf<int64_t>({-1, -largest - 1}));
    return t.ExpectRefusal("negative");
  }
  t.Run();

  std::multimap<int64_t, int64_t> slots_by_expert;  // Equal keys stay in the order of insertion.
  for (int64_t slot = 0; slot < l.slots; ++slot) slots_by_expert.emplace(ids.Integer(slot), slot);
  int64_t sorted_row = 0;
  for (const auto &[expert, slot] : slots_by_expert) {
    t.ExpectInteger(sorted, slot, sorted_row++);
    const int64_t row = l.RowOf(sorted, slot);
    if (row < 0) continue;
    if (probs) t.Expect(*permuted_probs, row, (*probs)[slot]);
    for (int64_t at = 0; at < l.hidden; ++at) {
      t.ExpectInteger(permuted, row * l.hidden + at, tokens.Integer(slot / l.top_k * l.hidden + at));
    }
  }
}

inline void Combine(Trial &t) {
  const Layer l(t);
  const DType probs_dtype = t.FloatType();
  const Array &permuted = t.FloatInput(l.dtype, {l.rows, l.hidden});
  Array &sorted = Permutation(t, l.slots);
  const Array *probs = t.OptionalInput(t.OneIn(2), probs_dtype, {l.tokens, l.top_k});
  const Array *permuted_probs = t.OptionalInput(t.OneIn(2), l.dtype, {l.rows});
  const Array &out = t.Output(l.dtype, {l.tokens, l.hidden});
  const Array *slot_probs = t.OptionalOutput(permuted_probs, l.dtype, {l.tokens, l.top_k});
  if (RanOnBadPermutation(t, sorted)) return;
  t.Run();

  std::vector<Sum> sums(out.size);
  for (int64_t slot = 0; slot < l.slots; ++slot) {
    const int64_t row = l.RowOf(sorted, slot);
    if (slot_probs) t.Expect(*slot_probs, slot, row < 0 ? 0 : (*permuted_probs)[row]);
    for (int64_t at = 0; row >= 0 && at < l.hidden; ++at) {
      sums[slot / l.top_k * l.hidden + at] += permuted[row * l.hidden + at] * (probs ? (*probs)[slot] : 1);
    }
  }
  t.ExpectSums(out, sums);
}

inline void CombineGrad(Trial &t) {
  const Layer l(t);
  const DType probs_dtype = t.FloatType();
  const Array &grad = t.FloatInput(l.dtype, {l.tokens, l.hidden});
  Array &sorted = Permutation(t, l.slots);
  const Array &permuted = t.FloatInput(l.dtype, {l.rows, l.hidden});
  const Array *probs = t.OptionalInput(!t.OneIn(3), probs_dtype, {l.tokens, l.top_k});
  const Array &d_permuted = t.Output(l.dtype, permuted.shape);
  const Array *d_probs = t.OptionalOutput(probs && !t.OneIn(4), probs_dtype, {l.tokens, l.top_k});
  if (RanOnBadPermutation(t, sorted)) return;
  t.Run();

  std::vector<Sum> dots(l.slots);
  for (int64_t slot = 0; slot < l.slots; ++slot) {
    const int64_t row = l.RowOf(sorted, slot);
    for (int64_t at = 0; row >= 0 && at < l.hidden; ++at) {
      const Real incoming = grad[slot / l.top_k * l.hidden + at];
      t.Expect(d_permuted, row * l.hidden + at, probs ? incoming * (*probs)[slot] : incoming);
      dots[slot] += incoming * permuted[row * l.hidden + at];
    }
  }
  if (d_probs) t.ExpectSums(*d_probs, dots);
}

}  // namespace stress
