// Reaches MindSpore's own definition of a symbol, past the one that is preloaded.
#pragma once

#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>

template <class T>
T* Original(const char* library, const char* symbol) {
  void* const handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
  void* const found = handle ? dlsym(handle, symbol) : nullptr;
  if (!found) {
    std::fprintf(stderr, "ms_ops.sim: this MindSpore has no %s\n", symbol);
    std::abort();
  }
  return reinterpret_cast<T*>(found);
}
