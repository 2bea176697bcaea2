// An outside library whose kernels report what they were given, or misbehave.
#include <ms_ops/kernel.h>
#include <ms_ops/simd_math.h>

namespace {

using namespace ms_ops;

// Each of `reports` gets the same numbers: the sizes of the inputs, with -1 after each list.
void Sizes(const Call &call) {
  std::vector<int64_t> sizes;
  for (const char *list : {"left", "right"}) {
    for (const Tensor &tensor : call.InputList(list)) sizes.push_back(tensor.size());
    sizes.push_back(-1);
  }
  sizes.push_back(call.Input("middle").size());
  for (const Tensor &report : call.OutputList("reports")) {
    std::copy(sizes.begin(), sizes.end(), report.RequireSize(sizes.size()).Data<int64_t>());
  }
}

void Echo(const Call &call) {
  std::vector<double> values = call.Doubles("numbers");
  values.push_back(call.Int("count"));
  for (char letter : call.Text("word")) values.push_back(letter);
  std::copy(values.begin(), values.end(), call.Output("y").RequireSize(values.size()).Data<double>());
}

void Throw(const Call &call) {
  const std::string how = call.Text("how");
  if (how == "typo") call.Input("z");
  ParallelFor(64, 1 << 20, [&](int64_t, int64_t end) {
    if (end < 64) return;
    if (how == "refuse") throw std::invalid_argument("not this");
    if (how == "fail") throw std::runtime_error("it broke");
    throw 7;
  });
}

void Exponential(const Call &call) {
  const Tensor x = call.Input("x"), y = call.Output("y").RequireLike(x);
  const float *from = x.Data<float>();
  float *to = y.Data<float>();
  simd::ForEachVector(0, x.size(), [=](int64_t at, auto lanes) {
    simd::Store(to + at, simd::Exp(simd::Load(from + at, lanes)), lanes);
  });
}

MS_OPS_KERNEL("sizes", "left[], middle?, right[] -> reports[]", Sizes);
MS_OPS_KERNEL("echo", " -> y; numbers, count, word", Echo);
MS_OPS_KERNEL("throw", " -> ; how", Throw);
MS_OPS_KERNEL("exp", "x -> y", Exponential);
MS_OPS_KERNEL("malformed", "x y", Throw);
MS_OPS_KERNEL("twice", "x -> y", Throw);
MS_OPS_KERNEL("twice", "x -> y", Exponential);

}  // namespace
