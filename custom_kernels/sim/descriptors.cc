// Creating and destroying the arguments of aclnn functions.
#include <algorithm>
#include <cstring>

#include "tensor.h"

namespace {
template <class T>
int Destroy(const T* descriptor) {
  delete descriptor;
  return 0;
}
}  // namespace

extern "C" {

aclTensor* aclCreateTensor(const int64_t* shape, uint64_t rank, aclDataType dtype, const int64_t* strides,
                           int64_t offset, int /*format*/, const int64_t* storage_shape, uint64_t storage_rank,
                           void* data) {
  auto* tensor = new aclTensor(sim::Dense(dtype, Shape(shape, shape + rank), data));
  if (strides) tensor->strides.assign(strides, strides + rank);
  if (storage_shape) tensor->storage_size = sim::Product(Shape(storage_shape, storage_shape + storage_rank));
  tensor->offset = offset;
  return tensor;
}

aclTensorList* aclCreateTensorList(aclTensor* const* tensors, uint64_t count) {
  return new aclTensorList{{tensors, tensors + count}};
}

aclIntArray* aclCreateIntArray(const int64_t* values, uint64_t count) {
  return new aclIntArray{{values, values + count}};
}

aclBoolArray* aclCreateBoolArray(const bool* values, uint64_t count) {
  return new aclBoolArray{Shape(values, values + count)};
}

aclFloatArray* aclCreateFloatArray(const float* values, uint64_t count) {
  return new aclFloatArray{{values, values + count}};
}

aclScalar* aclCreateScalar(const void* value, aclDataType dtype) {
  auto* scalar = new aclScalar{dtype, {}};
  std::memcpy(scalar->bytes, value, sim::Width(dtype));
  return scalar;
}

int aclDestroyTensor(const aclTensor* tensor) { return Destroy(tensor); }
int aclDestroyIntArray(const aclIntArray* array) { return Destroy(array); }
int aclDestroyBoolArray(const aclBoolArray* array) { return Destroy(array); }
int aclDestroyFloatArray(const aclFloatArray* array) { return Destroy(array); }
int aclDestroyScalar(const aclScalar* scalar) { return Destroy(scalar); }

int aclDestroyTensorList(const aclTensorList* list) {
  if (list) std::for_each(list->tensors.begin(), list->tensors.end(), aclDestroyTensor);
  return Destroy(list);
}

int aclGetViewShape(const aclTensor* tensor, int64_t** shape, uint64_t* rank) {
  *rank = tensor->shape.size();
  *shape = new int64_t[*rank];
  std::copy(tensor->shape.begin(), tensor->shape.end(), *shape);
  return 0;
}

int aclGetDataType(const aclTensor* tensor, aclDataType* dtype) {
  *dtype = tensor->dtype;
  return 0;
}

// CANN's arena for descriptors; here they are on the heap.
int InitHugeMemThreadLocal(void*, bool) { return 0; }
void UnInitHugeMemThreadLocal(void*, bool) {}
void ReleaseHugeMem(void*, bool) {}

size_t aclDataTypeSize(aclDataType dtype) { return sim::Width(dtype); }

}  // extern "C"
