// The four operators that route by a boolean map, without their padded mode. K is the rows divided by the tokens, and
// a token's slots are its choices by rising expert.
#include <algorithm>
#include <numeric>

#include "moe.h"

namespace sim::moe {
namespace {

constexpr int64_t kCoreBytes = 192 * 1024;

// Returns K.
int64_t CheckMap(const aclTensor* map, const aclTensor* sorted, const aclTensor* rows, bool padded) {
  Promised(!padded, "the padded mode of a routing map");
  Promised(map, "a null routing map");
  RequireDtype(map->dtype == kInt8 ? kInt8 : kBool, {map});
  RequireDtype(kInt32, {sorted});
  Require(map->rank() == 2 && rows->rank() == 2, kInvalidParameter, "a tensor has the wrong rank");
  Promised(NoneEmpty({map, sorted, rows}), "empty tensors");
  const int64_t k = rows->shape[0] / map->shape[0];
  Promised(k * map->shape[0] == rows->shape[0], "rows that do not divide among the tokens");
  Require(k <= kMaxTopK && k <= map->shape[1], kTilingError, "K is over 512, or over the experts");
  Require(rows->shape[0] <= kMaxSlots, kTilingError, "there are too many slots");
  RequireShape(sorted, {rows->shape[0]});
  return k;
}

void CheckProbs(const aclTensor* tokens, const aclTensor* probs, const Shape& shape) {
  if (!probs) return;
  const bool mixed = tokens->dtype == kBfloat16 && probs->dtype == kFloat32;
  RequireDtype(mixed ? kFloat32 : tokens->dtype, {probs});
  RequireShape(probs, shape);
}

// Where each slot is in the map. With fewer than K choices the chip leaves rows unwritten, and with more it loses some.
Shape PlacesIn(const aclTensor& map, int64_t k) {
  const Shape chosen = Read<int64_t>(map);
  Shape places;
  for (int64_t at = 0; at < map.size(); ++at) {
    if (chosen[at]) places.push_back(at);
    const int64_t tokens = (at + 1) / map.shape[1];
    if ((at + 1) % map.shape[1] == 0 && static_cast<int64_t>(places.size()) != tokens * k) {
      Fatal("token " + std::to_string(tokens - 1) + " of the routing map does not have " + std::to_string(k) +
            " choices");
    }
  }
  return places;
}

Shape RowsOf(const aclTensor& sorted) {
  Shape rows = Read<int64_t>(sorted);
  for (int64_t row : rows) InBounds(row, sorted.size(), "permuted row");
  return rows;
}

}  // namespace

JUDGED(aclnnMoeTokenPermuteWithRoutingMap, const aclTensor* tokens, const aclTensor* routingMap,
       const aclTensor* probsOptional, int64_t numOutTokens, bool dropAndPad, aclTensor* permuteTokensOut,
       aclTensor* permuteProbsOut, aclTensor* sortedIndicesOut) {
  RequirePresent({tokens, routingMap, permuteTokensOut, sortedIndicesOut});
  if (probsOptional) RequirePresent({permuteProbsOut});
  RequireOneFloatDtype(tokens, {permuteTokensOut});
  const int64_t k = CheckMap(routingMap, sortedIndicesOut, permuteTokensOut, dropAndPad);
  const int64_t token_count = routingMap->shape[0], experts = routingMap->shape[1], slots = token_count * k;
  Require(numOutTokens <= routingMap->size() && numOutTokens / token_count == k, kInvalidParameter,
          "numOutTokens does not fit the map or the output");
  RequireShape(tokens, {token_count, permuteTokensOut->shape[1]});
  RequireShape(permuteProbsOut, {slots});
  CheckProbs(tokens, probsOptional, routingMap->shape);
  if (probsOptional) RequireDtype(probsOptional->dtype, {permuteProbsOut});
  return [=] {
    const Shape places = PlacesIn(*routingMap, k);
    Shape order(slots), rows(slots);
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(),
                     [&](int64_t a, int64_t b) { return places[a] % experts < places[b] % experts; });
    for (int64_t row = 0; row < slots; ++row) rows[order[row]] = row;
    Write(*sortedIndicesOut, rows);
    Spread(*tokens, *sortedIndicesOut, k, {0, slots}, *permuteTokensOut);
    if (!probsOptional) return;
    const auto probs = Read<float>(*probsOptional);
    std::vector<float> moved(slots);
    for (int64_t slot = 0; slot < slots; ++slot) moved[rows[slot]] = probs[places[slot]];
    Write(*permuteProbsOut, moved);
  };
}

JUDGED(aclnnMoeTokenPermuteWithRoutingMapGrad, const aclTensor* permutedTokensOutputGrad,
       const aclTensor* permutedProbsOutputGradOptional, const aclTensor* sortedIndices,
       const aclTensor* routingMapOptional, int64_t numExperts, int64_t tokensNum, bool dropAndPad,
       aclTensor* tokensGradOut, aclTensor* probsGradOut) {
  const aclTensor *grad = permutedTokensOutputGrad, *probs_grad = permutedProbsOutputGradOptional;
  RequirePresent({grad, sortedIndices, tokensGradOut});
  RequireOneFloatDtype(grad, {tokensGradOut});
  const int64_t k = CheckMap(routingMapOptional, sortedIndices, grad, dropAndPad), slots = sortedIndices->size();
  RequireShape(routingMapOptional, {tokensNum, numExperts});
  RequireShape(tokensGradOut, {tokensNum, grad->shape[1]});
  CheckProbs(grad, probs_grad, {slots});
  if (probs_grad) {
    RequireDtype(probs_grad->dtype, {probsGradOut});
    RequireShape(probsGradOut, routingMapOptional->shape);
  }
  return [=] {
    Combine(*grad, *sortedIndices, nullptr, k, {0, slots}, *tokensGradOut);
    if (!probs_grad || !probsGradOut) return;
    const Shape places = PlacesIn(*routingMapOptional, k), rows = RowsOf(*sortedIndices);
    const auto by_row = Read<float>(*probs_grad);
    std::vector<float> by_column(routingMapOptional->size());
    for (int64_t slot = 0; slot < slots; ++slot) by_column[places[slot]] = by_row[rows[slot]];
    Write(*probsGradOut, by_column);
  };
}

