#include "chip.h"

#include <cstdio>
#include <cstring>
#include <utility>

#include "status.h"

namespace sim {

const char* SocName() {
  static const char* name = Setting("ASCEND_SIM_SOC");
  return name;
}

bool Is950() { return std::strstr(SocName(), "Ascend950") != nullptr; }

bool CannAtLeast(int major, int minor) {
  std::pair<int, int> version;
  std::sscanf(Setting("ASCEND_SIM_CANN"), "%d.%d", &version.first, &version.second);
  return version >= std::make_pair(major, minor);
}

}  // namespace sim
