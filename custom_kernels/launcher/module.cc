// The Python module. A launcher is a function of one operator's tensors and settings, which finds their plan and runs it.
//
// This is the only unit with MindSpore's headers, which are slow to compile.
#include <pybind11/stl.h>

#include "include/utils/pynative/common_utils.h"
#include "launcher/autograd.h"

namespace ms_ops::launcher {
namespace {

struct Arguments {
  PyObject *const *items;
  size_t count;
};

class Launcher {
 public:
  Launcher(py::object plan, py::object prepare, std::vector<bool> is_variable)
      : plan_(std::move(plan)), prepare_(std::move(prepare)), is_variable_(std::move(is_variable)) {}

  py::object Call(Arguments arguments, bool is_prepared = false) {
    if (arguments.count < is_variable_.size()) throw py::type_error("a launcher takes the tensors and every setting");
    AwaitFrontEnd();
    Description call;
    Tensors inputs;
    const bool is_plain = Describe(arguments, call, inputs);
    if (!is_plain && !is_prepared) {
      const py::tuple prepared = Own(PyObject_Vectorcall(prepare_.ptr(), arguments.items, arguments.count, nullptr));
      return Call({PySequence_Fast_ITEMS(prepared.ptr()), prepared.size()}, true);
    }
    std::optional<Match> match = is_plain ? plans_.Find(call) : std::nullopt;
    if (!match) {
      SharedObject::FreeDropped();
      const auto plan = std::make_shared<Plan>(Invoke(plan_, py::bool_(is_plain), arguments));
      match = Match{plan, plan->program.Run(is_plain ? call.given : Numbers()).value()};
      if (is_plain) plans_.Add(call, plan);
      AwaitFrontEnd();
    }
    return Run(*match, {arguments.items, arguments.count - is_variable_.size()}, std::move(inputs));
  }

 private:
  // False if Python has to look at an argument first.
  bool Describe(Arguments arguments, Description &call, Tensors &inputs) const {
    const size_t tensor_count = arguments.count - is_variable_.size();
    call.form.reserve(32), call.given.reserve(32), inputs.reserve(2 * tensor_count);
    call.form.push_back(static_cast<int64_t>(ms::DeviceManagerConf::GetInstance()->device_type()));
    call.form.push_back(static_cast<int64_t>(tensor_count));
    for (PyObject *const *item = arguments.items; item != arguments.items + tensor_count; ++item) {
      if (*item == Py_None) {
        call.form.push_back(-1);
        continue;
      }
      if (!ms::tensor::IsPyObjectTensorPy(*item)) return false;
      const ms::tensor::TensorPy &wrapper = reinterpret_cast<ms::tensor::PyType<ms::tensor::TensorPy> *>(*item)->value;
      if (const py::object initializer = wrapper.GetInitializer(); initializer && !initializer.is_none()) return false;
      const TensorPtr &tensor = inputs.emplace_back(wrapper.GetTensor());
      call.form.insert(call.form.end(), {tensor->data_type(), static_cast<int64_t>(tensor->shape().size())});
      call.given.insert(call.given.end(), tensor->shape().begin(), tensor->shape().end());
    }
    for (size_t at = 0; at < is_variable_.size(); ++at) {
      if (!call.AddSetting(arguments.items[tensor_count + at], is_variable_[at])) return false;
    }
    return true;
  }

  static py::object Invoke(py::handle function, py::handle first, Arguments rest) {
    std::vector<PyObject *> arguments{first.ptr()};
    arguments.insert(arguments.end(), rest.items, rest.items + rest.count);
    return Own(PyObject_Vectorcall(function.ptr(), arguments.data(), arguments.size(), nullptr));
  }

  static py::object Run(const Match &match, Arguments tensors, Tensors inputs) {
    const Plan &plan = *match.plan;
    const Profiled profiled(ProfilerEvent::kRunOp, plan.label);
    const bool has_steps = !plan.steps.get().is_none(), is_recording = IsRecording();
    if (has_steps && (plan.differentiates_steps || !is_recording)) {
      return Invoke(plan.steps.get(), ToPython(match.numbers), tensors);
    }
    const Tensors outputs = has_steps ? RunUnrecorded(match, tensors) : LaunchKernel(match, inputs);
    if (is_recording && !plan.backward.get().is_none()) Record(match, std::move(inputs), outputs);
    return Returned(plan.returned.get(), tensors, outputs);
  }

