// The maths of the eight MoE operators. Slot i is choice i % K of token i / K, and sorted[i] is its sorted row.
#pragma once
#include "judged.h"

namespace sim::moe {

constexpr int64_t kMaxTopK = 512;
constexpr int64_t kMaxSlots = 16777214;

// The sorted rows that an operator works on. Row `start` is row 0 of the permuted tensor.
struct Window {
  int64_t start, end;

  bool Holds(int64_t row) const { return row >= start && row < end; }
};

// The status for a refused shape.
inline int ShapeStatus() { return Is950() ? kInnerError : kTilingError; }
void RequireRank(int64_t rank, Tensors tensors);
void RequireShape(const aclTensor* tensor, const Shape& shape);
// Checks what the two forward permutes share, and returns K.
int64_t CheckRouting(const aclTensor* tokens, const aclTensor* indices, const aclTensor* permuted,
                     const aclTensor* sorted);

void Sort(const aclTensor& indices, aclDataType token_dtype, const aclTensor& sorted);
// permuted[row of slot i] = source[i / k], bit for bit.
void Spread(const aclTensor& source, const aclTensor& sorted, int64_t k, Window window, const aclTensor& permuted);
// out[t] = the sum over the token's slots in the window of probs * permuted; null probs are ones.
void Combine(const aclTensor& permuted, const aclTensor& sorted, const aclTensor* probs, int64_t k, Window window,
             const aclTensor& out);
// The gradients of Combine. `permuted` and `probs_grad` are used only with probs.
void CombineGrad(const aclTensor& grad, const aclTensor& sorted, const aclTensor* permuted, const aclTensor* probs,
                 int64_t k, Window window, const aclTensor& permuted_grad, const aclTensor& probs_grad);

}  // namespace sim::moe
