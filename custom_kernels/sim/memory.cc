#include "memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>

#include "status.h"

namespace sim {
namespace {

constexpr size_t kDeviceBytes = size_t{16} << 30;
constexpr size_t kPoisonFileBytes = size_t{4} << 20;
constexpr int kBadArgument = 107000;
constexpr int kOutOfMemory = 207001;
enum CopyKind { kHostToDevice = 1, kDeviceToHost = 2, kDeviceToDevice = 3 };

std::mutex mutex;
// Never destroyed: MindSpore frees memory from its own static destructors.
auto& allocations = *new std::map<const char*, size_t>;

int PoisonFile() {
  static const int file = [] {
    const int created = memfd_create("poison", MFD_CLOEXEC);
    const std::string poison(kPoisonFileBytes, static_cast<char>(kPoisonByte));
    if (write(created, poison.data(), poison.size()) != static_cast<ssize_t>(poison.size())) {
      Fatal("cannot create the poison file");
    }
    return created;
  }();
  return file;
}

// Copy-on-write mappings of one small file poison MindSpore's pool of many gigabytes without committing it.
int Allocate(void** address, size_t bytes) {
  if (bytes == 0) return kBadArgument;
  void* region = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (region == MAP_FAILED) return kOutOfMemory;
  char* base = static_cast<char*>(region);
  for (size_t at = 0; at < bytes; at += kPoisonFileBytes) {
    if (mmap(base + at, std::min(kPoisonFileBytes, bytes - at), PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, PoisonFile(), 0) == MAP_FAILED) {
      munmap(region, bytes);
      return kOutOfMemory;
    }
  }
  const std::lock_guard lock(mutex);
  allocations[base] = bytes;
  *address = base;
  return 0;
}

int Free(void* address) {
  const std::lock_guard lock(mutex);
  const auto found = allocations.find(static_cast<char*>(address));
  if (found == allocations.end()) return kBadArgument;
  munmap(address, found->second);
  allocations.erase(found);
  return 0;
}

}  // namespace

void CheckOnDevice(const void* address, size_t bytes) {
  if (bytes == 0) return;
  const char* start = static_cast<const char*>(address);
  const std::lock_guard lock(mutex);
  auto after = allocations.upper_bound(start);
  if (after == allocations.begin() || (--after, start + bytes > after->first + after->second)) {
    Fatal("out of bounds: " + std::to_string(bytes) + " bytes are not inside a device allocation");
  }
}

extern "C" {

int aclrtGetMemInfo(int, size_t* available, size_t* total) {
  *available = *total = kDeviceBytes;
  return 0;
}

int aclrtMalloc(void** address, size_t bytes, int) { return Allocate(address, bytes); }
int aclrtMallocAlign32(void** address, size_t bytes, int) { return Allocate(address, bytes); }
int aclrtFree(void* address) { return Free(address); }
int aclrtReserveMemAddress(void** address, size_t bytes, size_t, void*, uint64_t) { return Allocate(address, bytes); }
int aclrtReleaseMemAddress(void* address) { return Free(address); }

int aclrtMallocHost(void** address, size_t bytes) {
  *address = std::malloc(bytes);
  return *address ? 0 : kOutOfMemory;
}

int aclrtFreeHost(void* address) {
  std::free(address);
  return 0;
}

int aclrtMemcpy(void* to, size_t capacity, const void* from, size_t bytes, int kind) {
  const Running running("aclrtMemcpy");
  if (bytes > capacity) return kBadArgument;
  if (kind == kHostToDevice || kind == kDeviceToDevice) CheckOnDevice(to, bytes);
  if (kind == kDeviceToHost || kind == kDeviceToDevice) CheckOnDevice(from, bytes);
  if (bytes) std::memmove(to, from, bytes);
  return 0;
}

int aclrtMemcpyAsync(void* to, size_t capacity, const void* from, size_t bytes, int kind, void*) {
  return aclrtMemcpy(to, capacity, from, bytes, kind);
}

int aclrtMemset(void* to, size_t capacity, int value, size_t bytes) {
  const Running running("aclrtMemset");
  if (bytes > capacity) return kBadArgument;
  CheckOnDevice(to, bytes);
  if (bytes) std::memset(to, value, bytes);
  return 0;
}

int aclrtMemsetAsync(void* to, size_t capacity, int value, size_t bytes, void*) {
  return aclrtMemset(to, capacity, value, bytes);
}

}  // extern "C"
}  // namespace sim
