#include "ascend/recipe.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <stdexcept>

namespace ms_ops::aclnn {
namespace {

using Word = int64_t;
using Numbers = std::vector<Number>;

const char *Meaning(int status) {
  switch (status) {
    case 161001: return "ACLNN_ERR_PARAM_NULLPTR: a required pointer is null";
    case kParameterInvalid: return "ACLNN_ERR_PARAM_INVALID: a dtype, format, shape or attribute was refused";
    case 361001: return "ACLNN_ERR_RUNTIME_ERROR: a runtime call failed";
    case 561002: return "ACLNN_ERR_INNER_TILING_ERROR: the kernel's planner refused the shapes or attributes";
    case 561103: return "ACLNN_ERR_INNER_NULLPTR: an inner step failed, often because it refused the shapes";
    default: return "see CANN's table of aclnn return codes";
  }
}

template <class To, class From>
To WithBitsOf(From value) {
  static_assert(sizeof(From) <= sizeof(To));
  To result{};
  std::memcpy(&result, &value, sizeof value);
  return result;
}

// Linux on both architectures fills integer and floating-point registers independently. What is left of either kind
// goes on the stack in the order of the parameters, in 8 bytes each, and a narrow value is the low end of its place.
// The caller clears the stack, so a function never sees the arguments that it does not declare.
class Arguments {
 public:
  void AddWord(Word word) { (word_count_ < words_.size() ? words_[word_count_++] : NextOnStack()) = word; }

  template <class Real>
  void AddReal(Real value) {
    if (real_count_ < reals_.size()) {
      reals_[real_count_++] = WithBitsOf<double>(value);
    } else {
      NextOnStack() = WithBitsOf<Word>(value);
    }
  }

  int PassTo(void *function) const {
    using std::make_index_sequence;
    return Call(function, make_index_sequence<kWordRegisters>(), make_index_sequence<kRealRegisters>(),
                make_index_sequence<kStackWords>());
  }

 private:
#if defined(__x86_64__)
  static constexpr size_t kWordRegisters = 6;
#elif defined(__aarch64__) && !defined(__APPLE__) && !defined(__AARCH64EB__)
  static constexpr size_t kWordRegisters = 8;
#else
#error "the call shim knows the calling conventions of Linux on x86-64 and AArch64 only"
#endif
  static constexpr size_t kRealRegisters = 8;
  static constexpr size_t kStackWords = 128;  // Enough for MAX_PARAMETERS of aclnn_binding.py.

  Word &NextOnStack() { return stack_.at(stack_count_++); }

  template <size_t... kWord, size_t... kReal, size_t... kStack>
  int Call(void *function, std::index_sequence<kWord...>, std::index_sequence<kReal...>,
           std::index_sequence<kStack...>) const {
    using Function = int(decltype(Word(kWord))..., decltype(double(kReal))..., decltype(Word(kStack))...);
    return reinterpret_cast<Function *>(function)(words_[kWord]..., reals_[kReal]..., stack_[kStack]...);
  }

  std::array<Word, kWordRegisters> words_{};
  std::array<double, kRealRegisters> reals_{};
  std::array<Word, kStackWords> stack_{};
  size_t word_count_ = 0, real_count_ = 0, stack_count_ = 0;
};

// Without a repeatable executor, MindSpore has CANN record the launch under a hash and replay it with new addresses.
// For a Custom kernel that hash need not depend on the shapes, and the addresses come inputs first, whatever the C
// order. After this call CANN makes its own key from the real arguments, and MindSpore's lookup finds nothing.
void LeaveMindSporesHash() {
  static const auto leave = FromCann<void()>("UnInitPTACacheThreadLocal");
  leave();
}

int64_t SizeOf(const void *tensor, uint64_t axis) {
  static const auto get_shape = FromCann<int(const void *, int64_t **, uint64_t *)>("aclGetViewShape");
  int64_t *shape = nullptr;
  uint64_t rank = 0;
  const int status = get_shape(tensor, &shape, &rank);
  const std::unique_ptr<int64_t[]> owner(shape);
  if (status != 0 || axis >= rank) throw std::runtime_error("aclGetViewShape gave no axis " + std::to_string(axis));
  return shape[axis];
}

void *Checked(void *made) { return made ? made : throw std::runtime_error("CANN could not create an argument"); }

void *NewScalar(Number number) {
  return Checked(FromCann<void *(void *, int)>("aclCreateScalar")(&number.bits, number.type));
}

template <class Item, class Convert>
void *NewArray(const char *creator, const Numbers &numbers, Convert convert) {
  const auto items = std::make_unique<Item[]>(numbers.size());
  for (size_t at = 0; at < numbers.size(); ++at) items[at] = convert(numbers[at]);
  return Checked(FromCann<void *(const Item *, uint64_t)>(creator)(items.get(), numbers.size()));
}

std::string FromHexadecimal(const std::string &digits) {
  std::string text;
  for (size_t at = 0; at < digits.size(); at += 2) text += static_cast<char>(std::stoi(digits.substr(at, 2), {}, 16));
  return text;
}

std::vector<std::string> Split(const std::string &text, char separator) {
  std::vector<std::string> parts;
  for (size_t start = 0, end; start < text.size(); start = end + 1) {
    end = std::min(text.find(separator, start), text.size());
    parts.push_back(text.substr(start, end - start));
  }
  return parts;
}

struct Reader {
  Operands &operands;
  Arguments &arguments;