// Only the padded mode writes the two index outputs, so they keep their poison.
JUDGED(aclnnMoeTokenUnpermuteWithRoutingMap, const aclTensor* permutedTokens, const aclTensor* sortedIndices,
       const aclTensor* routingMapOptional, const aclTensor* probsOptional, bool paddedMode,
       const aclIntArray* restoreShapeOptional, aclTensor* unpermutedTokensOut, aclTensor* indexOut,
       aclTensor* permuteTokenIdOut, aclTensor* permuteProbsOut) {
  RequirePresent({permutedTokens, sortedIndices, unpermutedTokensOut});
  Promised(probsOptional && permuteProbsOut && restoreShapeOptional, "a routing map without probs or restoreShape");
  RequireOneFloatDtype(permutedTokens, {unpermutedTokensOut});
  RequireDtype(kInt32, {indexOut, permuteTokenIdOut});
  const int64_t k = CheckMap(routingMapOptional, sortedIndices, permutedTokens, paddedMode);
  CheckProbs(permutedTokens, probsOptional, routingMapOptional->shape);
  RequireDtype(probsOptional->dtype, {permuteProbsOut});
  RequireShape(permuteProbsOut, sortedIndices->shape);
  RequireShape(unpermutedTokensOut, {routingMapOptional->shape[0], permutedTokens->shape[1]});
  RequireShape(unpermutedTokensOut, restoreShapeOptional->values);
  return [=] {
    const auto probs = Read<float>(*probsOptional);
    std::vector<float> chosen;
    for (int64_t place : PlacesIn(*routingMapOptional, k)) chosen.push_back(probs[place]);
    Write(*permuteProbsOut, chosen);
    Combine(*permutedTokens, *sortedIndices, permuteProbsOut, k, {0, sortedIndices->size()}, *unpermutedTokensOut);
  };
}

JUDGED(aclnnMoeTokenUnpermuteWithRoutingMapGrad, const aclTensor* unpermutedTokensGrad, const aclTensor* outIndex,
       const aclTensor* permuteTokenId, const aclTensor* routingMapOptional, const aclTensor* permutedTokensOptional,
       const aclTensor* probsOptional, bool dropAndPad, const aclIntArray* restoreShapeOptional,
       const aclTensor* permutedTokensGradOut, const aclTensor* probsGradOut) {
  static_cast<void>(restoreShapeOptional);
  const aclTensor* grad = unpermutedTokensGrad;
  RequirePresent({grad, outIndex, permuteTokenId, permutedTokensGradOut});
  Promised(probsOptional && permutedTokensOptional && probsGradOut, "a routing map without probs");
  RequireOneFloatDtype(grad, {permutedTokensOptional, permutedTokensGradOut});
  const int64_t k = CheckMap(routingMapOptional, outIndex, permutedTokensOptional, dropAndPad);
  const int64_t h = permutedTokensOptional->shape[1], width = Width(grad->dtype);
  CheckProbs(grad, probsOptional, routingMapOptional->shape);
  RequireDtype(probsOptional->dtype, {probsGradOut});
  RequireDtype(kInt32, {permuteTokenId});
  RequireShape(permuteTokenId, outIndex->shape);
  RequireShape(grad, {routingMapOptional->shape[0], h});
  RequireShape(permutedTokensGradOut, permutedTokensOptional->shape);
  RequireShape(probsGradOut, probsOptional->shape);
  const int64_t row_bytes = (Width(probsOptional->dtype) + 1) * ((probsOptional->shape[1] + 31) / 32 * 32);
  Require(row_bytes + (width + 8) * 256 + 6 * width + 12 <= kCoreBytes, kTilingError, "there are too many experts");
  return [=] {
    const Shape places = PlacesIn(*routingMapOptional, k), rows = RowsOf(*outIndex);
    const Shape tokens = Read<int64_t>(*permuteTokenId);
    const auto g = Read<float>(*grad), values = Read<float>(*permutedTokensOptional);
    const auto probs = Read<float>(*probsOptional);
    std::vector<float> value_grads(values.size()), weight_grads(probs.size());
    for (size_t slot = 0; slot < rows.size(); ++slot) {
      const int64_t token = InBounds(tokens[slot], grad->shape[0], "token") * h, row = rows[slot] * h;
      for (int64_t i = 0; i < h; ++i) {
        value_grads[row + i] = probs[places[slot]] * g[token + i];
        weight_grads[places[slot]] += g[token + i] * values[row + i];
      }
    }
    Write(*permutedTokensGradOut, value_grads);
    Write(*probsGradOut, weight_grads);
  };
}

}  // namespace sim::moe
