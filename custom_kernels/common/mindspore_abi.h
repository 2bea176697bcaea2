// MindSpore's view of an ahead-of-time Custom operator, declared here so that building needs no MindSpore.
#pragma once
#include <cstdint>
#include <string>
#include <vector>

#define MS_OPS_EXPORT extern "C" __attribute__((visibility("default")))

namespace ms_ops {

// The primitive's attributes. The order of the virtual functions is that of mindspore::AotExtra, and std::string has
// to be the pre-C++11 one that MindSpore's wheel uses.
class Attributes {
 public:
  virtual ~Attributes() = default;
  virtual bool Has(std::string name) = 0;
  virtual bool Bool(std::string name) = 0;
  virtual int64_t Int(std::string name) = 0;
  virtual float Float(std::string name) = 0;
  virtual std::string String(std::string name) = 0;
  virtual std::vector<int64_t> Ints(std::string name) = 0;
};

using Shapes = std::vector<std::vector<int64_t>>;

// The output shapes of a primitive for these input shapes. Throws std::invalid_argument if they break its contract.
Shapes InferShapes(const int *ranks, const int64_t *const *shapes, Attributes &attributes);

}  // namespace ms_ops