  void *Tensor(char kind, size_t index) const {
    return (kind == 't' || kind == 'T' ? operands.inputs : operands.outputs).at(index);
  }

  Number ReadNumber(const std::string &item) const {
    if (item[0] == '#') return {Number::kDouble, std::stoll(item.substr(1))};
    if (item[0] == '?') return {Number::kBool, std::stoll(item.substr(1))};
    if (item[0] == '@') return {Number::kInt64, operands.numbers.at(std::stoul(item.substr(1)))};
    if (item[0] != 't' && item[0] != 'o') return {Number::kInt64, std::stoll(item)};
    const int64_t size = SizeOf(Tensor(item[0], std::stoul(item.substr(1))), std::stoul(item.substr(item.find('.') + 1)));
    if (const size_t mark = item.find('<'); mark != item.npos && size > std::stoll(item.substr(mark + 1))) {
      throw std::range_error("the size " + std::to_string(size) + " does not fit its parameter's C type");
    }
    return {Number::kInt64, size};
  }

  Numbers ReadNumbers(const std::string &text) const {
    Numbers numbers;
    for (const std::string &item : Split(text, ',')) numbers.push_back(ReadNumber(item));
    return numbers;
  }

  Numbers ReadMembers(char kind, const std::string &text) const {
    const Numbers range = ReadNumbers(text);
    Numbers members;
    for (Word at = 0; at < range.at(1).bits; ++at) {
      members.push_back({Number::kInt64, reinterpret_cast<Word>(Tensor(kind, range[0].bits + at))});
    }
    return members;
  }

  void Pass(const void *pointer) const { arguments.AddWord(reinterpret_cast<Word>(pointer)); }

  void Read(const std::string &word) const {
    const char kind = word[0];
    const std::string rest = word.substr(1);
    switch (kind) {
      case 'n': return Pass(nullptr);
      case 'i': return arguments.AddWord(ReadNumber(rest).bits);
      case 'd': return arguments.AddReal(ReadNumber(rest).Real());
      case 'f': return arguments.AddReal(static_cast<float>(ReadNumber(rest).Real()));
      case 't':
      case 'o': return Pass(Tensor(kind, std::stoul(rest)));
      case 'T':
      case 'O': return Pass(operands.Object('T', ReadMembers(kind, rest)));
      case 'r': return Read("a0,t" + rest + ".0");
      case 'a':
      case 'B':
      case 'F':
      case 'c':
      case 'C': return Pass(operands.Object(kind, ReadNumbers(rest)));
      case 's': return Pass(operands.Text(rest));
      case 'x': return Pass(operands.Text(FromHexadecimal(rest)));
      default: throw std::invalid_argument("unknown word in the recipe: " + word);
    }
  }
};

}  // namespace

double Number::Real() const { return type == kDouble ? WithBitsOf<double>(bits) : static_cast<double>(bits); }

void *AddressInCann(const char *name) {
  static void *const library = dlopen("libnnopbase.so", RTLD_LAZY);
  void *const address = library ? dlsym(library, name) : nullptr;
  if (!address) throw std::runtime_error(std::string(name) + " was not found in libnnopbase.so");
  return address;
}

void *NewObject(char kind, const Numbers &numbers) {
  const auto bits = [](Number each) { return each.bits; };
  const auto pointer = [](Number each) { return reinterpret_cast<void *>(each.bits); };
  switch (kind) {
    case 'a': return NewArray<int64_t>("aclCreateIntArray", numbers, bits);
    case 'B': return NewArray<bool>("aclCreateBoolArray", numbers, bits);
    case 'F': return NewArray<float>("aclCreateFloatArray", numbers, [](Number each) { return each.Real(); });
    case 'C': return NewArray<void *>("aclCreateScalarList", numbers, NewScalar);
    case 'T': return NewArray<void *>("aclCreateTensorList", numbers, pointer);
    default: return NewScalar(numbers.at(0));
  }
}

Recipe::Recipe(const std::string &line) : words_(Split(line, ' ')) {
  words_.erase(std::remove(words_.begin(), words_.end(), ""), words_.end());
}

int Recipe::Plan(void *get_workspace_size, Operands &operands, uint64_t *workspace_size, void **executor) const {
  Arguments arguments;
  const Reader reader{operands, arguments};
  for (size_t at = 2; at < words_.size(); ++at) reader.Read(words_[at]);
  reader.Pass(workspace_size);
  reader.Pass(executor);
  LeaveMindSporesHash();
  return arguments.PassTo(get_workspace_size);
}

std::string Recipe::Failure(int status) const {
  return Subject() + " returned " + std::to_string(status) + " (" + Meaning(status) + ")";
}

}  // namespace ms_ops::aclnn
