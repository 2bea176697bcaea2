// The layers, the loss and the optimizer that MindSpore launches through the older interface.
#include <algorithm>

#include "aclop.h"

namespace sim::aclop {
namespace {

using Reals = std::vector<double>;

Reals Input(const Call& call, size_t index) { return Read<double>(call.in.at(index)); }

void WriteAll(const std::vector<aclTensor>& tensors, std::initializer_list<Reals> values) {
  size_t index = 0;
  for (const Reals& each : values) Write(tensors.at(index++), each);
}

}  // namespace

// Inputs: indices, depth, on, off.
void OneHot(const Call& call) {
  const aclTensor rows = call.out[0].MoveToEnd(call.Attribute("axis"));
  const int64_t depth = rows.shape.back();
  const double on = Input(call, 2).at(0);
  const Shape indices = call.Values(0);
  Reals values(rows.size(), Input(call, 3).at(0));
  for (size_t row = 0; row < indices.size(); ++row) {
    if (indices[row] >= 0 && indices[row] < depth) values[row * depth + indices[row]] = on;
  }
  Write(rows, values);
}

// Inputs: x, gamma, beta. Outputs: y, mean, variance.
void LayerNorm(const Call& call) {
  const Reals gamma = Input(call, 1), beta = Input(call, 2);
  Reals x = Input(call, 0), mean(call.out.at(1).size()), variance(mean.size());
  const size_t width = gamma.size();
  if (mean.size() * width != x.size()) Fatal("LayerNorm with two different first axes is not simulated");
  const double epsilon = call.Real("epsilon", 1e-7);
  for (size_t i = 0; i < x.size(); ++i) mean[i / width] += x[i] / width;
  for (size_t i = 0; i < x.size(); ++i) x[i] -= mean[i / width];
  for (size_t i = 0; i < x.size(); ++i) variance[i / width] += x[i] * x[i] / width;
  for (size_t i = 0; i < x.size(); ++i) {
    x[i] = x[i] / std::sqrt(variance[i / width] + epsilon) * gamma[i % width] + beta[i % width];
  }
  WriteAll(call.out, {x, mean, variance});
}

// Inputs: dy, x, variance, mean, gamma. Outputs: the gradients of x, gamma and beta.
void LayerNormGrad(const Call& call) {
  const Reals variance = Input(call, 2), mean = Input(call, 3), gamma = Input(call, 4);
  const size_t width = gamma.size();
  Reals grad = Input(call, 0), x = Input(call, 1), d_gamma(width), d_beta(width);
  for (size_t row = 0; row < mean.size(); ++row) {
    const double scale = 1 / std::sqrt(variance[row] + call.Real("epsilon", 1e-12));
    double *g = &grad[row * width], *normed = &x[row * width], shift = 0, stretch = 0;
    for (size_t i = 0; i < width; ++i) {
      normed[i] = (normed[i] - mean[row]) * scale;
      d_gamma[i] += g[i] * normed[i];
      d_beta[i] += g[i];
      g[i] *= gamma[i];
      shift += g[i] / width;
      stretch += g[i] * normed[i] / width;
    }
    for (size_t i = 0; i < width; ++i) g[i] = scale * (g[i] - shift - normed[i] * stretch);
  }
  WriteAll(call.out, {grad, d_gamma, d_beta});
}

// Inputs: logits, labels. Outputs: each row's loss, and its gradient.
void SoftmaxCrossEntropy(const Call& call) {
  const Reals labels = Read<double>(call.in.at(1).Broadcast(call.in[0].shape));
  Reals x = Input(call, 0), losses(call.out[0].size());
  const size_t width = call.in[0].shape.back();
  for (size_t row = 0; row < losses.size(); ++row) LogSoftmax(&x[row * width], nullptr, width);
  for (size_t i = 0; i < x.size(); ++i) {
    losses[i / width] -= labels[i] * x[i];
    x[i] = std::exp(x[i]) - labels[i];
  }
  WriteAll(call.out, {losses, x});
}

// Inputs: the gradient; v, m and the weight, which are updated in place and are also the outputs; then the numbers.
void AdamWithDecay(const Call& call) {
  const auto number = [&](size_t index) { return Input(call, index).at(0); };
  const double rate = number(4), m_kept = number(5), m_added = number(6), v_kept = number(7), v_added = number(8);
  const double decay = number(9), epsilon = number(10);
  const Reals grad = Input(call, 0);
  Reals v = Input(call, 1), m = Input(call, 2), weight = Input(call, 3);
  for (const Reals* state : {&v, &m, &weight}) {
    if (state->size() != grad.size()) Fatal("Adam's gradient, moments and weight differ in size");
  }
  for (size_t i = 0; i < grad.size(); ++i) {
    v[i] = v_kept * v[i] + v_added * grad[i] * grad[i];
    m[i] = m_kept * m[i] + m_added * grad[i];
    weight[i] -= rate * (m[i] / (std::sqrt(v[i]) + epsilon) + decay * weight[i]);
  }
  WriteAll({call.in[1], call.in[2], call.in[3]}, {v, m, weight});
  WriteAll(call.out, {v, m, weight});
}

}  // namespace sim::aclop
