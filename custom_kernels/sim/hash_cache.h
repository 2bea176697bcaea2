// CANN's cache of launches under a hash that the framework supplies. MindSpore uses it where it has no repeatable
// executor. CANN trusts the hash, and takes the addresses of a hit by position.
#pragma once
#include <cstdint>
#include <memory>
#include <vector>

struct aclOpExecutor;

namespace sim {

struct HashKey {
  uint64_t hash = 0;               // 0 records nothing.
  const char* function = nullptr;  // CANN compares the pointers, not the texts.
};

// The key for the call that this thread is planning.
HashKey CurrentHashKey();
// The first launch under a hash stays.
void Record(HashKey key, std::shared_ptr<aclOpExecutor> launched);

// An executor that runs `recorded` once more, on these addresses. Defined with the other executors.
aclOpExecutor* NewReplay(std::shared_ptr<aclOpExecutor> recorded, std::vector<void*> addresses,
                         uint64_t* workspace_size);

}  // namespace sim
