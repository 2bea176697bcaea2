// Launches a kernel through MindSpore's eager queues, as its own operators do.
//
// The calling thread does the work of the front-end queue, which it first lets run empty: a call has to know its inputs'
// shapes anyway. Each queue takes one producer, so that thread keeps the interpreter's lock until it has pushed.
#pragma once
#include <unistd.h>

#include <chrono>
#include <future>

#include "include/pynative/forward/pyboost/forward_task.h"
#include "include/pynative/utils/pyboost/functions/auto_grad_guard.h"
#include "include/pynative/utils/pyboost/pyboost_utils.h"
#include "include/pynative/utils/runtime/op_executor.h"
#include "include/pynative/utils/runtime/op_runner.h"
#include "include/runtime/pipeline/pipeline.h"
#include "include/runtime/utils/runtime_conf/runtime_conf.h"
#include "ir/tensor_new.h"
#include "launcher/plan.h"
#include "plugin/ascend/res_manager/device_context_conf/op_tuning_conf.h"
#include "tools/profiler/profiling.h"
#include "utils/current_state.h"

namespace mindspore::kernel::pyboost {  // Their headers would slow the build.
PYBOOST_API tensor::TensorPtr contiguous(const tensor::TensorPtr &input);
PYBOOST_API tensor::TensorPtr reshape(const tensor::TensorPtr &input, const std::vector<int64_t> &shape);
}
namespace mindspore::pynative {
PYNATIVE_EXPORT void DispatchOp(const std::shared_ptr<runtime::AsyncTask> &task);
}

namespace ms_ops::launcher {

namespace ms = mindspore;
using ms::kernel::pyboost::PyBoostUtils;
using ms::runtime::Pipeline;
using ms::runtime::ProfilerEvent;
using ms::tensor::TensorPtr;
using Tensors = std::vector<TensorPtr>;

struct Profiled : ms::runtime::ProfilerRecorder {
  Profiled(ProfilerEvent event, const std::string &label)
      : ProfilerRecorder(ms::runtime::ProfilerModule::kPynative, event, label) {}
};

inline bool SpinsEmpty(ms::runtime::AsyncRQueue &queue) {
  using Clock = std::chrono::steady_clock;
  for (const auto end = Clock::now() + std::chrono::microseconds(50); Clock::now() < end;) {
    if (queue.Empty()) return true;
  }
  return false;
}

// Waits until a queue has run empty. `push` adds a task that holds its argument, and that the queue drops last of all.
//
// Spinning is quickest while the queue's thread has a core. Otherwise it costs a time slice, and so does yielding, since
// MindSpore's idle threads spin too. But a thread that has slept gets a core at once.
template <class Push>
void Await(ms::runtime::AsyncRQueue &queue, const Push &push) {
  static int sleeps_before_spinning = 0;  // The interpreter's lock guards it.
  // A second round means that another Python thread keeps the queue filled. It cannot while we spin with that lock.
  for (bool is_first_round = true; !queue.Empty(); is_first_round = false) {
    if (!is_first_round || --sleeps_before_spinning < 0) {
      sleeps_before_spinning = 0;
      if (SpinsEmpty(queue)) return;
      sleeps_before_spinning = 64;
    }
    auto promise = std::make_shared<std::promise<void>>();
    const std::future<void> dropped = promise->get_future();
    push(std::shared_ptr<void>(nullptr, [promise](void *) { promise->set_value(); }));
    const WithoutLock released;  // A queue's thread may need it, to free a NumPy array.
    dropped.wait();
  }
}

inline void AwaitFrontEnd() {
  Await(*Pipeline::Get().frontend_stage(), [](const std::shared_ptr<void> &held) {
    ms::pynative::DispatchOp(std::make_shared<ms::pynative::PassthroughFrontendTask>([held] {}, [] {}));
  });
}

inline void AwaitBackEnd() {
  Await(*Pipeline::Get().backend_stage(), [](const std::shared_ptr<void> &held) {
    AwaitFrontEnd();
    PyBoostUtils::DispatchRun(std::make_shared<ms::runtime::PyBoostDeviceTask>([held] {}));
  });
}

inline size_t ExecutorCapacity() {
  using Options = ms::device::ascend::OpTuningConf;  // Its library is loaded only with the Ascend back end.
  static const auto options = [] {
    void *const library = dlopen("libmindspore_ascend_res_manager.so", RTLD_LAZY | RTLD_NOLOAD);
    void *const get = library ? dlsym(library, "_ZN9mindspore6device6ascend12OpTuningConf11GetInstanceEv") : nullptr;
    if (!get) throw std::runtime_error("ms_ops: MindSpore's options for Ascend were not found");
    return reinterpret_cast<decltype(&Options::GetInstance)>(get)().get();
  }();
  return std::min<size_t>(1024, options->AclnnCacheQueueLength());
}

struct KernelCall {
  Match match;
  Tensors inputs, outputs;
  ms::device::DeviceContext *context;
  size_t stream_id;

  std::vector<Buffer> Allocate() const {
    for (const TensorPtr &each : inputs) PyBoostUtils::MallocForInput(context, each);
    PyBoostUtils::MallocOpOutputs(context, outputs);
    std::vector<Buffer> buffers;
    buffers.reserve(inputs.size() + outputs.size());
    for (const Tensors *side : {&inputs, &outputs}) {
      for (const TensorPtr &each : *side) {
        const auto item_bytes = static_cast<int64_t>(each->DataItemSize());
        buffers.push_back({each->device_address()->GetMutablePtr(), item_bytes, 0, each->shape(), {}, {}});
        if (const auto &view = each->storage_info()) {
          buffers.back().offset = static_cast<int64_t>(view->storage_offset);
          buffers.back().strides = view->strides;
          buffers.back().storage_shape = view->ori_shape;
        }
      }
    }
    return buffers;
  }

