#include <dlfcn.h>

#include <forward_list>
#include <list>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <unordered_map>

#include "launcher/kernels.h"

namespace ms_ops::launcher {
namespace {

using aclnn::FromCann;
using Destroy = int(void *);

void *NewDescriptor(const Buffer &buffer, int dtype) {
  using Create = void *(const int64_t *, uint64_t, int, const int64_t *, int64_t, int, const int64_t *, uint64_t, void *);
  static const auto create = FromCann<Create>("aclCreateTensor");
  enum { kNchw = 0, kNd = 2, kNcdhw = 30, kNcl = 47 };
  const size_t rank = buffer.shape.size();
  const int format = rank == 3 ? kNcl : rank == 4 ? kNchw : rank == 5 ? kNcdhw : kNd;  // As MindSpore chooses it.
  Numbers strides = buffer.strides;
  if (strides.empty()) {
    strides.assign(rank, 1);
    for (size_t axis = rank; axis > 1; --axis) strides[axis - 2] = strides[axis - 1] * buffer.shape[axis - 1];
  }
  const Numbers &storage = buffer.storage_shape.empty() ? buffer.shape : buffer.storage_shape;
  void *const descriptor = create(buffer.shape.data(), rank, dtype, strides.data(), buffer.offset, format, storage.data(),
                                  storage.size(), buffer.storage);
  return descriptor ? descriptor : throw std::runtime_error("CANN could not describe a tensor");
}

Destroy *DestroyerOf(char kind) {
  switch (kind) {
    case 'a': return FromCann<Destroy>("aclDestroyIntArray");
    case 'B': return FromCann<Destroy>("aclDestroyBoolArray");
    case 'F': return FromCann<Destroy>("aclDestroyFloatArray");
    case 'C': return FromCann<Destroy>("aclDestroyScalarList");
    case 'T': return FromCann<Destroy>("aclDestroyTensorList");
    default: return FromCann<Destroy>("aclDestroyScalar");
  }
}

[[noreturn]] void Fail(const AclnnKernel &kernel, int status) {
  void *const library = dlopen("libascendcl.so", RTLD_LAZY | RTLD_NOLOAD);
  const auto recent = reinterpret_cast<const char *(*)()>(library ? dlsym(library, "aclGetRecentErrMsg") : nullptr);
  const char *const detail = recent ? recent() : nullptr;
  throw std::runtime_error(kernel.recipe.Failure(status) + (detail ? std::string("\n") + detail : ""));
}

// Shared by the cache and by the launches that are still queued, so evicting one never has to wait.
class Executor : aclnn::Operands {
 public:
  ~Executor() override {
    static const auto destroy_executor = FromCann<Destroy>("aclDestroyAclOpExecutor");
    if (is_repeatable_) destroy_executor(handle_);  // Any other ends with its launch.
    for (const auto &[object, destroy] : owned_) {
      if (destroy) destroy(object);
    }
  }

  void Plan(const AclnnKernel &kernel, const Numbers &given, const std::vector<Buffer> &buffers, bool to_keep) {
    static const auto destroy_tensor = FromCann<Destroy>("aclDestroyTensor");
    static const auto make_repeatable = FromCann<int(void *)>("aclSetAclOpExecutorRepeatable");
    for (size_t at = 0; at < buffers.size(); ++at) {
      owned_.push_back({NewDescriptor(buffers[at], static_cast<int>(kernel.dtypes[at])), destroy_tensor});
    }
    for (int64_t buffer : kernel.inputs) inputs.push_back(buffer < 0 ? nullptr : owned_[buffer].object);
    for (int64_t buffer : kernel.outputs) outputs.push_back(buffer < 0 ? nullptr : owned_[buffer].object);
    numbers = given;
    if (const int status = kernel.recipe.Plan(kernel.get_workspace_size, *this, &workspace_bytes_, &handle_)) {
      Fail(kernel, status);
    }
    is_repeatable_ = to_keep && make_repeatable(handle_) == 0;
  }

  void SetAddresses(const AclnnKernel &kernel, const std::vector<void *> &addresses) const {
    static const auto set_address = FromCann<int(void *, size_t, void *, void *)>("aclSetTensorAddr");
    size_t place = 0;
    for (const Numbers *side : {&kernel.inputs, &kernel.outputs}) {
      for (int64_t buffer : *side) {
        const int status = buffer < 0 ? 0 : set_address(handle_, place, owned_[buffer].object, addresses[buffer]);
        if (status) Fail(kernel, status);
        ++place;
      }
    }
  }

