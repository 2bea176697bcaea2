// Devices, streams and events. Work is done when it is launched, so a stream is always idle.
#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <map>

#include "chip.h"
#include "status.h"

// The graph engine's only symbol that needs a body: MindSpore's static initialisers insert into its map.
namespace ge {
struct StatusFactory {
  static StatusFactory* Instance();
  std::map<uint32_t, void*> descriptions;
};

StatusFactory* StatusFactory::Instance() {
  static auto* factory = new StatusFactory;
  return factory;
}
}  // namespace ge

namespace {

constexpr int kPollMicroseconds = 50000;
std::atomic<int> current_device;

// Handles are only compared, so they need no memory.
void* NewHandle() {
  static std::atomic<uintptr_t> count;
  return reinterpret_cast<void*>(++count * 16);
}

template <class T, class Value>
int Answer(T* out, Value value) {
  *out = value;
  return 0;
}

}  // namespace

extern "C" {

const char* aclrtGetSocName() { return sim::SocName(); }
int aclrtGetDeviceCount(uint32_t* count) { return Answer(count, std::atoi(sim::Setting("ASCEND_SIM_CARDS"))); }
int aclrtSetDevice(int device) { return Answer(&current_device, device); }
int aclrtGetDevice(int* device) { return Answer(device, current_device.load()); }
int aclrtGetRunMode(int* on_host) { return Answer(on_host, 1); }
int aclrtCreateContext(void** context, int) { return Answer(context, NewHandle()); }
int aclrtGetCurrentContext(void** context) { return Answer(context, &current_device); }
int aclrtCreateStream(void** stream) { return Answer(stream, NewHandle()); }
int aclrtCreateStreamWithConfig(void** stream, uint32_t, uint32_t) { return Answer(stream, NewHandle()); }
int aclrtStreamQuery(void*, int* busy) { return Answer(busy, 0); }
int aclrtDeviceGetStreamPriorityRange(int* least, int* greatest) { return Answer(least, 0) + Answer(greatest, 0); }
int aclrtCreateEventWithFlag(void** event, uint32_t) { return Answer(event, NewHandle()); }
int aclrtCreateEventExWithFlag(void** event, uint32_t) { return Answer(event, NewHandle()); }
int aclrtQueryEventStatus(void*, int* recorded) { return Answer(recorded, 1); }
int aclrtMallocPhysical(void** handle, size_t, const void*, uint64_t) { return Answer(handle, NewHandle()); }
void* aclrtAllocatorCreateDesc() { return NewHandle(); }

int aclrtLaunchCallback(void (*callback)(void*), void* argument, int, void*) {
  callback(argument);
  return 0;
}

int aclrtProcessReport(int) {
  usleep(kPollMicroseconds);
  return 0;
}

}  // extern "C"
