// A kernel's settings, read from the primitive's attributes when the kernel first asks for them.
#pragma once
#include <optional>

#include "cpu/buffers.h"

namespace ms_ops {

// Each result lives as long as this object. Throws std::invalid_argument for a setting that is not there.
class Settings {
 public:
  Settings(const Interface &interface, const Buffers &buffers, Attributes &attributes)
      : names_(interface.settings), buffers_(buffers), attributes_(attributes), values_(names_.size()) {}

  const std::vector<int64_t> &Ints(const char *name);
  const std::vector<double> &Doubles(const char *name);
  const std::string &Text(const char *name);

 private:
  struct Value {
    std::optional<std::vector<int64_t>> ints;
    std::optional<std::vector<double>> doubles;
    std::optional<std::string> text;
  };

  Value &ValueOf(const char *name);
  std::optional<std::vector<int64_t>> ReadInts(const char *name);
  std::optional<std::vector<double>> ReadDoubles(const char *name);

  const std::vector<Parameter> &names_;
  const Buffers &buffers_;
  Attributes &attributes_;
  std::vector<Value> values_;
};

}  // namespace ms_ops
