// What a CPU kernel sees of a call. Nothing here depends on MindSpore.
#pragma once
#include <cstdint>
#include <string_view>
#include <vector>

namespace ms_ops {

enum class DType {
  kAbsent, kBool, kInt8, kInt16, kInt32, kInt64, kUInt8, kUInt16, kUInt32, kUInt64,
  kFloat16, kBFloat16, kFloat32, kFloat64, kComplex64,
};

// Dense and row-major. `data` is aligned to its element only, and may be null when there are no elements.
struct Tensor {
  void *data;
  DType dtype;
  int rank;
  const int64_t *shape;

  bool present() const { return dtype != DType::kAbsent; }
  int64_t size() const {
    int64_t count = 1;
    for (int axis = 0; axis < rank; ++axis) count *= shape[axis];
    return count;
  }
};

// The buffers have passed CheckBuffers, and the settings the declaration. Tensor contents are unchecked: a kernel
// refuses bad ones by throwing std::invalid_argument, whose text the caller prefixes with the operator's name.
class Call {
 public:
  virtual ~Call() = default;
  virtual int64_t Int(const char *setting) const = 0;
  virtual std::vector<int64_t> Ints(const char *setting) const = 0;
  virtual double Float(const char *setting) const = 0;

  // In declaration order. An optional tensor that was left out keeps its place, with dtype kAbsent.
  std::vector<Tensor> inputs, outputs;
};

using Kernel = void (*)(const Call &);

// The kernel of this name for the instruction set in use. Throws if there is none.
Kernel FindKernel(std::string_view name);

}  // namespace ms_ops
