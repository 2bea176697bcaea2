#include "cpu/runtime/registry.h"

#include <map>
#include <mutex>
#include <stdexcept>

#include "cpu/runtime/config.h"
#include "cpu/runtime/cpu_features.h"
#include "cpu/runtime/library_file.h"

namespace ms_ops {
namespace {

class Library {
 public:
  Library(std::string title, MsOpsKernelTable table) : title_(std::move(title)) {
    for (const MsOpsKernel *build = table.begin; build != table.end; ++build) {
      Entry &entry = entries_[build->name];
      try {
        Add(entry, *build);
      } catch (const std::invalid_argument &error) {
        entry.problem = error.what();
      }
    }
  }

  const Kernel &Find(std::string_view name) const {
    const auto found = entries_.find(name);
    if (found == entries_.end()) {
      std::string names;
      for (const auto &each : entries_) (names += names.empty() ? "" : ", ") += each.first;
      throw std::invalid_argument("there is no CPU kernel named '" + std::string(name) + "' in " + title_ +
                                  ", which has: " + names);
    }
    const Entry &entry = found->second;
    if (entry.problem.empty() && entry.runs_here) return entry.kernel;
    const std::string lack = "was built for an instruction set that this CPU lacks: " + entry.missing_features;
    throw std::invalid_argument("the kernel '" + std::string(name) + "' in " + title_ + " " +
                                (entry.problem.empty() ? lack : entry.problem));
  }

 private:
  // A faulty kernel is refused when it is asked for, and leaves the library's others usable.
  struct Entry {
    Kernel kernel;
    bool runs_here = false;
    std::string problem, missing_features;
  };

  static void Add(Entry &entry, const MsOpsKernel &build) {
    Kernel &kernel = entry.kernel;
    if (kernel.interface_text.empty()) {
      kernel.name = build.name;
      kernel.interface_text = build.interface;
      try {
        kernel.interface = ParseInterface(build.interface);
      } catch (const std::invalid_argument &error) {
        throw std::invalid_argument("has the malformed interface '" + kernel.interface_text + "': " + error.what());
      }
    }
    if (kernel.interface_text != build.interface) throw std::invalid_argument("is registered with two interfaces");
    if (build.instruction_set >= std::size(kernel.builds)) throw std::invalid_argument("has a bad instruction set");
    if (const std::string missing = MissingCpuFeatures(build.cpu_features); !missing.empty()) {
      entry.missing_features = missing;
      return;
    }
    if (kernel.builds[build.instruction_set]) throw std::invalid_argument("is registered twice");
    kernel.builds[build.instruction_set] = &build;
    entry.runs_here = true;
  }

  std::string title_;
  std::map<std::string_view, Entry> entries_;
};

// Libraries are never destroyed: kernels may still run during exit.

const Library &OwnLibrary() {
  static const Library &library = *new Library("ms_ops", {__start_ms_ops_kernels, __stop_ms_ops_kernels});
  return library;
}

// A refusal is not remembered, so that the library can be built again.
const Library &LibraryAt(std::string_view path) {
  static std::mutex mutex;
  static auto &loaded = *new std::map<std::string, Library, std::less<>>;
  const std::lock_guard lock(mutex);
  if (const auto found = loaded.find(path); found != loaded.end()) return found->second;
  const std::string file(path);
  return loaded.try_emplace(file, "'" + file + "'", LoadKernelTable(file)).first->second;
}

}  // namespace

const MsOpsKernel &Kernel::ChooseBuild() const {
  const Config &config = GetConfig();
  if (!config.error.empty()) throw std::invalid_argument(config.error);
  for (int isa = static_cast<int>(config.isa); isa >= 0; --isa) {
    if (builds[isa]) return *builds[isa];
  }
  throw std::invalid_argument("the kernel '" + name + "' was built only for a wider instruction set than " +
                              MsOpsInstructionSet() + ", the one in use; see MS_OPS_ISA");
}

const Kernel &FindKernel(const char *library, std::string_view name) {
  return (library ? LibraryAt(library) : OwnLibrary()).Find(name);
}

}  // namespace ms_ops

// This reads no MS_OPS_* variable, so declaring an operator neither fails on them nor fixes their values.
const char *MsOpsKernelInterface(const char *library, const char *name) {
  try {
    return ms_ops::FindKernel(library, name ? name : "").interface_text.c_str();
  } catch (const std::exception &error) {
    thread_local std::string problem;
    problem = std::string("!") + error.what();
    return problem.c_str();
  }
}
