#include "launcher/plan.h"

#include <pybind11/stl.h>

#include <algorithm>
#include <array>
#include <cstring>

namespace ms_ops::launcher {
namespace {

constexpr size_t kPlansOfOneForm = 64, kPlansOfOneOperator = 512;

template <class Value>
Value Field(py::handle object, const char *name) {
  return object.attr(name).cast<Value>();
}

void *Address(py::handle object, const char *name) { return reinterpret_cast<void *>(Field<uintptr_t>(object, name)); }

std::vector<Plan::Spec> Specs(py::handle items) {
  std::vector<Plan::Spec> specs;
  for (py::handle each : items) specs.push_back({Field<int>(each, "type_id"), Field<Numbers>(each, "shape")});
  return specs;
}

}  // namespace

Numbers Plan::Spec::ShapeFor(const Numbers &numbers) const {
  Numbers sizes = shape;
  for (int64_t &size : sizes) size = numbers[size];
  return sizes;
}

Plan::Plan(py::handle plan)
    : label(Field<std::string>(plan, "label")),
      takes_views(Field<bool>(plan, "takes_views")),
      checks_contents(Field<bool>(plan, "checks_contents")),
      differentiates_steps(Field<bool>(plan, "differentiates_steps")),
      written(Field<Numbers>(plan, "written")),
      inputs(Specs(plan.attr("inputs"))),
      outputs(Specs(plan.attr("outputs"))),
      steps(plan.attr("steps")),
      returned(plan.attr("returned")),
      backward(plan.attr("backward")),
      fitted(plan.attr("fitted")),
      differentiable(Field<Numbers>(plan, "differentiable")) {
  for (const auto &[code, left, right] : Field<std::vector<std::array<int64_t, 3>>>(plan, "instructions")) {
    program.instructions.push_back({code, left, right});
  }
  program.exported = Field<Numbers>(plan, "exported");
  for (const auto &[tensor, readers] : Field<std::map<int64_t, Numbers>>(plan, "saved")) saved.push_back({tensor, readers});
  if (const py::object kernel = plan.attr("cpu"); !kernel.is_none()) {
    cpu = {Address(kernel, "entry"), Field<decltype(cpu->dtypes)>(kernel, "dtypes"),
           Field<decltype(cpu->texts)>(kernel, "texts"), Field<decltype(cpu->int_lists)>(kernel, "int_lists")};
  }
  if (const py::object kernel = plan.attr("aclnn"); !kernel.is_none()) {
    static int64_t serial = 0;
    aclnn = {aclnn::Recipe(Field<std::string>(kernel, "recipe")), Address(kernel, "get_workspace_size"),
             Address(kernel, "launch"), Field<Numbers>(kernel, "dtypes"), Field<Numbers>(kernel, "inputs"),
             Field<Numbers>(kernel, "outputs"), serial++};
  }
}

bool Description::AddSetting(PyObject *value, bool is_variable) {
  form.push_back(reinterpret_cast<intptr_t>(Py_TYPE(value)));
  if (PyBool_Check(value) || value == Py_None) {
    form.push_back(value == Py_True);
  } else if (PyLong_CheckExact(value)) {
    int overflow;
    (is_variable ? given : form).push_back(PyLong_AsLongLongAndOverflow(value, &overflow));
    return !overflow;
  } else if (PyFloat_CheckExact(value)) {
    const double real = PyFloat_AS_DOUBLE(value);
    std::memcpy(&form.emplace_back(), &real, sizeof real);
  } else if (PyUnicode_CheckExact(value)) {
    const Py_ssize_t length = PyUnicode_GET_LENGTH(value);
    form.push_back(length);
    for (Py_ssize_t at = 0; at < length; ++at) form.push_back(PyUnicode_READ_CHAR(value, at));
  } else if (PyTuple_CheckExact(value) || PyList_CheckExact(value)) {
    if (Py_EnterRecursiveCall(" in a setting")) throw py::error_already_set();
    PyObject **const items = PySequence_Fast_ITEMS(value);
    const Py_ssize_t length = PySequence_Fast_GET_SIZE(value);
    form.push_back(length);
    const std::shared_ptr<void> leave(nullptr, [](void *) { Py_LeaveRecursiveCall(); });
    return std::all_of(items, items + length, [&](PyObject *item) { return AddSetting(item, is_variable); });
  } else {
    return false;
  }
  return true;
}

std::optional<Match> Plans::Find(const Description &call) {
  const auto found = by_form_.find(call.form);
  if (found == by_form_.end()) return std::nullopt;
  auto &plans = found->second;
  for (auto plan = plans.begin(); plan != plans.end(); ++plan) {
    if (std::optional<Numbers> numbers = (*plan)->program.Run(call.given)) {
      std::rotate(plans.begin(), plan, plan + 1);
      return Match{plans.front(), std::move(*numbers)};
    }
  }
  return std::nullopt;
}

void Plans::Add(const Description &call, std::shared_ptr<const Plan> plan) {
  if (count_ == kPlansOfOneOperator) by_form_.clear(), count_ = 0;
  auto &plans = by_form_[call.form];
  if (plans.size() == kPlansOfOneForm) plans.pop_back(), --count_;
  plans.insert(plans.begin(), std::move(plan));
  ++count_;
}

}  // namespace ms_ops::launcher
