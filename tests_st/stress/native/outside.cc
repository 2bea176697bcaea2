// Kernels in libraries that were built apart from ours. Usage: outside DIRECTORY SEED, where the libraries are.
#include <deque>

#include "cpu/runtime/registry.h"
#include "judge.h"

namespace stress {
namespace {

std::string directory;

std::string Library(const std::string &name) { return directory + "/lib" + name + ".so"; }

void Require(bool holds, const std::string &what) {
  if (!holds) throw Failure("not true: " + what);
}

void RequireWords(const std::string &text, const std::string &words) {
  Require(text.find(words) != std::string::npos, "'" + text + "' contains '" + words + "'");
}

template <class Error = std::invalid_argument>
void RequireError(const Primitive &primitive, const std::string &words) {
  std::string message = "no error";
  try {
    primitive.CallKernel();
  } catch (const Error &error) {
    message = error.what();
  }
  RequireWords(message, words);
}

template <class T>
Buffer Over(std::vector<T> &values, DType dtype) {
  static std::deque<int64_t> lengths;
  return {values.data(), dtype, 1, &lengths.emplace_back(values.size())};
}

void Swish(Trial &t, bool backward) {
  const DType dtype = t.FloatType();
  const Shape shape = t.RandomShape(t.Between(t.small() ? 0 : 1, 4));
  const double beta = t.floats["beta"] = t.OneOf({1.0f, 1.702f, -0.5f, 30.0f});
  const Array *dy = backward ? &t.FloatInput(dtype, shape) : nullptr;
  const Array &x = t.FloatInput(dtype, shape), &out = t.Output(dtype, shape);
  t.Run();
  for (int64_t at = 0; at < x.size; ++at) {
    const Real z = x[at] * beta;
    const double exact = 1 / (1 + std::exp(-z.value));
    // Where e^-z overflows, the kernel's sigmoid is zero instead of a denormal.
    const Real s(exact, std::isinf(z.value) ? 0 : exact * (z.error + 8 * kRoundoff) + 0x1p-127);
    if (backward && std::isinf((*dy)[at].value) && exact < 0x1p-126) continue;
    t.Expect(out, at, backward ? (*dy)[at] * s * (1 + z * (1 - s)) : x[at] * s);
  }
}

void Interfaces() {
  const auto interface = [](const std::string &library, const char *name) -> std::string {
    return MsOpsKernelInterface(library.c_str(), name);
  };
  const auto require_refusal = [&](const std::string &library, const char *name, const std::string &words) {
    Require(interface(library, name)[0] == '!', "an error starts with '!'");
    RequireWords(interface(library, name), words);
    RequireError(Primitive(library, name), words);
  };
  Require(interface(Library("swish"), "swish_grad") == "dy, x -> dx; beta", "the interface is the kernel's");
  require_refusal(Library("other_abi"), "swish", "was built for ABI version 999, but this ms_ops has version 1");
  require_refusal(Library("swish"), "swiss", "which has: swish, swish_grad");
  require_refusal(Library("absent"), "swish", "cannot be opened");
  require_refusal(Library("empty"), "swish", "has no kernels");
  require_refusal(Library("truncated"), "swish", "not a complete shared library");
  require_refusal("libswish.so", "swish", "absolute path");
  require_refusal(Library("probes"), "malformed", "has the malformed interface 'x y'");
  require_refusal(Library("probes"), "twice", "is registered twice");
}

void ListsAndOptionalTensors() {
  std::vector<float> one(1), two(2), three(3);
  Shape first(6), second(6);
  Primitive call(Library("probes"), "sizes");
  call.inputs = {Over(one, DType::kFloat32), Over(two, DType::kFloat32), {}, Over(three, DType::kFloat32)};
  call.outputs = {Over(first, DType::kInt64), Over(second, DType::kInt64)};
  RequireError(call, "input_list_lengths must give the length");
  call.attributes.lists["input_list_lengths"] = {0, 2, 1};
  call.CallKernel();
  Require(first == Shape{1, 2, -1, 3, -1, 0} && second == first, "the lists are cut as the lengths say");
  call.attributes.lists["input_list_lengths"] = {0, 0, 3};
  RequireError(call, "input 2 ('right[1]') is missing");
  call.attributes.lists["input_list_lengths"] = {0, 2, 2};
  RequireError(call, "too few tensors");
}

void PlannedDTypes() {
  std::vector<float> x(3), y(3);
  Primitive call(Library("probes"), "exp");
  call.inputs = {Over(x, DType::kFloat32)};
  call.outputs = {Over(y, DType::kFloat32)};
  call.attributes.texts["dtypes"] = "float32 float32";
  call.CallKernel();
  call.attributes.texts["dtypes"] = "float16 float32";
  RequireError(call, "input 0 ('x') has dtype float32, not float16");
}

void SettingsOfEachKind() {
  std::vector<double> y(5);
  Primitive call(Library("probes"), "echo");
  call.outputs = {Over(y, DType::kFloat64)};
  call.ints["count"] = {-3};
  call.attributes.texts["doubles_numbers"] = "0x1.999999999999ap-4 -inf";
  RequireError(call, "setting 'word' was not given as text");
  call.attributes.texts["text_word"] = "a ";
  call.CallKernel();
  Require(y == std::vector<double>{0.1, -INFINITY, -3, 'a', ' '}, "settings arrive exactly");
  call.attributes.texts["doubles_numbers"] = "0x1p0,2";
  RequireError(call, "not a list of numbers");

  y.resize(4);
  call.outputs = {Over(y, DType::kFloat64)};
  call.attributes.texts.erase("doubles_numbers");
  call.attributes.floats["float_numbers"] = 0.1f;
  call.CallKernel();
  Require(y[0] == 0.1f, "a float of an older MindIR file is read");
}

void Exceptions() {
  Primitive call(Library("probes"), "throw");
  std::string &how = call.attributes.texts["text_how"];
  how = "refuse", RequireError(call, "throw: not this");
  how = "fail", RequireError<std::runtime_error>(call, "throw: it broke");
  how = "other", RequireError<std::runtime_error>(call, "not a std::exception");
  how = "typo", RequireError<std::runtime_error>(call, "has no input tensor 'z'");
}

void KernelInC() {
  std::vector<float> x(3);
  int64_t rank = -1;
  Primitive call(Library("plain"), "rank");
  call.inputs = {Over(x, DType::kFloat32)};
  call.outputs = {{&rank, DType::kInt64, 0, nullptr}};
  call.CallKernel();
  Require(rank == 1, "the C kernel ran");
  call.outputs[0].dtype = DType::kInt32;
  RequireError(call, "rank must be an int64 scalar");
}

void Exponential() {
  std::vector<float> x{INFINITY, -INFINITY, -0.0f, 88.72f, 88.73f, -103.9f};
  for (uint64_t bits = 0; bits >> 32 == 0; bits += 4099) x.push_back(BitCast<float>(static_cast<uint32_t>(bits)));
  std::vector<float> y(x.size());
  Primitive call(Library("probes"), "exp");
  call.inputs = {Over(x, DType::kFloat32)};
  call.outputs = {Over(y, DType::kFloat32)};
  call.CallKernel();
  for (size_t at = 0; at < x.size(); ++at) {
    const double exact = std::exp(std::min<double>(x[at], 100));
    if (Matches(DType::kFloat32, y[at], {exact, 1.5 * kRoundoff * exact + kSmallestFloat / 2})) continue;
    throw Failure("Exp is wrong at " + std::to_string(x[at]));
  }
}

bool SwishPasses(const std::string &library, uint64_t seed) {
  const Shape calls{100, 2, 0};
  return Passes(library, "swish", [](Trial &t) { Swish(t, false); }, seed, calls) &&
         Passes(library, "swish_grad", [](Trial &t) { Swish(t, true); }, seed, calls);
}

}  // namespace
}  // namespace stress

int main(int count, char **words) try {
  using namespace stress;
  if (count != 3) return std::puts("usage: outside DIRECTORY SEED"), 2;
  directory = words[1];
  for (auto test : {Interfaces, ListsAndOptionalTensors, PlannedDTypes, SettingsOfEachKind, Exceptions, KernelInC,
                    Exponential}) {
    test();
  }
  for (const char *name : {"swish", "swish_sanitized"}) {
    if (!SwishPasses(Library(name), std::stoull(words[2]))) return 1;
  }
  std::puts("outside libraries: passed");
} catch (const std::exception &error) {
  return std::printf("outside libraries: %s\n", error.what()), 1;
}
