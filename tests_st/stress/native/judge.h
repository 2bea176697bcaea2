// Running a kernel's case many times, and seeing that the case would notice a wrong result.
#pragma once
#include "trial.h"

namespace stress {

using Case = void (*)(Trial &);

inline bool NoticesTheControl(const Primitive &kernel, Case run) {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    try {
      Trial trial(kernel, seed, Scale::kSmall);
      trial.slightly_wrong = true;
      run(trial);
    } catch (const Failure &) {
      return true;
    }
  }
  return false;
}

// `calls` has the number of calls of each scale.
inline bool Passes(const std::string &library, const std::string &name, Case run, uint64_t seed, const Shape &calls) {
  const Primitive kernel(library, name);
  for (char letter : name) seed = seed * 131 + letter;
  for (Scale scale : {Scale::kSmall, Scale::kMedium, Scale::kLarge}) {
    for (int64_t call = 0; call < calls[static_cast<int>(scale)]; ++call) {
      Trial trial(kernel, ++seed, scale);
      try {
        run(trial);
        if (trial.small()) trial.RunWithABufferSpoiled();
      } catch (const Failure &failure) {
        std::printf("%s: %s\n", name.c_str(), failure.what());
        return trial.Describe(), false;
      }
    }
  }
  return NoticesTheControl(kernel, run) || (std::printf("%s: the wrong control passed\n", name.c_str()), false);
}

}  // namespace stress
