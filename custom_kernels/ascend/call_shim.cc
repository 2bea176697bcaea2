// Calls any aclnnXxxGetWorkspaceSize for MindSpore, without CANN's headers and without generated code.
//
// The primitive's last input is a text whose first line is the recipe: the operator, the aclnn function, and then one
// word per C parameter. "t2" is input 2, "o0" output 0, "n" null, "i-3" an integer or bool, "a4,9" an aclIntArray,
// "r2" the array of 0 and the number of rows of input 2, and "sTND" a string. Arrays come this way because MindSpore
// counts an array input as a tensor, and would then hand a cached executor the wrong index for every output.
#include <dlfcn.h>

#include <array>
#include <cstdio>
#include <map>
#include <memory>
#include <mutex>
#include <sstream>
#include <stdexcept>
#include <utility>

#include "common/mindspore_abi.h"

namespace ms_ops {
namespace {

constexpr int kParameterInvalid = 161002;
constexpr size_t kMaxWords = 16;
using Word = intptr_t;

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

// An executor may point into an array or a string for as long as MindSpore caches it, and nothing says when that ends.
// So each is kept. That is a few bytes beside the compiled operator that MindSpore keeps for the same text.
Word Lasting(const std::string &word) {
  static std::mutex mutex;
  static auto &kept = *new std::map<std::string, void *>;
  std::lock_guard<std::mutex> lock(mutex);
  auto &[text, array] = *kept.try_emplace(word, nullptr).first;
  if (text[0] == 's') return reinterpret_cast<Word>(text.c_str() + 1);
  if (!array) {
    static const auto create = FromCann<void *(const int64_t *, uint64_t)>("aclCreateIntArray");
    std::vector<int64_t> values;
    std::istringstream items(text.substr(1));
    for (std::string item; std::getline(items, item, ',');) values.push_back(std::stoll(item));
    array = create(values.data(), values.size());
  }
  return reinterpret_cast<Word>(array);
}

int64_t RowsOf(const void *tensor) {
  static const auto get_shape = FromCann<int(const void *, int64_t **, uint64_t *)>("aclGetViewShape");
  int64_t *shape = nullptr;
  uint64_t rank = 0;
  const int status = get_shape(tensor, &shape, &rank);
  const std::unique_ptr<int64_t[]> owner(shape);
  if (status != 0 || rank == 0) throw std::runtime_error("aclGetViewShape gave no number of rows");
  return shape[0];
}

Word Read(const std::string &word, const std::vector<void *> &inputs, const std::vector<void *> &outputs) {
  switch (word[0]) {
    case 'n': return 0;
    case 'i': return std::stoll(word.substr(1));
    case 't': return reinterpret_cast<Word>(inputs.at(std::stoul(word.substr(1))));
    case 'o': return reinterpret_cast<Word>(outputs.at(std::stoul(word.substr(1))));
    case 'r': return Lasting("a0," + std::to_string(RowsOf(inputs.at(std::stoul(word.substr(1))))));
    case 'a':
    case 's': return Lasting(word);
    default: throw std::invalid_argument("unknown word in the recipe: " + word);
  }
}

// On x86-64 and AArch64 Linux a pointer, an int64_t and a bool each take one register or stack slot, and the caller
// clears the stack, so a function reads the words that it declares and never sees the others.
template <size_t... kIndex>
int CallWithWords(void *function, const std::array<Word, kMaxWords> &words, std::index_sequence<kIndex...>) {
  return reinterpret_cast<int (*)(decltype(Word(kIndex))...)>(function)(words[kIndex]...);
}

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
    std::array<Word, kMaxWords> words{};
    size_t count = 0;
    for (std::string word; recipe >> word;) words.at(count++) = Read(word, inputs, outputs);
    words.at(count++) = reinterpret_cast<Word>(workspace_size);
    words.at(count++) = reinterpret_cast<Word>(executor);
    LeaveMindSporesHash();
    const int status = CallWithWords(function, words, std::make_index_sequence<kMaxWords>());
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
