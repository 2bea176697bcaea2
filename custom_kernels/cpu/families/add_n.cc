// The elementwise sum of any number of tensors, from left to right.
#include <ms_ops/kernel.h>

#include "cpu/simd/sum_rows.h"

namespace ms_ops {
namespace {

using namespace simd;

constexpr int64_t kBlock = 1024;  // Elements; threads take whole blocks.

// T is unsigned, so that overflow wraps.
template <class T>
void SumIntegers(T *out, const std::vector<const T *> &terms, int64_t begin, int64_t end, bool stream) {
  typedef T Integers __attribute__((vector_size(sizeof(Words))));
  constexpr int kWordsPerElement = sizeof(T) / sizeof(uint32_t);
  uint32_t *words = reinterpret_cast<uint32_t *>(out);
  const auto add = [&](int64_t first, int64_t last, bool streamed) {
    ForEachVector((begin + first) * kWordsPerElement, (begin + last) * kWordsPerElement, [&](int64_t at, auto lanes) {
      Integers sum{};
      for (const T *term : terms) sum += Integers(LoadRaw(reinterpret_cast<const uint32_t *>(term) + at, lanes));
      StoreRaw(words + at, Words(sum), lanes, streamed);
    });
  };
  const Interior interior(out + begin, end - begin, stream);
  add(0, interior.begin, false);
  add(interior.begin, interior.end, stream);
  add(interior.end, end - begin, false);
}

template <class T>
void AddTensors(const std::vector<Tensor> &tensors, const Tensor &sum) {
  std::vector<const T *> terms;
  for (const Tensor &tensor : tensors) terms.push_back(static_cast<const T *>(tensor.data));
  T *out = static_cast<T *>(sum.data);
  const int64_t size = sum.size(), bytes_per_element = (terms.size() + 1) * sizeof(T);
  const bool stream = ShouldStream(size * bytes_per_element, kBlock * sizeof(T));
  // Ranges meet at the ends of cache lines, so that no line is shared.
  const int64_t shift = ElementsUntil(kLineBytes, out);
  const auto start_of = [&](int64_t block) { return block ? std::min(size, block * kBlock + shift) : 0; };
  ParallelFor(DivideRoundingUp(size, kBlock), kBlock * bytes_per_element, [&](int64_t first, int64_t last) {
    const int64_t begin = start_of(first), end = start_of(last);
    if constexpr (std::is_integral_v<T>) {
      SumIntegers(out, terms, begin, end, stream);
    } else {
      std::vector<const T *> rows = terms;
      for (const T *&row : rows) row += begin;
      SumRows(out + begin, rows.data(), rows.data(), nullptr, rows.size(), end - begin, stream);
    }
  });
}

void AddN(const Call &call) {
  const std::vector<Tensor> tensors = call.InputList("tensors");
  if (tensors.empty()) throw std::invalid_argument("the kernel's list 'tensors' is empty");
  for (const Tensor &tensor : tensors) tensor.RequireLike(tensors.front());
  const Tensor sum = call.Output("sum").RequireLike(tensors.front());
  if (sum.dtype == DType::kInt32) return AddTensors<uint32_t>(tensors, sum);
  if (sum.dtype == DType::kInt64) return AddTensors<uint64_t>(tensors, sum);
  WithFloatType(sum.dtype, [&](auto type) { AddTensors<decltype(type)>(tensors, sum); });
}

MS_OPS_KERNEL("add_n", "tensors[] -> sum", AddN);

}  // namespace
}  // namespace ms_ops
