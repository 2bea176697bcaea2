// A call through the older single-operator interface.
#pragma once
#include <map>

#include "built_in.h"

namespace sim::aclop {

struct Attributes {
  std::map<std::string, Shape> whole;
  std::map<std::string, double> real;
  std::map<std::string, std::string> text;
  std::map<std::string, std::string> json;  // All of them, as a stand-in gets them.
};

struct Call {
  std::vector<aclTensor> in, out;
  const Attributes& attributes;

  Shape Values(size_t input) const { return Read<int64_t>(in.at(input)); }
  int64_t Attribute(const char* name) const {
    const auto found = attributes.whole.find(name);
    return found == attributes.whole.end() ? 0 : found->second.at(0);
  }
  double Real(const char* name, double if_absent) const {
    const auto found = attributes.real.find(name);
    return found == attributes.real.end() ? if_absent : found->second;
  }
};

void GetNext(const Call& call);
void OneHot(const Call& call);
void LayerNorm(const Call& call);
void LayerNormGrad(const Call& call);
void SoftmaxCrossEntropy(const Call& call);
void AdamWithDecay(const Call& call);

}  // namespace sim::aclop
