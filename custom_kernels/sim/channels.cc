// Channels between the host and a card. The data sink sends batches down one, and GetNext takes them out.
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <deque>
#include <mutex>

#include "aclop.h"

namespace sim::aclop {
namespace {

constexpr int kTensorItem = 0;
constexpr int kBadArgument = 100000;  // as for the null channel of a thread that outlives it
constexpr int kQueueEmpty = 207013, kQueueFull = 207014;
constexpr int kPollMicroseconds = 50000;

struct Item {
  int kind;
  aclDataType dtype;
  Shape shape;
  std::string bytes;
};

// The items belong to the caller.
using Dataset = std::vector<Item*>;

struct Channel {
  size_t capacity = 0;
  bool stopped = false;
  std::deque<std::vector<Item>> batches;
};

// Never destroyed: MindSpore's threads outlive static objects.
auto& mutex = *new std::mutex;
auto& changed = *new std::condition_variable;
auto& channels = *new std::map<std::string, Channel>;

int Empty(Channel* channel, bool stop) {
  if (!channel) return kBadArgument;
  const std::lock_guard lock(mutex);
  channel->batches.clear();
  channel->stopped |= stop;
  changed.notify_all();
  return 0;
}

}  // namespace

void GetNext(const Call& call) {
  const auto name = call.attributes.text.find("channel_name");
  if (name == call.attributes.text.end()) Fatal("the operator names no channel");
  const char* limit = Setting("ASCEND_SIM_COLLECTIVE_TIMEOUT");
  std::unique_lock lock(mutex);
  Channel& channel = channels[name->second];
  const std::chrono::duration<double> patience(std::atof(limit));
  if (!changed.wait_for(lock, patience, [&] { return !channel.batches.empty(); })) {
    Fatal(std::string("the dataset sent no batch within ") + limit + " s. It may have run out");
  }
  const std::vector<Item> batch = std::move(channel.batches.front());
  channel.batches.pop_front();
  changed.notify_all();
  if (batch.size() != call.out.size()) {
    Fatal("a batch has " + std::to_string(batch.size()) + " columns, not " + std::to_string(call.out.size()));
  }
  for (size_t i = 0; i < batch.size(); ++i) {
    if (static_cast<int64_t>(batch[i].bytes.size()) != call.out[i].size() * Width(call.out[i].dtype)) {
      Fatal("column " + std::to_string(i) + " of a batch has shape " + ToString(batch[i].shape) +
            ", but the graph expects " + ToString(call.out[i].shape));
    }
    WriteBytes(call.out[i], batch[i].bytes);
  }
}

extern "C" {

Channel* acltdtCreateChannelWithCapacity(uint32_t, const char* name, size_t capacity) {
  const std::lock_guard lock(mutex);
  return &(channels[name] = Channel{capacity, false, {}});
}

int acltdtCleanChannel(Channel* channel) { return Empty(channel, false); }
int acltdtStopChannel(Channel* channel) { return Empty(channel, true); }
int acltdtDestroyChannel(Channel* channel) { return Empty(channel, true); }

int acltdtQueryChannelSize(const Channel* channel, size_t* size) {
  if (!channel) return kBadArgument;
  const std::lock_guard lock(mutex);
  *size = channel->batches.size();
  return 0;
}

Item* acltdtCreateDataItem(int kind, const int64_t* shape, size_t rank, aclDataType dtype, const char* data,
                           size_t bytes) {
  return new Item{kind, dtype, shape ? Shape(shape, shape + rank) : Shape(), data ? std::string(data, bytes) : ""};
}

int acltdtGetTensorTypeFromItem(const Item* item) { return item->kind; }
aclDataType acltdtGetDataTypeFromItem(const Item* item) { return item->dtype; }
void* acltdtGetDataAddrFromItem(Item* item) { return item->bytes.data(); }
size_t acltdtGetDataSizeFromItem(const Item* item) { return item->bytes.size(); }
size_t acltdtGetDimNumFromItem(const Item* item) { return item->shape.size(); }

int acltdtGetDimsFromItem(const Item* item, int64_t* shape, size_t rank) {
  std::copy_n(item->shape.begin(), std::min(rank, item->shape.size()), shape);
  return 0;
}

Dataset* acltdtCreateDataset() { return new Dataset; }
int acltdtAddDataItem(Dataset* dataset, Item* item) { return dataset->push_back(item), 0; }
size_t acltdtGetDatasetSize(const Dataset* dataset) { return dataset ? dataset->size() : 0; }
Item* acltdtGetDataItem(const Dataset* dataset, size_t at) { return at < dataset->size() ? (*dataset)[at] : nullptr; }
int acltdtDestroyDataItem(Item* item) { return delete item, 0; }
int acltdtDestroyDataset(Dataset* dataset) { return delete dataset, 0; }

// A negative timeout waits for as long as the channel is full.
int acltdtSendTensor(Channel* channel, const Dataset* dataset, int milliseconds) {
  if (!channel || !dataset) return kBadArgument;
  std::vector<Item> batch;
  for (const Item* item : *dataset) {
    if (item->kind == kTensorItem) batch.push_back(*item);
  }
  if (batch.empty()) return 0;  // The mark at the end of an epoch.
  std::unique_lock lock(mutex);
  const auto has_room = [&] { return channel->stopped || channel->batches.size() < channel->capacity; };
  if (milliseconds < 0) changed.wait(lock, has_room);
  if (!changed.wait_for(lock, std::chrono::milliseconds(milliseconds), has_room)) return kQueueFull;
  if (!channel->stopped) channel->batches.push_back(std::move(batch));
  changed.notify_all();
  return 0;
}

// MindSpore polls the channels of Print and TensorDump from background threads. They stay empty.
int acltdtReceiveTensor(const Channel*, Dataset*, int) {
  usleep(kPollMicroseconds);
  return kQueueEmpty;
}

}  // extern "C"
}  // namespace sim::aclop
