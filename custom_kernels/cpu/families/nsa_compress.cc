// Weighted sums over sliding windows of packed sequences, and their gradient.
#include <ms_ops/kernel.h>

#include <array>

#include "cpu/simd/line_writer.h"
#include "cpu/simd/prefetch_later.h"

namespace ms_ops {
namespace {

using namespace simd;

// Where the windows lie in an input of [rows, heads, head_size], and their weights.
struct Windows {
  // Checks the input and the weight.
  Windows(const Call &call, const Tensor &input, const Tensor &weight)
      : block(call.Int("block")), stride(call.Int("stride")), rows(input.RequireFloat().RequireRank(3, 3).dim(0)),
        heads(input.dim(1)), head_size(input.dim(2)), row_size(heads * head_size) {
    if (block < 1 || stride < 1) throw std::invalid_argument("the kernel's block and stride must be positive");
    for (int64_t end : call.Ints("ends")) {
      const int64_t length = end - first_rows.back();
      if (length < 0) throw std::invalid_argument("the kernel's ends must not decrease");
      first_windows.push_back(first_windows.back() + (length < block ? 0 : (length - block) / stride + 1));
      first_rows.push_back(end);
    }
    input.RequireFit(rows >= first_rows.back());
    if (rows > first_rows.back()) {  // The padding is one more sequence, without windows.
      first_windows.push_back(first_windows.back());
      first_rows.push_back(rows);
    }
    weights.resize(weight.RequireDType({input.dtype}).RequireShape({block, heads}).size());
    for (int64_t index = 0; index < weight.size(); ++index) weights[index] = ReadElement(weight, index);
  }

  // The output, or its gradient.
  Tensor RequireCompressed(const Tensor &tensor, DType dtype) const {
    return tensor.RequireDType({dtype}).RequireShape({count(), heads, head_size});
  }

  int64_t count() const { return first_windows.back(); }

  int64_t FirstRowOf(int64_t window) const {
    const int64_t sequence = SequenceOf(first_windows, window);
    return first_rows[sequence] + (window - first_windows[sequence]) * stride;
  }

  // `count` windows from `first` hold a row. Its place in the first is `place`, and `stride` less in each next one.
  struct Cover {
    int64_t first, count, place;
  };

  Cover CoverOf(int64_t row) const {
    const int64_t sequence = SequenceOf(first_rows, row), position = row - first_rows[sequence];
    const int64_t first = position < block ? 0 : (position - block) / stride + 1;
    const int64_t end = std::min(position / stride + 1, first_windows[sequence + 1] - first_windows[sequence]);
    if (first >= end) return {0, 0, 0};
    return {first_windows[sequence] + first, end - first, position - first * stride};
  }

  static int64_t SequenceOf(const std::vector<int64_t> &firsts, int64_t index) {
    return std::upper_bound(firsts.begin(), firsts.end(), index) - firsts.begin() - 1;
  }

