// The operators that are written in C++, for --list and for the headers of the simulated CANN.
#pragma once
#include <string>

namespace sim {

// Call it while the library loads. The result only serves to initialise a static.
bool Catalogue(const std::string& function, const char* parameters = "", bool judged = false);

}  // namespace sim
