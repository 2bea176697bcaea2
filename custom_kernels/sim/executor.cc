// Executors: a planned call that can be launched once or, if repeatable, again with new addresses. A launch that
// the hash cache has recorded can be replayed.
#include <cstring>
#include <list>
#include <memory>
#include <mutex>

#include "aclnn.h"
#include "call_log.h"
#include "hash_cache.h"
#include "memory.h"
#include "missing.h"
#include "reuse.h"

namespace sim {
namespace {

// Not zero, so that a caller has to pass a workspace on.
constexpr uint64_t kJudgedWorkspaceBytes = 64;
constexpr int kNotRepeatable = 561000;

struct Argument {
  enum Kind { kAttribute, kNumberedArray, kTensor, kTensorList } kind = kAttribute;
  const void* descriptor = nullptr;  // The caller's: compared, never read.
  std::vector<const void*> members;  // Likewise, of each of `tensors` in a list.
  std::vector<aclTensor> tensors;
  std::vector<char> addressed;  // Per tensor: was its address given since the last launch?
  aclTensorList list;
  aclIntArray array;
  aclScalar scalar{};
  std::string text;
  std::string json = "null";  // Of an attribute.
};

std::string ParameterName(const Function& function, size_t position) {
  const char* start = function.parameters;
  while (position--) start = std::strchr(start, ',') + 1;
  const std::string declaration(start, std::strcspn(start, ","));
  return declaration.substr(declaration.find_last_of(" *") + 1);
}

bool IsOutput(const std::string& name) {
  return name == "out" || name == "output" || (name.size() > 3 && name.compare(name.size() - 3, 3, "Out") == 0);
}

}  // namespace
}  // namespace sim

struct aclOpExecutor {
  const sim::Function& function;
  std::list<sim::Argument> arguments{};
  sim::Work work{};
  Shape indices_set{};
  bool repeatable = false;
  bool launched = false;
  sim::Reuse reuse{};
  sim::HashKey key{};
  // Only of a replay, which has no arguments of its own.
  std::shared_ptr<aclOpExecutor> recorded{};
  std::vector<void*> addresses{};
};

