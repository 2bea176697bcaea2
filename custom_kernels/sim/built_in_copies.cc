// Operators that fill, copy and rearrange.
#include <algorithm>

#include "built_in.h"

namespace sim {
namespace {

std::vector<aclTensor> Members(TensorList list) {
  std::vector<aclTensor> members;
  for (Tensor tensor : list->tensors) members.push_back(*tensor);
  return members;
}

}  // namespace

void Concatenate(const std::vector<aclTensor>& parts, int64_t axis, const aclTensor& whole) {
  int64_t start = 0;
  for (const aclTensor& part : parts) {
    if (part.size() == 0) continue;
    const int64_t count = part.shape[part.Axis(axis)];
    Copy(whole.Slice(axis, start, count), part);
    start += count;
  }
}

void Split(const aclTensor& whole, int64_t axis, const std::vector<aclTensor>& parts) {
  int64_t start = 0;
  for (const aclTensor& part : parts) {
    const int64_t count = part.shape[part.Axis(axis)];
    Copy(part, whole.Slice(axis, start, count));
    start += count;
  }
}

void Tile(aclTensor source, const aclTensor& out) {
  if (out.size() == 0) return;
  while (source.rank() < out.rank()) source = source.Unsqueeze(0);
  for (int64_t axis = out.rank() - 1; axis >= 0; --axis) {
    source = source.Unsqueeze(axis);
    source.shape[axis] = out.shape[axis] / source.shape[axis + 1];
  }
  WriteBytes(out, ReadBytes(source));
}

BUILT_IN(aclnnInplaceCopy, aclTensor* selfRef, const aclTensor* src) {
  Require(selfRef && src, kNullPointer, "a required tensor is null");
  Require(selfRef->rank() <= 8 && src->rank() <= 8, kInvalidParameter, "the rank is over 8");
  return [=] { Copy(*selfRef, *src); };
}

BUILT_IN(aclnnCast, Tensor self, aclDataType dtype, Tensor out) DOES(Copy(*out, *self))
BUILT_IN(aclnnExpand, Tensor self, Ints size, Tensor out) DOES(Copy(*out, *self))
BUILT_IN(aclnnPermute, Tensor self, Ints dims, Tensor out) DOES(Copy(*out, self->Permute(dims->values)))
BUILT_IN(aclnnRepeat, Tensor self, Ints repeats, Tensor out) DOES(Tile(*self, *out))
BUILT_IN(aclnnInplaceZero, Tensor selfRef) DOES(Fill(*selfRef, 0))
BUILT_IN(aclnnInplaceOne, Tensor selfRef) DOES(Fill(*selfRef, 1))
BUILT_IN(aclnnInplaceFillScalar, Tensor selfRef, Scalar value) DOES(Copy(*selfRef, AsTensor(*value)))
BUILT_IN(aclnnInplaceFillTensor, Tensor selfRef, Tensor value) DOES(Copy(*selfRef, *value))
BUILT_IN(aclnnCat, TensorList tensors, int64_t dim, Tensor out) DOES(Concatenate(Members(tensors), dim, *out))
BUILT_IN(aclnnSplitTensor, Tensor self, uint64_t size, int64_t dim, TensorList out)
DOES(Split(*self, dim, Members(out)))
BUILT_IN(aclnnSplitWithSize, Tensor self, Ints sizes, int64_t dim, TensorList out)
DOES(Split(*self, dim, Members(out)))

BUILT_IN(aclnnStack, TensorList tensors, int64_t dim, Tensor out) {
  return [=] {
    std::vector<aclTensor> parts = Members(tensors);
    for (aclTensor& part : parts) part = part.Unsqueeze(out->Axis(dim));
    Concatenate(parts, dim, *out);
  };
}

BUILT_IN(aclnnSlice, Tensor self, int64_t dim, int64_t start, int64_t end, int64_t step, Tensor out) {
  const int64_t axis = self->Axis(dim), first = start < 0 ? std::max<int64_t>(start + self->shape[axis], 0) : start;
  return [=] { Copy(*out, self->Slice(axis, first, out->shape[axis], step)); };
}

BUILT_IN(aclnnFlip, Tensor self, Ints dims, Tensor out) {
  return [=] {
    aclTensor view = *self;
    for (int64_t dim : dims->values) {
      const int64_t length = self->shape.empty() ? 1 : self->shape[self->Axis(dim)];
      view = view.Slice(dim, length - 1, length, -1);
    }
    Copy(*out, view);
  };
}

BUILT_IN(aclnnConstantPadNd, Tensor self, Ints pad, Scalar value, Tensor out) {
  return [=] {
    Copy(*out, AsTensor(*value));
    aclTensor from = *self, to = *out;
    for (size_t i = 0; i < pad->values.size(); i += 2) {  // From the last axis on; a negative pad crops.
      const int64_t axis = self->rank() - 1 - i / 2, before = pad->values[i], after = pad->values[i + 1];
      const int64_t count = self->shape[axis] + std::min<int64_t>(before, 0) + std::min<int64_t>(after, 0);
      from = from.Slice(axis, std::max<int64_t>(-before, 0), count);
      to = to.Slice(axis, std::max<int64_t>(before, 0), count);
    }
    Copy(to, from);
  };
}

BUILT_IN(aclnnArange, Scalar start, Scalar end, Scalar step, Tensor out) {
  return [=] {
    Shape counts(out->size());
    for (size_t i = 0; i < counts.size(); ++i) counts[i] = i;
    const aclTensor count = Dense(kInt64, out->shape, counts.data());
    MAP(out, a + b * c, start, step, &count);
  };
}

}  // namespace sim