  int64_t block, stride, rows, heads, head_size, row_size;
  std::vector<float> weights;                            // [block, heads]
  std::vector<int64_t> first_rows{0}, first_windows{0};  // Of each sequence, and then the totals.
};

// Adds weights[i * weight_step] * rows[i * row_step] to `sum`, in order of i < count.
template <class Sum, class T, class Lanes>
inline Sum AddWeighted(Sum sum, const T *rows, int64_t row_step, const float *weights, int64_t weight_step,
                       int64_t count, Lanes lanes) {
  for (int64_t index = 0; index < count; ++index) {
    sum = MulAdd(Load(rows + index * row_step, lanes), weights[index * weight_step], sum);
  }
  return sum;
}

inline Pair &SumIn(Pair &slot, TwoVectors) { return slot; }
template <class Lanes>
inline Floats &SumIn(Pair &slot, Lanes) {
  return slot.first;
}

constexpr int64_t kHalfRowsAtOnce = 8;

struct TwoSums {
  Pair ending, starting;
};

// Windows that overlap by half, as most do. Each row is read once: it adds to the second half of one window and to the
// first half of the next. A sum takes its terms in the same order as in Forward.
template <class T>
[[gnu::flatten]] void ForwardByHalves(const Windows &windows, const T *input, T *output, int64_t first, int64_t last) {
  const int64_t stride = windows.stride, heads = windows.heads, head_size = windows.head_size;
  const int64_t row_size = windows.row_size, lead = 1024 / sizeof(T);
  std::vector<TwoSums> sums(row_size / (2 * kLanes));
  const auto add_half = [&](const T *rows, T *finished) {
    for (int64_t row = 0; row < stride; row += kHalfRowsAtOnce, rows += kHalfRowsAtOnce * row_size) {
      const bool ends = row + kHalfRowsAtOnce == stride;
      TwoSums *kept = sums.data();
      for (int64_t head = 0; head < heads; ++head) {
        float early[kHalfRowsAtOnce], late[kHalfRowsAtOnce];
        for (int64_t index = 0; index < kHalfRowsAtOnce; ++index) {
          early[index] = windows.weights[(row + index) * heads + head];
          late[index] = windows.weights[(stride + row + index) * heads + head];
        }
        for (int64_t at = head * head_size; at < (head + 1) * head_size; at += 2 * kLanes, ++kept) {
          Pair ending = row ? kept->ending : kept->starting, starting = row ? kept->starting : Pair{};
          const T *ahead = rows + at + lead + (at + lead < row_size ? 0 : (kHalfRowsAtOnce - 1) * row_size);
          for (int64_t index = 0; index < kHalfRowsAtOnce; ++index) {
            Prefetch(ahead + index * row_size, 2 * kLanes);
            const Pair values = Load(rows + index * row_size + at, TwoVectors{});
            ending = MulAdd(values, late[index], ending);
            starting = MulAdd(values, early[index], starting);
          }
          kept->starting = starting;
          if (!ends) {
            kept->ending = ending;
          } else if (finished) {
            Store(finished + at, ending, TwoVectors{});
          }
        }
      }
    }
  };
  for (int64_t window = first, next_row = -1; window < last; ++window) {
    const int64_t row = windows.FirstRowOf(window);
    // The first half is already summed if the last window ended with it.
    for (int half = row == next_row; half < 2; ++half) {
      add_half(input + (row + half * stride) * row_size, half ? output + window * row_size : nullptr);
    }
    next_row = row + stride;
  }
}

// A thread takes neighbouring windows for a band of heads, so the rows that they share are still in its cache.
template <class T>
void Forward(const Windows &windows, const T *input, T *output) {
  // Rows often lie a power of two apart, and the cache holds only a few such lines at once.
  constexpr int64_t kRowsAtOnce = 4, kWindowBytes = 256 << 10;
  const int64_t block = windows.block, heads = windows.heads, head_size = windows.head_size;
  const int64_t row_size = windows.row_size, head_bytes = head_size * sizeof(T);
  const int64_t band = std::clamp<int64_t>(kWindowBytes / (block * head_bytes), 1, heads);
  const int64_t fresh = std::min(block, windows.stride), slots_per_head = head_size / (2 * kLanes) + 2;
  if (block == 2 * windows.stride && windows.stride % kHalfRowsAtOnce == 0 && head_size % (2 * kLanes) == 0) {
    return ParallelFor(windows.count(), (fresh + 1) * row_size * sizeof(T), [&](int64_t first, int64_t last) {
      ForwardByHalves(windows, input, output, first, last);
    });
  }
  const auto compress = [=, &windows](int64_t first, int64_t last) __attribute__((flatten)) {
    std::vector<Pair> sums(band * slots_per_head);
    for (int64_t item = first; item < last; ++item) {
      const int64_t window = item % windows.count(), first_head = item / windows.count() * band;
      const T *rows = input + windows.FirstRowOf(window) * row_size;
      const auto add_rows = [&](int64_t row, auto count) {
        // The rows that the next window adds are fetched at an even pace.
        const int64_t first_ahead = row * fresh / block, last_ahead = (row + count) * fresh / block;
        const T *next = rows + (block + windows.stride - fresh) * row_size;
        for (int64_t head = first_head; head < std::min(first_head + band, heads); ++head) {
          const int64_t column = head * head_size;
          float weights[kRowsAtOnce];
          for (int index = 0; index < count; ++index) weights[index] = windows.weights[(row + index) * heads + head];
          Pair *kept = &sums[(head - first_head) * slots_per_head];
          ForEachTwoVectors(0, head_size, [&](int64_t at, auto lanes) {
            for (int64_t ahead = first_ahead; ahead < last_ahead; ++ahead) {
              PrefetchForLater(next + ahead * row_size + column + at, lanes);
            }
            auto &slot = SumIn(*kept++, lanes);
            auto sum = row ? slot : decltype(Load(rows, lanes)){};
            sum = AddWeighted(sum, rows + row * row_size + column + at, row_size, weights, 1, count, lanes);
            if (row + count == block) return Store(output + window * row_size + column + at, sum, lanes);
            slot = sum;
          });
        }
      };
      int64_t row = 0;
      for (; row + kRowsAtOnce <= block; row += kRowsAtOnce) add_rows(row, std::integral_constant<int, kRowsAtOnce>{});
      for (; row < block; ++row) add_rows(row, std::integral_constant<int, 1>{});
    }
  };
  ParallelFor(DivideRoundingUp(windows.heads, band) * windows.count(), windows.block * band * head_bytes, compress);
}

template <class T>
inline float Dot(const T *left, const T *right, int64_t count) {
  Pair sum{};
  ForEachTwoVectors(0, count,
                    [&](int64_t at, auto lanes) { AddProducts(sum, Load(left + at, lanes), Load(right + at, lanes)); });
  return SumOfLanes(sum);
}

// One head of a row that lies in two windows, as most do when windows overlap by half. Returns the two dot products.
template <class T>
inline std::array<float, 2> BackwardInTwo(T *d_input, const T *input, const T *earlier, const T *later,
                                          std::array<float, 2> weights, int64_t count) {
  Pair dots[2] = {};
  ForEachTwoVectors(0, count, [&](int64_t at, auto lanes) {
    PrefetchForLater(input + at + kPageBytes / sizeof(T), lanes);
    const auto values = Load(input + at, lanes), first = Load(earlier + at, lanes), second = Load(later + at, lanes);
    AddProducts(dots[0], first, values);
    AddProducts(dots[1], second, values);
    Store(d_input + at, MulAdd(second, weights[1], first * weights[0]), lanes);
  });
  return {SumOfLanes(dots[0]), SumOfLanes(dots[1])};
}

// One pass over the rows. They are cut into parts by the shape alone, and each part has its own sums for d_weight.
template <class T>
void Backward(const Windows &windows, const T *output_grad, const T *input, T *d_input, const Tensor &d_weight) {
  const int64_t heads = windows.heads, head_size = windows.head_size, row_size = windows.row_size;
  const int64_t size = windows.rows * row_size, weight_count = windows.weights.size();
  constexpr int64_t kMostParts = 64, kElementsPerSum = 256, kBandElements = 8192;
  const int64_t parts = size ? std::clamp<int64_t>(size / weight_count / kElementsPerSum, 1, kMostParts) : 0;
  const int64_t band = DivideRoundingUp(kBandElements, std::max<int64_t>(head_size, 1));
  const bool stream = ShouldStream(2 * size * sizeof(T), std::min(band, heads) * head_size * sizeof(T));
  std::vector<double> partial(parts * weight_count);

  const auto differentiate = [=, &windows, &partial](int64_t part, int64_t first_head) __attribute__((flatten)) {
    double *sums = &partial[part * weight_count];
    LineWriter writer(stream);
    for (int64_t row = windows.rows * part / parts; row < windows.rows * (part + 1) / parts; ++row) {
      const Windows::Cover cover = windows.CoverOf(row);
      const int64_t step = cover.count > 1 ? -windows.stride * heads : 0;
      for (int64_t head = first_head; head < std::min(first_head + band, heads); ++head) {
        const int64_t at = row * row_size + head * head_size, place = cover.place * heads + head;
        const T *grads = cover.count ? output_grad + cover.first * row_size + head * head_size : input + at;
        const float *weights = &windows.weights[place];
        PrefetchPagesAhead(d_input + at, head_size);
        T *to = writer.For(d_input + at, head_size);
        if (cover.count == 2) {
          const auto dots =
              BackwardInTwo(to, input + at, grads, grads + row_size, {weights[0], weights[step]}, head_size);
          sums[place] += dots[0];
          sums[place + step] += dots[1];
          continue;
        }
        PrefetchAhead(input + at, head_size);
        for (int64_t index = 0; index < cover.count; ++index) {
          sums[place + index * step] += Dot(grads + index * row_size, input + at, head_size);
        }
        ForEachTwoVectors(0, head_size, [&](int64_t column, auto lanes) {
          const decltype(Load(grads, lanes)) zero{};
          const auto sum = AddWeighted(zero, grads + column, row_size, weights, step, cover.count, lanes);
          Store(to + column, sum, lanes);
        });
      }
    }
  };
  const int64_t items = parts * DivideRoundingUp(heads, band);
  ParallelFor(items, 2 * size * sizeof(T) / std::max<int64_t>(items, 1), [&](int64_t first, int64_t last) {
    for (int64_t item = first; item < last; ++item) differentiate(item % parts, item / parts * band);
  });

  for (int64_t index = 0; index < weight_count; ++index) {
    double sum = 0;
    for (int64_t part = 0; part < parts; ++part) sum += partial[part * weight_count + index];
    WriteElement(d_weight, index, sum);
  }
}

void NsaCompress(const Call &call) {
  const Tensor input = call.Input("input");
  const Windows windows(call, input, call.Input("weight"));
  const Tensor output = windows.RequireCompressed(call.Output("output"), input.dtype);
  if (output.size() == 0) return;
  WithFloatType(input.dtype, [&](auto type) {
    using T = decltype(type);
    Forward(windows, input.Data<T>(), output.Data<T>());
  });
}

void NsaCompressGrad(const Call &call) {
  const Tensor input = call.Input("input"), weight = call.Input("weight");
  const Windows windows(call, input, weight);
  const Tensor output_grad = windows.RequireCompressed(call.Input("output_grad"), input.dtype);
  const Tensor d_input = call.Output("d_input").RequireLike(input);
  const Tensor d_weight = call.Output("d_weight").RequireLike(weight);
  WithFloatType(input.dtype, [&](auto type) {
    using T = decltype(type);
    Backward(windows, output_grad.Data<T>(), input.Data<T>(), d_input.Data<T>(), d_weight);
  });
}

MS_OPS_KERNEL("nsa_compress", "input, weight -> output; block, stride, ends", NsaCompress);
MS_OPS_KERNEL("nsa_compress_grad", "output_grad, input, weight -> d_input, d_weight; block, stride, ends",
              NsaCompressGrad);

}  // namespace
}  // namespace ms_ops