namespace sim {
namespace {

Argument& AddTensors(aclOpExecutor* executor, Argument::Kind kind, const void* descriptor) {
  Argument& argument = executor->arguments.emplace_back();
  argument.kind = kind;
  argument.descriptor = descriptor;
  return argument;
}

Argument& AddAttribute(aclOpExecutor* executor, std::string json) {
  Argument& argument = executor->arguments.emplace_back();
  argument.json = std::move(json);
  return argument;
}

// CANN numbers the tensor parameters, null ones included, and the arrays that are inputs of the kernel. MindSpore
// ignores the status that a wrong index earns, and would run on the old address.
int SetAddress(aclOpExecutor* executor, size_t index, const void* descriptor, size_t member, void* address) {
  if (!executor && SkipsMissing()) return 0;
  const Running running(executor->function.name);
  size_t position = 0;
  for (Argument& argument : executor->arguments) {
    if (argument.kind == Argument::kAttribute) continue;
    const bool index_fits = position++ == index || !executor->function.judged;
    if (!descriptor || argument.descriptor != descriptor || !index_fits) continue;
    argument.tensors[InBounds(member, argument.tensors.size(), "list member")].data = address;
    argument.addressed[member] = true;
    if (member == 0) executor->indices_set.push_back(index);
    return 0;
  }
  // CANN only notes the address in the tensor unless a function is a single kernel, as only judged ones are here.
  if (!executor->function.judged) return executor->indices_set.push_back(index), 0;
  Fatal("wrong tensor index " + std::to_string(index) + " on a cached executor of " + std::to_string(position) +
        " tensors");
}

// A list's member may be given as a tensor of its own. CANN then numbers all the members, and no null list.
bool SetMemberAddress(aclOpExecutor* executor, size_t index, const void* descriptor, void* address) {
  size_t position = 0;
  for (Argument& argument : executor->arguments) {
    position += argument.kind == Argument::kTensor || argument.kind == Argument::kNumberedArray;
    for (size_t member = 0; member < argument.members.size(); ++member, ++position) {
      if (argument.members[member] != descriptor || (position != index && executor->function.judged)) continue;
      argument.tensors[member].data = address;
      argument.addressed[member] = true;
      executor->indices_set.push_back(index);
      return true;
    }
    if (argument.kind == Argument::kTensor && argument.descriptor == descriptor && position == index + 1) {
      argument.tensors[0].data = address;
      argument.addressed[0] = true;
      executor->indices_set.push_back(index);
      return true;
    }
  }
  return false;
}

std::vector<aclTensor*> TensorsOf(aclOpExecutor& executor) {
  std::vector<aclTensor*> tensors;
  for (Argument& argument : executor.arguments) {
    for (aclTensor& tensor : argument.tensors) tensors.push_back(&tensor);
  }
  return tensors;
}

uint64_t WorkspaceSize(const Function& function) { return function.judged ? kJudgedWorkspaceBytes : 0; }

bool GetsRecorded(const aclOpExecutor& executor) {
  return !executor.repeatable && executor.reuse.recorded && executor.key.hash;
}

void LogLaunch(const aclOpExecutor& executor, bool replayed) {
  std::string arguments, more;
  size_t position = 0;
  for (const Argument& argument : executor.arguments) {
    std::string json = argument.json;
    if (argument.descriptor) {
      json = argument.kind == Argument::kTensor ? Json(argument.tensors[0]) : Json(argument.tensors);
    }
    AddMember(arguments, ParameterName(executor.function, position++), json);
  }
  AddMember(more, "cached", executor.launched ? "true" : "false");
  AddMember(more, "recorded", !replayed && GetsRecorded(executor) ? "true" : "false");
  AddMember(more, "replayed", replayed ? "true" : "false");
  AddMember(more, "indices", ToString(executor.indices_set));
  Log(executor.function.name, arguments, more);
}

void PrepareTensors(const aclOpExecutor& executor) {
  size_t position = 0;
  for (const Argument& argument : executor.arguments) {
    for (size_t i = 0; i < argument.tensors.size(); ++i) {
      const aclTensor& tensor = argument.tensors[i];
      if (!tensor.data || tensor.size() == 0) continue;  // Using a null address is fatal when it happens.
      if (!argument.addressed[i]) {
        Fatal("stale address: " + ParameterName(executor.function, position) + " was not set on a cached executor");
      }
      CheckBounds(tensor);
      if (executor.function.judged && IsOutput(ParameterName(executor.function, position))) {
        Promised(tensor.contiguous(), "an output that is not contiguous");
        Poison(tensor);
      }
    }
    ++position;
  }
}

void Run(const aclOpExecutor& executor, void* workspace, uint64_t workspace_size, bool replayed) {
  if (Logging()) LogLaunch(executor, replayed);
  if (executor.function.judged) {
    if (workspace_size < kJudgedWorkspaceBytes) Fatal("the workspace is smaller than was asked for");
    CheckOnDevice(workspace, kJudgedWorkspaceBytes);
  }
  PrepareTensors(executor);
  Compute(executor.work);
}

void Replay(const aclOpExecutor& replay, void* workspace, uint64_t workspace_size) {
  static std::mutex mutex;  // Every replay of an entry writes its addresses to the same tensors.
  const std::lock_guard lock(mutex);
  const std::vector<aclTensor*> tensors = TensorsOf(*replay.recorded);
  if (replay.addresses.size() < tensors.size()) {
    Fatal("a hit in the hash cache came with " + std::to_string(replay.addresses.size()) + " addresses for " +
          std::to_string(tensors.size()) + " tensors");
  }
  for (size_t i = 0; i < tensors.size(); ++i) tensors[i]->data = replay.addresses[i];
  for (Argument& argument : replay.recorded->arguments) argument.addressed.assign(argument.tensors.size(), true);
  Run(*replay.recorded, workspace, workspace_size, true);
}

}  // namespace

aclOpExecutor* NewExecutor(const Function& function) { return new aclOpExecutor{function}; }

aclOpExecutor* NewReplay(std::shared_ptr<aclOpExecutor> recorded, std::vector<void*> addresses,
                         uint64_t* workspace_size) {
  aclOpExecutor* replay = NewExecutor(recorded->function);
  *workspace_size = WorkspaceSize(recorded->function);
  replay->recorded = std::move(recorded);
  replay->addresses = std::move(addresses);
  return replay;
}

aclTensor* Keep(aclOpExecutor* executor, const aclTensor* tensor) {
  Argument& argument = AddTensors(executor, Argument::kTensor, tensor);
  if (!tensor) return nullptr;
  argument.addressed.push_back(true);
  return &argument.tensors.emplace_back(*tensor);
}

aclTensorList* Keep(aclOpExecutor* executor, const aclTensorList* list) {
  Argument& argument = AddTensors(executor, Argument::kTensorList, list);
  if (!list) return nullptr;
  argument.tensors.reserve(list->tensors.size());
  for (const aclTensor* tensor : list->tensors) {
    if (tensor) argument.members.push_back(tensor);
    argument.list.tensors.push_back(tensor ? &argument.tensors.emplace_back(*tensor) : nullptr);
  }
  argument.addressed.assign(argument.tensors.size(), true);
  return &argument.list;
}

aclIntArray* Keep(aclOpExecutor* executor, const aclIntArray* array) {
  Argument& argument = AddAttribute(executor, array ? ToString(array->values) : "null");
  // Known from MindSpore's own binding, which leaves an index free for it here and not in aclnnNsaCompress.
  if (std::strcmp(executor->function.name, "aclnnNsaCompressGrad") == 0) argument.kind = Argument::kNumberedArray;
  return array ? &(argument.array = *array) : nullptr;
}

aclScalar* Keep(aclOpExecutor* executor, const aclScalar* scalar) {
  Argument& argument = AddAttribute(executor, scalar ? Json(*scalar) : "null");
  return scalar ? &(argument.scalar = *scalar) : nullptr;
}

char* Keep(aclOpExecutor* executor, const char* text) {
  Argument& argument = AddAttribute(executor, text ? Quoted(text) : "null");
  return text ? (argument.text = text).data() : nullptr;
}

bool Keep(aclOpExecutor* executor, bool value) {
  AddAttribute(executor, value ? "true" : "false");
  return value;
}

double Keep(aclOpExecutor* executor, double value) {
  AddAttribute(executor, Json(value));
  return value;
}

int64_t Keep(aclOpExecutor* executor, int64_t value) {
  AddAttribute(executor, std::to_string(value));
  return value;
}

void Note(aclOpExecutor* executor, std::string json) { AddAttribute(executor, std::move(json)); }

int Plan(aclOpExecutor* executor, Work (*plan)(void*), void* arguments, uint64_t* workspace_size, aclOpExecutor** out) {
  std::unique_ptr<aclOpExecutor> owner(executor);
  const Function& function = executor->function;
  const Running running(function.name);
  if (const int status = TakeInjectedFailure(function.name)) return status;
  try {
    Require(workspace_size && out, kNullPointer, "workspaceSize or executor is null");
    executor->work = plan(arguments);
  } catch (const Refusal& refusal) {
    RecentError() = std::string(function.name) + ": " + refusal.reason;
    return refusal.status;
  }
  executor->reuse = ReuseOf(function.name, TensorsOf(*executor));
  executor->key = CurrentHashKey();
  *workspace_size = WorkspaceSize(function);
  *out = owner.release();
  return 0;
}

int Launch(const Function& function, void* workspace, uint64_t workspace_size, aclOpExecutor* executor) {
  const Running running(function.name);
  if (!executor || &executor->function != &function) Fatal("the executor was not planned for this function");
  std::unique_ptr<aclOpExecutor> single_use(executor->repeatable ? nullptr : executor);
  const int status = TakeInjectedFailure(function.name);
  if (status == 0 && executor->recorded) Replay(*executor, workspace, workspace_size);
  if (status == 0 && !executor->recorded) Run(*executor, workspace, workspace_size, false);
  for (Argument& argument : executor->arguments) argument.addressed.assign(argument.tensors.size(), false);
  executor->indices_set.clear();
  executor->launched = true;
  if (status == 0 && GetsRecorded(*executor)) Record(executor->key, std::move(single_use));
  return status;
}

extern "C" {

int aclSetAclOpExecutorRepeatable(aclOpExecutor* executor) {
  if (!executor && SkipsMissing()) return kNotRepeatable;  // Or MindSpore would insist on an executor.
  if (!executor->reuse.repeatable) return kNotRepeatable;
  executor->repeatable = true;
  return 0;
}

int aclDestroyAclOpExecutor(aclOpExecutor* executor) {
  delete executor;
  return 0;
}

int aclSetTensorAddr(aclOpExecutor* executor, size_t index, aclTensor* tensor, void* address) {
  if (executor && tensor && SetMemberAddress(executor, index, tensor, address)) return 0;
  return SetAddress(executor, index, tensor, 0, address);
}

int aclSetDynamicTensorAddr(aclOpExecutor* executor, size_t index, size_t member, aclTensorList* list, void* address) {
  return SetAddress(executor, index, list, member, address);
}

}  // extern "C"
}  // namespace sim
