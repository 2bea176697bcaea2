// HCCL: communicators and collectives.
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>

#include "built_in.h"
#include "call_log.h"
#include "group.h"
#include "memory.h"

namespace sim {
namespace {

constexpr size_t kRootInfoBytes = 4108;
constexpr size_t kNameBytes = 128;
// In the order of HCCL's enumerations.
constexpr aclDataType kDtypes[] = {kInt8,   kInt16, kInt32,  kFloat16, kFloat32, kInt64,
                                   kUint64, kUint8, kUint16, kUint32,  kFloat64, kBfloat16};
constexpr Reduction kReductions[] = {Reduction::kSum, Reduction::kProduct, Reduction::kMax, Reduction::kMin};

struct SendRecvItem {
  int is_receive;
  void* buffer;
  uint64_t count;
  int dtype;
  uint32_t peer;
};

// One call of a collective on `count` elements.
class Collective {
 public:
  // `detail` holds the other arguments, on which the ranks must agree too.
  Collective(const char* function, Group* group, uint64_t count, int dtype, const char* detail = nullptr,
             int64_t detail_value = 0)
      : running_(function),
        group_(*group),
        dtype_(kDtypes[InBounds(dtype, std::size(kDtypes), "HCCL dtype")]),
        count_(count),
        bytes(count * Width(dtype_)) {
    std::string arguments, more;
    AddMember(arguments, "count", std::to_string(count));
    AddMember(arguments, "dataType", Quoted(Name(dtype_)));
    payload_ = std::to_string(count) + " " + Name(dtype_);
    call_ = std::string(function) + " of " + payload_;
    if (detail) {
      AddMember(arguments, detail, std::to_string(detail_value));
      call_ += std::string(" with ") + detail + " " + std::to_string(detail_value);
    }
    AddMember(more, "group", ToString(group->world_ranks));
    AddMember(more, "bytes", std::to_string(bytes));
    Log(function, arguments, more);
  }

  std::vector<std::string> Exchange(const void* from, size_t size) const {
    return group_.Exchange(call_, Load(from, size));
  }
  void Send(const void* from, uint32_t peer) const {
    group_.Send(Peer(peer), "Send of " + payload_, Load(from, bytes));
  }
  std::string Receive(uint32_t peer) const { return group_.Receive(Peer(peer), "Send of " + payload_); }
  uint32_t Peer(uint32_t peer) const { return InBounds(peer, group_.size, "rank"); }

  // Block number `block` of each rank's bytes, end to end.
  std::string Blocks(const std::vector<std::string>& all, size_t block) const {
    std::string joined;
    for (const std::string& part : all) joined.append(part, block * bytes, bytes);
    return joined;
  }

  int ReduceInto(void* to, const std::string& blocks, int op) const {
    CheckOnDevice(to, bytes);
    Reduce(kReductions[InBounds(op, std::size(kReductions), "HCCL reduction")],
           Dense(dtype_, {group_.size, count_}, blocks.data()), {0}, Dense(dtype_, {count_}, to));
    return 0;
  }

  static std::string Load(const void* from, size_t size) {
    CheckOnDevice(from, size);
    return size ? std::string(static_cast<const char*>(from), size) : "";
  }

  static int Store(void* to, const std::string& bytes) {
    CheckOnDevice(to, bytes.size());
    bytes.copy(static_cast<char*>(to), bytes.size());
    return 0;
  }

 private:
  const Running running_;
  Group& group_;
  const aclDataType dtype_;
  const int64_t count_;
  std::string payload_, call_;

