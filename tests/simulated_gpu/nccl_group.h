#pragma once

#include "tests/simulated_gpu/nccl_kernel.h"
#include "tests/simulated_gpu/streams.h"

// As in NCCL, every call joins its thread's group, and takes effect when the outermost one ends.
namespace simulated_gpu {

using CommunicatorPtr = std::shared_ptr<Communicator>;

inline auto& Communicators() { return The<Handles<ncclComm_t, Communicator>>(); }

// Sets the text of ncclGetLastError and throws `error`.
void RequireNccl(bool condition, ncclResult_t error, std::string_view why);

// Runs the body of the call `name` with the lock held, inside a group of its own. The body learns
// whether it has been told to fail asynchronously.
ncclResult_t NcclCall(std::string_view name, const std::function<void(bool)>& body);

// Finds a communicator that can take a call.
CommunicatorPtr FindReady(ncclComm_t handle);

void AddCall(const CommunicatorPtr& communicator, const Call& call, const StreamPtr& stream);

// A group's jobs run side by side: each is polled until it returns true.
void AddJob(const CommunicatorPtr& communicator, bool blocking, std::function<bool()> job);

}  // namespace simulated_gpu
