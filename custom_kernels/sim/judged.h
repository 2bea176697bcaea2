// Checks that the operators of ms_ops have in common.
#pragma once
#include <initializer_list>

#include "aclnn.h"
#include "chip.h"

namespace sim {

using Tensors = std::initializer_list<const aclTensor*>;

inline void RequirePresent(Tensors tensors) {
  for (const aclTensor* tensor : tensors) Require(tensor, kNullPointer, "a required tensor is null");
}

// Null tensors are skipped from here on.
inline void RequireDtype(aclDataType dtype, Tensors tensors) {
  for (const aclTensor* tensor : tensors) {
    Require(!tensor || tensor->dtype == dtype, kInvalidParameter, "a tensor has the wrong dtype");
  }
}

inline void RequireOneFloatDtype(const aclTensor* first, Tensors others = {}) {
  if (!first) return;
  Require(IsFloating(first->dtype) && first->dtype != kFloat64, kInvalidParameter,
          "the dtype is not float16, bfloat16 or float32");
  RequireDtype(first->dtype, others);
}

inline bool NoneEmpty(Tensors tensors) {
  for (const aclTensor* tensor : tensors) {
    if (tensor && tensor->size() == 0) return false;
  }
  return true;
}

}  // namespace sim
