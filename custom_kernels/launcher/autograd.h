// Records a call for the backward pass, as one step whatever route it took.
#pragma once
#include "include/pynative/backward/function.h"
#include "include/utils/pynative/grad_state.h"
#include "include/utils/tensor_py.h"
#include "launcher/queues.h"

namespace mindspore::pynative::autograd {  // Exported, but its header declares it only as a friend.
PYNATIVE_EXPORT void CppFunctionDoGrad(AutogradContext *, const TensorPtrList &, TensorPtrList *);
}

namespace ms_ops::launcher {

namespace autograd = mindspore::pynative::autograd;

inline py::object ToPython(const TensorPtr &tensor) { return tensor ? Own(ms::tensor::Wrap(tensor)) : py::none(); }

struct NoFunction {
  static Tensors Backward(autograd::AutogradContext *, const Tensors &) { return {}; }
};

// MindSpore's Function<T>::Apply would make this node, but only for a fixed list of arguments.
struct Node : autograd::CppFunctionNode<NoFunction> {
  Node(const Match &planned, size_t output_count) : CppFunctionNode(planned.plan->label, output_count), match(planned) {}

  // Only the bprop queue knows which inputs need a gradient, and says so with the edges.
  void SaveWhatIsNeeded(const Tensors &inputs_and_outputs, const Tensors &differentiable) {
    if (IsEmpty()) {
      for (const TensorPtr &each : differentiable) autograd::impl::GetAutogradMetaImpl(each)->set_grad_node(nullptr);
      return;
    }
    Tensors saved;
    for (const auto &[tensor, readers] : match.plan->saved) {
      const bool is_read = std::any_of(readers.begin(), readers.end(), [&](int64_t at) { return next_edges_[at].is_defined(); });
      saved.push_back(is_read ? inputs_and_outputs[tensor] : nullptr);
    }
    context_.SaveForBackward(saved);
    const std::shared_ptr<void> forget(nullptr, [&](void *) { context_.SaveForBackward({}); });  // An output holds us.
    context_.GenerateSavedNodes();
  }

  ms::ValuePtrList CallBackward(const ms::ValuePtrList &gradients) override {
    const Plan &plan = *match.plan;
    const Tensors saved = context_.GetSavedTensors();
    if (saved.size() != plan.saved.size()) {
      throw std::runtime_error(plan.label + ": an earlier backward pass has freed the tensors that were saved");
    }
    const WithLock lock;
    py::tuple arguments(1 + saved.size() + gradients.size());
    size_t next = 0;
    arguments[next++] = ToPython(match.numbers);
    for (const TensorPtr &each : saved) arguments[next++] = ToPython(each);
    for (const ms::ValuePtr &each : gradients) arguments[next++] = ToPython(each->cast<TensorPtr>());
    const py::object answer = Own(PyObject_Call(plan.backward.get().ptr(), arguments.ptr(), nullptr));
    AwaitFrontEnd();  // The engine goes on in its place.
    ms::ValuePtrList results;
    for (py::handle each : answer) {
      const size_t at = results.size();
      results.push_back(each.is_none() || !next_edges_.at(at).is_defined() ? ms::ValuePtr(ms::kNone) : Fitted(at, each));
    }
    return results;
  }

  // The engine believes a C++ node's gradients, whatever their dtypes and shapes.
  TensorPtr Fitted(size_t input, py::handle gradient) const {
    const Plan::Spec &spec = match.plan->inputs.at(input);
    const Numbers shape = spec.ShapeFor(match.numbers);
    const TensorPtr tensor = ms::tensor::IsTensorPy(gradient) ? ms::tensor::ConvertToTensor(gradient) : nullptr;
    if (tensor && tensor->data_type() == spec.type_id && tensor->shape() == shape) return tensor;
    const py::object fitted = match.plan->fitted.get()(input, gradient, ToPython(shape));
    AwaitFrontEnd();
    return ms::tensor::ConvertToTensor(fitted);
  }

  Match match;
};

inline bool IsRecording() { return ms::pynative::GradState::Get().RequiresGrad(); }

inline void Record(const Match &match, Tensors inputs, const Tensors &outputs) {
  // The node never sees an integer output, because MarkNonDifferentiable misnumbers the outputs behind it.
  Tensors differentiable;
  for (int64_t at : match.plan->differentiable) differentiable.push_back(outputs[at]);
  const auto node = autograd::BackwardNode::Create<Node>(match, differentiable.size());
  node->SetContextBackwardNode(node);
  AwaitFrontEnd();
  autograd::CppFunctionDoGrad(&node->context_, inputs, &differentiable);
  inputs.insert(inputs.end(), outputs.begin(), outputs.end());
  auto save = [node, tensors = std::move(inputs), differentiable = std::move(differentiable)] {
    node->SaveWhatIsNeeded(tensors, differentiable);
  };
  auto &queue = *Pipeline::Get().bprop_stage();
  if (queue.Empty()) return save();  // As it is whenever MindSpore does without that queue.
  const auto task = std::make_shared<ms::runtime::PassthroughDeviceTask>(std::move(save));
  const WithoutLock released;
  queue.Push(task);
}

}  // namespace ms_ops::launcher
