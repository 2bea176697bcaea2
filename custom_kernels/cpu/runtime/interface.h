// A kernel's interface, such as "x, bias?, terms[] -> y; scale", taken apart.
#pragma once
#include <string>
#include <string_view>
#include <vector>

namespace ms_ops {

struct Parameter {
  std::string name;
  bool optional, is_list;
};

struct Interface {
  std::vector<Parameter> inputs, outputs, settings;
};

// Throws std::invalid_argument if the text is malformed.
Interface ParseInterface(std::string_view text);

}  // namespace ms_ops
