// Dtypes, and reading and writing elements.
#include <cmath>
#include <cstring>
#include <type_traits>

#include "memory.h"
#include "status.h"
#include "tensor.h"

namespace sim {
namespace {

struct Bfloat16 {
  uint16_t bits;

  explicit Bfloat16(float value) {
    uint32_t wide;
    std::memcpy(&wide, &value, sizeof wide);
    bits = value != value ? 0x7fc0 : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
  }
  operator float() const {
    const uint32_t wide = uint32_t{bits} << 16;
    float value;
    std::memcpy(&value, &wide, sizeof value);
    return value;
  }
};

// By hand, as GCC has _Float16 on x86-64 only from version 12.
struct Float16 {
  uint16_t bits;

  explicit Float16(float value) {
    uint32_t wide;
    std::memcpy(&wide, &value, sizeof wide);
    const uint32_t size = wide & 0x7fffffff;
    if (size >= 0x47800000) {  // 65536
      bits = size > 0x7f800000 ? 0x7e00 : 0x7c00;
    } else if (size < 0x38800000) {  // The smallest normal value.
      bits = std::lrint(std::fabs(value) * 0x1p24f);
    } else {
      bits = (size - 0x38000000 + 0xfff + (size >> 13 & 1)) >> 13;
    }
    bits |= wide >> 16 & 0x8000;
  }
  operator float() const {
    const uint32_t size = bits & 0x7fff, wide = (size << 13) + (size >= 0x7c00 ? 0x70000000 : 0x38000000);
    float value = size * 0x1p-24f;
    if (size >= 0x400) std::memcpy(&value, &wide, sizeof value);
    return bits & 0x8000 ? -value : value;
  }
};

// Any non-zero byte is true, so that poison is a valid value.
struct Bool {
  uint8_t byte;

  explicit Bool(double value) : byte(value != 0) {}
  operator int() const { return byte != 0; }
};

struct DtypeFacts {
  aclDataType dtype;
  const char* name;
  int64_t width;
};

constexpr DtypeFacts kDtypes[] = {
    {kFloat32, "float32", 4}, {kFloat16, "float16", 2},     {kBfloat16, "bfloat16", 2},
    {kFloat64, "float64", 8}, {kInt8, "int8", 1},           {kInt16, "int16", 2},
    {kInt32, "int32", 4},     {kInt64, "int64", 8},         {kUint8, "uint8", 1},
    {kUint16, "uint16", 2},   {kUint32, "uint32", 4},       {kUint64, "uint64", 8},
    {kBool, "bool", 1},       {kComplex64, "complex64", 8}, {kComplex128, "complex128", 16},
    {kUndefined, "undefined", 0},
};

const DtypeFacts& Facts(aclDataType dtype) {
  for (const DtypeFacts& facts : kDtypes) {
    if (facts.dtype == dtype) return facts;
  }
  Fatal("dtype " + std::to_string(dtype) + " is not simulated");
}

template <class Visit>
void WithTypedData(const aclTensor& tensor, Visit visit) {
  switch (tensor.dtype) {
    case kFloat32: return visit(static_cast<float*>(tensor.data));
    case kFloat16: return visit(static_cast<Float16*>(tensor.data));
    case kBfloat16: return visit(static_cast<Bfloat16*>(tensor.data));
    case kFloat64: return visit(static_cast<double*>(tensor.data));
    case kInt8: return visit(static_cast<int8_t*>(tensor.data));
    case kInt16: return visit(static_cast<int16_t*>(tensor.data));
    case kInt32: return visit(static_cast<int32_t*>(tensor.data));
    case kInt64: return visit(static_cast<int64_t*>(tensor.data));
    case kUint8: return visit(static_cast<uint8_t*>(tensor.data));
    case kUint16: return visit(static_cast<uint16_t*>(tensor.data));
    case kUint32: return visit(static_cast<uint32_t*>(tensor.data));
    case kUint64: return visit(static_cast<uint64_t*>(tensor.data));
    case kBool: return visit(static_cast<Bool*>(tensor.data));
    default: Fatal(std::string("arithmetic on ") + Name(tensor.dtype) + " is not simulated");
  }
}

// A tensor as runs of evenly spaced elements, in row-major order. A contiguous tensor is one run.
struct Runs {
  int64_t length = 1;
  int64_t step = 1;
  Shape starts;

