// Shapes and views.
#include "tensor.h"

#include "memory.h"
#include "status.h"

using sim::Fatal;
using sim::ToString;

int64_t aclTensor::size() const { return sim::Product(shape); }

bool aclTensor::contiguous() const {
  int64_t step = 1;
  for (int64_t axis = rank() - 1; axis >= 0; step *= shape[axis--]) {
    if (shape[axis] != 1 && strides[axis] != step) return size() == 0;
  }
  return true;
}

int64_t aclTensor::Axis(int64_t axis) const {
  const int64_t count = shape.empty() ? 1 : rank();
  return sim::InBounds(axis < 0 ? axis + count : axis, count, "axis");
}

aclTensor aclTensor::Broadcast(const Shape& to) const {
  aclTensor view = *this;
  view.shape = to;
  view.strides.assign(to.size(), 0);
  for (int64_t from = rank() - 1, axis = view.rank() - 1; from >= 0; --from, --axis) {
    if (shape[from] == 1) continue;
    if (axis < 0 || shape[from] != to[axis]) Fatal("cannot broadcast " + ToString(shape) + " to " + ToString(to));
    view.strides[axis] = strides[from];
  }
  return view;
}

aclTensor aclTensor::Slice(int64_t axis, int64_t start, int64_t count, int64_t step) const {
  aclTensor view = shape.empty() ? Unsqueeze(0) : *this;
  axis = Axis(axis);
  if (count > 0) {
    sim::InBounds(start, view.shape[axis], "slice start");
    sim::InBounds(start + (count - 1) * step, view.shape[axis], "slice end");
  }
  view.offset += start * view.strides[axis];
  view.shape[axis] = count;
  view.strides[axis] *= step;
  return view;
}

aclTensor aclTensor::Permute(const Shape& axes) const {
  if (axes.size() != shape.size()) Fatal("cannot permute " + ToString(shape) + " by " + ToString(axes));
  aclTensor view = *this;
  for (int64_t i = 0; i < rank(); ++i) {
    view.shape[i] = shape[Axis(axes[i])];
    view.strides[i] = strides[Axis(axes[i])];
  }
  return view;
}

aclTensor aclTensor::MoveToEnd(int64_t axis) const {
  if (shape.empty()) return Unsqueeze(0);
  Shape axes;
  for (int64_t i = 0; i < rank(); ++i) {
    if (i != Axis(axis)) axes.push_back(i);
  }
  axes.push_back(axis);
  return Permute(axes);
}

aclTensor aclTensor::Unsqueeze(int64_t axis) const {
  aclTensor view = *this;
  sim::InBounds(axis, rank() + 1, "axis");
  view.shape.insert(view.shape.begin() + axis, 1);
  view.strides.insert(view.strides.begin() + axis, 0);
  return view;
}

namespace sim {

int64_t Product(const Shape& shape) {
  int64_t product = 1;
  for (int64_t length : shape) product *= length;
  return product;
}

std::string ToString(const Shape& shape) {
  std::string text;
  for (int64_t length : shape) text += (text.empty() ? "" : ", ") + std::to_string(length);
  return "[" + text + "]";
}

aclTensor Dense(aclDataType dtype, const Shape& shape, const void* data) {
  aclTensor tensor{dtype, shape, Shape(shape.size(), 1), 0, Product(shape), const_cast<void*>(data)};
  for (int64_t axis = tensor.rank() - 1; axis > 0; --axis) {
    tensor.strides[axis - 1] = tensor.strides[axis] * shape[axis];
  }
  return tensor;
}

aclTensor AsTensor(const aclScalar& scalar) { return Dense(scalar.dtype, {}, scalar.bytes); }

void CheckBounds(const aclTensor& tensor) {
  if (tensor.size() == 0) return;
  int64_t first = tensor.offset, last = tensor.offset;
  for (int64_t axis = 0; axis < tensor.rank(); ++axis) {
    (tensor.strides[axis] < 0 ? first : last) += (tensor.shape[axis] - 1) * tensor.strides[axis];
  }
  if (first < 0 || last >= tensor.storage_size) {
    Fatal("out of bounds: a view of shape " + ToString(tensor.shape) + " reaches element " +
          std::to_string(first < 0 ? first : last) + " of a storage of " + std::to_string(tensor.storage_size));
  }
  const int64_t width = Width(tensor.dtype);
  CheckOnDevice(static_cast<char*>(tensor.data) + first * width, (last - first + 1) * width);
}

int64_t InBounds(int64_t index, int64_t count, const char* what) {
  if (index < 0 || index >= count) {
    Fatal(std::string("out of bounds: ") + what + " " + std::to_string(index) + " of " + std::to_string(count));
  }
  return index;
}

}  // namespace sim
