// Loading runs a library's constructors, which may use instructions that this CPU lacks. So its file is judged first.
#include "cpu/runtime/library_file.h"

#include <dlfcn.h>
#include <elf.h>

#include <cerrno>
#include <cstring>
#include <fstream>
#include <stdexcept>
#include <vector>

#include "cpu/runtime/cpu_features.h"

namespace ms_ops {
namespace {

#if defined(__x86_64__)
constexpr int kMachine = EM_X86_64;
#elif defined(__aarch64__)
constexpr int kMachine = EM_AARCH64;
#else
constexpr int kMachine = EM_NONE;
#endif

[[noreturn]] void Refuse(const std::string &path, const std::string &problem) {
  throw std::invalid_argument("the kernel library '" + path + "' " + problem);
}

class ElfFile {
 public:
  explicit ElfFile(const std::string &path) : path_(path), file_(path, std::ios::binary | std::ios::ate) {
    if (!file_) Refuse(path, std::string("cannot be opened: ") + std::strerror(errno));
    size_ = file_.tellg();
    header_ = Read<Elf64_Ehdr>(0, 1)[0];
    if (std::memcmp(header_.e_ident, ELFMAG, SELFMAG) != 0 || header_.e_type != ET_DYN) RefuseFormat();
    if (header_.e_ident[EI_CLASS] != ELFCLASS64 || (kMachine != EM_NONE && header_.e_machine != kMachine)) {
      Refuse(path, "was built for another CPU architecture");
    }
  }

  // Empty if there is no such section.
  std::vector<char> Section(const char *name) {
    const auto sections = Read<Elf64_Shdr>(header_.e_shoff, header_.e_shnum);
    if (header_.e_shstrndx >= sections.size()) RefuseFormat();
    auto names = Read<char>(sections[header_.e_shstrndx].sh_offset, sections[header_.e_shstrndx].sh_size);
    names.push_back('\0');
    for (const Elf64_Shdr &section : sections) {
      if (section.sh_name < names.size() && std::strcmp(&names[section.sh_name], name) == 0) {
        return Read<char>(section.sh_offset, section.sh_size);
      }
    }
    return {};
  }

 private:
  template <class T>
  std::vector<T> Read(uint64_t offset, uint64_t count) {
    if (offset > size_ || count > (size_ - offset) / sizeof(T)) RefuseFormat();
    std::vector<T> items(count);
    if (!file_.seekg(offset).read(reinterpret_cast<char *>(items.data()), count * sizeof(T))) RefuseFormat();
    return items;
  }

  [[noreturn]] void RefuseFormat() const { Refuse(path_, "cannot be loaded: it is not a complete shared library"); }

  const std::string &path_;
  std::ifstream file_;
  uint64_t size_;
  Elf64_Ehdr header_;
};

// The entries are bytes, because another version's may have another size.
void RequireUsable(const std::string &path, const char *entries, size_t bytes) {
  if (bytes == 0) Refuse(path, "has no kernels; register them with MS_OPS_KERNEL");
  bool any_runs = false;
  std::string missing;
  for (size_t at = 0; at < bytes; at += sizeof(MsOpsKernel)) {
    MsOpsKernel kernel{};
    std::memcpy(&kernel, entries + at, std::min(sizeof kernel, bytes - at));
    if (kernel.abi_version != MS_OPS_ABI_VERSION) {
      Refuse(path, "was built for ABI version " + std::to_string(kernel.abi_version) +
                       ", but this ms_ops has version " + std::to_string(MS_OPS_ABI_VERSION) +
                       "; rebuild it against library.include_dir()");
    }
    if (missing.empty()) missing = MissingCpuFeatures(kernel.cpu_features);
    any_runs = any_runs || MissingCpuFeatures(kernel.cpu_features).empty();
  }
  if (!any_runs) Refuse(path, "was built for an instruction set that this CPU lacks: " + missing);
}

}  // namespace

MsOpsKernelTable LoadKernelTable(const std::string &path) {
  if (path.empty() || path[0] != '/') Refuse(path, "must be given by an absolute path");
  const std::vector<char> stored = ElfFile(path).Section("ms_ops_kernels");
  RequireUsable(path, stored.data(), stored.size());

  void *library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (!library) Refuse(path, std::string("cannot be loaded: ") + dlerror());
  const auto *table = static_cast<const MsOpsKernelTable *>(dlsym(library, "ms_ops_kernel_table"));
  if (!table) Refuse(path, "does not export the symbol ms_ops_kernel_table");
  // Again, because the process may hold an earlier file of this name.
  const auto *begin = reinterpret_cast<const char *>(table->begin), *end = reinterpret_cast<const char *>(table->end);
  RequireUsable(path, begin, end - begin);
  return *table;
}

}  // namespace ms_ops
