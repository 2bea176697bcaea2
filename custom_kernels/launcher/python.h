// Holding Python objects where the interpreter's lock is not held.
#pragma once
#include <pybind11/pybind11.h>

#include <mutex>
#include <vector>

#include "launcher/program.h"

namespace ms_ops::launcher {

namespace py = pybind11;

// Any thread may drop one. Waiting for the lock there could deadlock with a caller that waits for that thread.
class SharedObject {
 public:
  explicit SharedObject(py::object object) : object_(object.release().ptr()) {}
  SharedObject(const SharedObject &) = delete;
  ~SharedObject() {
    const std::lock_guard lock(dropped().mutex);
    dropped().objects.push_back(object_);
  }

  py::handle get() const { return object_; }

  // Needs the lock.
  static void FreeDropped() {
    std::unique_lock lock(dropped().mutex);
    const std::vector<PyObject *> objects = std::exchange(dropped().objects, {});
    lock.unlock();
    for (PyObject *each : objects) Py_DECREF(each);
  }

 private:
  struct Dropped {
    std::mutex mutex;
    std::vector<PyObject *> objects;
  };
  static Dropped &dropped() {
    static auto &dropped = *new Dropped;
    return dropped;
  }

  PyObject *object_;
};

class WithoutLock {
 public:
  WithoutLock() : state_(PyEval_SaveThread()) {}
  WithoutLock(const WithoutLock &) = delete;
  ~WithoutLock() { PyEval_RestoreThread(state_); }

 private:
  PyThreadState *state_;
};

class WithLock {
 public:
  WithLock() : state_(PyGILState_Ensure()) {}
  WithLock(const WithLock &) = delete;
  ~WithLock() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_;
};

inline py::object Own(PyObject *object) {
  if (!object) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(object);
}

inline py::tuple ToPython(const Numbers &numbers) {
  py::tuple items(numbers.size());
  for (size_t at = 0; at < numbers.size(); ++at) PyTuple_SET_ITEM(items.ptr(), at, PyLong_FromLongLong(numbers[at]));
  return items;
}

}  // namespace ms_ops::launcher
