// Functions that are not simulated.
#pragma once
#include <functional>
#include <string>

namespace sim {

// Fatal, except under --missing, which notes the operator and leaves its outputs unwritten.
void MissOperator(const std::string& function);
bool SkipsMissing();

// Runs an operator. Once one has been skipped, tensors hold garbage, so an operator that fails on them is skipped too.
void Compute(const std::function<void()>& work);

}  // namespace sim
