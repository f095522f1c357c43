#pragma once

#include <memory>
#include <optional>
#include <string>

#include "context/launcher.h"
#include "parallel/transport/transport.h"

// MPI, as code without its header sees it.
namespace rankwise::internal::mpi {

// Loads the MPI that Rankwise was built for, and returns whether it is there.
bool Load();
// Such as libmpi.so.40.
std::string_view LibraryName();
// The library's own name for itself, with its version. It must be loaded.
std::string LibraryVersion();

// Open MPI's TCP takes a peer's address on a container bridge, which is the same on every host, for
// a way to that peer, and hangs. If this host may suffer from that, this says what to do.
std::string AdviceOnBridges();

// Whether that MPI would find the other ranks of this launch.
bool Knows(const Launcher& launcher);

// Whether MPI has been started and not yet finalized; and whether it has been finalized, after
// which it cannot start again. Neither loads it.
bool IsRunning();
bool HasEnded();

// The rest needs MPI to be running, unless it says otherwise.
int WorldSize();
bool AllowsAnyThread();
bool AllowsThisThread();

// The transport among all ranks of the launch. It starts a loaded MPI unless the program has, which
// blocks until all ranks do.
std::shared_ptr<Transport> ConnectWorld();

// Has `hook` called when the program begins MPI_Finalize, while MPI still works. Any time will do.
void SetFinalizeHook(void (*hook)());

}  // namespace rankwise::internal::mpi