 public:
  const size_t bytes;
};

}  // namespace

extern "C" {

int HcclGetRootInfo(char* info) {
  static std::atomic<int> count;
  std::memset(info, 0, kRootInfoBytes);
  std::snprintf(info, kRootInfoBytes, "group%d_%d", getpid(), count++);
  return 0;
}

// Has to wait for every rank: the first withdraws the root info as soon as this returns.
int HcclCommInitRootInfoConfig(uint32_t size, const char* info, uint32_t rank, const void*, Group** out) {
  const Running running(__func__);
  Group* group = *out = new Group(info, size, rank);
  for (const std::string& member : group->Exchange(__func__, Setting("RANK_ID"))) {
    group->world_ranks.push_back(std::stoll(member));
  }
  return 0;
}

int HcclCreateSubCommConfig(Group** parent, uint32_t size, const uint32_t* ranks, uint64_t id, uint32_t rank,
                            const void*, Group** out) {
  static std::mutex mutex;
  static auto& times_created = *new std::map<std::string, int>;
  const Running running(__func__);
  Shape members;
  for (uint32_t i = 0; i < size; ++i) {
    members.push_back((*parent)->world_ranks[InBounds(ranks[i], (*parent)->size, "rank")]);
  }
  const std::string key = (*parent)->name + ToString(members) + std::to_string(id);
  const std::lock_guard lock(mutex);
  *out = new Group("sub" + std::to_string(std::hash<std::string>()(key)) + "_" + std::to_string(times_created[key]++),
                   size, rank);
  (*out)->world_ranks = members;
  return 0;
}

int HcclCommDestroy(Group* group) {
  delete group;
  return 0;
}

uint32_t HcclGetCommConfigCapability() { return 16; }
const char* HcclGetErrorString(int) { return "simulated HCCL error"; }
int HcclGetCommName(Group* group, char* name) { return std::snprintf(name, kNameBytes, "%s", group->name.c_str()) < 0; }
int HcclGetCommAsyncError(Group*, int* error) { return *error = 0; }
int HcclGetRankId(Group* group, uint32_t* rank) { return *rank = group->rank, 0; }
int HcclGetRankSize(Group* group, uint32_t* size) { return *size = group->size, 0; }

int HcclBarrier(Group* group, void*) {
  Collective(__func__, group, 0, 0).Exchange(nullptr, 0);
  return 0;
}

int HcclBroadcast(void* buffer, uint64_t count, int dtype, uint32_t root, Group* group, void*) {
  const Collective call(__func__, group, count, dtype, "root", root);
  return call.Store(buffer, call.Exchange(buffer, group->rank == root ? call.bytes : 0)[call.Peer(root)]);
}

int HcclAllGather(const void* from, void* to, uint64_t count, int dtype, Group* group, void*) {
  const Collective call(__func__, group, count, dtype);
  return call.Store(to, call.Blocks(call.Exchange(from, call.bytes), 0));
}

int HcclAllReduce(const void* from, void* to, uint64_t count, int dtype, int op, Group* group, void*) {
  const Collective call(__func__, group, count, dtype, "op", op);
  return call.ReduceInto(to, call.Blocks(call.Exchange(from, call.bytes), 0), op);
}

int HcclReduceScatter(const void* from, void* to, uint64_t count, int dtype, int op, Group* group, void*) {
  const Collective call(__func__, group, count, dtype, "op", op);
  return call.ReduceInto(to, call.Blocks(call.Exchange(from, call.bytes * group->size), group->rank), op);
}

int HcclAlltoAll(const void* from, uint64_t count, int dtype, void* to, uint64_t receive_count, int receive_dtype,
                 Group* group, void*) {
  const Collective call(__func__, group, count, dtype);
  Promised(count == receive_count && dtype == receive_dtype, "sending and receiving unlike blocks");
  return call.Store(to, call.Blocks(call.Exchange(from, call.bytes * group->size), group->rank));
}

int HcclAlltoAllV(const char* from, const uint64_t* counts, const uint64_t* starts, int dtype, char* to,
                  const uint64_t* receive_counts, const uint64_t* receive_starts, int receive_dtype, Group* group,
                  void*) {
  uint64_t total = 0;
  for (uint32_t peer = 0; peer < group->size; ++peer) total += counts[peer];
  const Collective call(__func__, group, total, dtype);
  Promised(dtype == receive_dtype, "sending and receiving unlike dtypes");
  const size_t width = Width(kDtypes[dtype]);
  const auto describe = [&](uint64_t count) { return "HcclAlltoAllV of " + std::to_string(count * width) + " bytes"; };
  group->Exchange(__func__, "");
  for (uint32_t peer = 0; peer < group->size; ++peer) {
    group->Send(peer, describe(counts[peer]), call.Load(from + starts[peer] * width, counts[peer] * width));
  }
  for (uint32_t peer = 0; peer < group->size; ++peer) {
    call.Store(to + receive_starts[peer] * width, group->Receive(peer, describe(receive_counts[peer])));
  }
  return 0;
}

int HcclSend(const void* from, uint64_t count, int dtype, uint32_t peer, Group* group, void*) {
  Collective(__func__, group, count, dtype, "destRank", peer).Send(from, peer);
  return 0;
}

int HcclRecv(void* to, uint64_t count, int dtype, uint32_t peer, Group* group, void*) {
  const Collective call(__func__, group, count, dtype, "srcRank", peer);
  return call.Store(to, call.Receive(peer));
}

int HcclBatchSendRecv(const SendRecvItem* items, uint32_t count, Group* group, void* stream) {
  for (const SendRecvItem* item = items; item < items + count; ++item) {
    if (!item->is_receive) HcclSend(item->buffer, item->count, item->dtype, item->peer, group, stream);
  }
  for (const SendRecvItem* item = items; item < items + count; ++item) {
    if (item->is_receive) HcclRecv(item->buffer, item->count, item->dtype, item->peer, group, stream);
  }
  return 0;
}

}  // extern "C"
}  // namespace sim
