// Moving tokens to their experts' rows and back. All kernels go token by token, so a token's own row is read or
// written once for all its experts, and no two threads write the same row.
#include "cpu/moe_routing.h"
#include "cpu/runtime/parallel.h"
#include "cpu/runtime/registry.h"
#include "cpu/simd/sum_rows.h"

namespace ms_ops {
namespace {

using namespace simd;

constexpr auto Ignore = [](int64_t) {};

// Each slot of a token fetches its share of the next token's row.
template <class T>
[[gnu::always_inline]] inline void PrefetchShare(const T *tokens, const Routing &routing, int64_t token, int64_t slot) {
  const int64_t share = routing.hidden / routing.top_k;
  Prefetch(tokens + (token + 1) * routing.hidden + (slot - token * routing.top_k) * share, share);
}

template <class T>
void PermuteRows(const Call &call, const Routing &routing) {
  const T *tokens = static_cast<const T *>(call.inputs[0].data);
  T *permuted = static_cast<T *>(call.outputs[0].data);
  const Tensor &probs = call.inputs[2], &permuted_probs = call.outputs[2];
  const int64_t hidden = routing.hidden, bytes_per_token = routing.BytesPerToken(sizeof(T), 1);
  const bool stream = ShouldStream(permuted, hidden, routing.tokens * bytes_per_token);
  ParallelFor(routing.tokens, bytes_per_token, [&](int64_t begin, int64_t end) {
    for (int64_t token = begin; token < end; ++token) {
      const auto local = [&](int64_t slot, int64_t row) {
        PrefetchShare(tokens, routing, token, slot);
        Copy(permuted + row * hidden, tokens + token * hidden, hidden, stream);
        if (permuted_probs.present()) WriteElement(permuted_probs, row, ReadElement(probs, slot));
      };
      routing.ForEachSlot(token, local, Ignore);
    }
  });
}

template <class T>
void CombineRows(const Call &call, const Routing &routing) {
  const T *permuted = static_cast<const T *>(call.inputs[0].data);
  T *out = static_cast<T *>(call.outputs[0].data);
  const Tensor &probs = call.inputs[2], &permuted_probs = call.inputs[3], &slot_probs = call.outputs[1];
  const int64_t hidden = routing.hidden, bytes_per_token = routing.BytesPerToken(sizeof(T), 1);
  const bool stream = ShouldStream(out, hidden, routing.tokens * bytes_per_token);
  ParallelFor(routing.tokens, bytes_per_token, [&](int64_t begin, int64_t end) {
    std::vector<const T *> rows(routing.top_k), next_rows(routing.top_k, permuted);
    std::vector<float> weights(routing.top_k);
    for (int64_t token = begin; token < end; ++token) {
      int64_t count = 0;
      const auto local = [&](int64_t slot, int64_t row) {
        if (probs.present()) weights[count] = ReadElement(probs, slot);
        if (slot_probs.present()) WriteElement(slot_probs, slot, ReadElement(permuted_probs, row));
        rows[count++] = permuted + row * hidden;
      };
      const auto remote = [&](int64_t slot) {
        if (slot_probs.present()) WriteElement(slot_probs, slot, 0);
      };
      routing.ForEachSlot(token, local, remote);
      if (token + 1 < end) {
        const T **next = next_rows.data();
        routing.ForEachSlot(token + 1, [&](int64_t, int64_t row) { *next++ = permuted + row * hidden; }, Ignore);
      }
      T *sum = out + token * hidden;
      if (count == 0) {
        ForEachVector(0, hidden, [=](int64_t at, auto lanes) { Store(sum + at, Floats{}, lanes, stream); });
      } else if (probs.present()) {
        SumRows(sum, rows.data(), next_rows.data(), weights.data(), count, hidden, stream);
      } else {
        SumRows(sum, rows.data(), next_rows.data(), nullptr, count, hidden, stream);
      }
    }
  });
}

inline Floats Fold(Floats values) { return values; }
inline Floats Fold(Pair values) { return values.first + values.second; }

// Writes weight * grad and returns the dot product of grad and row, while `next_row` is fetched.
template <class T>
[[gnu::flatten]] float ScaleAndDot(T *scaled, const T *grad, const T *row, const T *next_row, float weight,
                                   int64_t count, bool stream) {
  Floats dot{};
  ForEachTwoVectors(count, [&](int64_t at, auto lanes) {
    Prefetch(next_row + at, 2 * kLanes);
    const auto values = Load(grad + at, lanes);
    dot += Fold(values * Load(row + at, lanes));
    Store(scaled + at, values * weight, lanes, stream);
  });
  return SumOfLanes(dot);
}

template <class T>
void SpreadGradient(const Call &call, const Routing &routing) {
  const T *grad = static_cast<const T *>(call.inputs[0].data), *permuted = static_cast<const T *>(call.inputs[2].data);
  T *d_permuted = static_cast<T *>(call.outputs[0].data);
  const Tensor &probs = call.inputs[3], &d_probs = call.outputs[1];
  const int64_t hidden = routing.hidden, bytes_per_token = routing.BytesPerToken(sizeof(T), probs.present() ? 2 : 1);
  const bool stream = ShouldStream(d_permuted, hidden, routing.tokens * bytes_per_token);
  ParallelFor(routing.tokens, bytes_per_token, [&](int64_t begin, int64_t end) {
    for (int64_t token = begin; token < end; ++token) {
      const T *token_grad = grad + token * hidden;
      const auto local = [&](int64_t slot, int64_t row) {
        PrefetchShare(grad, routing, token, slot);
        T *d_row = d_permuted + row * hidden;
        if (!probs.present()) return Copy(d_row, token_grad, hidden, stream);
        const T *next_row = permuted + routing.NextLocalRow(slot, end) * hidden;
        const float weight = ReadElement(probs, slot);
        const float dot = ScaleAndDot(d_row, token_grad, permuted + row * hidden, next_row, weight, hidden, stream);
        if (d_probs.present()) WriteElement(d_probs, slot, dot);
      };
      const auto remote = [&](int64_t slot) {
        if (d_probs.present()) WriteElement(d_probs, slot, 0);
      };
      routing.ForEachSlot(token, local, remote);
    }
  });
}

// tokens, indices, probs? -> permuted, sorted_indices, permuted_probs?
void Permute(const Call &call) {
  const Tensor &tokens = call.inputs[0], &sorted_indices = call.outputs[1];
  const Routing routing(sorted_indices, tokens.shape[0], call.outputs[0], call.Int("first_row"));
  SortSlotsByExpert(call.inputs[1], sorted_indices);
  WithFloatType(tokens.dtype, [&](auto type) { PermuteRows<decltype(type)>(call, routing); });
}

// permuted, sorted_indices, probs?, permuted_probs? -> out, slot_probs?
void Combine(const Call &call) {
  const Tensor &permuted = call.inputs[0], &sorted_indices = call.inputs[1];
  const Routing routing(sorted_indices, call.outputs[0].shape[0], permuted, call.Int("first_row"));
  CheckSortedIndices(sorted_indices);
  WithFloatType(permuted.dtype, [&](auto type) { CombineRows<decltype(type)>(call, routing); });
}

// grad, sorted_indices, permuted, probs? -> d_permuted, d_probs?
void CombineGrad(const Call &call) {
  const Tensor &grad = call.inputs[0], &sorted_indices = call.inputs[1];
  const Routing routing(sorted_indices, grad.shape[0], call.outputs[0], call.Int("first_row"));
  CheckSortedIndices(sorted_indices);
  WithFloatType(grad.dtype, [&](auto type) { SpreadGradient<decltype(type)>(call, routing); });
}

MS_OPS_KERNEL("moe_permute", Permute);
MS_OPS_KERNEL("moe_combine", Combine);
MS_OPS_KERNEL("moe_combine_grad", CombineGrad);

}  // namespace
}  // namespace ms_ops
