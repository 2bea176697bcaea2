// MindSpore's part in a call: it holds a primitive's attributes, and hands them and the buffers to our entry point.
#pragma once
#include <ms_ops/tensor.h>

#include <cstdio>
#include <map>

#include "common/mindspore_abi.h"

extern "C" int MsOpsOne(int count, void **data, int *ranks, int64_t **shapes, const char **dtypes, void *stream,
                        ms_ops::Attributes *attributes);

namespace stress {

struct Buffer {
  void *data = nullptr;
  ms_ops::DType dtype = ms_ops::DType::kAbsent;
  int rank = 0;
  const int64_t *shape = nullptr;

  bool present() const { return dtype != ms_ops::DType::kAbsent; }
};

struct AttributeTable final : ms_ops::Attributes {
  bool Has(std::string name) override { return texts.count(name) || lists.count(name) || floats.count(name); }
  bool Bool(std::string name) override { return Int(name); }
  int64_t Int(std::string name) override { return lists.at(name).at(0); }
  float Float(std::string name) override { return floats.at(name); }
  std::string String(std::string name) override { return texts.at(name); }
  std::vector<int64_t> Ints(std::string name) override { return lists.at(name); }

  std::map<std::string, std::string> texts;
  std::map<std::string, std::vector<int64_t>> lists;
  std::map<std::string, float> floats;
};

struct Primitive {
  // An empty path stands for our own library.
  Primitive(const std::string &library, const std::string &kernel) {
    attributes.texts = {{"kernel", kernel}, {"label", kernel}};
    if (!library.empty()) attributes.texts["kernel_library"] = library;
  }

  void CallKernel() const {
    AttributeTable all = attributes;
    for (const auto &[name, values] : ints) {
      std::vector<int64_t> &padded = all.lists["ints_" + name] = {0};
      padded.insert(padded.end(), values.begin(), values.end());
    }
    for (const auto &[name, value] : floats) {
      char text[32];
      std::snprintf(text, sizeof text, "%a", value);
      all.texts["doubles_" + name] = text;
    }

    std::vector<void *> data;
    std::vector<int> ranks;
    std::vector<int64_t *> shapes;
    std::vector<const char *> dtypes;
    const auto pass = [&](const std::vector<Buffer> &buffers) {
      std::vector<int64_t> slots;
      for (const Buffer &buffer : buffers) {
        slots.push_back(buffer.present() ? static_cast<int64_t>(data.size()) : -1);
        if (!buffer.present()) continue;
        data.push_back(buffer.data);
        ranks.push_back(buffer.rank);
        shapes.push_back(const_cast<int64_t *>(buffer.shape));
        dtypes.push_back(ms_ops::detail::kDTypes[static_cast<int>(buffer.dtype)].name.data());
      }
      return slots;
    };
    all.lists.emplace("input_slots", pass(inputs));
    all.lists.emplace("output_slots", pass(outputs));
    MsOpsOne(static_cast<int>(data.size()), data.data(), ranks.data(), shapes.data(), dtypes.data(), nullptr, &all);
  }

  std::vector<Buffer> inputs, outputs;  // In the order of the kernel's interface.
  std::map<std::string, std::vector<int64_t>> ints;
  std::map<std::string, double> floats;
  AttributeTable attributes;  // Those that do not follow from the above, or that replace the slots.
};

}  // namespace stress
