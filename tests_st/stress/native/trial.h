// One random call of a kernel: drawing its arguments, running it, and judging what it wrote.
#pragma once
#include <cstdio>
#include <list>
#include <map>
#include <stdexcept>
#include <string>

#include "array.h"

namespace stress {

struct Failure : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Small calls find the edges, medium ones wake the pool, and large ones stream past the cache.
enum class Scale { kSmall, kMedium, kLarge };

class Trial final : public Primitive {
 public:
  Trial(const Primitive &kernel, uint64_t seed, Scale scale) : Primitive(kernel), state_(seed), scale_(scale) {
    flavour_ = static_cast<Flavour>(Below(4));
  }

  // SplitMix64, as the standard distributions differ between libraries.
  uint64_t Bits() {
    uint64_t bits = state_ += 0x9E3779B97F4A7C15;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
    return bits ^ bits >> 31;
  }
  int64_t Below(int64_t end) { return Bits() % end; }
  int64_t Between(int64_t lowest, int64_t highest) { return lowest + Below(highest - lowest + 1); }
  bool OneIn(int64_t count) { return Below(count) == 0; }
  template <class T>
  T OneOf(std::initializer_list<T> choices) {
    return choices.begin()[Below(choices.size())];
  }
  DType FloatType() { return OneOf({DType::kFloat32, DType::kFloat16, DType::kBFloat16}); }
  DType IndexType() { return OneOf({DType::kInt32, DType::kInt64}); }
  bool small() const { return scale_ == Scale::kSmall; }

  // The last axis is a multiple of `step`. The case makes `copies` times as many elements out of the shape.
  Shape RandomShape(int rank, int64_t step = 1, int64_t copies = 1) {
    if (rank == 0) return {};
    const int64_t elements = small() ? 1 << Below(13) : scale_ == Scale::kMedium ? 280'000 : 9'000'000;
    const int64_t widest = OneIn(4) ? 5000 : small() ? 70 : 700;
    Shape shape(rank, 1);
    shape.back() = OneIn(small() ? 4 : 2) ? OneOf({32, 64, 128, 512}) : step * Between(1, widest / step);
    const int64_t axes = std::max(rank - 1, 1);
    while (SizeOf(shape) * copies < elements) {
      int64_t &extent = shape[Below(axes)];
      const int64_t enough = extent * elements / (SizeOf(shape) * copies) + 1;
      extent = std::min(enough, extent * Between(2, 9) + Below(2));
    }
    if (small() && OneIn(12)) shape[Below(rank)] = 0;
    return shape;
  }

  // Large arrays mostly get the alignment that MindSpore gives.
  Array &Allocate(DType dtype, const Shape &shape) {
    const int64_t unit = OneIn(scale_ == Scale::kLarge ? 4 : 1) ? BytesOf(dtype) : 16;
    const int64_t before = Below(64 / unit) * unit;
    return arrays_.emplace_back(dtype, shape, before, OneOf({0, 64}));
  }
  Array &Input(DType dtype, const Shape &shape) { return Passed(inputs, Allocate(dtype, shape)); }
  Array &Output(DType dtype, const Shape &shape) { return Written(Passed(outputs, Allocate(dtype, shape))); }
  Array &Written(Array &array) { return *written_.emplace_back(&array); }

  Array &FloatInput(DType dtype, const Shape &shape) {
    Array &array = Input(dtype, shape);
    const Flavour flavour = flavour_ == kDenormal && OneIn(2) ? kOrdinary : flavour_;
    const int64_t rarity = Between(2, array.size + 2);  // If they were common, every long sum would be NaN.
    for (int64_t at = 0; at < array.size; ++at) {
      array.Set(at, Encode(dtype, RoundTo(dtype, RandomValue(dtype, flavour, rarity))));
    }
    return array;
  }
  Array &RawInput(DType dtype, const Shape &shape) {
    Array &array = Input(dtype, shape);
    for (int64_t at = 0; at < array.size; ++at) array.Set(at, Bits());
    return array;
  }

  // Null for a tensor that is left out.
  Array *OptionalInput(bool present, DType dtype, const Shape &shape) {
    return present ? &FloatInput(dtype, shape) : Absent(inputs);
  }
  Array *OptionalOutput(bool present, DType dtype, const Shape &shape) {
    return present ? &Output(dtype, shape) : Absent(outputs);
  }

