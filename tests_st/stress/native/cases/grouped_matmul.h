#pragma once
#include <map>

#include "judge.h"

namespace stress {

inline const std::map<std::string, Case> kGroupedMatmulCases = {};

}  // namespace stress
