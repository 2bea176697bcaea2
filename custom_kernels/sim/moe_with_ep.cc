// The four operators that work on a window of sorted rows. Each reads an irregular window in its own way.
#include <algorithm>

#include "moe.h"

namespace sim::moe {
namespace {

void RequireChip() { Require(!Is950(), kInvalidParameter, "this chip lacks the operator"); }

Window ReadRange(const aclIntArray* range, Window absent) {
  if (!range) return absent;
  Require(range->values.size() == 2, kTilingError, "the range does not have two values");
  return {range->values[0], range->values[1]};
}

// Returns T.
int64_t CheckSlots(const aclTensor* sorted, int64_t k) {
  RequireDtype(kInt32, {sorted});
  RequireRank(1, {sorted});
  Require(k >= 1 && k <= kMaxTopK && sorted->size() % k == 0, kTilingError,
          "K is not 1 to 512, or does not divide the slots");
  return sorted->size() / k;
}

}  // namespace

JUDGED(aclnnMoeTokenPermuteWithEp, const aclTensor* tokens, const aclTensor* indices, const aclTensor* probsOptional,
       const aclIntArray* rangeOptional, int64_t numOutTokens, bool paddedMode, const aclTensor* permuteTokensOut,
       const aclTensor* sortedIndicesOut, const aclTensor* permuteProbsOut) {
  RequireChip();
  RequirePresent({permuteProbsOut});
  const int64_t k = CheckRouting(tokens, indices, permuteTokensOut, sortedIndicesOut), slots = indices->size();
  Require(!paddedMode, kTilingError, "paddedMode is not supported");
  Promised(rangeOptional || numOutTokens == 0, "numOutTokens without a range");
  Window window = ReadRange(rangeOptional, {0, 0});
  Require(std::min(window.start, window.end) >= 0 && std::max(window.start, window.end) <= slots, kTilingError,
          "the range is outside the slots");
  if (window.end <= window.start) window = {0, slots + window.end - window.start};
  RequireShape(permuteTokensOut, {window.end - window.start, tokens->shape[1]});
  if (probsOptional) {
    RequireDtype(tokens->dtype, {probsOptional, permuteProbsOut});
    RequireShape(probsOptional, indices->shape);
    RequireShape(permuteProbsOut, {window.end - window.start});
  }
  return [=] {
    Sort(*indices, tokens->dtype, *sortedIndicesOut);
    Spread(*tokens, *sortedIndicesOut, k, window, *permuteTokensOut);
    if (probsOptional) Spread(*probsOptional, *sortedIndicesOut, 1, window, *permuteProbsOut);
  };
}

JUDGED(aclnnMoeTokenPermuteWithEpGrad, const aclTensor* permutedTokensOutputGrad, const aclTensor* sortedIndices,
       const aclTensor* permutedProbsOutputGradOptional, int64_t numTopk, const aclIntArray* rangeOptional,
       bool paddedMode, const aclTensor* tokenGradOut, const aclTensor* probsGradOut) {
  static_cast<void>(paddedMode);
  const aclTensor *grad = permutedTokensOutputGrad, *probs_grad = permutedProbsOutputGradOptional;
  RequireChip();
  RequirePresent({grad, sortedIndices, tokenGradOut, probsGradOut});
  RequireOneFloatDtype(grad, {probs_grad, tokenGradOut});
  Promised(NoneEmpty({grad, sortedIndices}), "empty tensors");
  const int64_t tokens = CheckSlots(sortedIndices, numTopk);
  const Window window = ReadRange(rangeOptional, {0, 0});
  RequireRank(2, {grad});
  RequireShape(tokenGradOut, {tokens, grad->shape[1]});
  if (probs_grad) {
    RequireDtype(grad->dtype, {probsGradOut});
    RequireShape(probs_grad, {grad->shape[0]});
    RequireShape(probsGradOut, {tokens, numTopk});
  }
  return [=] {
    Combine(*grad, *sortedIndices, nullptr, numTopk, window, *tokenGradOut);
    if (probs_grad) Combine(*probs_grad, *sortedIndices, nullptr, 1, window, *probsGradOut);
  };
}

JUDGED(aclnnMoeTokenUnpermuteWithEp, const aclTensor* permutedTokens, const aclTensor* sortedIndices,
       const aclTensor* probsOptional, int64_t numTopk, const aclIntArray* rangeOptional, bool paddedMode,
       const aclIntArray* restoreShapeOptional, const aclTensor* out) {
  static_cast<void>(paddedMode), static_cast<void>(restoreShapeOptional);
  RequireChip();
  RequirePresent({permutedTokens, sortedIndices, out});
  RequireOneFloatDtype(permutedTokens, {out});
  RequireOneFloatDtype(probsOptional);
  Promised(NoneEmpty({permutedTokens, sortedIndices}), "empty tensors");
  const int64_t tokens = CheckSlots(sortedIndices, numTopk);
  const Window window = ReadRange(rangeOptional, {0, 0});
  RequireRank(2, {permutedTokens});
  RequireShape(probsOptional, {tokens, numTopk});
  RequireShape(out, {tokens, permutedTokens->shape[1]});
  return [=] { Combine(*permutedTokens, *sortedIndices, probsOptional, numTopk, window, *out); };
}

JUDGED(aclnnMoeTokenUnpermuteWithEpGrad, const aclTensor* unpermutedTokensGrad, const aclTensor* sortedIndices,
       const aclTensor* permutedTokensOptional, const aclTensor* probsOptional, bool paddedMode,
       const aclIntArray* restoreShapeOptional, const aclIntArray* rangeOptional, int64_t topkNum,
       const aclTensor* permutedTokensGradOut, const aclTensor* probsGradOut) {
  static_cast<void>(paddedMode), static_cast<void>(restoreShapeOptional);
  RequireChip();
  RequirePresent({unpermutedTokensGrad, sortedIndices, permutedTokensGradOut, probsGradOut});
  Promised(permutedTokensOptional, "a null permutedTokensOptional");
  RequireOneFloatDtype(unpermutedTokensGrad, {permutedTokensOptional, permutedTokensGradOut});
  RequireOneFloatDtype(probsOptional, {probsGradOut});
  Promised(NoneEmpty({unpermutedTokensGrad, sortedIndices, permutedTokensOptional}), "empty tensors");
  RequireRank(2, {permutedTokensOptional, probsOptional});
  const int64_t k = probsOptional ? probsOptional->shape[1] : topkNum;
  const int64_t tokens = CheckSlots(sortedIndices, k), slots = sortedIndices->size();
  Window window = ReadRange(rangeOptional, {-1, -1});
  for (int64_t* bound : {&window.start, &window.end}) {
    *bound = std::clamp<int64_t>(*bound < 0 ? *bound + slots : *bound, 0, slots);
  }
  Require(window.start <= window.end, kTilingError, "the range ends before it starts");
  RequireShape(unpermutedTokensGrad, {tokens, permutedTokensOptional->shape[1]});
  RequireShape(permutedTokensGradOut, permutedTokensOptional->shape);
  RequireShape(probsOptional, {tokens, k});
  if (probsOptional) RequireShape(probsGradOut, {tokens, k});
  return [=] {
    CombineGrad(*unpermutedTokensGrad, *sortedIndices, permutedTokensOptional, probsOptional, k, window,
                *permutedTokensGradOut, *probsGradOut);
  };
}

}  // namespace sim::moe
