#include "hash_cache.h"

#include <map>
#include <mutex>

namespace sim {
namespace {

struct Entry {
  const char* function;
  std::shared_ptr<aclOpExecutor> launched;
};

thread_local struct {
  bool in_use = false;
  HashKey key;
  std::vector<void*> addresses;
} lookup;

std::mutex mutex;
auto& entries = *new std::map<uint64_t, Entry>;  // Never destroyed: MindSpore's threads outlive static objects.

}  // namespace

HashKey CurrentHashKey() { return lookup.in_use ? lookup.key : HashKey{}; }

void Record(HashKey key, std::shared_ptr<aclOpExecutor> launched) {
  const std::lock_guard lock(mutex);
  entries.try_emplace(key.hash, Entry{key.function, std::move(launched)});
}

extern "C" {

bool CanUsePTACache(const char* function) {
  lookup.key.function = function;
  return true;
}

void InitPTACacheThreadLocal() {
  lookup.in_use = true;
  lookup.key.hash = 0;
  lookup.addresses.clear();
}

// CANN then keys the call by its arguments and takes the addresses itself. That changes no result, and is left out.
void UnInitPTACacheThreadLocal() { lookup.in_use = false; }

void SetPTAHashKey(uint64_t hash) { lookup.key.hash = hash; }

void AddTensorAddrToCachedList(void* address) { lookup.addresses.push_back(address); }

aclOpExecutor* PTAGetExecCache(uint64_t hash, uint64_t* workspace_size) {
  const std::lock_guard lock(mutex);
  const auto found = entries.find(hash);
  if (found == entries.end() || found->second.function != lookup.key.function) return nullptr;
  return NewReplay(found->second.launched, lookup.addresses, workspace_size);
}

}  // extern "C"
}  // namespace sim
