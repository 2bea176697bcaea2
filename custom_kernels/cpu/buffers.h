// The last defence: what each kernel assumes of the buffers that it is handed.
#pragma once
#include "cpu/kernel.h"

namespace ms_ops {

// Throws std::invalid_argument unless every buffer has a dtype and a shape that keep this kernel inside it.
void CheckBuffers(std::string_view kernel, const Call &call);

std::string_view NameOf(DType dtype);
DType DTypeNamed(std::string_view name);

}  // namespace ms_ops
