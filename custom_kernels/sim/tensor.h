// CANN's descriptors, and access to the elements behind them.
#pragma once
#include <cstdint>
#include <string>
#include <vector>

enum aclDataType : int {
  kUndefined = -1,  // An optional input of the older interface that is left out.
  kFloat32 = 0,
  kFloat16 = 1,
  kInt8 = 2,
  kInt32 = 3,
  kUint8 = 4,
  kInt16 = 6,
  kUint16 = 7,
  kUint32 = 8,
  kInt64 = 9,
  kUint64 = 10,
  kFloat64 = 11,
  kBool = 12,
  kComplex64 = 16,
  kComplex128 = 17,
  kBfloat16 = 27,
};

using Shape = std::vector<int64_t>;

struct aclTensor {
  aclDataType dtype = kFloat32;
  Shape shape;
  Shape strides;
  int64_t offset = 0;
  int64_t storage_size = 0;  // Like strides and offset, in elements.
  void* data = nullptr;

  int64_t rank() const { return static_cast<int64_t>(shape.size()); }
  int64_t size() const;
  bool contiguous() const;
  // Counts a negative axis from the end. A 0-d tensor has the axis 0.
  int64_t Axis(int64_t axis) const;

  // Views of the same memory. One that does not fit is fatal.
  aclTensor Broadcast(const Shape& to) const;
  aclTensor Slice(int64_t axis, int64_t start, int64_t count, int64_t step = 1) const;
  aclTensor Permute(const Shape& axes) const;
  aclTensor MoveToEnd(int64_t axis) const;
  aclTensor Unsqueeze(int64_t axis) const;
};

struct aclTensorList {
  std::vector<aclTensor*> tensors;
};

struct aclIntArray {
  Shape values;
};

// Only a stand-in reads these two.
using aclBoolArray = aclIntArray;
struct aclFloatArray {
  std::vector<float> values;
};

struct aclScalar {
  aclDataType dtype;
  alignas(8) char bytes[16];
};

namespace sim {

const char* Name(aclDataType dtype);
int64_t Width(aclDataType dtype);
bool IsFloating(aclDataType dtype);
int64_t Product(const Shape& shape);
std::string ToString(const Shape& shape);

aclTensor Dense(aclDataType dtype, const Shape& shape, const void* data);
aclTensor AsTensor(const aclScalar& scalar);

// Fatal unless the view lies inside its storage, and that part of the storage inside a device allocation.
void CheckBounds(const aclTensor& tensor);

// All elements in row-major order, converted to or from T: float, double or int64_t.
template <class T>
std::vector<T> Read(const aclTensor& tensor);
template <class T>
void Write(const aclTensor& tensor, const std::vector<T>& values);
std::string ReadBytes(const aclTensor& tensor);
void WriteBytes(const aclTensor& tensor, const std::string& bytes);

// Broadcasts and casts; bit-exact when the dtypes are equal. The two may overlap.
void Copy(const aclTensor& to, const aclTensor& from);
void Fill(const aclTensor& tensor, int64_t value);
void Poison(const aclTensor& tensor);

// Returns `index`; fatal outside [0, count).
int64_t InBounds(int64_t index, int64_t count, const char* what);

}  // namespace sim
