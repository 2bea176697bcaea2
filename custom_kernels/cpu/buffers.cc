// The declarations have checked all of this in Python. But MindSpore may cast an input afterwards, and a kernel that
// took the planned dtype on trust would read or write past the buffer.
#include "cpu/buffers.h"

#include <algorithm>
#include <stdexcept>
#include <string>
#include <utility>

namespace ms_ops {
namespace {

using Shape = std::vector<int64_t>;

constexpr std::pair<std::string_view, DType> kDTypes[] = {
    {"float32", DType::kFloat32}, {"float16", DType::kFloat16}, {"bfloat16", DType::kBFloat16},
    {"int32", DType::kInt32},     {"int64", DType::kInt64},     {"none", DType::kAbsent},
    {"bool", DType::kBool},       {"int8", DType::kInt8},       {"int16", DType::kInt16},
    {"uint8", DType::kUInt8},     {"uint16", DType::kUInt16},   {"uint32", DType::kUInt32},
    {"uint64", DType::kUInt64},   {"float64", DType::kFloat64}, {"complex64", DType::kComplex64},
};

// One buffer. Each method throws unless the buffer is as it says, and passes an absent one that is optional.
class Buffer {
 public:
  Buffer(const char *kind, const std::vector<Tensor> &tensors, size_t index, bool optional)
      : kind_(kind), index_(index), tensor_(index < tensors.size() ? tensors[index] : kMissing) {
    if (index >= tensors.size() || !(optional || present())) Refuse("is missing");
  }

  bool present() const { return tensor_.present(); }
  DType dtype() const { return tensor_.dtype; }
  int64_t size() const { return tensor_.size(); }
  Shape shape() const { return {tensor_.shape, tensor_.shape + tensor_.rank}; }
  int64_t operator[](int axis) const { return tensor_.shape[axis < 0 ? axis + tensor_.rank : axis]; }

  const Buffer &Of(std::initializer_list<DType> dtypes) const {
    if (present() && std::find(dtypes.begin(), dtypes.end(), dtype()) == dtypes.end()) {
      std::string wanted;
      for (DType each : dtypes) (wanted += wanted.empty() ? "" : " or ") += NameOf(each);
      Refuse("has dtype " + std::string(NameOf(dtype())) + ", not " + wanted);
    }
    return *this;
  }
  const Buffer &OfFloats() const { return Of({DType::kFloat32, DType::kFloat16, DType::kBFloat16}); }
  const Buffer &OfIndices() const { return Of({DType::kInt32, DType::kInt64}); }
  const Buffer &Ranked(int least, int most) const { return Fits(least <= tensor_.rank && tensor_.rank <= most); }
  const Buffer &Holding(int64_t count) const { return Fits(size() == count); }
  const Buffer &Shaped(const Shape &sizes) const {
    return Fits(std::equal(sizes.begin(), sizes.end(), tensor_.shape, tensor_.shape + tensor_.rank));
  }
  const Buffer &Like(const Buffer &other) const { return Of({other.dtype()}).Shaped(other.shape()); }

  const Buffer &Fits(bool fits) const {
    if (present() && !fits) {
      std::string sizes;
      for (int64_t each : shape()) sizes += (sizes.empty() ? "" : ", ") + std::to_string(each);
      Refuse("has shape (" + sizes + "), which does not go with the other arguments");
    }
    return *this;
  }

 private:
  static constexpr Tensor kMissing{nullptr, DType::kAbsent, 0, nullptr};

  [[noreturn]] void Refuse(const std::string &problem) const {
    throw std::invalid_argument("the kernel's " + std::string(kind_) + " " + std::to_string(index_) + " " + problem);
  }

