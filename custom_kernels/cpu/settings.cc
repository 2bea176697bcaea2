#include "cpu/settings.h"

#include <locale.h>
#include <stdlib.h>

#include <cstring>
#include <stdexcept>

namespace ms_ops {
namespace {

[[noreturn]] void Refuse(const char *name, const std::string &problem) {
  throw std::invalid_argument(std::string("the kernel's setting '") + name + "' " + problem);
}

std::string Prefixed(std::string_view prefix, std::string_view name) {
  std::string attribute;
  attribute.reserve(prefix.size() + name.size());
  attribute.append(prefix).append(name);
  return attribute;
}

// MindSpore rounds a float attribute to 32 bits, so doubles travel as text, as Python's float.hex() writes them.
std::vector<double> ParseDoubles(const char *name, const std::string &text) {
  static const locale_t with_decimal_point = newlocale(LC_ALL_MASK, "C", nullptr);
  std::vector<double> values;
  for (const char *next = text.c_str(); *next;) {
    char *end = nullptr;
    values.push_back(strtod_l(next, &end, with_decimal_point));
    if (end == next || (*end && *end != ' ')) Refuse(name, "is '" + text + "', which is not a list of numbers");
    next = end;
  }
  return values;
}

}  // namespace

const std::vector<int64_t> &Settings::Ints(const char *name) {
  auto &ints = ValueOf(name).ints;
  if (!ints) ints = ReadInts(name);
  if (!ints) Refuse(name, "was not given as integers");
  return *ints;
}

const std::vector<double> &Settings::Doubles(const char *name) {
  auto &doubles = ValueOf(name).doubles;
  if (!doubles) doubles = ReadDoubles(name);
  if (!doubles) Refuse(name, "was not given as numbers");
  return *doubles;
}

const std::string &Settings::Text(const char *name) {
  auto &text = ValueOf(name).text;
  if (text) return *text;
  const std::string attribute = Prefixed("text_", name);
  if (!attributes_.Has(attribute)) Refuse(name, "was not given as text");
  return text.emplace(attributes_.String(attribute));
}

Settings::Value &Settings::ValueOf(const char *name) {
  for (size_t index = 0; index < names_.size(); ++index) {
    if (names_[index].name == name) return values_[index];
  }
  throw std::invalid_argument(std::string("the kernel's interface has no setting '") + name + "'");
}

std::optional<std::vector<int64_t>> Settings::ReadInts(const char *name) {
  if (const std::string attribute = Prefixed("ints_", name); attributes_.Has(attribute)) {
    std::vector<int64_t> values = attributes_.Ints(attribute);
    if (!values.empty()) values.erase(values.begin());  // Padding, without which an empty list would have no type.
    return values;
  }
  // A setting that changes from call to call is the end of an input tensor.
  const std::string attribute = Prefixed("carried_", name);
  if (!attributes_.Has(attribute)) return std::nullopt;
  const std::vector<int64_t> slot_and_start = attributes_.Ints(attribute);
  const MsOpsTensor numbers = buffers_.At(slot_and_start.at(0));
  const int64_t start = slot_and_start.at(1);
  int64_t size = 1;
  for (int axis = 0; axis < numbers.rank; ++axis) size *= numbers.shape[axis];
  if (numbers.dtype != MS_OPS_INT64 || start < 0 || start > size) {
    throw std::invalid_argument(std::string("the tensor that carries ") + name + " has the wrong dtype or size");
  }
  const auto *first = static_cast<const int64_t *>(numbers.data);
  return std::vector<int64_t>(first + start, first + size);
}

std::optional<std::vector<double>> Settings::ReadDoubles(const char *name) {
  if (const std::string attribute = Prefixed("doubles_", name); attributes_.Has(attribute)) {
    return ParseDoubles(name, attributes_.String(attribute));
  }
  if (const std::string attribute = Prefixed("float_", name); attributes_.Has(attribute)) {  // In older MindIR files.
    return std::vector<double>{attributes_.Float(attribute)};
  }
  const auto ints = ReadInts(name);
  if (!ints) return std::nullopt;
  return std::vector<double>(ints->begin(), ints->end());
}

}  // namespace ms_ops
