#include "cpu/buffers.h"

#include <ms_ops/detail/dtypes.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>

namespace ms_ops {
namespace {

using detail::kDTypes;

int32_t DTypeNamed(std::string_view name) {
  for (int32_t dtype = std::size(kDTypes) - 1; dtype >= 0; --dtype) {  // The floats are near the end.
    if (kDTypes[dtype].name == name) return dtype;
  }
  throw std::invalid_argument("no kernel takes the dtype " + std::string(name));
}

std::string DTypeProblem(std::string_view got, std::string_view wanted) {
  return "has dtype " + std::string(got) + ", not " + std::string(wanted);
}

}  // namespace

MsOpsTensor Buffers::At(int64_t slot) const {
  if (slot >= count) throw std::logic_error("MindSpore passed fewer buffers than the primitive declares");
  const int32_t dtype = slot < 0 ? MS_OPS_ABSENT : DTypeNamed(dtypes[slot]);
  if (dtype == MS_OPS_ABSENT) return {nullptr, dtype, 0, nullptr};
  return {data[slot], dtype, ranks[slot], shapes[slot]};
}

NamedBuffers::NamedBuffers(const Interface &interface, const Buffers &buffers, Attributes &attributes)
    : input_count_(interface.inputs.size()), slots_(attributes.Ints("input_slots")) {
  const std::vector<int64_t> output_slots = attributes.Ints("output_slots");
  const size_t first_output = slots_.size(), end = first_output + output_slots.size();
  slots_.insert(slots_.end(), output_slots.begin(), output_slots.end());
  tensors_.resize(end);
  arguments_.reserve(input_count_ + interface.outputs.size());
  const size_t inputs_end = Bind(interface.inputs, 0, first_output, "input_list_lengths", attributes);
  const size_t outputs_end = Bind(interface.outputs, first_output, end, "output_list_lengths", attributes);
  if (inputs_end != first_output || outputs_end + 1 < end) {
    throw std::invalid_argument("the primitive has more tensors than the kernel's interface");
  }

  // MindSpore may cast an input after the call was planned.
  const bool has_plan = attributes.Has("dtypes");
  if (has_plan) RequirePlannedDTypes(buffers, attributes.String("dtypes"));
  for (size_t place = 0; place < end; ++place) tensors_[place] = buffers.At(slots_[place]);
  RequirePresent(interface.inputs, inputs());
  RequirePresent(interface.outputs, outputs());
  if (outputs_end == end) return;

  placeholder_ = &tensors_.back();
  const int64_t *shape = placeholder_->shape;
  if (placeholder_->dtype == MS_OPS_ABSENT || std::count(shape, shape + placeholder_->rank, 1) != placeholder_->rank) {
    Refuse(outputs_end, "must have one element");
  }
  // In files without the attribute, the placeholder has the dtype that was planned for the first input.
  if (!has_plan && first_output > 0 && tensors_[0].dtype != placeholder_->dtype) {
    Refuse(0, DTypeProblem(kDTypes[tensors_[0].dtype].name, kDTypes[placeholder_->dtype].name));
  }
}

void NamedBuffers::ZeroPlaceholder() const {
  if (placeholder_) std::memset(placeholder_->data, 0, kDTypes[placeholder_->dtype].bytes);
}

// Shares places [first, end) among the parameters, and returns the first that is left over.
size_t NamedBuffers::Bind(const std::vector<Parameter> &parameters, size_t first, size_t end,
                          const char *lengths_attribute, Attributes &attributes) {
  const size_t lists = std::count_if(parameters.begin(), parameters.end(), [](auto &each) { return each.is_list; });
  const bool has_lengths = lists > 0 && attributes.Has(lengths_attribute);
  const std::vector<int64_t> padded_lengths = has_lengths ? attributes.Ints(lengths_attribute) : std::vector<int64_t>();
  if (has_lengths ? padded_lengths.size() != lists + 1 : lists > 1) {
    throw std::invalid_argument(std::string(lengths_attribute) + " must give the length of each of the kernel's lists");
  }
  const int64_t remaining = static_cast<int64_t>(end - first) - static_cast<int64_t>(parameters.size() - lists);
  size_t list = 0;
  for (const Parameter &parameter : parameters) {
    const int64_t count = !parameter.is_list ? 1 : has_lengths ? padded_lengths[++list] : remaining;
    if (count < 0 || count > static_cast<int64_t>(end - first)) {
      throw std::invalid_argument("the primitive has too few tensors for the kernel's '" + parameter.name + "'");
    }
    arguments_.push_back(
        {parameter.name.c_str(), tensors_.data() + first, static_cast<int32_t>(count), parameter.is_list});
    first += count;
  }
  return first;
}

void NamedBuffers::RequirePlannedDTypes(const Buffers &buffers, std::string_view planned) const {
  if (std::count(planned.begin(), planned.end(), ' ') + 1 != buffers.count) {
    throw std::invalid_argument("MindSpore passed " + std::to_string(buffers.count) +
                                " buffers, but the primitive's dtypes are '" + std::string(planned) + "'");
  }
  for (int slot = 0; slot < buffers.count; ++slot) {
    const std::string_view wanted = planned.substr(0, planned.find(' '));
    planned.remove_prefix(std::min(wanted.size() + 1, planned.size()));
    if (wanted == buffers.dtypes[slot]) continue;
    const std::string problem = DTypeProblem(buffers.dtypes[slot], wanted);
    const auto place = std::find(slots_.begin(), slots_.end(), slot);
    if (place != slots_.end()) Refuse(place - slots_.begin(), problem);
    throw std::invalid_argument("the primitive's buffer " + std::to_string(slot) + " " + problem);
  }
}

void NamedBuffers::RequirePresent(const std::vector<Parameter> &parameters, const MsOpsArgument *arguments) const {
  for (const Parameter &parameter : parameters) {
    const MsOpsArgument &argument = *arguments++;
    for (const MsOpsTensor *tensor = argument.tensors; tensor != argument.tensors + argument.count; ++tensor) {
      if (tensor->dtype == MS_OPS_ABSENT && !parameter.optional) Refuse(tensor - tensors_.data(), "is missing");
    }
  }
}

void NamedBuffers::Refuse(size_t place, const std::string &problem) const {
  for (const MsOpsArgument &argument : arguments_) {
    const int64_t index = tensors_.data() + place - argument.tensors;
    if (index < 0 || index >= argument.count) continue;
    const std::string name = argument.name + (argument.is_list ? "[" + std::to_string(index) + "]" : "");
    const bool is_input = &argument < outputs();
    const std::string position = std::to_string(&argument - (is_input ? inputs() : outputs()));
    throw std::invalid_argument((is_input ? "the kernel's input " : "the kernel's output ") + position + " ('" + name +
                                "') " + problem);
  }
  throw std::invalid_argument("the primitive's placeholder output " + problem);
}

}  // namespace ms_ops
