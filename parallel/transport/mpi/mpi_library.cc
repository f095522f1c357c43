#include "parallel/transport/mpi/mpi_library.h"

#include <dlfcn.h>

#include <atomic>

#include "context/log.h"
#include "parallel/transport/mpi/mpi_request.h"
#include "parallel/transport/mpi/mpi_transport.h"
#include "parallel/transport/socket/interfaces.h"

namespace rankwise::internal::mpi {
namespace {

std::atomic<void (*)()> finalize_hook = nullptr;
std::atomic<bool> finalizing = false;

// Its symbols are made global, since Open MPI's own modules may need that. It is never unloaded.
bool Open(int flags) {
  static std::atomic<bool> is_open = false;
  if (!is_open && dlopen(RANKWISE_MPI_LIBRARY, RTLD_LAZY | RTLD_GLOBAL | flags) != nullptr)
    is_open = true;
  return is_open;
}

int ThreadLevel() {
  int level = MPI_THREAD_SINGLE;
  MPI_Query_thread(&level);
  return level;
}

// MPI_Finalize first deletes MPI_COMM_SELF's attributes, which is the standard's way to hook it.
void HookFinalize() {
  [[maybe_unused]] static const int kHooked = [] {
    const auto on_copy = [](MPI_Comm, int, void*, void*, void*, int* copies) {
      *copies = 0;
      return MPI_SUCCESS;
    };
    const auto on_delete = [](MPI_Comm, int, void*, void*) {
      if (const auto hook = finalize_hook.load(); !finalizing.exchange(true) && hook) hook();
      return MPI_SUCCESS;
    };
    int key = MPI_KEYVAL_INVALID;
    MPI_Comm_create_keyval(on_copy, on_delete, &key, nullptr);
    return MPI_Comm_set_attr(MPI_COMM_SELF, key, nullptr);
  }();
}

}  // namespace

// Not through the library's handle: the program may hold the live copy of one of its variables, and
// a profiler may have replaced its functions.
void* FindSymbol(const char* name) {
  void* const address = dlsym(RTLD_DEFAULT, name);
  if (address == nullptr) Throw<RuntimeError>("{} has no {}", LibraryName(), name);
  return address;
}

bool Load() { return Open(0); }

std::string_view LibraryName() { return RANKWISE_MPI_LIBRARY; }

std::string LibraryVersion() {
  char text[MPI_MAX_LIBRARY_VERSION_STRING] = {};
  int length = 0;
  MPI_Get_library_version(text, &length);
  const std::string_view version = text;
  return std::string(version.substr(0, version.find_first_of(",\n")));
}

std::string AdviceOnBridges() {
  if (!Variable("OMPI_MCA_btl_tcp_if_include").empty()) return "";
  for (const sockets::Interface& interface : sockets::ListInterfaces()) {
    if (!interface.name.starts_with("docker") && !interface.name.starts_with("virbr")) continue;
    if (Variable("OMPI_MCA_btl_tcp_if_exclude").find(interface.name) != std::string::npos) continue;
    return fmt::format(
        "Open MPI hangs if other hosts have {0} too, as this one has on {1}. Set "
        "OMPI_MCA_btl_tcp_if_exclude=lo,{1}",
        interface.address, interface.name);
  }
  return "";
}

bool Knows(const Launcher& launcher) {
#ifdef OPEN_MPI
  return launcher.protocol == Launcher::Protocol::kPmix;
#else
  return launcher.protocol == Launcher::Protocol::kPmi;
#endif
}

bool IsRunning() {
  int started = 0;
  if (Open(RTLD_NOLOAD)) MPI_Initialized(&started);
  return started != 0 && !HasEnded();
}

bool HasEnded() {
  int finalized = 0;
  if (Open(RTLD_NOLOAD)) MPI_Finalized(&finalized);
  return finalized != 0;
}

int WorldSize() {
  int size = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  return size;
}

bool AllowsAnyThread() { return ThreadLevel() == MPI_THREAD_MULTIPLE; }

bool AllowsThisThread() {
  int is_main = 0;
  MPI_Is_thread_main(&is_main);
  return ThreadLevel() >= MPI_THREAD_SERIALIZED || is_main != 0;
}

void RequireAllowedThread(std::string_view what) {
  if (AllowsThisThread()) return;
  Throw<RuntimeError>(
      "{} on a thread other than the one that started MPI needs MPI_THREAD_MULTIPLE: ask "
      "MPI_Init_thread for that level",
      what);
}

void Finalize() {
  if (!finalizing.exchange(true)) MPI_Finalize();
}

std::shared_ptr<Transport> ConnectWorld() {
  const bool starts_mpi = !IsRunning();
  int level = 0;
  if (starts_mpi) {
    Check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level), "MPI_Init_thread");
  }
  RequireAllowedThread("making a Job");
  HookFinalize();
  return std::make_shared<MpiTransport>(MPI_COMM_WORLD, starts_mpi);
}

std::shared_ptr<Transport> Connect(MPI_Comm comm) {
  if (HasEnded()) Throw<RuntimeError>("MPI has been finalized, so there is nothing to adopt");
  if (!IsRunning()) {
    Throw<RuntimeError>("call MPI_Init_thread before AdoptMpi, and link the MPI that has {}",
                        LibraryName());
  }
  RequireAllowedThread("making a Job");
  HookFinalize();
  int between_groups = 0;
  if (comm != MPI_COMM_NULL) MPI_Comm_test_inter(comm, &between_groups);
  if (comm == MPI_COMM_NULL || between_groups != 0) {
    Throw<ValueError>("AdoptMpi needs an intra-communicator that this rank is in");
  }
  return std::make_shared<MpiTransport>(comm, /*finalizes=*/false);
}

void SetFinalizeHook(void (*hook)()) { finalize_hook = hook; }

}  // namespace rankwise::internal::mpi
