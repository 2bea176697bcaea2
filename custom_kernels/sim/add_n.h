#pragma once
#include "tensor.h"

namespace sim {

// The kernel behind both aclnnAddN and MindSpore's own AddN.
void AddN(const std::vector<aclTensor>& terms, const aclTensor& out);

}  // namespace sim
