// One matrix product for each group of rows, and the two products that give its gradients.
#include <ms_ops/kernel.h>

#include <string>
#include <vector>

#include "cpu/matmul/products.h"

namespace ms_ops {
namespace {

using namespace matmul;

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

// The tensors of y = x * weight. In a gradient, one of the factors is the output.
class Groups {
 public:
  Groups(const Tensor &x, const Tensor &weight, const Tensor &y, const Tensor &sizes) : x_(x), weight_(weight), y_(y) {
    sizes.RequireDType({DType::kInt32, DType::kInt64}).RequireRank(1, 1);
    rows_ = x.RequireFloat().RequireRank(2, 2).dim(0);
    in_ = x.dim(1);
    out_ = y.RequireDType({x.dtype}).RequireRank(2, 2).dim(1);
    y.RequireShape({rows_, out_});
    weight.RequireDType({x.dtype}).RequireShape({sizes.size(), in_, out_});
    starts_ = GroupStarts(sizes, rows_);
  }

  void WriteY() const {
    Run(Transposed::kNeither, ZerosPastTheGroups(y_), [&](void *x, void *weight, void *y, int64_t rows) {
      return Product{x, weight, y, rows, out_, in_, in_, out_};
    });
  }
  void WriteX() const {
    Run(Transposed::kRight, ZerosPastTheGroups(x_), [&](void *x, void *weight, void *y, int64_t rows) {
      return Product{y, weight, x, rows, in_, out_, out_, out_};
    });
  }
  void WriteWeight() const {
    Run(Transposed::kLeft, {}, [&](void *x, void *weight, void *y, int64_t rows) {
      return Product{x, y, weight, in_, out_, rows, in_, out_};
    });
  }

 private:
  static void *At(const Tensor &tensor, int64_t element) {
    return static_cast<char *>(tensor.data) + element * tensor.element_bytes();
  }

  std::vector<Product> ZerosPastTheGroups(const Tensor &out) const {
    return {{nullptr, nullptr, At(out, starts_.back() * out.dim(1)), rows_ - starts_.back(), out.dim(1), 0, 0, 0}};
  }

  template <class ProductOf>
  void Run(Transposed transposed, std::vector<Product> products, const ProductOf &product_of) const {
    for (size_t group = 0; group + 1 < starts_.size(); ++group) {
      const int64_t first = starts_[group], rows = starts_[group + 1] - first;
      products.push_back(product_of(At(x_, first * in_), At(weight_, group * in_ * out_), At(y_, first * out_), rows));
    }
    Multiply(WithFloatType(x_.dtype, [=](auto type) { return FormatOf<decltype(type)>(transposed); }), products);
  }

  Tensor x_, weight_, y_;
  int64_t rows_, in_, out_;
  std::vector<int64_t> starts_;
};

void Forward(const Call &call) {
  Groups(call.Input("x"), call.Input("weight"), call.Output("y"), call.Input("group_sizes")).WriteY();
}

void InputGrad(const Call &call) {
  Groups(call.Output("dx"), call.Input("weight"), call.Input("dy"), call.Input("group_sizes")).WriteX();
}

void WeightGrad(const Call &call) {
  Groups(call.Input("x"), call.Output("d_weight"), call.Input("dy"), call.Input("group_sizes")).WriteWeight();
}

MS_OPS_KERNEL("grouped_matmul", "x, weight, group_sizes -> y", Forward);
MS_OPS_KERNEL("grouped_matmul_input_grad", "dy, weight, group_sizes -> dx", InputGrad);
MS_OPS_KERNEL("grouped_matmul_weight_grad", "x, dy, group_sizes -> d_weight", WeightGrad);

}  // namespace
}  // namespace ms_ops
