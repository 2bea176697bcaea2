// Giving MindSpore's numbered buffers the names of a kernel's interface.
#pragma once
#include <ms_ops/abi.h>

#include <vector>

#include "common/mindspore_abi.h"
#include "cpu/runtime/interface.h"

namespace ms_ops {

// MindSpore's parallel arrays, with the inputs first and then the outputs. A slot is a place in them, or -1 for none.
struct Buffers {
  int count;
  void **data;
  int *ranks;
  int64_t **shapes;
  const char **dtypes;

  MsOpsTensor At(int64_t slot) const;
};

// Reads the attributes input_slots, output_slots, input_list_lengths, output_list_lengths and dtypes.
// Throws std::invalid_argument if a required tensor is missing, or a buffer has another dtype than was planned.
class NamedBuffers {
 public:
  NamedBuffers(const Interface &interface, const Buffers &buffers, Attributes &attributes);
  NamedBuffers(const NamedBuffers &) = delete;

  const MsOpsArgument *inputs() const { return arguments_.data(); }
  const MsOpsArgument *outputs() const { return arguments_.data() + input_count_; }

  // A primitive must have an output, so a kernel that has none is given one element that it never sees.
  void ZeroPlaceholder() const;

 private:
  size_t Bind(const std::vector<Parameter> &parameters, size_t first, size_t end, const char *lengths_attribute,
              Attributes &attributes);
  void RequirePlannedDTypes(const Buffers &buffers, std::string_view planned) const;
  void RequirePresent(const std::vector<Parameter> &parameters, const MsOpsArgument *arguments) const;
  [[noreturn]] void Refuse(size_t place, const std::string &problem) const;

  size_t input_count_;
  std::vector<int64_t> slots_;  // The inputs' and then the outputs', as are the next two.
  std::vector<MsOpsTensor> tensors_;
  std::vector<MsOpsArgument> arguments_;
  const MsOpsTensor *placeholder_ = nullptr;
};

}  // namespace ms_ops
