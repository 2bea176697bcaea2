// Permute, unpermute and their gradients.
#include <algorithm>

#include "moe.h"

namespace sim::moe {
namespace {

// A2 and A3 neither check nor use the flag.
void CheckPaddedMode(bool padded) { Require(!(padded && Is950()), kInvalidParameter, "paddedMode is not supported"); }

// Returns K, which is 1 without probs.
int64_t CheckProbs(const aclTensor* probs, const aclTensor* sorted) {
  RequireOneFloatDtype(probs);
  RequireDtype(kInt32, {sorted});
  RequireRank(2, {probs});
  RequireRank(1, {sorted});
  if (!probs) return 1;
  Require(probs->size() == sorted->size(), ShapeStatus(), "probs and sortedIndices differ in size");
  Require(Is950() || probs->shape[1] <= kMaxTopK, kTilingError, "K is over 512");
  return probs->shape[1];
}

}  // namespace

JUDGED(aclnnMoeTokenPermute, const aclTensor* tokens, const aclTensor* indices, int64_t numOutTokens, bool paddedMode,
       const aclTensor* permuteTokensOut, const aclTensor* sortedIndicesOut) {
  const int64_t k = CheckRouting(tokens, indices, permuteTokensOut, sortedIndicesOut), slots = indices->size();
  Require(!paddedMode, Is950() ? kInvalidParameter : kTilingError, "paddedMode is not supported");
  Require(numOutTokens >= 0 || !Is950(), kInnerError, "numOutTokens is negative");
  const int64_t kept = std::clamp<int64_t>(numOutTokens > 0 ? numOutTokens : slots + numOutTokens, 0, slots);
  RequireShape(permuteTokensOut, {kept, tokens->shape[1]});
  return [=] {
    Sort(*indices, tokens->dtype, *sortedIndicesOut);
    Spread(*tokens, *sortedIndicesOut, k, {0, kept}, *permuteTokensOut);
  };
}

JUDGED(aclnnMoeTokenPermuteGrad, const aclTensor* permutedOutputGrad, const aclTensor* sortedIndices, int64_t numTopk,
       bool paddedMode, aclTensor* out) {
  RequirePresent({permutedOutputGrad, sortedIndices, out});
  RequireOneFloatDtype(permutedOutputGrad, {out});
  RequireDtype(kInt32, {sortedIndices});
  CheckPaddedMode(paddedMode);
  Promised(NoneEmpty({permutedOutputGrad, sortedIndices}), "empty tensors");
  RequireRank(2, {permutedOutputGrad});
  RequireRank(1, {sortedIndices});
  Require(numTopk <= kMaxTopK, Is950() ? kInnerError : kRuntimeError, "numTopk is over 512");
  const bool divides = numTopk >= 1 && sortedIndices->size() % numTopk == 0;
  Require(divides || !Is950(), kInnerError, "numTopk does not divide the slots");
  Promised(divides, "a numTopk that does not divide the slots");
  RequireShape(out, {sortedIndices->size() / numTopk, permutedOutputGrad->shape[1]});
  return [=] {
    Combine(*permutedOutputGrad, *sortedIndices, nullptr, numTopk, {0, permutedOutputGrad->shape[0]}, *out);
  };
}

JUDGED(aclnnMoeTokenUnpermute, const aclTensor* permutedTokens, const aclTensor* sortedIndices,
       const aclTensor* probsOptional, bool paddedMode, const aclIntArray* restoreShapeOptional, aclTensor* out) {
  static_cast<void>(restoreShapeOptional);
  RequirePresent({permutedTokens, sortedIndices, out});
  RequireOneFloatDtype(permutedTokens, {out});
  CheckPaddedMode(paddedMode);
  Promised(NoneEmpty({permutedTokens, sortedIndices}), "empty tensors");
  const int64_t k = CheckProbs(probsOptional, sortedIndices);
  RequireRank(2, {permutedTokens});
  RequireShape(out, {sortedIndices->size() / k, permutedTokens->shape[1]});
  return [=] { Combine(*permutedTokens, *sortedIndices, probsOptional, k, {0, permutedTokens->shape[0]}, *out); };
}

JUDGED(aclnnMoeTokenUnpermuteGrad, const aclTensor* permuteTokensOptional, const aclTensor* unpermutedTokensGrad,
       const aclTensor* sortedIndices, const aclTensor* probsOptional, bool paddedMode,
       const aclIntArray* restoreShapeOptional, aclTensor* permutedTokensGradOut, aclTensor* probsGradOut) {
  static_cast<void>(restoreShapeOptional);
  RequirePresent({unpermutedTokensGrad, sortedIndices, permutedTokensGradOut, probsGradOut});
  if (probsOptional || Is950() || !CannAtLeast(9, 1)) RequirePresent({permuteTokensOptional});
  RequireOneFloatDtype(unpermutedTokensGrad, {permuteTokensOptional, permutedTokensGradOut});
  CheckPaddedMode(paddedMode);
  const bool filled = NoneEmpty({permuteTokensOptional, unpermutedTokensGrad, sortedIndices, permutedTokensGradOut});
  Require(filled || Is950(), kTilingError, "a tensor is empty");
  Promised(filled, "empty tensors");
  const int64_t k = CheckProbs(probsOptional, sortedIndices), slots = sortedIndices->size();
  RequireRank(2, {permutedTokensGradOut});
  RequireShape(permuteTokensOptional, permutedTokensGradOut->shape);
  RequireShape(unpermutedTokensGrad, {slots / k, permutedTokensGradOut->shape[1]});
  if (probsOptional) {
    RequireDtype(probsOptional->dtype, {probsGradOut});
    RequireShape(probsGradOut, probsOptional->shape);
  }
  // The chip's fault: its bound is the slot count, so a dropped slot reaches beyond the permuted rows.
  return [=] {
    CombineGrad(*unpermutedTokensGrad, *sortedIndices, permuteTokensOptional, probsOptional, k, {0, slots},
                *permutedTokensGradOut, *probsGradOut);
  };
}

// What 950 runs for unpermute's gradient. Called directly, it can be told how many rows there are.
JUDGED(aclnnMoeFinalizeRoutingV2Grad, const aclTensor* gradY, const aclTensor* expandedRowIdx,
       const aclTensor* expandedXOptional, const aclTensor* scalesOptional, const aclTensor* expertIdxOptional,
       const aclTensor* biasOptional, int64_t dropPadMode, int64_t activeNum, int64_t expertNum, int64_t expertCapacity,
       const aclTensor* gradExpandedXOut, const aclTensor* gradScalesOut) {
  static_cast<void>(expertNum), static_cast<void>(expertCapacity);
  Promised(Is950() && !expertIdxOptional && !biasOptional && dropPadMode == 0, "more than 950's dropless form");
  RequirePresent({gradY, expandedRowIdx, gradExpandedXOut, gradScalesOut});
  if (scalesOptional) RequirePresent({expandedXOptional});
  RequireOneFloatDtype(gradY, {expandedXOptional, gradExpandedXOut});
  Promised(NoneEmpty({gradY, expandedRowIdx, gradExpandedXOut}), "empty tensors");
  const int64_t k = CheckProbs(scalesOptional, expandedRowIdx), slots = expandedRowIdx->size();
  const int64_t rows = 0 < activeNum && activeNum < slots ? activeNum : slots;
  RequireRank(2, {gradY});
  RequireShape(gradY, {slots / k, gradY->shape[1]});
  RequireShape(gradExpandedXOut, {rows, gradY->shape[1]});
  RequireShape(expandedXOptional, gradExpandedXOut->shape);
  if (scalesOptional) {
    RequireDtype(scalesOptional->dtype, {gradScalesOut});
    RequireShape(gradScalesOut, scalesOptional->shape);
  }
  return [=] {
    CombineGrad(*gradY, *expandedRowIdx, expandedXOptional, scalesOptional, k, {0, rows}, *gradExpandedXOut,
                *gradScalesOut);
  };
}

}  // namespace sim::moe
