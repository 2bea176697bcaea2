// The functions that MindSpore calls. The primitive's attributes say which kernel runs, and on which buffers.
#include <stdexcept>

#include "common/mindspore_abi.h"
#include "cpu/buffers.h"

namespace ms_ops {
namespace {

// MindSpore's parallel arrays, with the inputs first and then the outputs.
struct Buffers {
  int count;
  void **data;
  int *ranks;
  int64_t **shapes;
  const char **dtypes;

  Tensor At(int64_t slot) const {
    if (slot >= count) throw std::logic_error("MindSpore passed fewer buffers than the primitive declares");
    const DType dtype = slot < 0 ? DType::kAbsent : DTypeNamed(dtypes[slot]);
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
    if (numbers.dtype != DType::kInt64 || slot_and_start[1] > numbers.size()) {
      throw std::invalid_argument("the tensor that carries " + setting + " has the wrong dtype or size");
    }
    const auto *first = static_cast<const int64_t *>(numbers.data);
    return {first + slot_and_start[1], first + numbers.size()};
  }

 private:
  const Buffers &buffers_;
  Attributes &attributes_;
};

int Launch(const Buffers &buffers, Attributes &attributes) {
  try {
    const std::string kernel = attributes.String("kernel");
    const PrimitiveCall call(buffers, attributes);
    CheckBuffers(kernel, call);
    FindKernel(kernel)(call);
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
