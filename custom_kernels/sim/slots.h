// The operators that are not written in C++. Each has a slot: a pair of C functions that the launcher has named.
#pragma once
#include <string>

namespace sim {

// `function` is "aclop" and the operator's name.
bool HasOlderStandIn(const std::string& function);

}  // namespace sim
