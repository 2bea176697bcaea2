// Calls any aclnnXxxGetWorkspaceSize for MindSpore, without CANN's headers and without generated code.
//
// The primitive's last input is a text whose first line is the recipe: the operator, the aclnn function, and then one
// word per C parameter. MindIR files store recipes, so a word never changes its meaning.
//
//   t2  o0      input 2, output 0                 T2,3  O0,3   an aclTensorList of three, from there on
//   n           a null pointer                    sTND  x4120  a string, as it is or in hexadecimal
//   i-3         an integer, bool or enum          d..   f..    a double, a float
//   c..  C..,.. an aclScalar, an aclScalarList    a4,9  F..  B..  an array of ints, floats or bools
//   r2          the same as "a0,t2.0"
//
// A number is "-3", a bool "?1", the bits of a double behind "#", or the size of an axis: "t2.1" is that of axis 1 of
// input 2, and "t2.1<127" refuses one above 127.
//
// Arrays and lists are made here because of how MindSpore numbers the addresses that it gives a cached executor. It
// counts an array as a tensor, and a list as one, where CANN counts a list's members and few arrays.
#include <dlfcn.h>

#include <array>
#include <cstdio>
#include <cstring>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <sstream>
#include <stdexcept>
#include <utility>

#include "common/mindspore_abi.h"

namespace ms_ops {
namespace {

constexpr int kParameterInvalid = 161002;
using Word = int64_t;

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

template <class Function>
Function *FromCann(const std::string &name) {
  static void *const library = dlopen("libnnopbase.so", RTLD_LAZY);
  void *const address = library ? dlsym(library, name.c_str()) : nullptr;
  if (!address) throw std::runtime_error(name + " was not found in libnnopbase.so");
  return reinterpret_cast<Function *>(address);
}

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

enum DataType { kInt64 = 9, kDouble = 11, kBool = 12 };  // As aclDataType has them.

struct Number {
  DataType type;
  Word bits;

  double Real() const { return type == kDouble ? WithBitsOf<double>(bits) : static_cast<double>(bits); }
  bool operator<(const Number &other) const { return std::pair(type, bits) < std::pair(other.type, other.bits); }
};
using Numbers = std::vector<Number>;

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

// An executor may point into an argument for as long as MindSpore caches it, and nothing says when that ends. So each
// is kept, and shared by equal ones. That is a few bytes beside what MindSpore keeps for the same text or shapes.
// A tensor list holds only the addresses of MindSpore's descriptors, so it serves whichever come to lie there.
Word Lasting(char kind, const Numbers &numbers) {
  static std::mutex mutex;
  static auto &kept = *new std::map<std::pair<char, Numbers>, void *>;
  const std::lock_guard<std::mutex> lock(mutex);
  void *&object = kept[{kind, numbers}];
  // On another thread, because MindSpore may have had CANN allocate this one's objects in an arena for one launch.
  if (!object) object = std::async(std::launch::async, NewObject, kind, numbers).get();
  return reinterpret_cast<Word>(object);
}

Word Lasting(const std::string &text) {
  static std::mutex mutex;
  static auto &kept = *new std::set<std::string>;
  const std::lock_guard<std::mutex> lock(mutex);
  return reinterpret_cast<Word>(kept.insert(text).first->c_str());
}

std::string FromHexadecimal(const std::string &digits) {
  std::string text;
  for (size_t at = 0; at < digits.size(); at += 2) text += static_cast<char>(std::stoi(digits.substr(at, 2), {}, 16));
  return text;
}

struct Reader {
  const std::vector<void *> &inputs, &outputs;

  Word Tensor(char kind, size_t index) const {
    return reinterpret_cast<Word>((kind == 't' || kind == 'T' ? inputs : outputs).at(index));
  }

  Number ReadNumber(const std::string &item) const {
    if (item[0] == '#' || item[0] == '?') return {item[0] == '#' ? kDouble : kBool, std::stoll(item.substr(1))};
    if (item[0] != 't' && item[0] != 'o') return {kInt64, std::stoll(item)};
    const auto *tensor = reinterpret_cast<const void *>(Tensor(item[0], std::stoul(item.substr(1))));
    const int64_t size = SizeOf(tensor, std::stoul(item.substr(item.find('.') + 1)));
    if (const size_t mark = item.find('<'); mark != item.npos && size > std::stoll(item.substr(mark + 1))) {
      throw std::range_error("the size " + std::to_string(size) + " does not fit its parameter's C type");
    }
    return {kInt64, size};
  }

  Numbers ReadNumbers(const std::string &text) const {
    Numbers numbers;
    std::istringstream items(text);
    for (std::string item; std::getline(items, item, ',');) numbers.push_back(ReadNumber(item));
    return numbers;
  }

  Word ReadList(char kind, const std::string &text) const {
    const Numbers range = ReadNumbers(text);
    Numbers members;
    for (Word at = 0; at < range.at(1).bits; ++at) members.push_back({kInt64, Tensor(kind, range[0].bits + at)});
    return Lasting('T', members);
  }

  void Read(const std::string &word, Arguments &arguments) const {
    const char kind = word[0];
    const std::string rest = word.substr(1);
    switch (kind) {
      case 'n': return arguments.AddWord(0);
      case 'i': return arguments.AddWord(ReadNumber(rest).bits);
      case 'd': return arguments.AddReal(ReadNumber(rest).Real());
      case 'f': return arguments.AddReal(static_cast<float>(ReadNumber(rest).Real()));
      case 't':
      case 'o': return arguments.AddWord(Tensor(kind, std::stoul(rest)));
      case 'T':
      case 'O': return arguments.AddWord(ReadList(kind, rest));
      case 'r': return Read("a0,t" + rest + ".0", arguments);
      case 'a':
      case 'B':
      case 'F':
      case 'c':
      case 'C': return arguments.AddWord(Lasting(kind, ReadNumbers(rest)));
      case 's': return arguments.AddWord(Lasting(rest));
      case 'x': return arguments.AddWord(Lasting(FromHexadecimal(rest)));
      default: throw std::invalid_argument("unknown word in the recipe: " + word);
    }
  }
};

}  // namespace
}  // namespace ms_ops

MS_OPS_EXPORT int MsOpsAclnnGetWorkSpaceSize(void *function, std::vector<void *> inputs, std::vector<void *> outputs,
                                             uint64_t *workspace_size, void **executor) {
  using namespace ms_ops;
  const std::string text = static_cast<const char *>(inputs.back());
  std::istringstream recipe(text.substr(0, text.find('\n')));
  std::string label, name;
  recipe >> label >> name;
  // MindSpore's own error holds neither the status nor our operator. It takes an exception from here for success.
  try {
    Arguments arguments;
    for (std::string word; recipe >> word;) Reader{inputs, outputs}.Read(word, arguments);
    arguments.AddWord(reinterpret_cast<Word>(workspace_size));
    arguments.AddWord(reinterpret_cast<Word>(executor));
    LeaveMindSporesHash();
    const int status = arguments.PassTo(function);
    if (status != 0) {
      std::fprintf(stderr, "[ERROR] ms_ops.%s: %s returned %d (%s)\n", label.c_str(), name.c_str(), status,
                   Meaning(status));
    }
    return status;
  } catch (const std::exception &error) {
    std::fprintf(stderr, "[ERROR] ms_ops.%s: %s was not called: %s\n", label.c_str(), name.c_str(), error.what());
    return kParameterInvalid;
  }
}
