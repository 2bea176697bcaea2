// These kernels use neither threads nor streaming stores, so their cases are always small.
#pragma once
#include "trial.h"

namespace stress {

// Fills the array from [lowest, end). Now and then one value is outside, and the result is true.
inline bool FillWithIndices(Trial &t, Array &indices, int64_t lowest, int64_t end) {
  for (int64_t at = 0; at < indices.size; ++at) indices.Set(at, t.Between(lowest, end - 1));
  if (indices.size == 0 || indices.dtype == DType::kBool || !t.OneIn(4)) return false;
  const int64_t at = t.Below(indices.size), far = indices.dtype == DType::kInt64 ? int64_t{1} << 32 : INT32_MAX;
  indices.Set(at, t.OneOf({lowest - 1, end, far, -far}));
  return true;
}

inline void CheckedPositions(Trial &t) {
  const int64_t positions = t.Between(1, 50);
  const Shape shape = t.OneIn(2) ? Shape{t.Below(40)} : Shape{t.Below(4), t.Below(40)};
  Array &ids = t.Input(t.IndexType(), shape);
  t.FloatInput(DType::kFloat32, t.OneIn(2) ? Shape{positions, 2} : Shape{3, positions, 2});
  const Array &checked = t.Output(DType::kInt64, shape);
  if (FillWithIndices(t, ids, 0, positions)) return t.ExpectRefusal("position_ids must be in");
  t.Run();
  for (int64_t at = 0; at < ids.size; ++at) t.ExpectInteger(checked, at, ids.Integer(at));
}

inline void PackedPositions(Trial &t) {
  const int64_t ranks = t.Between(1, 3), rank = t.Below(ranks), sequences = t.Below(6);
  Array &offsets = t.Input(t.IndexType(), {sequences + 1}), &starts = t.Input(t.IndexType(), {sequences});
  Shape expected;
  offsets.Set(0, 0);
  for (int64_t sequence = 0; sequence < sequences; ++sequence) {
    const int64_t length = t.Below(5) * (ranks > 1 ? 2 * ranks : 1), start = t.Below(100);
    offsets.Set(sequence + 1, offsets.Integer(sequence) + length);
    starts.Set(sequence, start);
    for (int64_t at = 0; at < length; ++at) {
      const int64_t chunk = at * 2 * ranks / length;
      if (chunk == rank || chunk == 2 * ranks - 1 - rank) expected.push_back(start + at);
    }
  }
  expected.resize(expected.size() + t.Below(3));
  const int64_t total = expected.size() * ranks;
  t.ints = {{"total", {total}}, {"cp_size", {ranks}}, {"cp_rank", {rank}}};
  const Array &positions = t.Output(DType::kInt32, {total / ranks});
  if (t.OneIn(4)) {
    offsets.Set(t.Below(offsets.size), t.OneOf<int64_t>({-1, total + 1, INT32_MAX}));
    return t.ExpectRefusal("cu_seqlens must be in");
  }
  t.Run();
  for (int64_t at = 0; at < positions.size; ++at) t.ExpectInteger(positions, at, expected[at]);
}

// "moe_route" is "moe_sort_keys" without probs, drop and align.
inline void Route(Trial &t, bool with_later_settings) {
  const int64_t experts = t.Between(1, 9), first = t.Below(experts), local = t.Between(1, experts - first);
  const int64_t capacity = t.OneIn(2) ? 0 : t.Between(1, 12), tokens = t.Below(30);
  const int64_t drop = with_later_settings ? t.Below(3) : 0, align = with_later_settings ? t.Between(1, 4) : 1;
  const auto aligned = [=](int64_t count) { return (count + align - 1) / align * align; };
  const bool is_map = t.OneIn(3);
  const int64_t top_k = is_map ? experts : t.Between(1, 4), per_expert = capacity ? aligned(capacity) : align - 1;
  t.ints = {{"num_experts", {experts}}, {"capacity", {capacity}}, {"first_expert", {first}}};
  Array &routing = t.Input(is_map ? DType::kBool : t.IndexType(), {tokens, top_k});
  Shape turns(routing.size);  // The lower claims a row first.
  if (with_later_settings) {
    t.ints["drop"] = {drop}, t.ints["align"] = {align};
    Array &probs = t.Input(DType::kFloat32, routing.shape);
    for (int64_t slot = 0; slot < routing.size; ++slot) {
      const int64_t weight = t.Below(5);
      probs.Set(slot, weight);
      turns[slot] = drop == 1 ? -weight : drop == 2 ? slot % top_k : 0;
    }
  }
  const Array &keys = t.Output(DType::kInt32, {tokens + (local * per_expert + top_k - 1) / top_k, top_k});
  const Array &counts = t.Output(DType::kInt32, {local}), &kept = t.Output(DType::kBool, routing.shape);
  if (FillWithIndices(t, routing, is_map ? 0 : -1, is_map ? 2 : experts)) return t.ExpectRefusal("routing must be in");
  t.Run();

  Shape expected(keys.size, local);
  for (int64_t expert = 0; expert < local; ++expert) {
    std::map<std::pair<int64_t, int64_t>, int64_t> queue;
    for (int64_t slot = 0; slot < routing.size; ++slot) {
      const int64_t id = !is_map ? routing.Integer(slot) : routing.Integer(slot) ? slot % experts : -1;
      if (id == first + expert) queue[{turns[slot], slot}] = slot;
    }
    int64_t count = 0;
    for (const auto &entry : queue) {
      if (capacity == 0 || count < capacity) expected[entry.second] = expert, ++count;
    }
    t.ExpectInteger(counts, expert, aligned(count));
    const int64_t fillers = routing.size + expert * per_expert, end = capacity ? per_expert : aligned(count) - count;
    for (int64_t place = capacity ? count : 0; place < end; ++place) expected[fillers + place] = expert;
  }
  for (int64_t slot = 0; slot < keys.size; ++slot) t.ExpectInteger(keys, slot, expected[slot]);
  for (int64_t slot = 0; slot < kept.size; ++slot) t.ExpectInteger(kept, slot, expected[slot] < local);
}

}  // namespace stress
