// A tensor as a kernel sees it, and the checks that keep the kernel inside its memory.
#pragma once
#include <algorithm>
#include <initializer_list>
#include <stdexcept>
#include <string>
#include <vector>

#include "detail/dtypes.h"

namespace ms_ops {

enum class DType : int32_t {
  kAbsent = MS_OPS_ABSENT, kBool = MS_OPS_BOOL,
  kInt8 = MS_OPS_INT8, kInt16 = MS_OPS_INT16, kInt32 = MS_OPS_INT32, kInt64 = MS_OPS_INT64,
  kUInt8 = MS_OPS_UINT8, kUInt16 = MS_OPS_UINT16, kUInt32 = MS_OPS_UINT32, kUInt64 = MS_OPS_UINT64,
  kFloat16 = MS_OPS_FLOAT16, kBFloat16 = MS_OPS_BFLOAT16, kFloat32 = MS_OPS_FLOAT32, kFloat64 = MS_OPS_FLOAT64,
  kComplex64 = MS_OPS_COMPLEX64,
};

// The bits of a 16-bit float. <ms_ops/simd.h> converts them.
enum class Float16 : uint16_t {};
enum class BFloat16 : uint16_t {};

// A view of dense, row-major memory. `data` is aligned to its element only, and may be null if there are no elements.
class Tensor {
 public:
  void *data;
  DType dtype;
  int rank;
  const int64_t *shape;

  // False for an optional tensor that was left out.
  bool present() const { return dtype != DType::kAbsent; }

  int64_t size() const {
    int64_t count = present();
    for (int axis = 0; axis < rank; ++axis) count *= shape[axis];
    return count;
  }

  int element_bytes() const { return detail::kDTypes[static_cast<int>(dtype)].bytes; }

  // The length of an axis. A negative one counts from the end.
  int64_t dim(int64_t axis) const {
    RequirePresent().RequireFit(-rank <= axis && axis < rank);
    return shape[axis < 0 ? axis + rank : axis];
  }

  // The elements, which must be of type T. Null if the tensor is absent.
  template <class T>
  T *Data() const {
    constexpr int number = detail::PlaceAmong<std::remove_const_t<T>, bool, int8_t, int16_t, int32_t, int64_t, uint8_t,
                                              uint16_t, uint32_t, uint64_t, Float16, BFloat16, float, double>();
    static_assert(number != 0, "T is the type of no dtype");
    return static_cast<T *>(RequireDType({static_cast<DType>(number)}).data);
  }

  // Each check returns the tensor, or throws std::invalid_argument with its name. An absent one fails only the first.

  Tensor RequirePresent() const {
    if (!present()) Refuse("is missing");
    return *this;
  }
  Tensor RequireDType(std::initializer_list<DType> allowed) const {
    if (present() && std::find(allowed.begin(), allowed.end(), dtype) == allowed.end()) RefuseDType(allowed);
    return *this;
  }
  Tensor RequireFloat() const { return RequireDType({DType::kFloat32, DType::kFloat16, DType::kBFloat16}); }
  Tensor RequireRank(int least, int most) const { return RequireFit(least <= rank && rank <= most); }
  Tensor RequireSize(int64_t elements) const { return RequireFit(size() == elements); }
  Tensor RequireShape(std::initializer_list<int64_t> lengths) const {
    return RequireFit(std::equal(lengths.begin(), lengths.end(), shape, shape + rank));
  }
  // The same dtype and shape.
  Tensor RequireLike(const Tensor &other) const {
    RequireDType({other.dtype});
    return RequireFit(std::equal(other.shape, other.shape + other.rank, shape, shape + rank));
  }
  // Any other condition on the shape.
  Tensor RequireFit(bool fits) const {
    if (present() && !fits) RefuseShape();
    return *this;
  }

 private:
  friend class Call;

  Tensor(const char *role, int position, const MsOpsArgument &argument, int index)
      : data(argument.tensors[index].data),
        dtype(static_cast<DType>(argument.tensors[index].dtype)),
        rank(argument.tensors[index].rank),
        shape(argument.tensors[index].shape),
        role_(role),
        name_(argument.name),
        position_(position),
        index_(argument.is_list ? index : -1) {}

  static std::string NameOf(DType each) { return std::string(detail::kDTypes[static_cast<int>(each)].name); }

  [[noreturn, gnu::cold, gnu::noinline]] void RefuseDType(std::initializer_list<DType> allowed) const {
    std::string wanted;
    for (DType each : allowed) wanted += (wanted.empty() ? "" : " or ") + NameOf(each);
    Refuse(("has dtype " + NameOf(dtype) + ", not " + wanted).c_str());
  }

  [[noreturn, gnu::cold, gnu::noinline]] void RefuseShape() const {
    std::string lengths;
    for (int axis = 0; axis < rank; ++axis) lengths += (axis ? ", " : "") + std::to_string(shape[axis]);
    Refuse(("has shape (" + lengths + "), which does not go with the other arguments").c_str());
  }

  [[noreturn, gnu::cold, gnu::noinline]] void Refuse(const char *problem) const {
    const std::string place = index_ < 0 ? "" : "[" + std::to_string(index_) + "]";
    throw std::invalid_argument(std::string("the kernel's ") + role_ + " " + std::to_string(position_) + " ('" + name_ +
                                place + "') " + problem);
  }

  const char *role_, *name_;
  int position_;  // In the interface.
  int index_;     // In its list, or -1.
};

}  // namespace ms_ops
