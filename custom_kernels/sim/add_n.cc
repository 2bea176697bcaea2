#include "add_n.h"

#include <algorithm>

#include "judged.h"

namespace sim {
namespace {

constexpr size_t kGroup = 8;

// Every partial sum is rounded to the dtype of `out`, by passing it through `scratch`.
template <class T>
void Accumulate(std::vector<T>& sum, const std::vector<T>& term, const aclTensor& scratch) {
  for (size_t i = 0; i < sum.size(); ++i) sum[i] += term[i];
  Write(scratch, sum);
  sum = Read<T>(scratch);
}

template <class T>
void AddInGroups(const std::vector<aclTensor>& terms, const aclTensor& out) {
  std::string bytes(out.size() * Width(out.dtype), '\0');
  const aclTensor scratch = Dense(out.dtype, out.shape, bytes.data());
  const auto group_sum = [&](size_t start, size_t end) {
    auto sum = Read<T>(terms[start].Broadcast(out.shape));
    while (++start < end) Accumulate(sum, Read<T>(terms[start].Broadcast(out.shape)), scratch);
    return sum;
  };
  const size_t remainder = terms.size() % kGroup;
  const size_t first = std::min(terms.size(), remainder < 2 ? remainder + kGroup : remainder);
  auto total = group_sum(0, first);
  for (size_t start = first; start < terms.size(); start += kGroup) {
    Accumulate(total, group_sum(start, start + kGroup), scratch);
  }
  Write(out, total);
}

}  // namespace

// The order is that of the one published kernel, the 950's.
void AddN(const std::vector<aclTensor>& terms, const aclTensor& out) {
  IsFloating(out.dtype) ? AddInGroups<double>(terms, out) : AddInGroups<int64_t>(terms, out);
}

JUDGED(aclnnAddN, const aclTensorList* tensors, aclTensor* out) {
  Require(tensors && out, kNullPointer, "tensors or out is null");
  Promised(!tensors->tensors.empty(), "an empty list");
  Require(!Is950(), kInvalidParameter, "this chip lacks the operator");
  for (const aclTensor* term : tensors->tensors) {
    RequirePresent({term});
    Promised(term->dtype == out->dtype, "mixed dtypes");
    Require(term->shape == out->shape && term->rank() <= 8, kInvalidParameter,
            "the shapes differ, or the rank is over 8");
  }
  if (out->dtype != kInt32 && out->dtype != kInt64) RequireOneFloatDtype(out);
  return [=] {
    std::vector<aclTensor> terms;
    for (const aclTensor* term : tensors->tensors) terms.push_back(*term);
    AddN(terms, *out);
  };
}

}  // namespace sim
