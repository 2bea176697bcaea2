#include "reuse.h"

#include <set>

#include "chip.h"

namespace sim {
namespace {

// Kernels that CANN's executor strings together, as nearly every function has them.
constexpr Reuse kKernels{true, true};
// The executor of a single kernel, which knows nothing of the hash cache, or a kernel on the card's CPU.
constexpr Reuse kNeverRecorded{true, false};
constexpr Reuse kNever{false, false};

constexpr int64_t kLargestMemoryCopy = 400000;

bool IsSingleKernel(const std::string& function) {
  static const std::set<std::string> everywhere{
      "aclnnRotaryPositionEmbeddingGrad", "aclnnNsaCompressGrad",         "aclnnMoeTokenPermuteWithEp",
      "aclnnMoeTokenPermuteWithEpGrad",   "aclnnMoeTokenUnpermuteWithEp", "aclnnMoeTokenUnpermuteWithEpGrad",
      "aclnnMoeTokenUnpermuteWithRoutingMapGrad", "aclnnInplacePartialRotaryMul"};
  static const std::set<std::string> before_950{"aclnnMoeTokenPermute", "aclnnMoeTokenPermuteGrad",
                                                "aclnnMoeTokenUnpermute", "aclnnMoeTokenUnpermuteGrad",
                                                "aclnnInterleaveRope"};
  return everywhere.count(function) || (!Is950() && before_950.count(function));
}

uintptr_t FirstElement(const aclTensor& tensor) {
  return reinterpret_cast<uintptr_t>(tensor.data) + tensor.offset * Width(tensor.dtype);
}

// CANN's ViewCopy, from one of the caller's tensors to another.
Reuse OfCopy(const aclTensor& to, const aclTensor& from) {
  const bool is_plain = to.contiguous() && from.contiguous() && to.dtype == from.dtype && to.shape == from.shape;
  if (!is_plain || to.size() == 0) return kKernels;
  // A graph plans before it has memory, and two null addresses are equal too.
  if (FirstElement(to) == FirstElement(from)) return kNever;
  if (to.size() * Width(to.dtype) <= kLargestMemoryCopy) return kNever;
  const bool on_the_cards_cpu = to.dtype == kComplex128 || (to.dtype == kComplex64 && !Is950());
  return on_the_cards_cpu ? kNeverRecorded : kKernels;
}

}  // namespace

Reuse ReuseOf(const std::string& function, const std::vector<aclTensor*>& tensors) {
  if (function == "aclnnInplaceCopy") return OfCopy(*tensors[0], *tensors[1]);
  if (function == "aclnnAddN" && tensors.size() == 2) return OfCopy(*tensors[1], *tensors[0]);
  return IsSingleKernel(function) ? kNeverRecorded : kKernels;
}

}  // namespace sim