  const char *kind_;
  size_t index_;
  const Tensor &tensor_;
};

constexpr bool kOptional = true;
Buffer In(const Call &call, size_t index, bool optional = false) { return {"input", call.inputs, index, optional}; }
Buffer Out(const Call &call, size_t index, bool optional = false) { return {"output", call.outputs, index, optional}; }

void AllAlike(const Call &call) {
  const Buffer first = In(call, 0);
  for (size_t index = 1; index < call.inputs.size(); ++index) In(call, index).Like(first);
  Out(call, 0).Like(first);
}

void AddFillerRows(const Call &call) { Out(call, 0).Of({In(call, 0).dtype()}); }

void Assign(const Call &call) {
  In(call, 1).Like(In(call, 0));
  Out(call, 0).Of({In(call, 0).dtype()}).Holding(1);
}

template <bool kGradient>
void L2Normalize(const Call &call) {
  In(call, kGradient).OfFloats();
  AllAlike(call);
  const int rank = call.inputs[0].rank;
  for (int64_t axis : call.Ints("axis")) In(call, 0).Fits(-rank <= axis && axis < rank);
}

template <bool kGradient>
void InTrainingReduce(const Call &call) {
  const Buffer x = In(call, 0).OfFloats().Ranked(2, 8);
  const int64_t sums = x[0] * x[call.Int("channels_last") ? -1 : 1];
  for (size_t index : {0, 1}) (kGradient ? In(call, index + 1) : Out(call, index)).Of({DType::kFloat32}).Holding(sums);
  if (kGradient) Out(call, 0).Like(x);
}

template <bool kRotates, bool kTableGradients>
void Rope(const Call &call) {
  const Buffer x = In(call, 0).OfFloats().Ranked(1, 4);
  const int rank = call.inputs[0].rank;
  const Buffer cos = In(call, 1).Of({x.dtype(), DType::kFloat32}).Ranked(rank, rank);
  for (int axis = 0; axis + 1 < rank; ++axis) cos.Fits(cos[axis] == 1 || cos[axis] == x[axis]);
  cos.Fits(cos[-1] <= x[-1] && cos[-1] % (call.Int("mode") == 2 ? 4 : 2) == 0);
  In(call, 2).Like(cos);
  if (kRotates) Out(call, 0).Like(x);
  if (!kTableGradients) return;
  In(call, 3).Like(x);
  for (size_t index : {0, 1}) Out(call, kRotates + index).Like(cos);
}

// Returns the number of slots. `Routing` checks that they divide among the tokens, and that the window is in them.
int64_t Slots(const Buffer &tokens, const Buffer &rows, const Buffer &sorted_indices) {
  tokens.OfFloats().Ranked(2, 2);
  rows.Of({tokens.dtype()}).Ranked(2, 2).Fits(rows[1] == tokens[1]);
  return sorted_indices.Of({DType::kInt32}).size();
}

// Probs that are moved from slots to rows, or back. The output needs the input.
void MovedProbs(const Call &call, size_t input, int64_t input_size, const Buffer &output, int64_t output_size) {
  In(call, input, !output.present()).OfFloats().Holding(input_size);
  output.OfFloats().Holding(output_size);
}

void MoePermute(const Call &call) {
  const int64_t slots = Slots(In(call, 0), Out(call, 0), Out(call, 1));
  In(call, 1).OfIndices().Ranked(1, 2).Holding(slots);
  MovedProbs(call, 2, slots, Out(call, 2, kOptional), Out(call, 0)[0]);
}

void MoeCombine(const Call &call) {
  const int64_t slots = Slots(Out(call, 0), In(call, 0), In(call, 1));
  In(call, 2, kOptional).OfFloats().Holding(slots);
  MovedProbs(call, 3, In(call, 0)[0], Out(call, 1, kOptional), slots);
}

void MoeCombineGrad(const Call &call) {
  const int64_t slots = Slots(In(call, 0), In(call, 2), In(call, 1));
  Out(call, 0).Like(In(call, 2));
  MovedProbs(call, 3, slots, Out(call, 1, kOptional), slots);
}

void MoeRoute(const Call &call) {
  const Buffer routing = In(call, 0).Of({DType::kInt32, DType::kInt64, DType::kBool});
  const Buffer keys = Out(call, 0).Of({DType::kInt32});
  keys.Fits(call.Int("capacity") ? keys.size() >= routing.size() : keys.size() == routing.size());
  Out(call, 1).Of({DType::kInt32});
  Out(call, 2).Of({DType::kBool}).Holding(routing.size());
}

void CheckedPositions(const Call &call) {
  In(call, 1).Ranked(2, 3);
  Out(call, 0).Of({DType::kInt64}).Holding(In(call, 0).OfIndices().size());
}

template <bool kGradient>
void NsaCompress(const Call &call) {
  const int64_t block = call.Int("block"), stride = call.Int("stride");
  int64_t rows = 0, windows = 0;
  for (int64_t end : call.Ints("ends")) {
    if (end - rows >= block) windows += (end - rows - block) / stride + 1;
    rows = end;
  }
  const Buffer input = In(call, kGradient).OfFloats().Ranked(3, 3);
  input.Fits(input[0] == rows);
  const Buffer weight = In(call, kGradient + 1).Of({input.dtype()}).Shaped({block, input[1]});
  (kGradient ? In(call, 0) : Out(call, 0)).Of({input.dtype()}).Shaped({windows, input[1], input[2]});
  if (!kGradient) return;
  Out(call, 0).Like(input);
  Out(call, 1).Like(weight);
}

constexpr std::pair<std::string_view, void (*)(const Call &)> kChecks[] = {
    {"add_filler_rows", AddFillerRows},
    {"add_n", AllAlike},
    {"assign", Assign},
    {"checked_positions", CheckedPositions},
    {"in_training_reduce", InTrainingReduce<false>},
    {"in_training_reduce_grad", InTrainingReduce<true>},
    {"l2_normalize", L2Normalize<false>},
    {"l2_normalize_grad", L2Normalize<true>},
    {"moe_combine", MoeCombine},
    {"moe_combine_grad", MoeCombineGrad},
    {"moe_permute", MoePermute},
    {"moe_route", MoeRoute},
    {"nsa_compress", NsaCompress<false>},
    {"nsa_compress_grad", NsaCompress<true>},
    {"rope", Rope<true, false>},
    {"rope_full_grad", Rope<true, true>},
    {"rope_grad", Rope<true, false>},
    {"rope_table_grad", Rope<false, true>},
    {"tensor_move", AllAlike},
};

}  // namespace

void CheckBuffers(std::string_view kernel, const Call &call) {
  for (const auto &[name, check] : kChecks) {
    if (name == kernel) return check(call);
  }
  throw std::logic_error("the kernel '" + std::string(kernel) + "' has no check of its buffers");
}

std::string_view NameOf(DType dtype) {
  return std::find_if(std::begin(kDTypes), std::end(kDTypes), [&](auto each) { return each.second == dtype; })->first;
}

DType DTypeNamed(std::string_view name) {
  for (const auto &[known, dtype] : kDTypes) {
    if (name == known) return dtype;
  }
  throw std::invalid_argument("no kernel takes the dtype " + std::string(name));
}

}  // namespace ms_ops
