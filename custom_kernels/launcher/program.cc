#include "launcher/program.h"

#include <algorithm>

namespace ms_ops::launcher {
namespace {

// Rounds down, as Python does.
bool Divide(int64_t left, int64_t right, bool wants_the_rest, int64_t *result) {
  if (right == 0 || (right == -1 && left == INT64_MIN)) return false;
  const int64_t rest = left % right;
  const bool rounded_up = rest != 0 && (rest < 0) != (right < 0);
  *result = wants_the_rest ? rest + (rounded_up ? right : 0) : left / right - rounded_up;
  return true;
}

bool Holds(int64_t code, int64_t left, int64_t right, int64_t *result) {
  switch (code) {
    case Program::kAdd: return !__builtin_add_overflow(left, right, result);
    case Program::kSubtract: return !__builtin_sub_overflow(left, right, result);
    case Program::kMultiply: return !__builtin_mul_overflow(left, right, result);
    case Program::kDivide:
    case Program::kModulo: return Divide(left, right, code == Program::kModulo, result);
    case Program::kEqual: return left == right;
    case Program::kUnequal: return left != right;
    case Program::kLess: return left < right;
    default: return left >= right;
  }
}

}  // namespace

std::optional<Numbers> Program::Run(const Numbers &given) const {
  thread_local Numbers registers;
  registers.resize(std::max(registers.size(), given.size() + instructions.size()));
  int64_t *const first = registers.data(), *next = std::copy(given.begin(), given.end(), first);
  for (const auto &[code, left, right] : instructions) {
    *next = left;
    if (code != kConstant && !Holds(code, first[left], first[right], next)) return std::nullopt;
    ++next;
  }
  Numbers numbers(exported.size());
  std::transform(exported.begin(), exported.end(), numbers.begin(), [&](int64_t at) { return first[at]; });
  return numbers;
}

}  // namespace ms_ops::launcher