  static Tensors RunUnrecorded(const Match &match, Arguments tensors) {
    const ms::pynative::NoGradGuard unrecorded;
    const py::object results = Invoke(match.plan->steps.get(), ToPython(match.numbers), tensors);
    AwaitFrontEnd();
    Tensors outputs(match.plan->outputs.size());
    Collect(match.plan->returned.get(), results, outputs);
    return outputs;
  }

  // The opposite of `Returned`. A step may give an input, or a view, to which autograd would not let the caller write.
  static void Collect(py::handle pattern, py::handle results, Tensors &outputs) {
    if (PyTuple_Check(pattern.ptr())) {
      for (size_t at = 0; at < py::len(pattern); ++at) Collect(pattern[py::int_(at)], results[py::int_(at)], outputs);
    } else if (!pattern.is_none()) {
      if (!ms::tensor::IsTensorPy(results)) throw py::type_error("ms_ops: a body or a detour must return Tensors");
      const TensorPtr result = ms::tensor::ConvertToTensor(results);
      outputs.at(pattern.cast<size_t>()) = ms::pynative::CommonUtils::ShallowCopyAndDetachForTensor(result);
    }
  }

  static py::object Returned(py::handle pattern, Arguments tensors, const Tensors &outputs) {
    if (pattern.is_none()) return py::none();
    if (PyLong_Check(pattern.ptr())) {
      const long at = PyLong_AsLong(pattern.ptr());
      return at < 0 ? py::reinterpret_borrow<py::object>(tensors.items[~at]) : ToPython(outputs[at]);
    }
    py::tuple items(PyTuple_GET_SIZE(pattern.ptr()));
    for (size_t at = 0; at < items.size(); ++at) items[at] = Returned(PyTuple_GET_ITEM(pattern.ptr(), at), tensors, outputs);
    return items;
  }

  py::object plan_, prepare_;
  std::vector<bool> is_variable_;
  Plans plans_;
};

// By hand, because pybind11's dispatch would be a fifth of a call's cost.
template <class Body>
PyObject *ForPython(const Body &body) {
  try {
    return body().release().ptr();
  } catch (py::error_already_set &error) {
    error.restore();
  } catch (const py::builtin_exception &error) {
    error.set_error();
  } catch (const std::bad_alloc &) {
    PyErr_NoMemory();
  } catch (const std::exception &error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

Launcher *LauncherIn(PyObject *capsule) { return static_cast<Launcher *>(PyCapsule_GetPointer(capsule, nullptr)); }

PyObject *Launch(PyObject *capsule, PyObject *const *arguments, Py_ssize_t count) {
  return ForPython([&] { return LauncherIn(capsule)->Call({arguments, static_cast<size_t>(count)}); });
}

PyObject *NewLauncher(PyObject *, PyObject *arguments) {
  return ForPython([&] {
    static PyMethodDef launch{"launch", reinterpret_cast<PyCFunction>(reinterpret_cast<void *>(Launch)), METH_FASTCALL, nullptr};
    const auto [plan, prepare, is_variable] = py::handle(arguments).cast<std::tuple<py::object, py::object, std::vector<bool>>>();
    const auto destroy = [](PyObject *capsule) { delete LauncherIn(capsule); };
    return Own(PyCFunction_New(&launch, Own(PyCapsule_New(new Launcher(plan, prepare, is_variable), nullptr, destroy)).ptr()));
  });
}

// MindSpore's own reshape, made on this thread. From its queue, the launcher that takes the result would wait for it.
PyObject *Reshape(PyObject *, PyObject *arguments) {
  return ForPython([&] {
    AwaitFrontEnd();
    const auto [tensor, shape] = py::handle(arguments).cast<std::pair<TensorPtr, Numbers>>();
    ms::kernel::pyboost::OpRunStatus::Get().set_run_info({true, ms::DeviceManagerConf::GetInstance()->device_type()});
    const ms::kernel::pyboost::RequireGradGuard recording(IsRecording());
    return Own(ms::tensor::PackTensor(ms::kernel::pyboost::reshape(tensor, shape), true));
  });
}

PyMethodDef functions[] = {{"new_launcher", NewLauncher, METH_VARARGS, nullptr}, {"reshape", Reshape, METH_VARARGS, nullptr}, {}};
PyModuleDef module{PyModuleDef_HEAD_INIT, "launcher", nullptr, -1, functions, nullptr, nullptr, nullptr, nullptr};

}  // namespace
}  // namespace ms_ops::launcher

PyMODINIT_FUNC PyInit_launcher() { return PyModule_Create(&ms_ops::launcher::module); }
