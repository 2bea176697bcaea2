// Which sorted row each slot of a mixture of experts goes to. Slot t * K + k is choice k of token t.
#pragma once
#include <ms_ops/tensor.h>

#include <vector>

namespace ms_ops {

// Writes the inverse of the stable sort of the slots by expert id. Throws if an id is negative.
void SortSlotsByExpert(const Tensor &indices, const Tensor &sorted_indices);

// Throws unless the values are a permutation, without which kernels would leave rows unwritten or stray out of bounds.
void CheckSortedIndices(const Tensor &sorted_indices);

struct LocalSlot {
  int32_t token, slot, row;  // The row counts from the start of the window.
};

// Kernels look ahead to fetch memory, so `kLookAhead` more entries follow the last one. They belong to no token.
struct LocalSlots {
  int64_t count;
  std::vector<LocalSlot> entries;

  static constexpr int64_t kLookAhead = 4;
};

// The slots of `tokens` tokens, seen from the window of sorted rows that `permuted` holds.
struct Routing {
  Routing(const Tensor &sorted_indices, int64_t tokens, const Tensor &permuted, int64_t first_row);

  // The slots of tokens [begin, end) whose rows are in the window, in order.
  LocalSlots Local(int64_t begin, int64_t end) const;

  // The memory that an average token moves, if it passes once over its own row and `passes` times over its local ones.
  int64_t BytesPerToken(int64_t element_bytes, int passes) const;

  const int32_t *sorted_rows;
  int64_t tokens, top_k, hidden, first_row, rows;
};

}  // namespace ms_ops
