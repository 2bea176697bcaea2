// The way from a graph's Custom primitive to its aclnn function. The first line of its last input is the recipe.
//
// Arrays and lists are made on our side because of how MindSpore numbers the addresses that it gives a cached executor.
// It counts an array as a tensor, and a list as one, where CANN counts a list's members and few arrays.
#include <cstdio>
#include <future>
#include <map>
#include <mutex>
#include <set>

#include "ascend/recipe.h"
#include "common/mindspore_abi.h"

namespace ms_ops::aclnn {
namespace {

// Nothing says when MindSpore drops an executor. So each argument is kept, and shared by equal ones. That is a few bytes
// beside what MindSpore keeps for the same text or shapes.
// A tensor list holds only the addresses of MindSpore's descriptors, so it serves whichever come to lie there.
struct LastingOperands : Operands {
  void *Object(char kind, const std::vector<Number> &items) override {
    static std::mutex mutex;
    static auto &kept = *new std::map<std::pair<char, std::vector<Number>>, void *>;
    const std::lock_guard<std::mutex> lock(mutex);
    void *&object = kept[{kind, items}];
    // On another thread, because MindSpore may have had CANN allocate this one's objects in an arena for one launch.
    if (!object) object = std::async(std::launch::async, NewObject, kind, items).get();
    return object;
  }

  const char *Text(std::string text) override {
    static std::mutex mutex;
    static auto &kept = *new std::set<std::string>;
    const std::lock_guard<std::mutex> lock(mutex);
    return kept.insert(std::move(text)).first->c_str();
  }
};

}  // namespace
}  // namespace ms_ops::aclnn

MS_OPS_EXPORT int MsOpsAclnnGetWorkSpaceSize(void *function, std::vector<void *> inputs, std::vector<void *> outputs,
                                             uint64_t *workspace_size, void **executor) {
  using namespace ms_ops::aclnn;
  const std::string text = static_cast<const char *>(inputs.back());
  const Recipe recipe(text.substr(0, text.find('\n')));
  LastingOperands operands;
  operands.inputs = std::move(inputs);
  operands.outputs = std::move(outputs);
  // MindSpore's own error holds neither the status nor our operator. It takes an exception from here for success.
  try {
    const int status = recipe.Plan(function, operands, workspace_size, executor);
    if (status != 0) std::fprintf(stderr, "[ERROR] %s\n", recipe.Failure(status).c_str());
    return status;
  } catch (const std::exception &error) {
    std::fprintf(stderr, "[ERROR] %s was not called: %s\n", recipe.Subject().c_str(), error.what());
    return kParameterInvalid;
  }
}
