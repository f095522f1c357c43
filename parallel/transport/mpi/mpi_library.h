#pragma once

#include <memory>
#include <optional>
#include <string>

#include "context/launcher.h"
#include "parallel/transport/transport.h"

// MPI, as code without its header sees it.
namespace rankwise::internal::mpi {

// Whether MPI has been started and not yet finalized.
bool IsRunning();

// The transport among all ranks of the launch. It starts MPI unless the program has, which blocks
// until all ranks do.
std::shared_ptr<Transport> ConnectWorld(const std::optional<Launcher>& launcher);

// Has `hook` called when the program begins MPI_Finalize, while MPI still works.
void SetFinalizeHook(void (*hook)());

// The library's own description of its name and version.
std::string LibraryVersion();

}  // namespace rankwise::internal::mpi
