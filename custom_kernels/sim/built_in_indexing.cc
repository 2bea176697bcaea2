// Operators that read or write through an index tensor, and those that make one.
#include <algorithm>
#include <numeric>

#include "built_in.h"

namespace sim {
namespace {

// For each element of `index`, the row-major position in `target` that it names: its own, but for `axis`.
Shape Positions(const aclTensor& target, int64_t axis, const aclTensor& index) {
  const Shape shape = target.shape.empty() ? Shape{1} : target.shape, strides = Dense(kInt64, shape, nullptr).strides;
  axis = target.Axis(axis);
  Shape positions = Read<int64_t>(index);
  for (size_t i = 0; i < positions.size(); ++i) {
    const int64_t named = positions[i] < 0 ? positions[i] + shape[axis] : positions[i];
    positions[i] = InBounds(named, shape[axis], "index") * strides[axis];
    for (int64_t other = index.rank() - 1, rest = i; other >= 0; rest /= index.shape[other--]) {
      if (other != axis) positions[i] += InBounds(rest % index.shape[other], shape[other], "index") * strides[other];
    }
  }
  return positions;
}

void Gather(const aclTensor& source, int64_t axis, const aclTensor& index, const aclTensor& out) {
  const int64_t width = Width(source.dtype);
  const std::string from = ReadBytes(source);
  std::string to;
  for (int64_t position : Positions(source, axis, index)) to.append(from, position * width, width);
  WriteBytes(out, to);
}

// The part of `source` that has the shape of `index`.
aclTensor Corner(aclTensor source, const aclTensor& index) {
  if (source.shape.empty()) return source.Broadcast(index.shape);
  for (int64_t axis = 0; axis < index.rank(); ++axis) source = source.Slice(axis, 0, index.shape[axis]);
  return source;
}

enum ScatterMode { kReplace, kAdd, kMultiply };

void Scatter(Tensor self, int64_t axis, const aclTensor& index, const aclTensor& source, int64_t mode, Tensor out,
             double scale = 1) {
  Copy(*out, *self);
  if (index.size() == 0) return;
  const Shape positions = Positions(*out, axis, index);
  if (mode == kReplace && source.dtype == out->dtype) {
    const int64_t width = Width(out->dtype);
    const std::string from = ReadBytes(Corner(source, index));
    std::string to = ReadBytes(*out);
    for (size_t i = 0; i < positions.size(); ++i) from.copy(&to[positions[i] * width], width, i * width);
    return WriteBytes(*out, to);
  }
  WithNumberType(out, [&](auto zero) {
    using T = decltype(zero);
    const auto from = Read<T>(Corner(source, index));
    auto to = Read<T>(*out);
    for (size_t i = 0; i < positions.size(); ++i) {
      T& target = to[positions[i]];
      target = mode == kAdd ? target + from[i] * static_cast<T>(scale) : mode == kMultiply ? target * from[i] : from[i];
    }
    Write(*out, to);
  });
}

// A list of indices along one axis, repeated along the others.
aclTensor Along(aclTensor index, int64_t axis, const aclTensor& like) {
  if (index.shape.empty()) index = index.Unsqueeze(0);
  for (int64_t later = like.Axis(axis) + 1; later < like.rank(); ++later) index = index.Unsqueeze(1);
  return index.Broadcast(like.shape);
}

}  // namespace

void SortRows(Tensor self, int64_t axis, bool descending, Tensor values, Tensor indices) {
  if (indices->size() == 0) return;
  const aclTensor rows = self->MoveToEnd(axis), kept = indices->MoveToEnd(axis);
  Shape chosen, order(rows.shape.back());
  WithNumberType(self, [&](auto zero) {
    const auto keys = Read<decltype(zero)>(rows);
    for (size_t start = 0; start < keys.size(); start += order.size()) {
      std::iota(order.begin(), order.end(), 0);
      std::stable_sort(order.begin(), order.end(), [&](int64_t i, int64_t j) {
        const auto a = keys[start + (descending ? j : i)], b = keys[start + (descending ? i : j)];
        return a < b || (a == a && b != b);
      });
      chosen.insert(chosen.end(), order.begin(), order.begin() + kept.shape.back());
    }
  });
  Write(kept, chosen);
  if (values) Gather(*self, axis, *indices, *values);
}

void IndexSelect(const aclTensor& source, int64_t axis, const aclTensor& index, const aclTensor& out) {
  if (out.size() == 0) return;
  const Shape shape = source.shape.empty() ? Shape{1} : source.shape, picks = Read<int64_t>(index);
  axis = source.Axis(axis);
  const int64_t length = shape[axis], block = Product({shape.begin() + axis + 1, shape.end()}) * Width(source.dtype);
  const std::string from = ReadBytes(source);
  std::string to;
  for (int64_t outer = 0, count = Product({shape.begin(), shape.begin() + axis}); outer < count; ++outer) {
    for (int64_t pick : picks) {
      to.append(from, (outer * length + InBounds(pick < 0 ? pick + length : pick, length, "index")) * block, block);
    }
  }
  WriteBytes(out, to);
}

BUILT_IN(aclnnGather, Tensor self, int64_t dim, Tensor index, Tensor out) DOES(Gather(*self, dim, *index, *out))
BUILT_IN(aclnnIndexSelect, Tensor self, int64_t dim, Tensor index, Tensor out)
DOES(IndexSelect(*self, dim, *index, *out))
BUILT_IN(aclnnEmbedding, Tensor weight, Tensor indices, Tensor out) DOES(IndexSelect(*weight, 0, *indices, *out))
BUILT_IN(aclnnScatter, Tensor self, int64_t dim, Tensor index, Tensor src, int64_t reduce, Tensor out)
DOES(Scatter(self, dim, *index, *src, reduce, out))
BUILT_IN(aclnnScatterValue, Tensor self, int64_t dim, Tensor index, Scalar value, int64_t reduce, Tensor out)
DOES(Scatter(self, dim, *index, AsTensor(*value), reduce, out))
BUILT_IN(aclnnScatterAdd, Tensor self, int64_t dim, Tensor index, Tensor src, Tensor out)
DOES(Scatter(self, dim, *index, *src, kAdd, out))
BUILT_IN(aclnnInplaceScatter, Tensor selfRef, int64_t dim, Tensor index, Tensor src, int64_t reduce)
DOES(Scatter(selfRef, dim, *index, *src, reduce, selfRef))
BUILT_IN(aclnnInplaceScatterValue, Tensor selfRef, int64_t dim, Tensor index, Scalar value, int64_t reduce)
DOES(Scatter(selfRef, dim, *index, AsTensor(*value), reduce, selfRef))
BUILT_IN(aclnnIndexAdd, Tensor self, int64_t dim, Tensor index, Tensor source, Scalar alpha, Tensor out)
DOES(Scatter(self, dim, Along(*index, dim, *source), *source, kAdd, out, Read<double>(AsTensor(*alpha))[0]))
BUILT_IN(aclnnSort, Tensor self, bool stable, int64_t dim, bool descending, Tensor valuesOut, Tensor indicesOut)
DOES(SortRows(self, dim, descending, valuesOut, indicesOut))
BUILT_IN(aclnnTopk, Tensor self, int64_t k, int64_t dim, bool largest, bool sorted, Tensor valuesOut, Tensor indicesOut)
DOES(SortRows(self, dim, largest, valuesOut, indicesOut))

BUILT_IN(aclnnArgMax, Tensor self, int64_t dim, bool keepdim, Tensor out) {
  return [=] {
    const aclTensor indices = out->rank() < self->rank() ? out->Unsqueeze(self->Axis(dim)) : *out;
    SortRows(self, dim, true, nullptr, &indices);
  };
}

}  // namespace sim