  explicit Runs(const aclTensor& tensor) {
    if (tensor.size() == 0) return;
    if (!tensor.data) Fatal("a tensor of shape " + ToString(tensor.shape) + " has a null address");
    int64_t axis = tensor.rank() - 1;
    for (; axis >= 0; length *= tensor.shape[axis--]) {
      if (length == 1) step = tensor.strides[axis];
      if (tensor.shape[axis] != 1 && tensor.strides[axis] != length * step) break;
    }
    starts.reserve(tensor.size() / length);
    starts.push_back(tensor.offset);
    for (; axis >= 0; --axis) {
      const size_t inner = starts.size();
      for (int64_t i = 1; i < tensor.shape[axis]; ++i) {
        for (size_t run = 0; run < inner; ++run) starts.push_back(starts[run] + i * tensor.strides[axis]);
      }
    }
  }
};

// Calls move(address, position in the packed bytes, byte count) for each adjacent piece.
template <class Move>
void ForEachPiece(const aclTensor& tensor, Move move) {
  const Runs runs(tensor);
  const int64_t width = Width(tensor.dtype), together = runs.step == 1 ? runs.length : 1;
  int64_t position = 0;
  for (int64_t start : runs.starts) {
    for (int64_t i = 0; i < runs.length; i += together, position += together * width) {
      move(static_cast<char*>(tensor.data) + (start + i * runs.step) * width, position, together * width);
    }
  }
}

void CheckCount(const aclTensor& tensor, int64_t count) {
  if (count != tensor.size()) {
    Fatal("out of bounds: " + std::to_string(count) + " results for an output of shape " + ToString(tensor.shape));
  }
}

}  // namespace

const char* Name(aclDataType dtype) { return Facts(dtype).name; }
int64_t Width(aclDataType dtype) { return Facts(dtype).width; }
bool IsFloating(aclDataType dtype) {
  return dtype == kFloat32 || dtype == kFloat16 || dtype == kBfloat16 || dtype == kFloat64;
}

template <class T>
std::vector<T> Read(const aclTensor& tensor) {
  const Runs runs(tensor);
  std::vector<T> values(tensor.size());
  WithTypedData(tensor, [&runs, next = values.data()](auto* data) mutable {
    for (int64_t start : runs.starts) {
      for (int64_t i = 0; i < runs.length; ++i) *next++ = static_cast<T>(data[start + i * runs.step]);
    }
  });
  return values;
}

template <class T>
void Write(const aclTensor& tensor, const std::vector<T>& values) {
  CheckCount(tensor, values.size());
  const Runs runs(tensor);
  WithTypedData(tensor, [&runs, next = values.data()](auto* data) mutable {
    using Element = std::remove_pointer_t<decltype(data)>;
    for (int64_t start : runs.starts) {
      for (int64_t i = 0; i < runs.length; ++i) data[start + i * runs.step] = static_cast<Element>(*next++);
    }
  });
}

template std::vector<float> Read(const aclTensor&);
template std::vector<double> Read(const aclTensor&);
template std::vector<int64_t> Read(const aclTensor&);
template void Write(const aclTensor&, const std::vector<float>&);
template void Write(const aclTensor&, const std::vector<double>&);
template void Write(const aclTensor&, const std::vector<int64_t>&);

std::string ReadBytes(const aclTensor& tensor) {
  std::string bytes(tensor.size() * Width(tensor.dtype), '\0');
  ForEachPiece(tensor, [&](char* address, int64_t at, int64_t count) { std::memcpy(&bytes[at], address, count); });
  return bytes;
}

void WriteBytes(const aclTensor& tensor, const std::string& bytes) {
  CheckCount(tensor, bytes.size() / Width(tensor.dtype));
  ForEachPiece(tensor, [&](char* address, int64_t at, int64_t count) { std::memcpy(address, &bytes[at], count); });
}

void Copy(const aclTensor& to, const aclTensor& from) {
  if (to.size() == 0) return;
  const aclTensor source = from.Broadcast(to.shape);
  if (to.dtype == from.dtype) return WriteBytes(to, ReadBytes(source));
  if (IsFloating(from.dtype) || (from.dtype == kUint64 && IsFloating(to.dtype))) return Write(to, Read<double>(source));
  Write(to, Read<int64_t>(source));
}

void Fill(const aclTensor& tensor, int64_t value) {
  if (value != 0) return Write(tensor, Shape(tensor.size(), value));
  ForEachPiece(tensor, [](char* address, int64_t, int64_t count) { std::memset(address, 0, count); });
}

void Poison(const aclTensor& tensor) {
  ForEachPiece(tensor, [](char* address, int64_t, int64_t count) { std::memset(address, kPoisonByte, count); });
}

}  // namespace sim
