#include "cpu/runtime/interface.h"

#include <algorithm>
#include <stdexcept>

namespace ms_ops {
namespace {

std::string_view Trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

bool TakeSuffix(std::string_view &text, std::string_view suffix) {
  if (text.size() < suffix.size() || text.substr(text.size() - suffix.size()) != suffix) return false;
  text.remove_suffix(suffix.size());
  return true;
}

bool IsName(std::string_view text) {
  const auto starts = [](char c) { return c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); };
  const auto continues = [&](char c) { return starts(c) || (c >= '0' && c <= '9'); };
  return !text.empty() && starts(text[0]) && std::all_of(text.begin(), text.end(), continues);
}

std::vector<Parameter> ParseNames(std::string_view text, bool are_tensors) {
  std::vector<Parameter> parameters;
  if (Trimmed(text).empty()) return parameters;
  for (size_t begin = 0, end; begin <= text.size(); begin = end + 1) {
    end = std::min(text.find(',', begin), text.size());
    const std::string_view word = Trimmed(text.substr(begin, end - begin));
    std::string_view name = word;
    const bool optional = are_tensors && TakeSuffix(name, "?");
    const bool is_list = are_tensors && !optional && TakeSuffix(name, "[]");
    if (!IsName(name)) {
      throw std::invalid_argument("'" + std::string(word) + "' is not " +
                                  (are_tensors ? "of the form name, name? or name[]" : "the name of a setting"));
    }
    for (const Parameter &earlier : parameters) {
      if (earlier.name == name) throw std::invalid_argument("'" + earlier.name + "' appears twice");
    }
    parameters.push_back({std::string(name), optional, is_list});
  }
  return parameters;
}

}  // namespace

Interface ParseInterface(std::string_view text) {
  const size_t semicolon = text.find(';');
  const std::string_view tensors = text.substr(0, semicolon);
  const size_t arrow = tensors.find("->");
  if (arrow == text.npos) throw std::invalid_argument("'->' must stand between the inputs and the outputs");
  return {ParseNames(tensors.substr(0, arrow), true), ParseNames(tensors.substr(arrow + 2), true),
          ParseNames(semicolon == text.npos ? "" : text.substr(semicolon + 1), false)};
}

}  // namespace ms_ops
