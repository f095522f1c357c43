#include "parallel/transport/mpi/mpi_library.h"

#include <atomic>

#include "context/log.h"
#include "parallel/transport/mpi/mpi_request.h"
#include "parallel/transport/mpi/mpi_transport.h"

namespace rankwise::internal::mpi {
namespace {

std::atomic<void (*)()> finalize_hook = nullptr;
std::atomic<bool> finalizing = false;

[[noreturn]] void ThrowUnknownLauncher(const Launcher& launcher) {
  Throw<RuntimeError>(
      "this is rank {} of {} started by {}, which MPI does not know, so each process would train "
      "alone. Start the program with Open MPI's `mpirun -n {}`, with `rankwise run`, or with "
      "`srun --mpi=pmix`",
      launcher.rank, *launcher.size, launcher.name, *launcher.size);
}

void RefuseIfFinalized() {
  int finalized = 0;
  MPI_Finalized(&finalized);
  if (finalized == 0) return;
  Throw<RuntimeError>(
      "MPI has been finalized, and cannot start again. For several jobs in one process, call "
      "MPI_Init_thread before the first and MPI_Finalize after the last");
}

// Only MPI_THREAD_SERIALIZED and above let a thread other than MPI's first call it at all.
void RequireAllowedThread() {
  int level = MPI_THREAD_SINGLE;
  int is_main = 0;
  MPI_Query_thread(&level);
  MPI_Is_thread_main(&is_main);
  if (level >= MPI_THREAD_SERIALIZED || is_main != 0) return;
  ThrowNeedsThreadMultiple("making a Job on a thread other than the one that started MPI");
}

// MPI_Finalize first deletes MPI_COMM_SELF's attributes, which is the standard's way to hook it.
void HookFinalize() {
  [[maybe_unused]] static const int kHooked = [] {
    const auto on_delete = [](MPI_Comm, int, void*, void*) {
      if (const auto hook = finalize_hook.load(); !finalizing.exchange(true) && hook) hook();
      return MPI_SUCCESS;
    };
    int key = MPI_KEYVAL_INVALID;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_delete, &key, nullptr);
    return MPI_Comm_set_attr(MPI_COMM_SELF, key, nullptr);
  }();
}

}  // namespace

bool IsRunning() {
  int started = 0;
  int finalized = 0;
  MPI_Initialized(&started);
  MPI_Finalized(&finalized);
  return started != 0 && finalized == 0;
}

void Finalize() {
  if (!finalizing.exchange(true)) MPI_Finalize();
}

std::shared_ptr<Transport> ConnectWorld(const std::optional<Launcher>& launcher) {
  const bool one_of_many = launcher && launcher->size.value_or(1) > 1;
  if (one_of_many && !launcher->may_be_mpi) ThrowUnknownLauncher(*launcher);
  RefuseIfFinalized();
  const bool starts_mpi = !IsRunning();
  int level = 0;
  if (starts_mpi) {
    Check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level), "MPI_Init_thread");
  }
  RequireAllowedThread();
  HookFinalize();
  int size = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (one_of_many && size == 1) {
    if (starts_mpi) Finalize();
    ThrowUnknownLauncher(*launcher);
  }
  return std::make_shared<MpiTransport>(MPI_COMM_WORLD, starts_mpi);
}

std::shared_ptr<Transport> Connect(MPI_Comm comm) {
  RefuseIfFinalized();
  if (!IsRunning()) Throw<RuntimeError>("call MPI_Init_thread before AdoptMpi");
  RequireAllowedThread();
  HookFinalize();
  int between_groups = 0;
  if (comm != MPI_COMM_NULL) MPI_Comm_test_inter(comm, &between_groups);
  if (comm == MPI_COMM_NULL || between_groups != 0) {
    Throw<ValueError>("AdoptMpi needs an intra-communicator that this rank is in");
  }
  return std::make_shared<MpiTransport>(comm, /*finalizes=*/false);
}

void SetFinalizeHook(void (*hook)()) { finalize_hook = hook; }

void ThrowNeedsThreadMultiple(std::string_view what) {
  Throw<RuntimeError>("{} needs MPI_THREAD_MULTIPLE: ask MPI_Init_thread for that level", what);
}

std::string LibraryVersion() {
  char text[MPI_MAX_LIBRARY_VERSION_STRING] = {};
  int length = 0;
  MPI_Get_library_version(text, &length);
  return text;
}

}  // namespace rankwise::internal::mpi
