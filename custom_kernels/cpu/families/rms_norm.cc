// y = x * rstd * weight, where rstd = 1 / sqrt(mean(x^2) + epsilon) over each row, and its gradient.
#include <ms_ops/kernel.h>

#include <cmath>
#include <memory>

#include "cpu/simd/rows.h"

namespace ms_ops {
namespace {

using namespace simd;

constexpr int64_t kMostRowsAtOnce = 16, kLeadBytes = 4096;

// Short rows are summed in batches, because one alone would mostly wait for its sum and its square root.
int64_t RowsAtOnce(int64_t width) { return std::clamp<int64_t>(512 / width, 1, kMostRowsAtOnce); }

// A float32 value for each column, in the order in which ForEachTwoVectors loads a row.
class Columns {
 public:
  explicit Columns(int64_t width) : vectors_(DivideRoundingUp(width, kLanes)) {}

  class View {
   public:
    explicit View(Floats *vectors) : vectors_(vectors) {}
    Pair Get(uint64_t at, TwoVectors) const { return {vectors_[at / kLanes], vectors_[at / kLanes + 1]}; }
    template <class Lanes>
    Floats Get(uint64_t at, Lanes) const { return vectors_[at / kLanes]; }
    void Set(uint64_t at, Pair values) const { Set(at, values.first), Set(at + kLanes, values.second); }
    void Set(uint64_t at, Floats values) const { vectors_[at / kLanes] = values; }

   private:
    Floats *vectors_;
  };

  // Loops hold a view by value, because the compiler must assume that their stores overwrite this object.
  View view() { return View(vectors_.data()); }

