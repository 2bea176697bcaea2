// Writing a CPU kernel for ms_ops. Build it with: g++ -std=c++17 -O2 -shared -fPIC -I<include_dir> k.cc -o libk.so
// Names in the namespace `detail`, and the files under detail/, may change in any release.
#pragma once
#include <cstring>
#include <stdexcept>
#include <string>
#include <vector>

#include "abi.h"
#include "parallel.h"
#include "tensor.h"

// Registers `void function(const ms_ops::Call &)`. The interface names its inputs, outputs and settings:
//
//   MS_OPS_KERNEL("weighted_sum", "terms[], bias? -> sum; weights", WeightedSum);
//
// `?` marks an optional tensor and `[]` a list. A file may be compiled once for each instruction set and linked into
// one library, narrowest first and with its code in an unnamed namespace; the widest that the CPU has is used.
#define MS_OPS_KERNEL(name, interface, function) MS_OPS_C_KERNEL(name, interface, ::ms_ops::detail::Run<function>)

namespace ms_ops {

// One call of a kernel. The tensors that are not optional are present. Their shapes are unchecked: a kernel checks
// what it relies on before it touches memory, and refuses a call by throwing std::invalid_argument.
class Call {
 public:
  explicit Call(const MsOpsCall &call) : call_(call) {}

  Tensor Input(const char *name) const { return Single(Inputs(), name); }
  Tensor Output(const char *name) const { return Single(Outputs(), name); }
  std::vector<Tensor> InputList(const char *name) const { return List(Inputs(), name); }
  std::vector<Tensor> OutputList(const char *name) const { return List(Outputs(), name); }

  // A bool is an integer. Integers can be read as doubles too. Int and Double give the first value of several, because
  // a saved graph may pass a range for its start.
  int64_t Int(const char *name) const { return Read(call_.get_ints, name).First(name); }
  double Double(const char *name) const { return Read(call_.get_doubles, name).First(name); }
  std::vector<int64_t> Ints(const char *name) const { return Read(call_.get_ints, name).All(); }
  std::vector<double> Doubles(const char *name) const { return Read(call_.get_doubles, name).All(); }
  std::string Text(const char *name) const {
    const char *text = nullptr;
    if (const char *problem = call_.get_text(&call_, name, &text)) throw std::invalid_argument(problem);
    return text;
  }

 private:
  template <class T>
  struct Values {
    const T *first = nullptr;
    int64_t count = 0;

    std::vector<T> All() const { return {first, first + count}; }
    T First(const char *name) const {
      if (count > 0) return *first;
      throw std::invalid_argument(std::string("the kernel's setting '") + name + "' is empty");
    }
  };

  template <class T>
  Values<T> Read(const char *(*get)(const MsOpsCall *, const char *, const T **, int64_t *), const char *name) const {
    Values<T> values;
    if (const char *problem = get(&call_, name, &values.first, &values.count)) throw std::invalid_argument(problem);
    return values;
  }

  struct Side {
    const char *role;
    const MsOpsArgument *arguments;
    int count;
  };

  Side Inputs() const { return {"input", call_.inputs, call_.input_count}; }
  Side Outputs() const { return {"output", call_.outputs, call_.output_count}; }

  static int Find(const Side &side, const char *name, bool is_list) {
    for (int at = 0; at < side.count; ++at) {
      if (!side.arguments[at].is_list == !is_list && std::strcmp(side.arguments[at].name, name) == 0) return at;
    }
    throw std::logic_error(std::string("the kernel's interface has no ") + side.role +
                           (is_list ? " list '" : " tensor '") + name + "'");
  }

  static Tensor Single(const Side &side, const char *name) {
    const int at = Find(side, name, false);
    return {side.role, at, side.arguments[at], 0};
  }

  static std::vector<Tensor> List(const Side &side, const char *name) {
    const int at = Find(side, name, true);
    const MsOpsArgument &argument = side.arguments[at];
    std::vector<Tensor> tensors;
    tensors.reserve(argument.count);
    for (int index = 0; index < argument.count; ++index) tensors.push_back({side.role, at, argument, index});
    return tensors;
  }

  const MsOpsCall &call_;
};

namespace detail {

template <void (*kFunction)(const Call &)>
static int Run(const MsOpsCall *call) noexcept {
  parallel_for.store(call->parallel_for, std::memory_order_relaxed);
  try {
    kFunction(Call(*call));
    return MS_OPS_DONE;
  } catch (const std::invalid_argument &refusal) {
    call->set_error(call, refusal.what());
    return MS_OPS_REFUSED;
  } catch (const std::exception &failure) {
    call->set_error(call, failure.what());
  } catch (...) {
    call->set_error(call, "the kernel threw something that is not a std::exception");
  }
  return MS_OPS_FAILED;
}

}  // namespace detail
}  // namespace ms_ops
