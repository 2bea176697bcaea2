#include "group.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <chrono>
#include <climits>
#include <cstdio>
#include <cstdlib>

#include "status.h"

namespace sim {
namespace {

struct Header {
  char call[120];
  uint64_t bytes;
};

// Overwrites in place: truncating a file makes some file systems flush it to disk.
void Store(const std::string& path, const std::string& call, const std::string& bytes) {
  Header header{{}, bytes.size()};
  call.copy(header.call, sizeof header.call - 1);
  FILE* file = fdopen(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600), "w");
  if (!file || std::fwrite(&header, sizeof header, 1, file) != 1 ||
      std::fwrite(bytes.data(), 1, bytes.size(), file) != bytes.size() || std::fclose(file) != 0) {
    Fatal("cannot write " + path);
  }
}

void Announce(std::atomic<uint32_t>& counter) {
  ++counter;
  syscall(SYS_futex, &counter, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

}  // namespace

Group::Group(std::string name, uint32_t size, uint32_t rank)
    : name(std::move(name)), size(size), rank(rank), received_(size) {
  const int file = open(Path("counters").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  if (file < 0 || ftruncate(file, CounterBytes()) != 0) Fatal("cannot create " + Path("counters"));
  void* shared = mmap(nullptr, CounterBytes(), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (shared == MAP_FAILED) Fatal("cannot map " + Path("counters"));
  counters_ = static_cast<Counter*>(shared);
  close(file);
}

Group::~Group() { munmap(counters_, CounterBytes()); }

std::vector<std::string> Group::Exchange(const std::string& call, const std::string& bytes) {
  // Two files per member are enough: nobody starts exchange n + 2 before everyone has read n and joined n + 1.
  const uint32_t number = Exchanges(rank) + 1;
  const auto slot = [&](uint32_t member) { return Path(std::to_string(member) + (number % 2 ? "odd" : "even")); };
  Store(slot(rank), call, bytes);
  Announce(Exchanges(rank));
  std::vector<std::string> all;
  for (uint32_t member = 0; member < size; ++member) {
    Await(Exchanges(member), number, member);
    all.push_back(member == rank ? bytes : Fetch(slot(member), call, member));
  }
  return all;
}

void Group::Send(uint32_t peer, const std::string& call, const std::string& bytes) {
  Store(MessagePath(rank, peer, Messages(rank, peer) + 1), call, bytes);
  Announce(Messages(rank, peer));
}

std::string Group::Receive(uint32_t peer, const std::string& call) {
  Await(Messages(peer, rank), ++received_[peer], peer);
  const std::string path = MessagePath(peer, rank, received_[peer]);
  std::string bytes = Fetch(path, call, peer);
  unlink(path.c_str());
  return bytes;
}

std::string Group::Path(const std::string& suffix) const {
  return std::string(Setting("ASCEND_SIM_GROUP_DIR")) + "/" + name + "." + suffix;
}

std::string Group::MessagePath(uint32_t from, uint32_t to, uint32_t number) const {
  return Path(std::to_string(from) + "to" + std::to_string(to) + "." + std::to_string(number));
}

void Group::Await(Counter& counter, uint32_t count, uint32_t peer) const {
  const char* limit = Setting("ASCEND_SIM_COLLECTIVE_TIMEOUT");
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::duration<double>(std::atof(limit));
  for (uint32_t seen; (seen = counter) < count;) {
    if (std::chrono::steady_clock::now() > deadline) Fatal(Describe(peer) + " did not join within " + limit + " s");
    const timespec nap{1, 0};
    syscall(SYS_futex, &counter, FUTEX_WAIT, seen, &nap, nullptr, 0);
  }
}

std::string Group::Fetch(const std::string& path, const std::string& call, uint32_t peer) const {
  Header header;
  FILE* file = std::fopen(path.c_str(), "re");
  if (!file || std::fread(&header, sizeof header, 1, file) != 1) Fatal("cannot read " + path);
  if (call != header.call) {
    Fatal("mismatched collectives: this rank runs " + call + ", but " + Describe(peer) + " runs " + header.call);
  }
  std::string bytes(header.bytes, '\0');
  if (std::fread(bytes.data(), 1, bytes.size(), file) != bytes.size()) Fatal("cannot read " + path);
  std::fclose(file);
  return bytes;
}

std::string Group::Describe(uint32_t member) const {
  return "rank " + std::to_string(world_ranks.empty() ? member : world_ranks[member]);
}

}  // namespace sim
