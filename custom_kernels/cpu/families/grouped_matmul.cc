// One matrix product for each group of rows, and the two products that give its gradients.
#include <ms_ops/kernel.h>
#include <ms_ops/simd.h>

#include <string>
#include <vector>

namespace ms_ops {
namespace {

using namespace simd;

// The first row of each group, and then the end of the last.
std::vector<int64_t> GroupStarts(const Tensor &sizes, int64_t rows) {
  std::vector<int64_t> starts{0};
  for (int64_t group = 0; group < sizes.size(); ++group) {
    const int64_t size = sizes.dtype == DType::kInt32 ? sizes.Data<int32_t>()[group] : sizes.Data<int64_t>()[group];
    const auto refuse = [&](const std::string &problem) {
      throw std::invalid_argument("group_sizes[" + std::to_string(group) + "] is " + std::to_string(size) + problem);
    };
    if (size < 0) refuse(", but a size must not be negative");
    if (size > rows - starts.back()) {
      refuse(", which brings the sum to " + std::to_string(static_cast<uint64_t>(starts.back()) + size) +
             ", but there are only " + std::to_string(rows) + " rows");
    }
    starts.push_back(starts.back() + size);
  }
  return starts;
}

template <class T>
void Row(T *out, int64_t columns, int64_t depth, const T *a, int64_t a_step, const T *b, int64_t b_step, int64_t b_next) {
  ForEachVector(0, columns, [&](int64_t at, auto lanes) {
    Floats sum{};
    for (int64_t k = 0; k < depth; ++k) {
      Floats row{};
      if (b_next == 1) row = Load(b + k * b_step + at, lanes);
      for (int lane = 0; b_next != 1 && lane < CountOf(lanes); ++lane) row[lane] = Load(b + k + (at + lane) * b_next, 1)[0];
      sum = MulAdd(row, Load(a + k * a_step, 1)[0], sum);
    }
    Store(out + at, sum, lanes);
  });
}

void Run(const Tensor &x, const Tensor &weight, const Tensor &y, const Tensor &sizes, int which) {
  x.RequireFloat().RequireRank(2, 2);
  sizes.RequireDType({DType::kInt32, DType::kInt64}).RequireRank(1, 1);
  const int64_t rows = x.dim(0), k = x.dim(1), n = y.RequireDType({x.dtype}).RequireRank(2, 2).dim(1);
  y.RequireShape({rows, n});
  weight.RequireDType({x.dtype}).RequireShape({sizes.size(), k, n});
  const std::vector<int64_t> starts = GroupStarts(sizes, rows);
  WithFloatType(x.dtype, [&](auto type) {
    using T = decltype(type);
    T *xs = x.Data<T>(), *ys = y.Data<T>();
    if (which == 0) std::fill(ys + starts.back() * n, ys + rows * n, T{});
    if (which == 1) std::fill(xs + starts.back() * k, xs + rows * k, T{});
    ParallelFor(sizes.size(), k * n * sizeof(T), [&](int64_t begin, int64_t end) {
      for (int64_t group = begin; group < end; ++group) {
        T *w = weight.Data<T>() + group * k * n;
        const int64_t first = starts[group], last = starts[group + 1];
        for (int64_t row = first; which == 0 && row < last; ++row) Row(ys + row * n, n, k, xs + row * k, 1, w, n, 1);
        for (int64_t row = first; which == 1 && row < last; ++row) Row(xs + row * k, k, n, ys + row * n, 1, w, 1, n);
        for (int64_t row = 0; which == 2 && row < k; ++row) {
          Row(w + row * n, n, last - first, xs + first * k + row, k, ys + first * n, n, 1);
        }
      }
    });
  });
}

void Forward(const Call &call) { Run(call.Input("x"), call.Input("weight"), call.Output("y"), call.Input("group_sizes"), 0); }
void InputGrad(const Call &call) { Run(call.Output("dx"), call.Input("weight"), call.Input("dy"), call.Input("group_sizes"), 1); }
void WeightGrad(const Call &call) { Run(call.Input("x"), call.Output("d_weight"), call.Input("dy"), call.Input("group_sizes"), 2); }

MS_OPS_KERNEL("grouped_matmul", "x, weight, group_sizes -> y", Forward);
MS_OPS_KERNEL("grouped_matmul_input_grad", "dy, weight, group_sizes -> dx", InputGrad);
MS_OPS_KERNEL("grouped_matmul_weight_grad", "x, dy, group_sizes -> d_weight", WeightGrad);

}  // namespace
}  // namespace ms_ops
