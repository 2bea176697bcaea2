#include "slots.h"

#include <cstdarg>
#include <cstring>
#include <deque>
#include <fstream>

#include "aclnn.h"
#include "call_log.h"
#include "missing.h"
#include "worker.h"

struct aclScalarList {
  std::vector<const aclScalar*> scalars;
};

namespace sim {
namespace {

struct Slot {
  std::string name, parameters;
  std::string kinds;  // A letter of ms_ops/sim/_prototype.py for each parameter, or "-" if there is no stand-in.
  Function function{};

  bool simulated() const { return kinds != "-"; }
};

const std::deque<Slot>& Slots() {
  static const auto* slots = [] {
    auto* read = new std::deque<Slot>;
    std::ifstream table(Setting("ASCEND_SIM_SLOTS"));
    if (!table) Fatal("cannot read the table of stand-ins");
    for (Slot next; table >> next.name >> next.kinds >> next.parameters;) {
      Slot& slot = read->emplace_back(next);
      slot.function = {slot.name.c_str(), slot.parameters.c_str(), false};
    }
    return read;
  }();
  return *slots;
}

// The arguments of a call, in the places where stubs.py has caught them.
struct Arguments {
  const double* reals;
  long first;
  va_list* rest;
  int reals_taken = 0, words_taken = 0;

  double Real() { return reals_taken < 8 ? reals[reals_taken++] : va_arg(*rest, double); }
  long Word() { return words_taken++ ? va_arg(*rest, long) : first; }
  template <class T>
  T* Pointer() {
    return reinterpret_cast<T*>(Word());
  }
};

// The upper bits of a narrow argument are undefined.
int64_t Narrowed(char kind, long word) {
  switch (kind) {
    case 'b': return static_cast<int8_t>(word);
    case 'B': return static_cast<uint8_t>(word);
    case 'h': return static_cast<int16_t>(word);
    case 'H': return static_cast<uint16_t>(word);
    case 'i': return static_cast<int32_t>(word);
    case 'I': return static_cast<uint32_t>(word);
    default: return word;
  }
}

float LowHalf(double real) {
  float value;
  std::memcpy(&value, &real, sizeof value);
  return value;
}

std::string Exactly(const aclScalar& scalar) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(scalar.bytes);
  return "[" + Quoted(Name(scalar.dtype)) + ", " + ToString(Shape(bytes, bytes + Width(scalar.dtype))) + "]";
}

// Records an argument that is no tensor, and returns it as the worker gets it.
std::string KeepAttribute(aclOpExecutor* executor, char kind, Arguments& arguments) {
  const auto noted = [&](std::string json) { return Note(executor, json), json; };
  switch (kind) {
    case 'd': return noted(Json(arguments.Real()));
    case 'f': return noted(Json(LowHalf(arguments.Real())));
    case '?': return noted(Narrowed('B', arguments.Word()) ? "true" : "false");
    case 'Q': return noted(std::to_string(static_cast<uint64_t>(arguments.Word())));
    case 'Z': {
      const char* text = arguments.Pointer<char>();
      return noted(text ? Quoted(text) : "null");
    }
    case 'N':
    case 'M': {
      const auto* array = arguments.Pointer<aclIntArray>();
      return noted(array ? ToString(array->values) : "null");
    }
    case 'R': {
      const auto* array = arguments.Pointer<aclFloatArray>();
      return noted(array ? JsonList(array->values, [](float value) { return Json(value); }) : "null");
    }
    case 'S': {
      const aclScalar* scalar = arguments.Pointer<aclScalar>();
      const bool complex = scalar && (scalar->dtype == kComplex64 || scalar->dtype == kComplex128);
      noted(!scalar ? "null" : complex ? Exactly(*scalar) : Json(*scalar));
      return scalar ? Exactly(*scalar) : "null";
    }
    case 'C': {
      const auto* list = arguments.Pointer<aclScalarList>();
      if (!list) return noted("null");
      noted(JsonList(list->scalars, [](const aclScalar* each) { return Json(*each); }));
      return JsonList(list->scalars, [](const aclScalar* each) { return Exactly(*each); });
    }
    default: return noted(std::to_string(Narrowed(kind, arguments.Word())));
  }
}

// Gives an argument to the worker at each launch, when a tensor may have a new address.
using Passer = std::function<std::string(WorkerCall&)>;

Passer KeepArgument(aclOpExecutor* executor, char kind, Arguments& arguments) {
  if (kind == 'T') {
    aclTensor* descriptor = arguments.Pointer<aclTensor>();
    return [descriptor, kept = Keep(executor, descriptor)](WorkerCall& call) { return call.Place(kept, descriptor); };
  }
  if (kind == 'L') {
    return [kept = Keep(executor, arguments.Pointer<aclTensorList>())](WorkerCall& call) {
      return kept ? JsonList(kept->tensors, [&](const aclTensor* member) { return call.Place(member); }) : "null";
    };
  }
  return [json = KeepAttribute(executor, kind, arguments)](WorkerCall&) { return json; };
}

}  // namespace

bool HasOlderStandIn(const std::string& function) {
  for (const Slot& slot : Slots()) {
    if (slot.name == function) return true;
  }
  return false;
}

extern "C" {

aclScalarList* aclCreateScalarList(const aclScalar* const* scalars, uint64_t count) {
  return new aclScalarList{{scalars, scalars + count}};
}

int aclDestroyScalarList(const aclScalarList* list) {
  for (const aclScalar* each : list->scalars) delete each;
  delete list;
  return 0;
}

int AscendSimPlan(int number, const double* reals, long first, va_list* rest) {
  const Slot& slot = Slots().at(number);
  // Without a prototype the executor's place is unknown, so the caller's stays null.
  if (!slot.simulated()) return MissOperator(slot.name), 0;
  Arguments arguments{reals, first, rest};
  aclOpExecutor* executor = NewExecutor(slot.function);
  std::vector<Passer> passers;
  for (char kind : slot.kinds) passers.push_back(KeepArgument(executor, kind, arguments));
  Work work = [&slot, passers] {
    WorkerCall call;
    call.Run(slot.name, JsonList(passers, [&](const Passer& pass) { return pass(call); }));
  };
  auto* workspace_size = arguments.Pointer<uint64_t>();
  auto* out = arguments.Pointer<aclOpExecutor*>();
  return Plan(executor, [](void* planned) { return *static_cast<Work*>(planned); }, &work, workspace_size, out);
}

int AscendSimLaunch(void* workspace, uint64_t workspace_size, aclOpExecutor* executor, int number) {
  const Slot& slot = Slots().at(number);
  if (!slot.simulated()) return MissOperator(slot.name), 0;
  return Launch(slot.function, workspace, workspace_size, executor);
}

}  // extern "C"
}  // namespace sim
