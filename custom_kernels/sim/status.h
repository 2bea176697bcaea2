// The two ways in which a call goes wrong: CANN returns a status, or the simulator ends the process.
#pragma once
#include <functional>
#include <string>

namespace sim {

constexpr int kNullPointer = 161001;
constexpr int kInvalidParameter = 161002;
constexpr int kRuntimeError = 361001;
constexpr int kTilingError = 561002;
constexpr int kInnerError = 561103;

// Thrown while a call is planned; its entry point returns the status.
struct Refusal {
  int status;
  std::string reason;
};

[[noreturn]] void Fatal(const std::string& reason);

// Runs `work`, which a Fatal then ends in place of the process.
void Forgive(const std::function<void()>& work);

// An environment variable that the launcher sets; fatal if it is missing.
const char* Setting(const char* name);

// The text of aclGetRecentErrMsg.
std::string& RecentError();

// Names the function that this thread is running, for Fatal.
class Running {
 public:
  explicit Running(const char* function);
  ~Running();
};

void Require(bool holds, int status, const char* reason);
// For what a chip neither refuses nor promises to get right.
void Promised(bool holds, const char* what);

}  // namespace sim
