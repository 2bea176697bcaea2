// The functions that MindSpore calls. The primitive's attributes say which kernel runs, and on which buffers.
#include <stdexcept>
#include <utility>

#include "common/mindspore_abi.h"
#include "cpu/kernel.h"

namespace ms_ops {
namespace {

DType ParseDType(std::string_view name) {
  static constexpr std::pair<std::string_view, DType> kNames[] = {
      {"float32", DType::kFloat32}, {"float16", DType::kFloat16}, {"bfloat16", DType::kBFloat16},
      {"int32", DType::kInt32},     {"int64", DType::kInt64},     {"none", DType::kAbsent},
      {"bool", DType::kBool},       {"int8", DType::kInt8},       {"int16", DType::kInt16},
      {"uint8", DType::kUInt8},     {"uint16", DType::kUInt16},   {"uint32", DType::kUInt32},
      {"uint64", DType::kUInt64},   {"float64", DType::kFloat64}, {"complex64", DType::kComplex64},
  };
  for (const auto &[known, dtype] : kNames) {
    if (name == known) return dtype;
  }
  throw std::invalid_argument("no kernel takes the dtype " + std::string(name));
}

// MindSpore's parallel arrays, with the inputs first and then the outputs.
struct Buffers {
  int count;
  void **data;
  int *ranks;
  int64_t **shapes;
  const char **dtypes;

  Tensor At(int64_t slot) const {
    if (slot >= count) throw std::logic_error("MindSpore passed fewer buffers than the primitive declares");
    const DType dtype = slot < 0 ? DType::kAbsent : ParseDType(dtypes[slot]);
    if (dtype == DType::kAbsent) return {nullptr, dtype, 0, nullptr};
    return {data[slot], dtype, ranks[slot], shapes[slot]};
  }
};

class PrimitiveCall final : public Call {
 public:
  PrimitiveCall(const Buffers &buffers, Attributes &attributes) : buffers_(buffers), attributes_(attributes) {
    for (int64_t slot : attributes.Ints("input_slots")) inputs.push_back(buffers.At(slot));
    for (int64_t slot : attributes.Ints("output_slots")) outputs.push_back(buffers.At(slot));
  }

  int64_t Int(const char *setting) const override { return Ints(setting).at(0); }
  double Float(const char *setting) const override { return attributes_.Float(std::string("float_") + setting); }

  std::vector<int64_t> Ints(const char *name) const override {
    const std::string setting = name;
    if (attributes_.Has("ints_" + setting)) {
      const std::vector<int64_t> padded = attributes_.Ints("ints_" + setting);
      return {padded.begin() + 1, padded.end()};
    }
    const std::vector<int64_t> slot_and_start = attributes_.Ints("carried_" + setting);
    const Tensor numbers = buffers_.At(slot_and_start[0]);
    const auto *first = static_cast<const int64_t *>(numbers.data);
    return {first + slot_and_start[1], first + numbers.size()};
  }

 private:
  const Buffers &buffers_;
  Attributes &attributes_;
};

int Launch(const Buffers &buffers, Attributes &attributes) {
  try {
    FindKernel(attributes.String("kernel"))(PrimitiveCall(buffers, attributes));
  } catch (const std::invalid_argument &error) {
    throw std::invalid_argument(attributes.String("label") + ": " + error.what());
  }
  return 0;
}

}  // namespace
}  // namespace ms_ops

// Two names for one function, because MindSpore finds the shape function by appending "InferShape" to this name.
MS_OPS_EXPORT int MsOpsOne(int count, void **data, int *ranks, int64_t **shapes, const char **dtypes, void *,
                           ms_ops::Attributes *attributes) {
  return ms_ops::Launch({count, data, ranks, shapes, dtypes}, *attributes);
}

MS_OPS_EXPORT decltype(MsOpsOne) MsOpsMany __attribute__((alias("MsOpsOne")));
