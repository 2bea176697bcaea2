// What Python's checks did with a call's sizes, in a form that is quickly repeated for other sizes.
#pragma once
#include <cstdint>
#include <optional>
#include <vector>

namespace ms_ops::launcher {

using Numbers = std::vector<int64_t>;

// The registers start as the call's sizes and variables, and each instruction adds one.
struct Program {
  // As in ms_ops/_core/tracing.py. A comparison states what Python found, and must hold again.
  enum Code { kConstant, kAdd, kSubtract, kMultiply, kDivide, kModulo, kEqual, kUnequal, kLess, kNotLess };
  struct Instruction {
    int64_t code, left, right;
  };

  std::vector<Instruction> instructions;
  Numbers exported;  // The registers that the rest of the plan refers to.

  // Gives the exported numbers, or nothing if Python might decide otherwise for this call.
  std::optional<Numbers> Run(const Numbers &given) const;
};

}  // namespace ms_ops::launcher
