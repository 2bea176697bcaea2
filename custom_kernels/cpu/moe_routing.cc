#include "cpu/moe_routing.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <stdexcept>
#include <string>

namespace ms_ops {
namespace {

using std::to_string;

std::string PositionOf(const Tensor &indices, int64_t slot) {
  if (indices.rank == 1) return to_string(slot);
  return to_string(slot / indices.shape[1]) + ", " + to_string(slot % indices.shape[1]);
}

template <class Id>
void SortSlots(const Tensor &indices, int32_t *sorted_rows) {
  const Id *experts = static_cast<const Id *>(indices.data);
  const int64_t slots = indices.size();
  Id highest = 0;
  for (int64_t slot = 0; slot < slots; ++slot) {
    if (experts[slot] < 0) {
      throw std::invalid_argument("indices[" + PositionOf(indices, slot) + "] is " + to_string(experts[slot]) +
                                  ", but an expert id must not be negative");
    }
    highest = std::max(highest, experts[slot]);
  }

  // Counting is faster, but takes memory in proportion to the highest id.
  if (highest < slots) {
    std::vector<int32_t> next_row(static_cast<size_t>(highest) + 2);
    for (int64_t slot = 0; slot < slots; ++slot) ++next_row[experts[slot] + 1];
    std::partial_sum(next_row.begin(), next_row.end(), next_row.begin());
    for (int64_t slot = 0; slot < slots; ++slot) sorted_rows[slot] = next_row[experts[slot]]++;
    return;
  }
  std::vector<int32_t> order(slots);
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int32_t a, int32_t b) { return experts[a] < experts[b]; });
  for (int32_t row = 0; row < slots; ++row) sorted_rows[order[row]] = row;
}

}  // namespace

void SortSlotsByExpert(const Tensor &indices, const Tensor &sorted_indices) {
  if (indices.size() > std::numeric_limits<int32_t>::max()) {
    throw std::invalid_argument("indices has " + to_string(indices.size()) +
                                " elements, more than the int32 sorted_indices can number");
  }
  const auto sort = indices.dtype == DType::kInt64 ? SortSlots<int64_t> : SortSlots<int32_t>;
  sort(indices, static_cast<int32_t *>(sorted_indices.data));
}

void CheckSortedIndices(const Tensor &sorted_indices) {
  const int32_t *rows = static_cast<const int32_t *>(sorted_indices.data);
  const int64_t slots = sorted_indices.size();
  std::vector<uint8_t> taken(slots);
  for (int64_t slot = 0; slot < slots; ++slot) {
    const int32_t row = rows[slot];
    const bool in_range = row >= 0 && row < slots;
    if (!in_range || taken[row]) {
      const std::string fault =
          in_range ? "a duplicate of sorted_indices[" + to_string(std::find(rows, rows + slot, row) - rows) + "]"
                   : "out of range";
      throw std::invalid_argument("sorted_indices[" + to_string(slot) + "] is " + to_string(row) + ", which is " +
                                  fault + "; the values must be a permutation of 0 to " + to_string(slots - 1));
    }
    taken[row] = 1;
  }
}

Routing::Routing(const Tensor &sorted_indices, int64_t tokens, const Tensor &permuted, int64_t first_row)
    : sorted_rows(static_cast<const int32_t *>(sorted_indices.data)),
      tokens(tokens),
      top_k(tokens ? sorted_indices.size() / tokens : 0),
      hidden(permuted.shape[1]),
      first_row(first_row),
      rows(permuted.shape[0]) {
  const int64_t slots = sorted_indices.size();
  if (tokens * top_k != slots) {
    throw std::invalid_argument(to_string(slots) + " sorted_indices do not divide among " + to_string(tokens) +
                                " tokens");
  }
  if (first_row < 0 || first_row > slots - rows) {
    throw std::invalid_argument("a window of " + to_string(rows) + " rows from row " + to_string(first_row) +
                                " does not fit in the " + to_string(slots) + " sorted rows");
  }
}

LocalSlots Routing::Local(int64_t begin, int64_t end) const {
  std::vector<LocalSlot> entries((end - begin) * top_k + LocalSlots::kLookAhead);
  int64_t count = 0;
  for (int64_t token = begin; token < end; ++token) {
    for (int64_t slot = token * top_k; slot < (token + 1) * top_k; ++slot) {
      const int64_t row = sorted_rows[slot] - first_row;
      entries[count] = {static_cast<int32_t>(token), static_cast<int32_t>(slot), static_cast<int32_t>(row)};
      count += static_cast<uint64_t>(row) < static_cast<uint64_t>(rows);  // A branch here could not be predicted.
    }
  }
  entries[count] = {};
  return {count, std::move(entries)};
}

int64_t Routing::BytesPerToken(int64_t element_bytes, int passes) const {
  if (tokens == 0) return 0;
  return (tokens + passes * rows) * hidden * element_bytes / tokens + top_k * sizeof(int32_t);
}

}  // namespace ms_ops