 private:
  std::vector<Floats> vectors_;
};

// Rows of bfloat16 come apart into even and odd columns, so what goes with them must too.
template <class T, class From, class Lanes>
auto LoadInOrderOf(const From *from, Lanes lanes) {
  if constexpr (std::is_same_v<T, BFloat16> && std::is_same_v<Lanes, TwoVectors>) {
    return LoadEvenOdd(from, AllLanes{});
  } else {
    return Load(from, lanes);
  }
}

template <class T, class Values, class Lanes>
void StoreFromOrderOf(float *to, Values values, Lanes lanes) {
  if constexpr (std::is_same_v<T, BFloat16> && std::is_same_v<Lanes, TwoVectors>) {
    StoreEvenOdd(to, values, AllLanes{});
  } else {
    Store(to, values, lanes);
  }
}

template <class T>
Columns Widened(const Tensor &weight) {
  Columns columns(weight.size());
  const auto widen = [&](const auto *from) {
    ForEachTwoVectors(0, weight.size(), [&, to = columns.view()](int64_t at, auto lanes) {
      to.Set(at, LoadInOrderOf<T>(from + at, lanes));
    });
  };
  weight.dtype == DType::kFloat32 ? widen(weight.Data<float>()) : widen(weight.Data<T>());
  return columns;
}

struct Means {
  float squares, products;
};

// Of what add(squares, products, column, lanes) accumulates over a row.
template <class Add>
Means RowMeans(int64_t width, double share, const Add &add) {
  double all_squares = 0, all_products = 0;
  for (int64_t begin = 0; begin < width; begin += kSummedInFloat32) {
    Pair squares{}, products{};
    ForEachTwoVectors(begin, std::min(width, begin + kSummedInFloat32),
                      [&](int64_t at, auto lanes) { add(squares, products, at, lanes); });
    all_squares += SumOfLanes(squares), all_products += SumOfLanes(products);
  }
  return {static_cast<float>(all_squares * share), static_cast<float>(all_products * share)};
}

struct Rows {
  int64_t width;
  Columns::View weight;
  float epsilon;
  bool stream;
};

// With kWidth, the width is a constant. The loops over a short row otherwise cost as much as its arithmetic.
template <class T, int64_t kWidth>
[[gnu::flatten]] void ForwardRows(Rows rows, const T *x, T *y, float *rstd, int64_t first, int64_t last) {
  const int64_t width = kWidth ? kWidth : rows.width, batch = RowsAtOnce(width);
  const int64_t lead = std::max<int64_t>(batch * width, kLeadBytes / sizeof(T));
  const double share = 1.0 / width;
  const Columns::View weight = rows.weight;
  LineWriter writer(rows.stream);
  for (; first < last; first += batch) {
    const int64_t count = std::min(batch, last - first);
    float scales[kMostRowsAtOnce];
    for (int64_t index = 0; index < count; ++index) {
      const T *from = x + (first + index) * width;
      const Means means = RowMeans(width, share, [=](Pair &squares, Pair &, int64_t at, auto lanes) {
        const auto values = Load(from + at, lanes);
        AddProducts(squares, values, values);
      });
      scales[index] = 1 / std::sqrt(means.squares + rows.epsilon);
    }
    if (rstd) std::copy_n(scales, count, rstd + first);
    WriteRows(writer, y, first, first + count, width, [&](int64_t row) {
      return [=, from = x + row * width, scale = scales[row - first]](int64_t at, auto lanes) {
        Prefetch(from + lead + at, CountOf(lanes));
        return Load(from + at, lanes) * scale * weight.Get(at, lanes);
      };
    });
  }
}

// dx = rstd * (dy * weight - unit * mean(dy * weight * unit)), where unit = x * rstd. Adds dy * unit to `d_weight`.
template <class T>
[[gnu::flatten]] void BackwardRows(Rows rows, const T *dy, const T *x, T *dx, Columns::View d_weight, int64_t first,
                                   int64_t last) {
  const int64_t width = rows.width, batch = RowsAtOnce(width);
  const int64_t lead = std::max<int64_t>(batch * width, kLeadBytes / sizeof(T));
  const double share = 1.0 / width;
  const Columns::View weight = rows.weight;
  LineWriter writer(rows.stream);
  for (; first < last; first += batch) {
    const int64_t count = std::min(batch, last - first);
    float scales[kMostRowsAtOnce], projections[kMostRowsAtOnce];
    for (int64_t index = 0; index < count; ++index) {
      const T *from = x + (first + index) * width, *upstream = dy + (first + index) * width;
      const Means means = RowMeans(width, share, [=](Pair &squares, Pair &products, int64_t at, auto lanes) {
        const auto values = Load(from + at, lanes);
        AddProducts(squares, values, values);
        AddProducts(products, values, Load(upstream + at, lanes) * weight.Get(at, lanes));
      });
      scales[index] = 1 / std::sqrt(means.squares + rows.epsilon);
      projections[index] = means.products * scales[index];
    }
    WriteRows(writer, dx, first, first + count, width, [&](int64_t row) {
      const T *from = x + row * width, *upstream = dy + row * width;
      const float scale = scales[row - first], projection = projections[row - first];
      return [=](int64_t at, auto lanes) {
        Prefetch(from + lead + at, CountOf(lanes));
        Prefetch(upstream + lead + at, CountOf(lanes));
        const auto unit = Load(from + at, lanes) * scale, d = Load(upstream + at, lanes);
        d_weight.Set(at, MulAdd(d, unit, d_weight.Get(at, lanes)));
        return MulAdd(unit, -projection, d * weight.Get(at, lanes)) * scale;
      };
    });
  }
}

// The weight's gradient is a sum over the rows. They are cut into parts by the shape alone, and the parts' sums are
// added in order, so the result does not depend on the threads.
template <class T>
void Backward(Rows rows, const T *dy, const T *x, T *dx, float *d_weight, int64_t row_count) {
  constexpr int64_t kMostParts = 64, kSmallestPart = 32 << 10, kFewestRows = 16, kRowsInFloat32 = 128;
  const int64_t width = rows.width, rows_in_a_part = std::max(kFewestRows, kSmallestPart / width);
  const int64_t parts = std::clamp<int64_t>(row_count / rows_in_a_part, 1, kMostParts);
  const std::unique_ptr<float[]> partial(new float[parts * width]);
  ParallelFor(parts, row_count / parts * width * 3 * sizeof(T), [&](int64_t first_part, int64_t last_part) {
    Columns recent(width);
    std::vector<double> totals(width);
    for (int64_t part = first_part; part < last_part; ++part) {
      float *sums = &partial[part * width];
      std::fill(totals.begin(), totals.end(), 0);
      const int64_t last = row_count * (part + 1) / parts;
      for (int64_t first = row_count * part / parts; first < last; first += kRowsInFloat32) {
        BackwardRows(rows, dy, x, dx, recent.view(), first, std::min(last, first + kRowsInFloat32));
        ForEachTwoVectors(0, width, [=, view = recent.view()](int64_t at, auto lanes) {
          const auto values = view.Get(at, lanes);
          StoreFromOrderOf<T>(sums + at, values, lanes);
          view.Set(at, decltype(values){});
        });
        for (int64_t column = 0; column < width; ++column) sums[column] = totals[column] += sums[column];
      }
    }
  });
  std::vector<double> totals(width);
  for (int64_t part = 0; part < parts; ++part) {
    for (int64_t column = 0; column < width; ++column) totals[column] += partial[part * width + column];
  }
  std::copy(totals.begin(), totals.end(), d_weight);
}

Tensor WeightOf(const Call &call, const Tensor &x) {
  return call.Input("weight").RequireDType({DType::kFloat32, x.dtype}).RequireShape({x.dim(-1)});
}

void RmsNorm(const Call &call) {
  const Tensor x = call.Input("x").RequireFloat(), weight = WeightOf(call, x), y = call.Output("y").RequireLike(x);
  const Tensor rstd = RequireRowsOf(x, call.Output("rstd"), x.rank);
  float *scales = rstd.RequireFit(rstd.size() == RowCount(x)).Data<float>();
  if (x.size() == 0) return void(std::fill_n(scales, rstd.size(), 0));
  WithFloatType(x.dtype, [&](auto type) {
    using T = decltype(type);
    Columns weights = Widened<T>(weight);
    const Rows rows{x.dim(-1), weights.view(), float(call.Double("epsilon")), ShouldStream(2 * sizeof(T) * x.size())};
    // Attention heads, which some models normalise, mostly have these widths.
    const auto forward = rows.width == 64    ? ForwardRows<T, 64>
                         : rows.width == 128 ? ForwardRows<T, 128>
                                             : ForwardRows<T, 0>;
    ParallelFor(RowCount(x), rows.width * 2 * sizeof(T),
                [&](int64_t first, int64_t last) { forward(rows, x.Data<T>(), y.Data<T>(), scales, first, last); });
  });
}

void RmsNormGrad(const Call &call) {
  const Tensor x = call.Input("x").RequireFloat(), weight = WeightOf(call, x);
  const Tensor dy = call.Input("dy").RequireLike(x), dx = call.Output("dx").RequireLike(x);
  float *d_weight = call.Output("d_weight").RequireShape({x.dim(-1)}).Data<float>();
  if (x.size() == 0) return void(std::fill_n(d_weight, weight.size(), 0));
  WithFloatType(x.dtype, [&](auto type) {
    using T = decltype(type);
    Columns weights = Widened<T>(weight);
    const Rows rows{x.dim(-1), weights.view(), float(call.Double("epsilon")), ShouldStream(3 * sizeof(T) * x.size())};
    Backward(rows, dy.Data<T>(), x.Data<T>(), dx.Data<T>(), d_weight, RowCount(x));
  });
}

MS_OPS_KERNEL("rms_norm", "x, weight -> y, rstd?; epsilon", RmsNorm);
MS_OPS_KERNEL("rms_norm_grad", "dy, x, weight -> dx, d_weight; epsilon", RmsNormGrad);

}  // namespace
}  // namespace ms_ops
