// Defines the two C functions of an aclnn operator from one C++ function:
//
//   BUILT_IN(aclnnName, <parameters>) { <checks, which may throw a Refusal>; return [=] { <the work> }; }
//
// The parameters point at copies that the executor owns, so the work sees the addresses of each launch.
#pragma once
#include <functional>
#include <tuple>
#include <type_traits>

#include "catalogue.h"
#include "status.h"
#include "tensor.h"

struct aclOpExecutor;

namespace sim {

using Address = void (*)();
using Work = std::function<void()>;

struct Function {
  const char* name;
  const char* parameters;  // As written in C.
  bool judged;
};

aclOpExecutor* NewExecutor(const Function& function);
// Each records the next argument and returns the executor's own copy.
aclTensor* Keep(aclOpExecutor* executor, const aclTensor* tensor);
aclTensorList* Keep(aclOpExecutor* executor, const aclTensorList* list);
aclIntArray* Keep(aclOpExecutor* executor, const aclIntArray* array);
aclScalar* Keep(aclOpExecutor* executor, const aclScalar* scalar);
char* Keep(aclOpExecutor* executor, const char* text);
bool Keep(aclOpExecutor* executor, bool value);
double Keep(aclOpExecutor* executor, double value);
int64_t Keep(aclOpExecutor* executor, int64_t value);
// Records the next argument for the log alone.
void Note(aclOpExecutor* executor, std::string json);

template <class T, class = std::enable_if_t<std::is_integral_v<T> || std::is_enum_v<T>>>
T Keep(aclOpExecutor* executor, T value) {
  return static_cast<T>(Keep(executor, static_cast<int64_t>(value)));
}

int Plan(aclOpExecutor* executor, Work (*plan)(void*), void* arguments, uint64_t* workspace_size, aclOpExecutor** out);
int Launch(const Function& function, void* workspace, uint64_t workspace_size, aclOpExecutor* executor);

template <const Function& function, auto plan>
struct FirstPhase;

template <const Function& function, class... Parameters, Work (*plan)(Parameters...)>
struct FirstPhase<function, plan> {
  static int Call(Parameters... arguments, uint64_t* workspace_size, aclOpExecutor** out) {
    aclOpExecutor* executor = NewExecutor(function);
    return PlanWith(executor, {Keep(executor, arguments)...}, workspace_size, out);  // Braces keep the order.
  }

  using Kept = std::tuple<Parameters...>;
  static int PlanWith(aclOpExecutor* executor, Kept kept, uint64_t* workspace_size, aclOpExecutor** out) {
    const auto apply = [](void* tuple) { return std::apply(plan, *static_cast<Kept*>(tuple)); };
    return Plan(executor, apply, &kept, workspace_size, out);
  }
};

}  // namespace sim

// An indirect function is the way to give a template instance a C name.
#define SIM_DEFINE_ACLNN(judged, name, ...)                                                       \
  static sim::Work Plan_##name(__VA_ARGS__);                                                      \
  static constexpr sim::Function kFunction_##name{#name, #__VA_ARGS__, judged};                   \
  [[maybe_unused]] static const bool kListed_##name = sim::Catalogue(#name, #__VA_ARGS__, judged); \
  extern "C" {                                                                                    \
  sim::Address Resolve_##name() {                                                                 \
    return reinterpret_cast<sim::Address>(sim::FirstPhase<kFunction_##name, Plan_##name>::Call);  \
  }                                                                                               \
  void name##GetWorkspaceSize() __attribute__((ifunc("Resolve_" #name)));                         \
  int name(void* workspace, uint64_t workspace_size, aclOpExecutor* executor, void* /*stream*/) { \
    return sim::Launch(kFunction_##name, workspace, workspace_size, executor);                    \
  }                                                                                               \
  }                                                                                               \
  static sim::Work Plan_##name(__VA_ARGS__)

// An operator that MindSpore launches for its own primitives.
#define BUILT_IN(name, ...) SIM_DEFINE_ACLNN(false, name, __VA_ARGS__)

// An operator that ms_ops binds. Its tensor indices are checked, its outputs (the parameters named `out`, `output` or
// `...Out`) are poisoned before it runs, and the simulated CANN gets a header for it.
#define JUDGED(name, ...) SIM_DEFINE_ACLNN(true, name, __VA_ARGS__)
