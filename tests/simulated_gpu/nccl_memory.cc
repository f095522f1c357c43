// NCCL's allocator, and the registration of its memory with communicators.

#include "tests/simulated_gpu/memory.h"
#include "tests/simulated_gpu/nccl_group.h"

namespace simulated_gpu {

extern "C" {

ncclResult_t ncclMemAlloc(void** address, size_t bytes) {
  return NcclCall(__func__, [&](bool) { *address = AllocateNow(Allocation::Kind::kNccl, bytes); });
}

ncclResult_t ncclMemFree(void* address) {
  return NcclCall(__func__, [&](bool) { FreeNow(address, Allocation::Kind::kNccl); });
}

ncclResult_t ncclCommRegister(ncclComm_t handle, void* address, size_t bytes, void** registration) {
  return NcclCall(__func__, [&](bool) {
    const CommunicatorPtr communicator = FindReady(handle);
    const std::shared_ptr<Allocation> allocation = FindAllocation(address);
    if (!allocation || allocation->kind != Allocation::Kind::kNccl) {
      Die("ncclCommRegister is given memory that is not from ncclMemAlloc");
    }
    CheckIssuedAccess("ncclCommRegister", address, bytes, communicator->device);
    *registration =
        &communicator->registrations.emplace_back(static_cast<std::byte*>(address), bytes);
    ++The<Usage>().registrations;
  });
}

ncclResult_t ncclCommDeregister(ncclComm_t handle, void* registration) {
  return NcclCall(__func__, [&](bool) {
    RequireNccl(handle != nullptr, ncclInvalidArgument, "the communicator is null");
    if (registration == nullptr) return;
    const auto matches = [&](const auto& range) { return &range == registration; };
    RequireNccl(Communicators().Get(handle)->registrations.remove_if(matches) == 1,
                ncclInvalidUsage, "the communicator has no such registration");
    --The<Usage>().registrations;
  });
}

}  // extern "C"
}  // namespace simulated_gpu
