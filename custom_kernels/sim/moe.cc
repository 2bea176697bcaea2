#include "moe.h"

#include <algorithm>
#include <numeric>

namespace sim::moe {
namespace {

int64_t RowLength(const aclTensor& tensor) { return tensor.rank() == 2 ? tensor.shape[1] : 1; }

// CANN never checks an index, so one that leaves the tensor is fatal here.
int64_t RowStart(const aclTensor& tensor, int64_t row) {
  return InBounds(row, tensor.shape[0], "permuted row") * RowLength(tensor);
}

Shape ReadSorted(const aclTensor& sorted) {
  Shape rows = Read<int64_t>(sorted);
  for (int64_t row : rows) {
    if (row < 0) Fatal("out of bounds: sortedIndices holds " + std::to_string(row));
  }
  return rows;
}

}  // namespace

void RequireRank(int64_t rank, Tensors tensors) {
  for (const aclTensor* tensor : tensors) {
    Require(!tensor || tensor->rank() == rank, ShapeStatus(), "a tensor has the wrong rank");
  }
}

void RequireShape(const aclTensor* tensor, const Shape& shape) {
  if (!tensor || tensor->shape == shape) return;
  throw Refusal{ShapeStatus(), "a tensor has shape " + ToString(tensor->shape) + " instead of " + ToString(shape)};
}

int64_t CheckRouting(const aclTensor* tokens, const aclTensor* indices, const aclTensor* permuted,
                     const aclTensor* sorted) {
  RequirePresent({tokens, indices, permuted, sorted});
  if (!Is950() || tokens->dtype != kInt8) RequireOneFloatDtype(tokens);
  RequireDtype(tokens->dtype, {permuted});
  RequireDtype(indices->dtype == kInt64 ? kInt64 : kInt32, {indices});
  RequireDtype(kInt32, {sorted});
  Promised(NoneEmpty({tokens, indices, permuted}), "empty tensors");
  RequireRank(2, {tokens});
  RequireRank(indices->rank() == 1 ? 1 : 2, {indices});
  Require(indices->shape[0] == tokens->shape[0], ShapeStatus(), "tokens and indices differ in T");
  Require(indices->size() <= kMaxSlots, ShapeStatus(), "there are too many slots");
  Require(Is950() || RowLength(*indices) <= kMaxTopK, kTilingError, "K is over 512");
  RequireShape(sorted, {indices->size()});
  return RowLength(*indices);
}

void Sort(const aclTensor& indices, aclDataType token_dtype, const aclTensor& sorted) {
  const int64_t limit = token_dtype == kInt8 ? 10240 : kMaxSlots + 1;
  const int64_t largest = indices.dtype == kInt32 ? INT32_MAX : INT64_MAX;
  Shape keys = Read<int64_t>(indices);
  for (int64_t& key : keys) {
    // The chip sorts ids out of range wrongly, without an error. How it does is not published; here they wrap.
    if (key != largest && key != -largest - 1) key = (key % limit + limit) % limit;
  }
  Shape order(keys.size()), rows(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) { return keys[a] < keys[b]; });
  for (size_t row = 0; row < order.size(); ++row) rows[order[row]] = row;
  Write(sorted, rows);
}

void Spread(const aclTensor& source, const aclTensor& sorted, int64_t k, Window window, const aclTensor& permuted) {
  const Shape rows = ReadSorted(sorted);
  const int64_t width = Width(permuted.dtype), row_bytes = RowLength(permuted) * width;
  const std::string from = ReadBytes(source);
  std::string to = ReadBytes(permuted);
  for (size_t slot = 0; slot < rows.size(); ++slot) {
    if (!window.Holds(rows[slot])) continue;
    from.copy(&to[RowStart(permuted, rows[slot] - window.start) * width], row_bytes, slot / k * row_bytes);
  }
  WriteBytes(permuted, to);
}

void Combine(const aclTensor& permuted, const aclTensor& sorted, const aclTensor* probs, int64_t k, Window window,
             const aclTensor& out) {
  const Shape rows = ReadSorted(sorted);
  const auto values = Read<float>(permuted);
  const auto weights = probs ? Read<float>(*probs) : std::vector<float>(rows.size(), 1);
  const int64_t h = RowLength(permuted);
  std::vector<float> sums(rows.size() / k * h);
  for (size_t slot = 0; slot < rows.size(); ++slot) {
    if (!window.Holds(rows[slot]) || (weights[slot] == 0 && !Is950())) continue;
    const int64_t from = RowStart(permuted, rows[slot] - window.start), to = slot / k * h;
    for (int64_t i = 0; i < h; ++i) {
      const float term = weights[slot] * values[from + i];
      sums[to + i] = k == 1 ? term : sums[to + i] + term;  // A lone term keeps the sign of its zero.
    }
  }
  Write(out, sums);
}

void CombineGrad(const aclTensor& grad, const aclTensor& sorted, const aclTensor* permuted, const aclTensor* probs,
                 int64_t k, Window window, const aclTensor& permuted_grad, const aclTensor& probs_grad) {
  if (!probs) return Spread(grad, sorted, k, window, permuted_grad);
  const Shape rows = ReadSorted(sorted);
  const auto g = Read<float>(grad), values = Read<float>(*permuted), weights = Read<float>(*probs);
  const int64_t h = RowLength(grad);
  auto value_grads = Read<float>(permuted_grad);  // Rows that no slot names keep their poison.
  std::vector<float> weight_grads(rows.size());
  for (size_t slot = 0; slot < rows.size(); ++slot) {
    if (!window.Holds(rows[slot])) continue;
    const int64_t row = rows[slot] - window.start, token = slot / k * h;
    const int64_t from = RowStart(*permuted, row), to = RowStart(permuted_grad, row);
    for (int64_t i = 0; i < h; ++i) {
      value_grads[to + i] = weights[slot] * g[token + i];
      weight_grads[slot] += g[token + i] * values[from + i];
    }
  }
  Write(permuted_grad, value_grads);
  Write(probs_grad, weight_grads);
}

}  // namespace sim::moe