  void Run() {
    if (const std::string refusal = Launch(); !refusal.empty()) throw Failure("refused: " + refusal);
  }
  // Runs the call again with one buffer of another dtype, or smaller. It may be refused, and must stay in bounds.
  void RunWithABufferSpoiled() {
    std::vector<Buffer> &tensors = OneIn(2) ? inputs : outputs;
    Buffer &tensor = tensors[Below(tensors.size())];
    if (!tensor.present()) return;
    Shape shape(tensor.shape, tensor.shape + tensor.rank);
    DType dtype = tensor.dtype;
    if (shape.empty() || OneIn(2)) {
      dtype = OneOf({FloatType(), IndexType(), DType::kBool});
    } else if (int64_t &extent = shape[Below(shape.size())]; extent > 0) {
      extent = Below(extent);
    }
    tensor = Written(Allocate(dtype, shape)).tensor();
    Launch();
  }
  void ExpectRefusal(const std::string &words) {
    const std::string refusal = Launch();
    if (refusal.find(words) == std::string::npos) throw Failure("wanted '" + words + "', got '" + refusal + "'");
  }

  void Expect(const Array &array, int64_t at, Real expected) const {
    if (!Matches(array.dtype, array[at].value, expected)) Mismatch(at, array[at].value, expected);
  }
  void ExpectInteger(const Array &array, int64_t at, int64_t expected) const {
    if (array.Integer(at) != expected) Mismatch(at, array.Integer(at), expected);
  }
  void ExpectSums(const Array &array, const std::vector<Sum> &sums) const {
    for (int64_t at = 0; at < array.size; ++at) Expect(array, at, sums[at]);
  }

  void Describe() const {
    for (const Array &array : arrays_) Print("dtype " + std::to_string(static_cast<int>(array.dtype)), array.shape);
    for (const auto &[name, values] : ints) Print(name, values);
  }

  bool slightly_wrong = false;  // The control.

 private:
  enum Flavour { kOrdinary, kSpecial, kZeros, kDenormal };

  double RandomValue(DType dtype, Flavour flavour, int64_t rarity) {
    const double unit = static_cast<int64_t>(Bits()) * 0x1p-63;
    const double denormal = unit * PowerOfTwo(FormatOf(dtype).lowest_exponent);
    if (flavour == kDenormal) return denormal;
    if (flavour == kZeros && !OneIn(4)) return std::copysign(0.0, unit);
    if (flavour == kSpecial && OneIn(rarity)) return OneOf<double>({NAN, INFINITY, -INFINITY, -0.0, denormal, 65504});
    return 4 * unit;
  }

  static Array &Passed(std::vector<Buffer> &tensors, Array &array) {
    tensors.push_back(array.tensor());
    return array;
  }
  static Array *Absent(std::vector<Buffer> &tensors) {
    tensors.push_back({nullptr, DType::kAbsent, 0, nullptr});
    return nullptr;
  }

  uint64_t DigestOfInputs() const {
    uint64_t digest = 0;
    for (const Array &array : arrays_) {
      if (std::count(written_.begin(), written_.end(), &array) == 0) digest += array.Digest();
    }
    return digest;
  }

  // In a float, that is 2 or 64 steps.
  static void FlipABit(const Buffer &out) {
    const int64_t size = SizeOf({out.shape, out.shape + out.rank}), bytes = BytesOf(out.dtype);
    if (size) static_cast<unsigned char *>(out.data)[(size - 1) * bytes] ^= bytes == 2 ? 2 : 64;
  }

  // Returns the kernel's refusal, if any.
  std::string Launch() {
    const uint64_t digest = DigestOfInputs();
    std::string refusal;
    try {
      CallKernel();
      if (slightly_wrong) FlipABit(outputs[0]);
    } catch (const std::invalid_argument &error) {
      refusal = error.what();
    }
    if (DigestOfInputs() != digest) throw Failure("an input was changed");
    for (const Array &array : arrays_) {
      if (!array.MarginsIntact()) throw Failure("memory next to a tensor was written");
    }
    return refusal;
  }

  [[noreturn]] static void Mismatch(int64_t at, double got, Real expected) {
    char text[128];
    std::snprintf(text, sizeof text, " is %.9g, not %.9g within %.3g", got, expected.value, expected.error);
    throw Failure("element " + std::to_string(at) + text);
  }

  static void Print(const std::string &label, const Shape &values) {
    std::printf("  %s:", label.c_str());
    for (int64_t value : values) std::printf(" %s", std::to_string(value).c_str());
    std::puts("");
  }

  uint64_t state_;
  Scale scale_;
  Flavour flavour_;
  std::list<Array> arrays_;
  std::vector<Array *> written_;
};

// Where element `at` of `shape` lies in `reduced`, which is the same shape with some axes set to 1.
inline int64_t BroadcastIndex(int64_t at, const Shape &shape, const Shape &reduced) {
  int64_t index = 0, stride = 1;
  for (int axis = static_cast<int>(shape.size()) - 1; axis >= 0; at /= shape[axis], stride *= reduced[axis--]) {
    if (reduced[axis] != 1) index += at % shape[axis] * stride;
  }
  return index;
}

}  // namespace stress
