#include "worker.h"

#include <fcntl.h>
#include <pthread.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <mutex>
#include <sstream>

#include "call_log.h"
#include "status.h"

namespace sim {
namespace {

constexpr size_t kAlignment = 64;
// Where the worker finds its end of the socket, and the shared memory.
constexpr int kWorkerSocket = 3, kWorkerMemory = 4;

// Tensors go through shared memory. The socket carries one line each way.
struct Worker {
  std::mutex mutex;
  int socket = -1, memory = -1;
  char* shared = nullptr;
  size_t capacity = 0;

  void Start();
  void Reserve(size_t bytes);
  std::string Ask(const std::string& request);
};

Worker* worker = new Worker;

// A forked child starts a worker of its own, and must not keep its parent's alive.
[[maybe_unused]] const int kAtFork = pthread_atfork(nullptr, nullptr, [] {
  if (worker->socket >= 0) close(worker->socket);
  if (worker->memory >= 0) close(worker->memory);
  worker = new Worker;
});

// So that giving the worker one file cannot close the other.
int MovedAboveTheWorkers(int file) {
  const int moved = fcntl(file, F_DUPFD_CLOEXEC, kWorkerMemory + 1);
  if (moved < 0) Fatal(std::string("cannot open a file for the stand-ins' process: ") + std::strerror(errno));
  close(file);
  return moved;
}

void Worker::Start() {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) Fatal("cannot create a socket pair");
  socket = ends[0];
  const int theirs = MovedAboveTheWorkers(ends[1]);
  memory = MovedAboveTheWorkers(memfd_create("stand-ins", MFD_CLOEXEC));
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, theirs, kWorkerSocket);
  posix_spawn_file_actions_adddup2(&actions, memory, kWorkerMemory);
  const char* command[] = {Setting("ASCEND_SIM_PYTHON"), Setting("ASCEND_SIM_ALONE"), "ms_ops.sim._worker", nullptr};
  pid_t pid;
  const int error = posix_spawn(&pid, command[0], &actions, nullptr, const_cast<char**>(command), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(theirs);
  if (error) Fatal(std::string("cannot start ") + command[0] + " for the stand-ins: " + std::strerror(error));
}

void Worker::Reserve(size_t bytes) {
  if (bytes <= capacity) return;
  if (shared) munmap(shared, capacity);
  capacity = 2 * bytes;  // Pages that are never touched cost nothing.
  void* mapped = MAP_FAILED;
  if (ftruncate(memory, capacity) == 0) mapped = mmap(nullptr, capacity, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
  if (mapped == MAP_FAILED) Fatal("cannot share " + std::to_string(bytes) + " bytes with the stand-ins' process");
  shared = static_cast<char*>(mapped);
}

std::string Worker::Ask(const std::string& request) {
  const auto moved = [](ssize_t count) -> size_t {
    if (count < 0 && errno == EINTR) return 0;
    if (count <= 0) Fatal("the process that runs the stand-ins has died");
    return count;
  };
  for (size_t sent = 0; sent < request.size();) {
    sent += moved(send(socket, request.data() + sent, request.size() - sent, MSG_NOSIGNAL));
  }
  std::string reply;
  while (reply.empty() || reply.back() != '\0') {
    char piece[4096];
    reply.append(piece, moved(recv(socket, piece, sizeof piece, 0)));
  }
  reply.pop_back();
  return reply;
}

}  // namespace

std::string WorkerCall::Place(const aclTensor* tensor, aclTensor* descriptor) {
  if (!tensor || tensor->dtype == kUndefined || (!tensor->data && tensor->size() > 0)) return "null";
  const Placed& placed = placed_.emplace_back(Placed{*tensor, descriptor, bytes_, ReadBytes(*tensor)});
  bytes_ += (placed.before.size() / kAlignment + 1) * kAlignment;
  const std::string offset = std::to_string(placed.offset);
  return "[" + Quoted(Name(tensor->dtype)) + ", " + ToString(tensor->shape) + ", " + offset + "]";
}

void WorkerCall::Run(const std::string& function, const std::string& arguments) {
  const std::lock_guard lock(worker->mutex);
  if (worker->socket < 0) worker->Start();
  worker->Reserve(bytes_ + kAlignment);
  for (const Placed& each : placed_) each.before.copy(worker->shared + each.offset, each.before.size());
  // "!" and what went wrong, or "." and a line for each output that has shrunk: its offset and its new shape.
  const std::string reply =
      worker->Ask("[" + Quoted(function) + ", " + std::to_string(worker->capacity) + ", " + arguments + "]\n");
  if (reply[0] == '!') Fatal(reply.substr(1));
  // CANN's prototypes mark many outputs const, so only the bytes tell what was written.
  for (Placed& each : placed_) {
    const char* after = worker->shared + each.offset;
    if (std::memcmp(after, each.before.data(), each.before.size()) == 0) continue;
    WriteBytes(each.tensor, each.before.assign(after, each.before.size()));
  }
  std::istringstream lines(reply.substr(1));
  for (std::string line; std::getline(lines, line);) {
    std::istringstream numbers(line);
    size_t offset;
    numbers >> offset;
    Shape shape;
    for (int64_t length; numbers >> length;) shape.push_back(length);
    for (const Placed& each : placed_) {
      if (each.offset != offset) continue;
      if (!each.descriptor) Fatal("only a tensor parameter of an aclnn function can shrink");
      each.descriptor->shape = shape;
      each.descriptor->strides = Dense(each.tensor.dtype, shape, nullptr).strides;
    }
  }
}

}  // namespace sim