  void Launch(const AclnnKernel &kernel, void *workspace, void *stream) const {
    const auto launch = reinterpret_cast<int (*)(void *, uint64_t, void *, void *)>(kernel.launch);
    if (const int status = launch(workspace, workspace_bytes_, handle_, stream)) Fail(kernel, status);
  }

  uint64_t workspace_bytes() const { return workspace_bytes_; }
  bool is_repeatable() const { return is_repeatable_; }

 private:
  void *Object(char kind, const std::vector<aclnn::Number> &items) override {
    owned_.push_back({aclnn::NewObject(kind, items), DestroyerOf(kind)});
    for (size_t at = 0, member = 0; kind == 'T' && member < items.size(); ++at) {  // A list destroys its members.
      if (reinterpret_cast<int64_t>(owned_.at(at).object) == items[member].bits) owned_[at].destroy = nullptr, ++member;
    }
    return owned_.back().object;
  }

  const char *Text(std::string text) override { return texts_.emplace_front(std::move(text)).c_str(); }

  struct Owned {
    void *object;
    Destroy *destroy;
  };
  std::vector<Owned> owned_;  // First a descriptor for each buffer.
  std::forward_list<std::string> texts_;
  void *handle_ = nullptr;
  uint64_t workspace_bytes_ = 0;
  bool is_repeatable_ = false;
};

// All that an executor depends on. It is compared whole, so a collision of hashes cannot pick another call's.
Numbers KeyOf(const AclnnKernel &kernel, const Numbers &numbers, const std::vector<Buffer> &buffers) {
  Numbers key;
  key.reserve(numbers.size() + 16 * buffers.size());
  key.push_back(kernel.serial);
  key.insert(key.end(), numbers.begin(), numbers.end());
  for (const Buffer &buffer : buffers) {
    size_t first_of_its_storage = 0;  // CANN may plan otherwise for tensors that share memory.
    while (buffers[first_of_its_storage].storage != buffer.storage) ++first_of_its_storage;
    key.insert(key.end(), {static_cast<int64_t>(first_of_its_storage), buffer.offset});
    for (const Numbers *sizes : {&buffer.shape, &buffer.strides, &buffer.storage_shape}) {
      key.push_back(static_cast<int64_t>(sizes->size()));
      key.insert(key.end(), sizes->begin(), sizes->end());
    }
  }
  return key;
}

class RecentExecutors {
 public:
  std::shared_ptr<Executor> Find(const Numbers &key) {
    const std::lock_guard lock(mutex_);
    const auto found = entries_.find(key);
    if (found == entries_.end()) return nullptr;
    newest_first_.splice(newest_first_.begin(), newest_first_, found->second.age);
    return found->second.executor;
  }

  void Add(Numbers key, std::shared_ptr<Executor> executor, size_t capacity) {
    const std::lock_guard lock(mutex_);
    const auto [entry, is_new] = entries_.try_emplace(std::move(key));
    if (is_new) entry->second = {std::move(executor), newest_first_.insert(newest_first_.begin(), &entry->first)};
    for (; entries_.size() > capacity; newest_first_.pop_back()) entries_.erase(entries_.find(*newest_first_.back()));
  }

 private:
  struct Entry {
    std::shared_ptr<Executor> executor;
    std::list<const Numbers *>::iterator age;
  };
  std::mutex mutex_;
  std::unordered_map<Numbers, Entry, NumbersHash> entries_;
  std::list<const Numbers *> newest_first_;
};

}  // namespace

AclnnLaunch AclnnKernel::Prepare(const Numbers &numbers, const std::vector<Buffer> &buffers, size_t capacity) const {
  static auto &recent = *new RecentExecutors;  // Never destroyed: CANN is gone by the time that statics are.
  Numbers key = KeyOf(*this, numbers, buffers);
  std::shared_ptr<Executor> executor = recent.Find(key);
  std::vector<void *> addresses;
  if (executor) {
    for (const Buffer &buffer : buffers) addresses.push_back(buffer.storage);
  } else {
    executor = std::make_shared<Executor>();
    executor->Plan(*this, numbers, buffers, capacity > 0);
    if (executor->is_repeatable()) recent.Add(std::move(key), executor, capacity);
  }
  // The addresses are set only then, because an earlier launch of this executor may still be queued.
  return {executor->workspace_bytes(), [this, executor, addresses = std::move(addresses)](void *workspace, void *stream) {
            if (!addresses.empty()) executor->SetAddresses(*this, addresses);
            executor->Launch(*this, workspace, stream);
          }};
}

}  // namespace ms_ops::launcher