  // On the back-end thread, or in its place.
  void Run() const {
    const Plan &plan = *match.plan;
    const Profiled profiled(ProfilerEvent::kPyBoostDeviceTask, plan.label);
    std::vector<Buffer> buffers = Allocate();
    if (static const bool is_a_dry_run = ms::common::IsCompileSimulation(); is_a_dry_run) return;
    if (plan.aclnn) return RunOnAscend(buffers);
    Pipeline::Get().launch_stage()->Wait();
    static auto *const profiler = ms::profiler::Profiler::GetInstance("CPU").get();
    if (!profiler->GetEnableFlag() || !profiler->GetOpTimeFlag()) return plan.cpu->Run(match.numbers, buffers);
    profiler->OpDataProducerBeginParallel(plan.label, getpid());
    plan.cpu->Run(match.numbers, buffers);
    profiler->OpDataProducerEndParallel(plan.label);
    std::vector<ms::BaseShapePtr> shapes;
    for (const TensorPtr &each : inputs) shapes.push_back(std::make_shared<ms::abstract::TensorShape>(each->shape()));
    profiler->RecordFrameWorkInfo(plan.label, shapes);
  }

  void RunOnAscend(const std::vector<Buffer> &buffers) const {
    const Plan &plan = *match.plan;
    auto *const resources = context->device_res_manager_.get();
    resources->UseStreamResInCurrentThread(stream_id);
    AclnnLaunch launch = plan.aclnn->Prepare(match.numbers, buffers, ExecutorCapacity());
    // The pool hands memory out in the order of the stream, so it can have this back once the launch is queued.
    const auto release = [resources](void *block) { resources->FreeMemory(block); };
    const std::unique_ptr<void, decltype(release)> workspace(
        launch.workspace_bytes ? resources->AllocateMemory(launch.workspace_bytes, stream_id) : nullptr, release);
    if (launch.workspace_bytes && !workspace) {
      throw std::runtime_error(plan.label + ": no memory for a workspace of " + std::to_string(launch.workspace_bytes) + " bytes");
    }
    ms::runtime::OpExecutor::DispatchLaunchTask(
        [plan = match.plan, run = std::move(launch.run), workspace = workspace.get(), resources,
         stream = resources->GetStream(stream_id)] {
          const Profiled profiled(ProfilerEvent::kPyNativeLaunchTask, plan->label);
          resources->BindDeviceToCurrentThread(false);
          run(workspace, stream);
        });
    if (!ms::runtime::RuntimeConf::GetInstance()->launch_blocking()) {
      ms::runtime::DeviceAddressUtils::ProcessCrossStreamAddress(plan.label, context, stream_id, inputs, outputs);
    } else if (!resources->SyncAllStreams()) {
      throw std::runtime_error(plan.label + ": the stream has failed");
    }
  }
};

// Returns the outputs.
inline Tensors LaunchKernel(const Match &match, const Tensors &inputs) {
  const Plan &plan = *match.plan;
  const auto device = ms::DeviceManagerConf::GetInstance()->device_type();
  KernelCall call{match, inputs, {}, ms::runtime::OpRunner::GetDeviceContext(device), ms::CurrentStream::id()};
  ms::kernel::pyboost::OpRunStatus::Get().set_run_info({false, device});
  ms::kernel::pyboost::OpRunStatus::Get().HeterBarrier(device);
  if (!plan.written.empty()) {
    const WithoutLock released;
    Pipeline::Get().WaitBpropStage();  // It notes the versions of the tensors that it saves.
    for (int64_t at : plan.written) inputs[at]->BumpVersion();
  }
  for (TensorPtr &each : call.inputs) {
    each->set_need_pipeline_sync(true);
    if (!plan.takes_views && !each->is_contiguous()) {
      const ms::kernel::pyboost::RequireGradGuard unrecorded(false);  // The gradient goes to the view itself.
      each = ms::kernel::pyboost::contiguous(each);
    }
  }
  AwaitFrontEnd();
  for (size_t at = 0; at < inputs.size(); ++at) {
    ms::runtime::DeviceAddressUtils::CreateInputTensorAddress(call.context, call.stream_id, at, call.inputs[at]);
  }
  for (const Plan::Spec &output : plan.outputs) {
    const ShapeVector shape = output.ShapeFor(match.numbers);
    call.outputs.push_back(ms::tensor::from_spec(ms::TypeId(output.type_id), shape, ms::device::DeviceType::kNone));
    call.outputs.back()->set_need_pipeline_sync(true);  // Or reading it would not wait for the kernel.
  }
  PyBoostUtils::PrepareOpOutputs(call.context, call.stream_id, call.outputs);
  if (plan.checks_contents) {
    // MindSpore goes on with its queue after a failure, and keeps only the last error. So this kernel must not judge an
    // output that was never written, and no other may be given its own.
    AwaitBackEnd();
    const WithoutLock released;
    Pipeline::Get().WaitForward();
    call.Run();
    return call.outputs;
  }
  Tensors outputs = call.outputs;
  PyBoostUtils::DispatchRun(std::make_shared<ms::runtime::PyBoostDeviceTask>(
      [call = std::make_shared<KernelCall>(std::move(call))] { call->Run(); }));
  return outputs;
}

}  // namespace ms_ops::launcher
