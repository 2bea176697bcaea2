// The two kinds of kernel that a plan may launch. Nothing here knows MindSpore, CANN's headers or Python.
#pragma once
#include <functional>
#include <map>
#include <string>

#include "ascend/recipe.h"
#include "launcher/program.h"

namespace ms_ops::launcher {

// A call's buffers are its inputs that are present, and then the outputs that the kernel writes.
struct Buffer {
  void *storage;
  int64_t item_bytes, offset;
  Numbers shape;
  Numbers strides, storage_shape;  // Empty unless it is a view.
};

// Goes through the entry that a graph's primitive uses, with the same attributes.
struct CpuKernel {
  void *entry;
  std::vector<std::string> dtypes;            // Of each buffer.
  std::map<std::string, std::string> texts;   // The attributes.
  std::map<std::string, Numbers> int_lists;   // Each item is a place among the call's numbers.

  void Run(const Numbers &numbers, std::vector<Buffer> &buffers) const;
};

struct AclnnLaunch {
  uint64_t workspace_bytes;
  std::function<void(void *workspace, void *stream)> run;  // For the launch thread.
};

struct AclnnKernel {
  aclnn::Recipe recipe;
  void *get_workspace_size, *launch;
  Numbers dtypes;           // Of each buffer, as aclDataType has them.
  Numbers inputs, outputs;  // The buffer, or -1, at each of the places by which an executor numbers its tensors.
  int64_t serial;           // No other kernel ever has it.

  // Finds or makes the executor. At most `capacity` are kept, for all kernels together.
  AclnnLaunch Prepare(const Numbers &numbers, const std::vector<Buffer> &buffers, size_t capacity) const;
};

struct NumbersHash {
  size_t operator()(const Numbers &numbers) const {
    return std::hash<std::string_view>()({reinterpret_cast<const char *>(numbers.data()), numbers.size() * 8});
  }
};

}  // namespace ms_ops::launcher
