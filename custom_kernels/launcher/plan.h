// A plan as ms_ops/_runtime/launch_plans.py makes it, which also says what each field means.
#pragma once
#include <memory>
#include <unordered_map>

#include "launcher/kernels.h"
#include "launcher/python.h"

namespace ms_ops::launcher {

struct Plan {
  explicit Plan(py::handle plan);

  struct Spec {
    int type_id;
    Numbers shape;  // Places among the call's numbers.

    Numbers ShapeFor(const Numbers &numbers) const;
  };
  struct Saved {
    int64_t tensor;
    Numbers readers;
  };

  std::string label;
  Program program;
  std::optional<CpuKernel> cpu;
  std::optional<AclnnKernel> aclnn;
  bool takes_views, checks_contents, differentiates_steps;
  Numbers written;
  std::vector<Spec> inputs, outputs;
  SharedObject steps, returned, backward, fitted;
  Numbers differentiable;
  std::vector<Saved> saved;
};

// What selects a plan.
struct Description {
  Numbers form;   // Must be equal: dtypes, ranks and the settings, but for the values of variables.
  Numbers given;  // Must pass the plan's program: the sizes, and then the ints of the variables.

  // False for a value of a type that only Python can judge.
  bool AddSetting(PyObject *value, bool is_variable);
};

struct Match {
  std::shared_ptr<const Plan> plan;
  Numbers numbers;
};

// The interpreter's lock guards it.
class Plans {
 public:
  std::optional<Match> Find(const Description &call);
  void Add(const Description &call, std::shared_ptr<const Plan> plan);

 private:
  std::unordered_map<Numbers, std::vector<std::shared_ptr<const Plan>>, NumbersHash> by_form_;  // Latest first.
  size_t count_ = 0;
};

}  // namespace ms_ops::launcher
