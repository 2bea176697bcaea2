// The call log, one JSON object a line, and the failures that a test asks for. Tests reach both by ctypes.
#pragma once
#include <string>

#include "tensor.h"

namespace sim {

std::string Json(const aclTensor& tensor);
std::string Json(const aclScalar& scalar);
std::string Json(const std::vector<aclTensor>& tensors);
std::string Json(double value);
std::string Quoted(const std::string& text);
template <class Values, class ToJson>
std::string JsonList(const Values& values, ToJson to_json) {
  std::string text;
  for (const auto& value : values) text += (text.empty() ? "" : ", ") + to_json(value);
  return "[" + text + "]";
}
// Appends `"name": json` to the comma-separated members of an object.
void AddMember(std::string& members, const std::string& name, const std::string& json);

bool Logging();
// `arguments` and `more` are members, as AddMember builds them.
void Log(const std::string& function, const std::string& arguments, const std::string& more = "");

// The status with which a test wants this call to fail, or 0.
int TakeInjectedFailure(const char* function);

}  // namespace sim
