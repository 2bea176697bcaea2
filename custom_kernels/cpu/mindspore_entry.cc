// The functions that MindSpore calls. The primitive's attributes say which kernel runs, and on which buffers.
#include <forward_list>
#include <mutex>
#include <stdexcept>

#include "common/mindspore_abi.h"
#include "cpu/buffers.h"
#include "cpu/runtime/parallel.h"
#include "cpu/runtime/registry.h"
#include "cpu/settings.h"

namespace ms_ops {
namespace {

// Our side of the C ABI, for one call.
class PrimitiveCall : MsOpsCall {
 public:
  PrimitiveCall(const Interface &interface, const Buffers &buffers, Attributes &attributes)
      : MsOpsCall{}, tensors_(interface, buffers, attributes), settings_(interface, buffers, attributes) {
    inputs = tensors_.inputs();
    outputs = tensors_.outputs();
    input_count = static_cast<int32_t>(interface.inputs.size());
    output_count = static_cast<int32_t>(interface.outputs.size());
    get_ints = GetNumbers<int64_t, &Settings::Ints>;
    get_doubles = GetNumbers<double, &Settings::Doubles>;
    get_text = GetText;
    set_error = SetError;
    parallel_for = RunRanges;
  }

  void Run(const MsOpsKernel &kernel) {
    const int status = kernel.run(this);
    if (status == MS_OPS_DONE) return tensors_.ZeroPlaceholder();
    if (status == MS_OPS_REFUSED) throw std::invalid_argument(error_);
    throw std::runtime_error(error_);
  }

 private:
  static PrimitiveCall &Of(const MsOpsCall *call) {
    return *static_cast<PrimitiveCall *>(const_cast<MsOpsCall *>(call));
  }

  const char *Keep(const char *text) { return texts_.emplace_front(text).c_str(); }

  // Returns what `read` threw, if anything.
  template <class Read>
  const char *WithSettings(const Read &read) noexcept {
    const std::lock_guard lock(mutex_);
    try {
      read(settings_);
      return nullptr;
    } catch (const std::exception &error) {
      return Keep(error.what());
    }
  }

  template <class T, const std::vector<T> &(Settings::*kRead)(const char *)>
  static const char *GetNumbers(const MsOpsCall *call, const char *name, const T **values, int64_t *count) noexcept {
    return Of(call).WithSettings([&](Settings &settings) {
      const std::vector<T> &numbers = (settings.*kRead)(name);
      *values = numbers.data();
      *count = static_cast<int64_t>(numbers.size());
    });
  }

  static const char *GetText(const MsOpsCall *call, const char *name, const char **text) noexcept {
    return Of(call).WithSettings([&](Settings &settings) { *text = settings.Text(name).c_str(); });
  }

  static void SetError(const MsOpsCall *call, const char *message) noexcept {
    PrimitiveCall &self = Of(call);
    const std::lock_guard lock(self.mutex_);
    if (message) self.error_ = self.Keep(message);
  }

  const NamedBuffers tensors_;
  std::mutex mutex_;  // Guards the rest.
  Settings settings_;
  std::forward_list<std::string> texts_;
  const char *error_ = "the kernel stopped without saying why";
};

int Launch(const Buffers &buffers, Attributes &attributes) {
  try {
    const std::string name = attributes.String("kernel");
    const bool is_ours = !attributes.Has("kernel_library");
    const Kernel &kernel = FindKernel(is_ours ? nullptr : attributes.String("kernel_library").c_str(), name);
    PrimitiveCall(kernel.interface, buffers, attributes).Run(kernel.ChooseBuild());
  } catch (const std::invalid_argument &error) {
    throw std::invalid_argument(attributes.String("label") + ": " + error.what());
  } catch (const std::exception &error) {
    throw std::runtime_error(attributes.String("label") + ": " + error.what());
  }
  return 0;
}

}  // namespace
}  // namespace ms_ops

// Two names for one function, because MindSpore finds the shape function by appending "InferShape" to this name.
MS_OPS_EXPORT int MsOpsOne(int count, void **data, int *ranks, int64_t **shapes, const char **dtypes, void *,
                           ms_ops::Attributes *attributes) {
  return ms_ops::Launch({count, data, ranks, shapes, dtypes}, *attributes);
}

MS_OPS_EXPORT decltype(MsOpsOne) MsOpsMany __attribute__((alias("MsOpsOne")));
