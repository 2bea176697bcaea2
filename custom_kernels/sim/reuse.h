// How CANN lets a planned call be run again.
#pragma once
#include <string>
#include <vector>

#include "tensor.h"

namespace sim {

struct Reuse {
  bool repeatable;  // aclSetAclOpExecutorRepeatable succeeds.
  bool recorded;    // A single launch leaves an entry in the hash cache.
};

// `tensors` are those that are not null, in the order of the C parameters.
Reuse ReuseOf(const std::string& function, const std::vector<aclTensor*>& tensors);

}  // namespace sim
