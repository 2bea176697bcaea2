#include "call_log.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>

#include "status.h"

namespace sim {
namespace {

std::mutex mutex;
auto& injected_failures = *new std::map<std::string, int>;

int Open(const char* path) {
  const int file = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
  if (file < 0) Fatal(std::string("cannot open the call log ") + path);
  return file;
}

std::vector<int>& Files() {
  static const char* path = std::getenv("ASCEND_SIM_LOG_FILE");
  static auto* files = path ? new std::vector<int>{Open(path)} : new std::vector<int>;
  return *files;
}

}  // namespace

std::string Json(const aclTensor& tensor) {
  return "{\"dtype\": " + Quoted(Name(tensor.dtype)) + ", \"shape\": " + ToString(tensor.shape) +
         ", \"strides\": " + ToString(tensor.strides) + "}";
}

std::string Json(const aclScalar& scalar) {
  const aclTensor value = AsTensor(scalar);
  return IsFloating(scalar.dtype) ? Json(Read<double>(value)[0]) : std::to_string(Read<int64_t>(value)[0]);
}

std::string Json(const std::vector<aclTensor>& tensors) {
  return JsonList(tensors, [](const aclTensor& tensor) { return Json(tensor); });
}

std::string Json(double value) {
  char text[32];
  std::snprintf(text, sizeof text, "%.17g", value);
  return std::isfinite(value) ? text : Quoted(text);
}

std::string Quoted(const std::string& text) {
  std::string quoted = "\"";
  for (unsigned char letter : text) {
    char escaped[8];
    const bool plain = letter >= ' ' && letter <= '~' && letter != '"' && letter != '\\';
    std::snprintf(escaped, sizeof escaped, plain ? "%c" : "\\u%04x", letter);
    quoted += escaped;
  }
  return quoted + "\"";
}

void AddMember(std::string& members, const std::string& name, const std::string& json) {
  members += (members.empty() ? "" : ", ") + Quoted(name) + ": " + json;
}

bool Logging() {
  const std::lock_guard lock(mutex);
  return !Files().empty();
}

void Log(const std::string& function, const std::string& arguments, const std::string& more) {
  const std::string line = "{\"function\": " + Quoted(function) + ", \"arguments\": {" + arguments + "}" +
                           (more.empty() ? "" : ", " + more) + "}\n";
  const std::lock_guard lock(mutex);
  for (int file : Files()) {
    if (write(file, line.data(), line.size()) != static_cast<ssize_t>(line.size())) Fatal("cannot write the call log");
  }
}

int TakeInjectedFailure(const char* function) {
  const std::lock_guard lock(mutex);
  if (injected_failures.empty()) return 0;
  const auto failure = injected_failures.extract(function);
  if (!failure) return 0;
  RecentError() = std::string(function) + ": failure injected by a test";
  return failure.mapped();
}

extern "C" {

int AscendSimOpenLog(const char* path) {
  const std::lock_guard lock(mutex);
  return Files().emplace_back(Open(path));
}

void AscendSimCloseLog(int file) {
  const std::lock_guard lock(mutex);
  Files().erase(std::remove(Files().begin(), Files().end(), file), Files().end());
  close(file);
}

void AscendSimFailNext(const char* function, int status) {
  const std::lock_guard lock(mutex);
  injected_failures[function] = status;
}

}  // extern "C"
}  // namespace sim
