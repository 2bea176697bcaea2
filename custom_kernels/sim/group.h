// Moves bytes between the processes of a communicator, through files in the launcher's directory.
#pragma once
#include <atomic>
#include <cstdint>
#include <string>
#include <vector>

namespace sim {

class Group {
 public:
  // Every member passes the same name, which no other group has.
  Group(std::string name, uint32_t size, uint32_t rank);
  Group(const Group&) = delete;
  ~Group();

  // Waits for every member and returns what each gave. Fatal if they describe the call differently.
  std::vector<std::string> Exchange(const std::string& call, const std::string& bytes);
  // Does not wait: streams run in order here, so two ranks that both send first would never go on.
  void Send(uint32_t peer, const std::string& call, const std::string& bytes);
  std::string Receive(uint32_t peer, const std::string& call);

  const std::string name;
  const uint32_t size, rank;
  std::vector<int64_t> world_ranks;

 private:
  using Counter = std::atomic<uint32_t>;

  std::string Path(const std::string& suffix) const;
  std::string MessagePath(uint32_t from, uint32_t to, uint32_t number) const;
  Counter& Exchanges(uint32_t member) { return counters_[member]; }
  Counter& Messages(uint32_t from, uint32_t to) { return counters_[(from + 1) * size + to]; }
  size_t CounterBytes() const { return (size + 1) * size * sizeof(Counter); }
  void Await(Counter& counter, uint32_t count, uint32_t peer) const;
  std::string Fetch(const std::string& path, const std::string& call, uint32_t peer) const;
  std::string Describe(uint32_t member) const;

  Counter* counters_;  // Shared by the members.
  std::vector<uint32_t> received_;
};

}  // namespace sim
