// Moving tokens to their experts' rows and back. All kernels go token by token, so a token's own row is read or
// written once for all its experts, and no two threads write the same row.
#include <ms_ops/kernel.h>

#include "cpu/moe_routing.h"
#include "cpu/simd/sum_rows.h"

namespace ms_ops {
namespace {

using namespace simd;

constexpr int64_t kRowsAhead = 3;  // Enough to hide a page walk and a miss behind the rows in between.
static_assert(kRowsAhead < LocalSlots::kLookAhead);

// Zeroes the values of tokens [begin, end) in an optional tensor of one float per slot.
void ClearSlots(const Tensor &values, const Routing &routing, int64_t begin, int64_t end) {
  if (!values.present()) return;
  WithFloatType(values.dtype, [&](auto zero) {
    auto *data = static_cast<decltype(zero) *>(values.data);
    std::fill(data + begin * routing.top_k, data + end * routing.top_k, zero);
  });
}

// Copies each local slot's token to its row.
template <class T>
[[gnu::flatten]] void CopyTokens(T *permuted, const T *tokens, const LocalSlots &local, int64_t hidden, bool stream) {
  if (hidden == 0) return;  // The pointers may be null.
  for (int64_t i = 0; i < local.count; ++i) {
    const LocalSlot now = local.entries[i], next = local.entries[i + 1], later = local.entries[i + kRowsAhead];
    PrefetchOutline(permuted + later.row * hidden, hidden);
    PrefetchOutline(tokens + later.token * hidden, hidden);
    CopyRow(permuted + now.row * hidden, tokens + now.token * hidden, tokens + next.token * hidden, hidden, stream);
  }
}

template <class T>
void PermuteRows(const Routing &routing, const T *tokens, const Tensor &probs, T *permuted,
                 const Tensor &permuted_probs) {
  const int64_t hidden = routing.hidden, bytes_per_token = routing.BytesPerToken(sizeof(T), 1);
  const bool stream = ShouldStream(routing.tokens * bytes_per_token, hidden * sizeof(T));
  ParallelFor(routing.tokens, bytes_per_token, [&](int64_t begin, int64_t end) {
    const LocalSlots local = routing.Local(begin, end);
    CopyTokens(permuted, tokens, local, hidden, stream);
    for (int64_t i = 0; permuted_probs.present() && i < local.count; ++i) {
      WriteElement(permuted_probs, local.entries[i].row, ReadElement(probs, local.entries[i].slot));
    }
  });
}

template <class T>
void CombineRows(const Routing &routing, const T *permuted, const Tensor &probs, const Tensor &permuted_probs, T *out,
                 const Tensor &slot_probs) {
  const int64_t hidden = routing.hidden, bytes_per_token = routing.BytesPerToken(sizeof(T), 1);
  const bool stream = ShouldStream(routing.tokens * bytes_per_token, hidden * sizeof(T));
  ParallelFor(routing.tokens, bytes_per_token, [&](int64_t begin, int64_t end) {
    const LocalSlots local = routing.Local(begin, end);
    std::vector<const T *> rows(local.count + routing.top_k, permuted);
    std::vector<float> weights(local.count);
    ClearSlots(slot_probs, routing, begin, end);
    for (int64_t i = 0; i < local.count; ++i) {
      const LocalSlot entry = local.entries[i];
      rows[i] = permuted + entry.row * hidden;
      if (probs.present()) weights[i] = ReadElement(probs, entry.slot);
      if (slot_probs.present()) WriteElement(slot_probs, entry.slot, ReadElement(permuted_probs, entry.row));
    }
    for (int64_t token = begin, first = 0, last = 0; token < end; ++token, first = last) {
      while (last < local.count && local.entries[last].token == token) ++last;
      T *sum = out + token * hidden;
      __builtin_prefetch(sum + 2 * hidden);  // The line that two rows share.
      if (first == last) {
        ForEachOutputVector(sum, hidden, stream, [=](int64_t at, auto lanes, bool streamed) {
          Store(sum + at, decltype(Load(sum, lanes)){}, lanes, streamed);
        });
      } else if (probs.present()) {
        SumRows(sum, &rows[first], &rows[last], &weights[first], last - first, hidden, stream);
      } else {
        SumRows(sum, &rows[first], &rows[last], nullptr, last - first, hidden, stream);
      }
    }
  });
}

// Writes weight * grad and returns the dot product of grad and row, while the next two are fetched. The two jobs keep
// separate offsets: the stores follow the cache lines, but the order of the sum must not depend on an address.
template <class T>
[[gnu::flatten]] float ScaleAndDot(T *scaled, const T *grad, const T *row, const T *next_grad, const T *next_row,
                                   float weight, int64_t count, bool stream) {
  Pair dot{};
  int64_t dot_at = 0;
  const auto add_to_dot = [&](int64_t at, auto lanes) {
    AddProducts(dot, Load(grad + at, lanes), Load(row + at, lanes));
  };
  // The sum keeps ahead. A load just behind a store, at the same place in another page, would wait for that store.
  const auto step_dot = [&] {
    if (dot_at + 2 * kLanes > count) return;
    add_to_dot(dot_at, TwoVectors{});
    dot_at += 2 * kLanes;
  };
  step_dot();
  ForEachOutputVector(scaled, count, stream, [&](int64_t at, auto lanes, bool streamed) {
    Prefetch(next_grad + at, 2 * kLanes);
    Prefetch(next_row + at, 2 * kLanes);
    step_dot();
    Store(scaled + at, Load(grad + at, lanes) * weight, lanes, streamed);
  });
  ForEachTwoVectors(dot_at, count, add_to_dot);
  return SumOfLanes(dot);
}

template <class T>
void SpreadGradient(const Routing &routing, const T *grad, const T *permuted, const Tensor &probs, T *d_permuted,
                    const Tensor &d_probs) {
  const int64_t hidden = routing.hidden, bytes_per_token = routing.BytesPerToken(sizeof(T), probs.present() ? 2 : 1);
  const bool stream = ShouldStream(routing.tokens * bytes_per_token, hidden * sizeof(T));
  ParallelFor(routing.tokens, bytes_per_token, [&](int64_t begin, int64_t end) {
    const LocalSlots local = routing.Local(begin, end);
    ClearSlots(d_probs, routing, begin, end);
    if (hidden == 0) return;
    if (!probs.present()) return CopyTokens(d_permuted, grad, local, hidden, stream);
    for (int64_t i = 0; i < local.count; ++i) {
      const LocalSlot now = local.entries[i], next = local.entries[i + 1], later = local.entries[i + kRowsAhead];
      PrefetchOutline(d_permuted + later.row * hidden, hidden);
      PrefetchOutline(permuted + later.row * hidden, hidden);
      const float dot = ScaleAndDot(d_permuted + now.row * hidden, grad + now.token * hidden,
                                    permuted + now.row * hidden, grad + next.token * hidden,
                                    permuted + next.row * hidden, ReadElement(probs, now.slot), hidden, stream);
      if (d_probs.present()) WriteElement(d_probs, now.slot, dot);
    }
  });
}

// Returns the number of slots. `Routing` checks that they divide among the tokens, and that the window is in them.
int64_t RequireRowsOfTokens(const Tensor &tokens, const Tensor &rows, const Tensor &sorted_indices) {
  tokens.RequireRank(2, 2);
  rows.RequireDType({tokens.dtype}).RequireRank(2, 2).RequireFit(rows.dim(-1) == tokens.dim(1));
  return sorted_indices.RequireDType({DType::kInt32}).size();
}

// Probs that are moved from slots to rows, or back. The output needs the input.
void RequireMovedProbs(const Tensor &input, int64_t input_size, const Tensor &output, int64_t output_size) {
  if (output.present()) input.RequirePresent();
  input.RequireFloat().RequireSize(input_size);
  output.RequireFloat().RequireSize(output_size);
}

void Permute(const Call &call) {
  const Tensor tokens = call.Input("tokens"), indices = call.Input("indices"), probs = call.Input("probs");
  const Tensor permuted = call.Output("permuted"), sorted_indices = call.Output("sorted_indices");
  const Tensor permuted_probs = call.Output("permuted_probs");
  tokens.RequireDType({DType::kFloat32, DType::kFloat16, DType::kBFloat16, DType::kInt8, DType::kUInt8});
  const int64_t slots = RequireRowsOfTokens(tokens, permuted, sorted_indices);
  indices.RequireDType({DType::kInt32, DType::kInt64}).RequireRank(1, 2).RequireSize(slots);
  RequireMovedProbs(probs, slots, permuted_probs, permuted.dim(0));

  const Routing routing(sorted_indices, tokens.dim(0), permuted, call.Int("first_row"));
  SortSlotsByExpert(indices, sorted_indices);
  const auto permute = [&](auto type) {
    using T = decltype(type);
    PermuteRows(routing, static_cast<const T *>(tokens.data), probs, static_cast<T *>(permuted.data), permuted_probs);
  };
  tokens.element_bytes() == 1 ? permute(uint8_t{}) : WithFloatType(tokens.dtype, permute);
}

void Combine(const Call &call) {
  const Tensor rows = call.Input("rows"), sorted_indices = call.Input("sorted_indices");
  const Tensor probs = call.Input("probs"), row_probs = call.Input("row_probs");
  const Tensor combined = call.Output("combined"), slot_probs = call.Output("slot_probs");
  const int64_t slots = RequireRowsOfTokens(combined.RequireFloat(), rows, sorted_indices);
  probs.RequireFloat().RequireSize(slots);
  RequireMovedProbs(row_probs, rows.dim(0), slot_probs, slots);

  const Routing routing(sorted_indices, combined.dim(0), rows, call.Int("first_row"));
  CheckSortedIndices(sorted_indices);
  WithFloatType(rows.dtype, [&](auto type) {
    using T = decltype(type);
    CombineRows(routing, rows.Data<T>(), probs, row_probs, combined.Data<T>(), slot_probs);
  });
}

void CombineGrad(const Call &call) {
  const Tensor grad = call.Input("unpermuted_grad"), sorted_indices = call.Input("sorted_indices");
  const Tensor permuted = call.Input("permuted_tokens"), probs = call.Input("probs");
  const int64_t slots = RequireRowsOfTokens(grad.RequireFloat(), permuted, sorted_indices);
  const Tensor d_permuted = call.Output("d_permuted").RequireLike(permuted), d_probs = call.Output("d_probs");
  RequireMovedProbs(probs, slots, d_probs, slots);

  const Routing routing(sorted_indices, grad.dim(0), d_permuted, call.Int("first_row"));
  CheckSortedIndices(sorted_indices);
  WithFloatType(grad.dtype, [&](auto type) {
    using T = decltype(type);
    SpreadGradient(routing, grad.Data<T>(), permuted.Data<T>(), probs, d_permuted.Data<T>(), d_probs);
  });
}

MS_OPS_KERNEL("moe_permute", "tokens, indices, probs? -> permuted, sorted_indices, permuted_probs?; first_row",
              Permute);
MS_OPS_KERNEL("moe_combine", "rows, sorted_indices, probs?, row_probs? -> combined, slot_probs?; first_row", Combine);
MS_OPS_KERNEL("moe_combine_grad",
              "unpermuted_grad, sorted_indices, permuted_tokens, probs? -> d_permuted, d_probs?; first_row",
              CombineGrad);

}  // namespace
}  // namespace ms_ops
