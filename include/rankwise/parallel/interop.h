#pragma once

// For programs that also call MPI or NCCL themselves. This is the only public header that needs
// MPI's. Stream converts from a cudaStream_t, and Stream::handle() gives it back.

#include <mpi.h>

#include "rankwise/api.h"
#include "rankwise/parallel/job.h"

struct ncclComm;  // What a ncclComm_t points to.

namespace rankwise {

// A job of the ranks of `comm`, in a program that has started MPI and will finalize it after the
// job has ended. Rankwise works on duplicates of `comm`.
RANKWISE_API Job AdoptMpi(MPI_Comm comm, const JobOptions& options = {});

// An MPI communicator of the group, for the caller's own use until the group is destroyed.
// The first call is collective.
RANKWISE_API MPI_Comm RawMpiComm(const Communicator& group, CallSite site = CallSite::Here());

// The group's NCCL communicator, or null if it has none. Calls on it are neither checked nor
// ordered with Rankwise's.
RANKWISE_API ncclComm* RawNcclComm(const Communicator& group);

// The stream of the group's asynchronous calls.
RANKWISE_API CUstream_st* RawCudaStream(const Communicator& group);

}  // namespace rankwise
