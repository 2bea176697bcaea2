// Operators that combine the elements along axes.
#include <algorithm>

#include "built_in.h"

namespace sim {
namespace {

template <class T>
T Fold(Reduction reduction, const T* values, int64_t count) {
  const bool extreme = reduction == Reduction::kMax || reduction == Reduction::kMin;
  Promised(count > 0 || !extreme, "the extreme of no elements");
  T result = extreme ? values[0] : reduction == Reduction::kProduct;
  for (int64_t i = 0; i < count; ++i) {
    switch (reduction) {
      case Reduction::kMax: result = Larger(result, values[i]); break;
      case Reduction::kMin: result = Smaller(result, values[i]); break;
      case Reduction::kProduct: result *= values[i]; break;
      default: result += values[i];
    }
  }
  return reduction == Reduction::kMean ? result / static_cast<double>(count) : result;
}

// Calls change(row of `first`, row of `second`, length) along `axis`, and writes the changed rows to `out`.
template <class T, class Change>
void ChangeRows(Tensor first, Tensor second, int64_t axis, Tensor out, Change change) {
  const aclTensor rows = first->MoveToEnd(axis);
  auto values = Read<T>(rows);
  const auto others = second ? Read<T>(second->MoveToEnd(axis)) : values;
  for (size_t start = 0; start < values.size(); start += rows.shape.back()) {
    change(&values[start], &others[start], rows.shape.back());
  }
  Write(out->MoveToEnd(axis), values);
}

void Softmax(double* x, const double*, int64_t count) {
  LogSoftmax(x, nullptr, count);
  for (int64_t i = 0; i < count; ++i) x[i] = std::exp(x[i]);
}

void LogSoftmaxBackward(double* grad, const double* y, int64_t count) {
  const double total = Fold(Reduction::kSum, grad, count);
  for (int64_t i = 0; i < count; ++i) grad[i] -= std::exp(y[i]) * total;
}

void SoftmaxBackward(double* grad, const double* y, int64_t count) {
  double total = 0;
  for (int64_t i = 0; i < count; ++i) total += grad[i] * y[i];
  for (int64_t i = 0; i < count; ++i) grad[i] = y[i] * (grad[i] - total);
}

void Matmul(aclTensor left, aclTensor right, const aclTensor& out) {
  const int64_t batch_rank = std::max<int64_t>(std::max(left.rank(), right.rank()) - 2, 0);
  if (left.rank() == 1) left = left.Unsqueeze(0);
  if (right.rank() == 1) right = right.Unsqueeze(1);
  const int64_t m = left.shape[left.rank() - 2], k = left.shape.back(), n = right.shape.back();
  const auto batched = [&](int64_t rows, int64_t columns) {
    Shape shape(out.shape.begin(), out.shape.begin() + batch_rank);
    shape.insert(shape.end(), {rows, columns});
    return shape;
  };
  const auto a = Read<double>(left.Broadcast(batched(m, k))), b = Read<double>(right.Broadcast(batched(k, n)));
  std::vector<double> c(Product(batched(m, n)));
  for (size_t row = 0; row * n < c.size(); ++row) {
    for (int64_t i = 0; i < k; ++i) {
      const double factor = a[row * k + i], *terms = &b[(row / m * k + i) * n];
      for (int64_t j = 0; j < n; ++j) c[row * n + j] += factor * terms[j];
    }
  }
  Write(out, c);
}

}  // namespace

void LogSoftmax(double* x, const double*, int64_t count) {
  const double largest = Fold(Reduction::kMax, x, count);
  double total = 0;
  for (int64_t i = 0; i < count; ++i) total += std::exp(x[i] - largest);
  for (int64_t i = 0; i < count; ++i) x[i] = x[i] - largest - std::log(total);
}

void RunningSum(Tensor self, int64_t axis, Tensor out) {
  WithNumberType(out, [&](auto zero) {
    ChangeRows<decltype(zero)>(self, nullptr, axis, out, [](auto* x, auto*, int64_t count) {
      for (int64_t i = 1; i < count; ++i) x[i] += x[i - 1];
    });
  });
}

void Reduce(Reduction reduction, const aclTensor& source, const Shape& axes, const aclTensor& out) {
  Shape order, reduced;
  for (int64_t axis = 0; axis < source.rank(); ++axis) {
    const auto names_it = [&](int64_t named) { return source.Axis(named) == axis; };
    (axes.empty() || std::any_of(axes.begin(), axes.end(), names_it) ? reduced : order).push_back(axis);
  }
  int64_t rows = 1, length = 1;
  for (int64_t axis : order) rows *= source.shape[axis];
  for (int64_t axis : reduced) length *= source.shape[axis];
  order.insert(order.end(), reduced.begin(), reduced.end());
  WithNumberType(&out, [&](auto zero) {
    const auto values = Read<decltype(zero)>(source.Permute(order));
    std::vector<decltype(zero)> results(rows);
    for (int64_t row = 0; row < rows; ++row) results[row] = Fold(reduction, values.data() + row * length, length);
    Write(out, results);
  });
}

BUILT_IN(aclnnReduceSum, Tensor self, Ints dims, bool keepDims, aclDataType dtype, Tensor out)
DOES(Reduce(Reduction::kSum, *self, dims ? dims->values : Shape(), *out))
BUILT_IN(aclnnMean, Tensor self, Ints dims, bool keepDims, aclDataType dtype, Tensor out)
DOES(Reduce(Reduction::kMean, *self, dims ? dims->values : Shape(), *out))
BUILT_IN(aclnnAmax, Tensor self, Ints dims, bool keepDims, Tensor out)
DOES(Reduce(Reduction::kMax, *self, dims->values, *out))
BUILT_IN(aclnnAmin, Tensor self, Ints dims, bool keepDims, Tensor out)
DOES(Reduce(Reduction::kMin, *self, dims->values, *out))
BUILT_IN(aclnnMax, Tensor self, Tensor out) DOES(Reduce(Reduction::kMax, *self, {}, *out))
BUILT_IN(aclnnMin, Tensor self, Tensor out) DOES(Reduce(Reduction::kMin, *self, {}, *out))

BUILT_IN(aclnnSoftmax, Tensor self, int64_t dim, Tensor out) DOES(ChangeRows<double>(self, nullptr, dim, out, Softmax))
BUILT_IN(aclnnLogSoftmax, Tensor self, int64_t dim, Tensor out)
DOES(ChangeRows<double>(self, nullptr, dim, out, LogSoftmax))
BUILT_IN(aclnnSoftmaxBackward, Tensor gradOutput, Tensor output, int64_t dim, Tensor out)
DOES(ChangeRows<double>(gradOutput, output, dim, out, SoftmaxBackward))
BUILT_IN(aclnnLogSoftmaxBackward, Tensor gradOutput, Tensor output, int64_t dim, Tensor out)
DOES(ChangeRows<double>(gradOutput, output, dim, out, LogSoftmaxBackward))

BUILT_IN(aclnnMatmul, Tensor self, Tensor mat2, Tensor out, int8_t cubeMathType) DOES(Matmul(*self, *mat2, *out))
BUILT_IN(aclnnMm, Tensor self, Tensor mat2, Tensor out, int8_t cubeMathType) DOES(Matmul(*self, *mat2, *out))
BUILT_IN(aclnnBatchMatMul, Tensor self, Tensor mat2, Tensor out, int8_t cubeMathType) DOES(Matmul(*self, *mat2, *out))

BUILT_IN(aclnnCumsum, Tensor self, int64_t dim, aclDataType dtype, Tensor out) DOES(RunningSum(self, dim, out))

}  // namespace sim
