// The older single-operator interface, which MindSpore uses for primitives that have no aclnn kernel.
#include <algorithm>

#include "aclop.h"
#include "add_n.h"
#include "call_log.h"
#include "memory.h"
#include "missing.h"
#include "slots.h"
#include "worker.h"

namespace sim::aclop {
namespace {

struct Description {
  aclDataType dtype;
  Shape shape;
  bool on_host = false;
  std::string constant{};  // If not empty, the value, in place of a buffer.
};

struct Buffer {
  const void* data;
  size_t bytes;
};

// `first` is the input that holds the begins; the ends and the steps follow it.
aclTensor StridedView(aclTensor view, const Call& call, size_t first) {
  const Shape begins = call.Values(first), ends = call.Values(first + 1), steps = call.Values(first + 2);
  const int64_t count = begins.size();
  for (int64_t i = 0, axis = 0; i < count; ++i) {
    const auto masked = [&](const char* mask, int64_t bit) { return call.Attribute(mask) >> bit & 1; };
    if (masked("ellipsis_mask", i)) {
      axis = view.rank();
      for (int64_t later = i + 1; later < count; ++later) axis -= !masked("new_axis_mask", later);
      continue;
    }
    if (masked("new_axis_mask", i)) continue;
    const int64_t length = view.shape.at(axis), step = steps[i], low = step > 0 ? 0 : -1, high = length + low;
    const auto wrapped = [&](int64_t position) { return position < 0 ? position + length : position; };
    const int64_t begin = masked("begin_mask", i) ? (step > 0 ? low : high) : std::clamp(wrapped(begins[i]), low, high);
    const int64_t end = masked("end_mask", i) ? (step > 0 ? high : low) : std::clamp(wrapped(ends[i]), low, high);
    const int64_t taken = std::max<int64_t>((end - begin + step + (step > 0 ? -1 : 1)) / step, 0);
    view = masked("shrink_axis_mask", i) ? view.Slice(axis, wrapped(begins[i]), 1)
                                         : view.Slice(axis, begin, taken, step);
    ++axis;
  }
  return view;
}

void StridedSliceGrad(const Call& call) {
  Fill(call.out[0], 0);
  WriteBytes(StridedView(call.out[0], call, 1), ReadBytes(call.in.at(4)));
}

// The part of `whole` that begins at `starts` and is shaped like `part`.
aclTensor Block(aclTensor whole, const Shape& starts, const aclTensor& part) {
  for (int64_t axis = 0; axis < whole.rank(); ++axis) whole = whole.Slice(axis, starts.at(axis), part.shape[axis]);
  return whole;
}

// Inputs: dy, x, the starts, the sizes.
void SliceGrad(const Call& call) {
  Fill(call.out[0], 0);
  Copy(Block(call.out[0], call.Values(2), call.in[0]), call.in[0]);
}

void Pack(const Call& call) {
  for (size_t i = 0; i < call.in.size(); ++i) {
    WriteBytes(call.out[0].Slice(call.Attribute("axis"), i, 1), ReadBytes(call.in[i]));
  }
}

void Unpack(const Call& call) {
  for (size_t i = 0; i < call.out.size(); ++i) {
    WriteBytes(call.out[i], ReadBytes(call.in[0].Slice(call.Attribute("axis"), i, 1)));
  }
}

void Assign(const Call& call) {
  Copy(call.in[0], call.in[1]);
  Copy(call.out[0], call.in[0]);
}

void AssignAdd(const Call& call) {
  MAP(&call.in[0], a + b, &call.in[0], &call.in[1]);
  Copy(call.out[0], call.in[0]);
}

void Cumsum(const Call& call) {
  if (call.Attribute("exclusive") || call.Attribute("reverse")) Fatal("only the plain Cumsum is simulated");
  RunningSum(&call.in[0], call.Values(1).at(0), &call.out[0]);
}

void Gather(const Call& call) {
  if (call.Attribute("batch_dims")) Fatal("GatherV2 with batch_dims is not simulated");
  IndexSelect(call.in[0], call.Values(2).at(0), call.in[1], call.out[0]);
}

void SameBytes(const Call& call) { WriteBytes(call.out[0], ReadBytes(call.in[0])); }

#define RUNS(...) [](const Call& call) { __VA_ARGS__; }
#define UNARY(formula) RUNS(MAP(&call.out[0], formula, &call.in[0]))
#define BINARY(formula) RUNS(MAP(&call.out[0], formula, &call.in[0], &call.in[1]))

const std::pair<const char*, void (*)(const Call&)> kOperators[] = {
    {"AddN", RUNS(AddN(call.in, call.out[0]))},
    {"InitData", RUNS()},  // The host has opened the channel already.
    {"GetNext", GetNext},
    {"Assign", Assign},
    {"AssignAdd", AssignAdd},
    {"TensorMove", SameBytes},
    {"Identity", SameBytes},
    {"Reshape", SameBytes},
    {"Cast", RUNS(Copy(call.out[0], call.in[0]))},
    {"BroadcastTo", RUNS(Copy(call.out[0], call.in[0]))},
    {"Fill", RUNS(Copy(call.out[0], call.in[1]))},
    {"ZerosLike", RUNS(Fill(call.out[0], 0))},
    {"OnesLike", RUNS(Fill(call.out[0], 1))},
    {"Tile", RUNS(Tile(call.in[0], call.out[0]))},
    {"Transpose", RUNS(Copy(call.out[0], call.in[0].Permute(call.Values(1))))},
    {"Split", RUNS(Split(call.in.at(1), call.Values(0).at(0), call.out))},
    {"ConcatD", RUNS(Concatenate(call.in, call.Attribute("concat_dim"), call.out[0]))},
    {"Slice", RUNS(Copy(call.out[0], Block(call.in[0], call.Values(1), call.out[0])))},
    {"CustSliceGrad", SliceGrad},
    {"Pack", Pack},
    {"Unpack", Unpack},
    {"StridedSlice", RUNS(WriteBytes(call.out[0], ReadBytes(StridedView(call.in[0], call, 1))))},
    {"StridedSliceGrad", StridedSliceGrad},
    {"GatherV2", Gather},
    {"ReduceSum", RUNS(Reduce(Reduction::kSum, call.in[0], call.Values(1), call.out[0]))},
    {"Cumsum", Cumsum},
    {"TopK", RUNS(SortRows(&call.in[0], -1, true, &call.out[0], &call.out.at(1)))},
    {"OneHot", OneHot},
    {"LayerNorm", LayerNorm},
    {"LayerNormGrad", LayerNormGrad},
    {"SoftmaxCrossEntropyWithLogits", SoftmaxCrossEntropy},
    {"AdamApplyOneWithDecayAssign", AdamWithDecay},
    {"Neg", UNARY(-a)},
    {"Square", UNARY(a * a)},
    {"Add", BINARY(a + b)},
    {"Sub", BINARY(a - b)},
    {"Mul", BINARY(a * b)},
    {"RealDiv", BINARY(a / static_cast<double>(b))},
    {"SqrtGrad", BINARY(0.5 * b / a)},
    {"RsqrtGrad", BINARY(-0.5 * b * a * a * a)},
};

[[maybe_unused]] const bool kListed = std::all_of(std::begin(kOperators), std::end(kOperators), [](const auto& entry) {
  return Catalogue(std::string("aclop") + entry.first);
});

void RunStandIn(const std::string& function, const Call& call) {
  WorkerCall worker;
  const auto place = [&](const aclTensor& tensor) { return worker.Place(&tensor); };
  const std::string inputs = JsonList(call.in, place), outputs = JsonList(call.out, place);
  std::string attributes;
  for (const auto& [name, json] : call.attributes.json) AddMember(attributes, name, json);
  worker.Run(function, "[" + inputs + ", " + outputs + ", {" + attributes + "}]");
}

std::vector<aclTensor> Tensors(int count, const Description* const* descriptions, const Buffer* const* buffers) {
  std::vector<aclTensor> tensors;
  for (int i = 0; i < count; ++i) {
    const Description& description = *descriptions[i];
    const std::string& constant = description.constant;
    const Buffer buffer = constant.empty() ? *buffers[i] : Buffer{constant.data(), constant.size()};
    const aclTensor& tensor = tensors.emplace_back(Dense(description.dtype, description.shape, buffer.data));
    const size_t bytes = tensor.size() * Width(tensor.dtype);
    if (bytes > buffer.bytes) Fatal("out of bounds: a buffer is too small for shape " + ToString(tensor.shape));
    if (!description.on_host && constant.empty()) CheckOnDevice(tensor.data, bytes);
  }
  return tensors;
}

// `kind` is a letter of ms_ops/sim/_prototype.py, which tells the worker a float from an integer or a string.
int Describe(Attributes* attributes, const char* name, const char* kind, const std::string& json) {
  attributes->json[name] = "[" + Quoted(kind) + ", " + json + "]";
  return 0;
}

int Set(Attributes* attributes, const char* name, const char* kind, Shape values) {
  attributes->whole[name] = values;
  return Describe(attributes, name, kind, *kind == 'N' ? ToString(values) : std::to_string(values[0]));
}

}  // namespace

extern "C" {

Description* aclCreateTensorDesc(aclDataType dtype, int rank, const int64_t* shape, int /*format*/) {
  return new Description{dtype, Shape(shape, shape + std::max(rank, 0))};
}

int aclSetTensorPlaceMent(Description* description, int placement) {
  description->on_host = placement != 0;
  return 0;
}

int aclSetTensorConst(Description* description, const char* data, size_t bytes) {
  if (data) description->constant.assign(data, bytes);
  return 0;
}

int aclDestroyDataBuffer(const Buffer* buffer) {
  delete buffer;
  return 0;
}

void aclDestroyTensorDesc(const Description* description) { delete description; }
Buffer* aclCreateDataBuffer(void* data, size_t bytes) { return new Buffer{data, bytes}; }
Attributes* aclopCreateAttr() { return new Attributes; }
void aclopDestroyAttr(const Attributes* attributes) { delete attributes; }

int aclopSetAttrBool(Attributes* attributes, const char* name, uint8_t value) {
  return Set(attributes, name, "?", {value});
}

int aclopSetAttrInt(Attributes* attributes, const char* name, int64_t value) {
  return Set(attributes, name, "q", {value});
}

int aclopSetAttrDataType(Attributes* attributes, const char* name, aclDataType value) {
  return Describe(attributes, name, "i", std::to_string(value));
}

int aclopSetAttrFloat(Attributes* attributes, const char* name, float value) {
  attributes->real[name] = value;
  return Describe(attributes, name, "f", Json(value));
}

int aclopSetAttrString(Attributes* attributes, const char* name, const char* value) {
  attributes->text[name] = value;
  return Describe(attributes, name, "Z", Quoted(value));
}

int aclopSetAttrListInt(Attributes* attributes, const char* name, int count, const int64_t* values) {
  return Set(attributes, name, "N", Shape(values, values + count));
}

int aclopSetAttrListBool(Attributes* attributes, const char* name, int count, const uint8_t* values) {
  return Describe(attributes, name, "M", ToString(Shape(values, values + count)));
}

int aclopSetAttrListFloat(Attributes* attributes, const char* name, int count, const float* values) {
  const auto json = [](float value) { return Json(value); };
  return Describe(attributes, name, "R", JsonList(std::vector(values, values + count), json));
}

int aclopSetAttrListString(Attributes* attributes, const char* name, int count, const char** values) {
  return Describe(attributes, name, "Z", JsonList(std::vector<std::string>(values, values + count), Quoted));
}

int aclopSetAttrListListInt(Attributes* attributes, const char* name, int count, const int* lengths,
                            const int64_t* const* values) {
  std::vector<Shape> lists;
  for (int i = 0; i < count; ++i) lists.emplace_back(values[i], values[i] + lengths[i]);
  return Describe(attributes, name, "N", JsonList(lists, ToString));
}

int aclopCompileAndExecute(const char* name, int input_count, const Description* const* input_descriptions,
                           const Buffer* const* inputs, int output_count, const Description* const* output_descriptions,
                           const Buffer* const* outputs, const Attributes* attributes, int, int, const char*, void*) {
  const std::string function = std::string("aclop") + name;
  const Running running(function.c_str());
  const auto found = std::find_if(std::begin(kOperators), std::end(kOperators),
                                  [&](const auto& entry) { return std::string(entry.first) == name; });
  const bool has_stand_in = HasOlderStandIn(function);
  if (!has_stand_in && found == std::end(kOperators)) return MissOperator(function), 0;
  if (const int status = TakeInjectedFailure(function.c_str())) return status;
  const Attributes none;
  const Call call{Tensors(input_count, input_descriptions, inputs), Tensors(output_count, output_descriptions, outputs),
                  attributes ? *attributes : none};
  if (Logging()) {
    std::string arguments;
    AddMember(arguments, "inputs", Json(call.in));
    AddMember(arguments, "outputs", Json(call.out));
    for (const auto& [attribute, values] : call.attributes.whole) AddMember(arguments, attribute, ToString(values));
    Log(function, arguments);
  }
  Compute([&] { has_stand_in ? RunStandIn(function, call) : found->second(call); });
  return 0;
}

}  // extern "C"
}  // namespace sim::aclop
