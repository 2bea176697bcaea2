// Integer bookkeeping for the model-level functions. Here, unlike on a card, every index is checked.
#include <ms_ops/kernel.h>
#include <ms_ops/simd.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <stdexcept>
#include <string>
#include <vector>

namespace ms_ops {
namespace {

int64_t IndexAt(const Tensor &indices, int64_t at) {
  return indices.dtype == DType::kInt32 ? static_cast<const int32_t *>(indices.data)[at]
                                        : static_cast<const int64_t *>(indices.data)[at];
}

[[noreturn]] void RefuseIndex(const char *name, int64_t value, int64_t at, int64_t lowest, int64_t end) {
  throw std::invalid_argument(std::string(name) + " must be in [" + std::to_string(lowest) + ", " +
                              std::to_string(end) + "), got " + std::to_string(value) + " at position " +
                              std::to_string(at));
}

// The same ids, once they are known to be rows of the table.
void CheckedPositions(const Call &call) {
  const Tensor ids = call.Input("position_ids").RequireDType({DType::kInt32, DType::kInt64});
  const int64_t positions = call.Input("cos").RequireRank(2, 3).dim(-2);
  auto *checked = call.Output("checked").RequireSize(ids.size()).Data<int64_t>();
  for (int64_t at = 0, count = ids.size(); at < count; ++at) {
    checked[at] = IndexAt(ids, at);
    if (checked[at] < 0 || checked[at] >= positions) RefuseIndex("position_ids", checked[at], at, 0, positions);
  }
}

// Each token's position within its sequence. A context-parallel rank has two chunks of every sequence.
void PackedPositions(const Call &call) {
  const Tensor offsets = call.Input("cu_seqlens").RequireDType({DType::kInt32, DType::kInt64}).RequireRank(1, 1);
  const int64_t sequences = offsets.RequireFit(offsets.size() > 0).size() - 1;
  const Tensor starts = call.Input("starts").RequireDType({DType::kInt32, DType::kInt64}).RequireSize(sequences);
  const int64_t total = call.Int("total"), ranks = call.Int("cp_size"), rank = call.Int("cp_rank");
  if (rank < 0 || rank >= ranks || ranks > INT32_MAX) throw std::invalid_argument("cp_rank must be in [0, cp_size)");
  const Tensor output = call.Output("positions").RequireSize(total / ranks);
  int32_t *positions = output.Data<int32_t>(), *next = positions;
  if (IndexAt(offsets, 0) != 0) RefuseIndex("cu_seqlens", IndexAt(offsets, 0), 0, 0, 1);
  for (int64_t sequence = 0; sequence < sequences; ++sequence) {
    const int64_t begin = IndexAt(offsets, sequence), end = IndexAt(offsets, sequence + 1);
    if (end < begin || end > total) RefuseIndex("cu_seqlens", end, sequence + 1, begin, total + 1);
    const int64_t length = end - begin, start = starts.present() ? IndexAt(starts, sequence) : 0;
    const int64_t too_late = int64_t{INT32_MAX} + 1 - length;
    if (start < 0 || start >= too_late) RefuseIndex("starts", start, sequence, 0, too_late);
    if (ranks > 1 && length % (2 * ranks)) {
      throw std::invalid_argument("every length in cu_seqlens must be a multiple of 2 * cp_size = " +
                                  std::to_string(2 * ranks) + ", got " + std::to_string(length));
    }
    const int64_t own = length / ranks, chunk = own / 2;
    for (int64_t at = 0; at < own; ++at) *next++ = start + at + chunk * (at < chunk ? rank : 2 * ranks - 2 - rank);
  }
  std::fill(next, positions + output.size(), 0);
}

enum Drop : int64_t { kByPosition, kByProbs, kByChoice };

// The slots in the order in which they claim a row. An empty queue stands for the slots' own order.
std::vector<int64_t> Queue(int64_t drop, const Tensor &routing, const Tensor &probs) {
  if (drop == kByPosition) return {};
  std::vector<int64_t> queue(routing.size());
  if (drop == kByChoice) {
    const int64_t tokens = routing.RequireRank(1, 2).dim(0), top_k = routing.rank == 2 ? routing.dim(1) : 1;
    for (int64_t at = 0; at < routing.size(); ++at) queue[at] = at % tokens * top_k + at / tokens;
    return queue;
  }
  if (drop != kByProbs) throw std::invalid_argument("the kernel's drop must be 0, 1 or 2");
  probs.RequirePresent().RequireFloat().RequireSize(routing.size());
  std::vector<float> weights(queue.size());
  for (size_t slot = 0; slot < weights.size(); ++slot) weights[slot] = simd::ReadElement(probs, slot);
  std::iota(queue.begin(), queue.end(), 0);
  // NaN counts as the highest weight, so that it is not hidden by being dropped.
  std::stable_sort(queue.begin(), queue.end(), [&](int64_t a, int64_t b) {
    return weights[a] > weights[b] || (std::isnan(weights[a]) && !std::isnan(weights[b]));
  });
  return queue;
}

// Sorting by the keys gives each expert its rows, and `counts` says how many. A slot that is not kept gets the key
// after the last expert. The keys after the routing's own are fillers for the rows that would stay empty.
void WriteKeys(const Call &call, const std::vector<int64_t> &queue, int64_t align) {
  const Tensor routing = call.Input("routing").RequireDType({DType::kInt32, DType::kInt64, DType::kBool});
  const int64_t experts = call.Int("num_experts"), capacity = call.Int("capacity"), first = call.Int("first_expert");
  if (experts < 1 || align < 1 || capacity < 0) {
    throw std::invalid_argument("the kernel's num_experts and align must be positive, and its capacity not negative");
  }
  const auto aligned = [=](int64_t count) { return (count + align - 1) / align * align; };
  const int64_t slots = routing.size(), key_count = call.Output("keys").size(), local = call.Output("counts").size();
  const int64_t per_expert = capacity ? aligned(capacity) : align - 1;
  auto *keys = call.Output("keys").RequireFit(per_expert ? key_count >= slots : key_count == slots).Data<int32_t>();
  auto *counts = call.Output("counts").Data<int32_t>();
  auto *kept = call.Output("kept").RequireSize(slots).Data<bool>();
  for (int64_t expert = 0; expert < local; ++expert) counts[expert] = 0;

  const auto *map = routing.dtype == DType::kBool ? static_cast<const uint8_t *>(routing.data) : nullptr;
  for (int64_t at = 0; at < slots; ++at) {
    const int64_t slot = queue.empty() ? at : queue[at];
    const int64_t id = !map ? IndexAt(routing, slot) : map[slot] ? slot % experts : -1;
    if (id < -1 || id >= experts) RefuseIndex("routing", id, slot, -1, experts);
    const int64_t expert = id - first;
    kept[slot] = expert >= 0 && expert < local && (capacity == 0 || counts[expert] < capacity);
    keys[slot] = static_cast<int32_t>(kept[slot] ? expert : local);
    if (kept[slot]) ++counts[expert];
  }
  for (int64_t filler = 0; slots + filler < key_count; ++filler) {
    const int64_t expert = filler / per_expert, place = filler % per_expert;
    const bool is_needed =
        expert < local && (capacity ? place >= counts[expert] : counts[expert] + place < aligned(counts[expert]));
    keys[slots + filler] = static_cast<int32_t>(is_needed ? expert : local);
  }
  for (int64_t expert = 0; expert < local; ++expert) counts[expert] = static_cast<int32_t>(aligned(counts[expert]));
}

void SortKeys(const Call &call) {
  WriteKeys(call, Queue(call.Int("drop"), call.Input("routing"), call.Input("probs")), call.Int("align"));
}

// As MindIR files of version 1 call it.
void Route(const Call &call) { WriteKeys(call, {}, 1); }

MS_OPS_KERNEL("checked_positions", "position_ids, cos -> checked", CheckedPositions);
MS_OPS_KERNEL("packed_positions", "cu_seqlens, starts? -> positions; total, cp_size, cp_rank", PackedPositions);
MS_OPS_KERNEL("moe_sort_keys",
              "routing, probs? -> keys, counts, kept; num_experts, capacity, first_expert, drop, align", SortKeys);
MS_OPS_KERNEL("moe_route", "routing -> keys, counts, kept; num_experts, capacity, first_expert", Route);

}  // namespace
}  // namespace ms_ops
