#include "catalogue.h"

namespace sim {
namespace {

std::string& Lines() {
  static auto* lines = new std::string;
  return *lines;
}

}  // namespace

bool Catalogue(const std::string& function, const char* parameters, bool judged) {
  Lines() += function + (judged ? ";judged;" : ";;") + parameters + "\n";
  return true;
}

extern "C" const char* AscendSimCatalogue() { return Lines().c_str(); }

}  // namespace sim
