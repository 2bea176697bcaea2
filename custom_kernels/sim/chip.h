// Which chip and which CANN release the launcher asked for.
#pragma once

namespace sim {

constexpr int kVectorCores = 48;

const char* SocName();
// 910B (A2) and 910_93 (A3) behave alike in everything simulated so far.
bool Is950();
bool CannAtLeast(int major, int minor);

}  // namespace sim
