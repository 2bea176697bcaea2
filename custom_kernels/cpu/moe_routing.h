// Which sorted row each slot of a mixture of experts goes to. Slot t * K + k is choice k of token t.
#pragma once
#include "cpu/kernel.h"

namespace ms_ops {

// Writes the inverse of the stable sort of the slots by expert id. Throws if an id is negative.
void SortSlotsByExpert(const Tensor &indices, const Tensor &sorted_indices);

// Throws unless the values are a permutation, without which kernels would leave rows unwritten or stray out of bounds.
void CheckSortedIndices(const Tensor &sorted_indices);

// The slots of `tokens` tokens, seen from the window of sorted rows that `permuted` holds.
struct Routing {
  Routing(const Tensor &sorted_indices, int64_t tokens, const Tensor &permuted, int64_t first_row);

  // Calls local(slot, row in the window) or remote(slot) for each slot of the token, in order.
  template <class Local, class Remote>
  void ForEachSlot(int64_t token, const Local &local, const Remote &remote) const {
    for (int64_t slot = token * top_k; slot < (token + 1) * top_k; ++slot) {
      const int64_t row = sorted_rows[slot] - first_row;
      if (row >= 0 && row < rows) {
        local(slot, row);
      } else {
        remote(slot);
      }
    }
  }

  // The window's row for the first local slot after this one, among the tokens before `end`; 0 if there is none.
  int64_t NextLocalRow(int64_t slot, int64_t end) const {
    while (++slot < end * top_k) {
      const int64_t row = sorted_rows[slot] - first_row;
      if (row >= 0 && row < rows) return row;
    }
    return 0;
  }

  // The memory that an average token moves, if it passes once over its own row and `passes` times over its local ones.
  int64_t BytesPerToken(int64_t element_bytes, int passes) const;

  const int32_t *sorted_rows;
  int64_t tokens, top_k, hidden, first_row, rows;
};

}  // namespace ms_ops
