#include <stdexcept>

#include "common/mindspore_abi.h"
#include "launcher/kernels.h"

namespace ms_ops::launcher {
namespace {

class PlannedAttributes : public Attributes {
 public:
  PlannedAttributes(const CpuKernel &kernel, const Numbers &numbers) : kernel_(kernel), numbers_(numbers) {}

  bool Has(std::string name) override { return kernel_.int_lists.count(name) || kernel_.texts.count(name); }
  bool Bool(std::string name) override { return Int(name); }
  int64_t Int(std::string name) override { return Ints(name).at(0); }
  float Float(std::string name) override { return Int(name); }
  std::string String(std::string name) override { return kernel_.texts.at(name); }

  Numbers Ints(std::string name) override {
    Numbers values = kernel_.int_lists.at(name);
    for (int64_t &each : values) each = numbers_[each];
    return values;
  }

 private:
  const CpuKernel &kernel_;
  const Numbers &numbers_;
};

}  // namespace

void CpuKernel::Run(const Numbers &numbers, std::vector<Buffer> &buffers) const {
  const int count = static_cast<int>(buffers.size());
  std::vector<void *> data(count);
  std::vector<int> ranks(count);
  std::vector<int64_t *> shapes(count);
  std::vector<const char *> names(count);
  for (int at = 0; at < count; ++at) {
    Buffer &buffer = buffers[at];
    data[at] = buffer.storage ? static_cast<char *>(buffer.storage) + buffer.offset * buffer.item_bytes : nullptr;
    ranks[at] = static_cast<int>(buffer.shape.size());
    shapes[at] = buffer.shape.data();
    names[at] = dtypes[at].c_str();
  }
  PlannedAttributes attributes(*this, numbers);
  using Entry = int(int, void **, int *, int64_t **, const char **, void *, Attributes *);
  try {
    reinterpret_cast<Entry *>(entry)(count, data.data(), ranks.data(), shapes.data(), names.data(), nullptr, &attributes);
  } catch (const std::logic_error &error) {
    throw std::runtime_error(error.what());  // From a queue, MindSpore reports any other type as "Unknown Error!".
  }
}

}  // namespace ms_ops::launcher
