// Preloaded, so that a rank does not crash as it exits.
//
// MindSpore frees its connection to the scheduler as soon as the last reply is handed over, while the thread that
// received the reply goes on to read that connection again. On a busy machine the thread loses this race.
#include <dlfcn.h>
#include <sys/epoll.h>
#include <sys/prctl.h>

#include <atomic>
#include <chrono>
#include <cstring>
#include <string>
#include <thread>

#include "original.h"

namespace {

// A receiver may itself be waiting for the thread that disconnects.
constexpr std::chrono::seconds kPatience(5);
std::atomic<int> busy_receivers;

// Counts a receiving thread as busy from the end of one wait for events to the start of the next, or to its own end.
class Receiver {
 public:
  ~Receiver() { SetBusy(false); }
  void SetBusy(bool busy) {
    busy_receivers += busy - busy_;
    busy_ = busy;
  }

 private:
  bool busy_ = false;
};

bool ThisThreadReceives() {
  char name[16];
  return prctl(PR_GET_NAME, name) == 0 && std::strcmp(name, "RECV_EVENT_LOOP") == 0;
}

}  // namespace

extern "C" int epoll_wait(int poll, epoll_event* events, int capacity, int milliseconds) {
  static const auto wait = reinterpret_cast<decltype(&epoll_wait)>(dlsym(RTLD_NEXT, __func__));
  thread_local Receiver receiver;
  receiver.SetBusy(false);
  const int count = wait(poll, events, capacity, milliseconds);
  receiver.SetBusy(count > 0 && ThisThreadReceives());
  return count;
}

namespace mindspore::distributed::rpc {

struct TCPClient {
  bool Disconnect(const std::string& url, size_t seconds);
};

bool TCPClient::Disconnect(const std::string& url, size_t seconds) {
  static auto* const disconnect = Original<bool(TCPClient*, const std::string&, size_t)>(
    "libmindspore_cluster.so", "_ZN9mindspore11distributed3rpc9TCPClient10DisconnectERKSsm");
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  while (busy_receivers > 0 && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return disconnect(this, url, seconds);
}

}  // namespace mindspore::distributed::rpc
