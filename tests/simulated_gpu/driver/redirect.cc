// libnccl has its own copy of the CUDA runtime, which the loader cannot replace. But NVIDIA's
// builds keep their symbol table. So as the process starts, each function of that copy gets a jump
// to the simulated one. Only this process's memory changes, never the file.

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <nccl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "tests/simulated_gpu/driver/driver.h"

namespace simulated_gpu {
namespace {

constexpr std::string_view kProxyOpSymbol = "_Z15ncclProxySaveOpP8ncclCommP11ncclProxyOpPb";

// NCCL's proxy thread would wait for ever for the data of an inert kernel, so it is given no work.
ncclResult_t SkipProxyOp(void* /*communicator*/, void* /*op*/, bool* needed) {
  if (needed != nullptr) *needed = false;
  return ncclSuccess;
}

void* ReplacementFor(std::string_view name) {
  if (name == kProxyOpSymbol) return reinterpret_cast<void*>(SkipProxyOp);
  const bool of_runtime = name.starts_with("cuda") || name.ends_with("cudaGetKernel") ||
                          name.ends_with("cudaLaunchKernel");
  return of_runtime ? FindSimulatedCall(std::string(name)) : nullptr;
}

void WriteJump(uintptr_t from, void* to) {
  // The x86-64 instruction `jmp [rip]`, which takes its target from the bytes that follow it.
  std::array<uint8_t, 6 + sizeof(to)> jump = {0xff, 0x25};
  std::memcpy(&jump[6], static_cast<const void*>(&to), sizeof(to));
  const uintptr_t page = from - from % sysconf(_SC_PAGESIZE);
  const auto protect = [&](int access) {
    if (mprotect(reinterpret_cast<void*>(page), from + jump.size() - page, PROT_READ | access) !=
        0) {
      Die("cannot redirect NCCL's calls: {}", std::strerror(errno));
    }
  };
  protect(PROT_WRITE);
  std::memcpy(reinterpret_cast<void*>(from), jump.data(), jump.size());
  protect(PROT_EXEC);
}

// Calls `visit` with the name and offset of each function in an ELF file's full symbol table.
void ForEachFunction(const char* path,
                     const std::function<void(std::string_view, uintptr_t)>& visit) {
  const int descriptor = open(path, O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) Die("cannot open {}: {}", path, std::strerror(errno));
  const size_t size = lseek(descriptor, 0, SEEK_END);
  void* memory = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (memory == MAP_FAILED) Die("cannot read {}: {}", path, std::strerror(errno));
  close(descriptor);
  const char* file = static_cast<const char*>(memory);
  const auto* header = static_cast<const Elf64_Ehdr*>(memory);
  const std::span sections(reinterpret_cast<const Elf64_Shdr*>(file + header->e_shoff),
                           header->e_shnum);
  for (const Elf64_Shdr& table : sections) {
    if (table.sh_type != SHT_SYMTAB) continue;
    const char* names = file + sections[table.sh_link].sh_offset;
    const auto* first = reinterpret_cast<const Elf64_Sym*>(file + table.sh_offset);
    for (const Elf64_Sym& symbol : std::span(first, table.sh_size / sizeof(Elf64_Sym))) {
      if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC && symbol.st_shndx != SHN_UNDEF) {
        visit(names + symbol.st_name, symbol.st_value);
      }
    }
  }
  munmap(memory, size);
}

[[gnu::constructor]] void RedirectNccl() {
  void* handle = dlopen("libnccl.so.2", RTLD_LAZY | RTLD_NOLOAD);
  const link_map* library = nullptr;
  if (handle == nullptr || dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&library)) != 0)
    return;
  int essentials = 0;
  ForEachFunction(library->l_name, [&](std::string_view name, uintptr_t offset) {
    if (void* replacement = ReplacementFor(name)) WriteJump(library->l_addr + offset, replacement);
    if (name == kProxyOpSymbol || name == "cudaGetDriverEntryPointByVersion") ++essentials;
  });
  if (essentials != 2) Die("{} lacks the private symbols that must be redirected", library->l_name);
}

}  // namespace
}  // namespace simulated_gpu
