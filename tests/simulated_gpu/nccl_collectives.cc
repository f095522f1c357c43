// The calls that move data, and their arguments' checks.

#include "tests/simulated_gpu/memory.h"
#include "tests/simulated_gpu/nccl_group.h"
#include "tests/simulated_gpu/nccl_reduce.h"
#include "tests/simulated_gpu/settings.h"

namespace simulated_gpu {
namespace {

void CheckArguments(const Communicator& communicator, const Call& call) {
  RequireNccl(call.root >= 0 && call.root < communicator.ranks, ncclInvalidArgument,
              "invalid root or peer");
  RequireNccl(static_cast<unsigned>(call.type) < ncclNumTypes, ncclInvalidArgument, "invalid type");
  RequireNccl(static_cast<unsigned>(call.op) < ncclNumOps, ncclInvalidArgument, "invalid operator");
  RequireNccl(!call.reduces() || call.type <= ncclBfloat16, ncclInvalidArgument,
              "reducing 8-bit floats needs sm_90");
}

// NCCL itself checks none of this.
void CheckBuffers(const Communicator& communicator, const Call& call) {
  const size_t input_bytes = call.InputBytes(communicator);
  const size_t output_bytes = call.OutputBytes(communicator);
  CheckIssuedAccess(call.name, call.input, input_bytes, communicator.device);
  CheckIssuedAccess(call.name, call.output, output_bytes, communicator.device);
  const auto input = input_bytes == 0 ? 0 : reinterpret_cast<uintptr_t>(call.input);
  const auto output = output_bytes == 0 ? 0 : reinterpret_cast<uintptr_t>(call.output);
  if (call.reduces() && (input | output) % SizeOf(call.type) != 0) {
    Die("{} is given a misaligned buffer", call.name);
  }
  const size_t slot = communicator.rank * call.bytes();
  const bool in_place = input + (call.kind == Call::kReduceScatter ? slot : 0) ==
                        output + (call.kind == Call::kAllGather ? slot : 0);
  if (!in_place && input < output + output_bytes && output < input + input_bytes) {
    Die("{}'s buffers overlap without being in place", call.name);
  }
}

bool IsRegistered(const Communicator& communicator, const void* address, size_t bytes) {
  const auto* first = static_cast<const std::byte*>(address);
  return bytes > 0 && std::ranges::any_of(communicator.registrations, [&](const auto& range) {
           return first >= range.data() && first + bytes <= range.data() + range.size();
         });
}

// NCCL then may choose other channels, which changes the order of a sum.
bool RegistersUnderCapture() {
  static const bool registers = Variable("NCCL_GRAPH_REGISTER") != "0";
  return registers;
}

ncclResult_t Issue(Call call, ncclComm_t handle, cudaStream_t stream_handle) {
  return NcclCall(call.name, [&](bool fails) {
    const CommunicatorPtr communicator = FindReady(handle);
    if (!communicator->initialized || communicator->finalized) {
      Die("{} is given a communicator that is not yet initialized, or finalized", call.name);
    }
    try {
      CheckArguments(*communicator, call);
    } catch (const ncclResult_t& error) {
      if (!communicator->blocking) communicator->error = error;
      throw;
    }
    if (call.count == 0 && !call.point_to_point()) return;
    CheckBuffers(*communicator, call);
    const StreamPtr stream = FindStream(stream_handle);
    Require(stream->device == communicator->device, cudaErrorInvalidResourceHandle);
    call.fails = fails;
    call.registered = IsRegistered(*communicator, call.input, call.InputBytes(*communicator)) ||
                      IsRegistered(*communicator, call.output, call.OutputBytes(*communicator));
    call.reordered = stream->capture && RegistersUnderCapture();
    if (communicator->ranks > 1 || call.point_to_point() || fails) {
      AddCall(communicator, call, stream);
    } else if (call.input != call.output) {  // A lone rank copies at once, even inside a group.
      Enqueue(*stream,
              {.run = [kernel = NcclKernel(communicator, {call})]() mutable { kernel.Step(); }});
    }
  });
}

}  // namespace

extern "C" {

ncclResult_t ncclAllReduce(const void* input, void* output, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t handle, cudaStream_t stream) {
  return Issue({{Call::kAllReduce, type, op, 0, count}, input, output, __func__}, handle, stream);
}

ncclResult_t ncclReduce(const void* input, void* output, size_t count, ncclDataType_t type,
                        ncclRedOp_t op, int root, ncclComm_t handle, cudaStream_t stream) {
  return Issue({{Call::kReduce, type, op, root, count}, input, output, __func__}, handle, stream);
}

ncclResult_t ncclBroadcast(const void* input, void* output, size_t count, ncclDataType_t type,
                           int root, ncclComm_t handle, cudaStream_t stream) {
  return Issue({{Call::kBroadcast, type, ncclSum, root, count}, input, output, __func__}, handle,
               stream);
}

ncclResult_t ncclAllGather(const void* input, void* output, size_t count, ncclDataType_t type,
                           ncclComm_t handle, cudaStream_t stream) {
  return Issue({{Call::kAllGather, type, ncclSum, 0, count}, input, output, __func__}, handle,
               stream);
}

ncclResult_t ncclReduceScatter(const void* input, void* output, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t handle, cudaStream_t stream) {
  return Issue({{Call::kReduceScatter, type, op, 0, count}, input, output, __func__}, handle,
               stream);
}

ncclResult_t ncclSend(const void* input, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t handle, cudaStream_t stream) {
  return Issue({{Call::kSend, type, ncclSum, peer, count}, input, nullptr, __func__}, handle,
               stream);
}

ncclResult_t ncclRecv(void* output, size_t count, ncclDataType_t type, int peer, ncclComm_t handle,
                      cudaStream_t stream) {
  return Issue({{Call::kRecv, type, ncclSum, peer, count}, nullptr, output, __func__}, handle,
               stream);
}

}  // extern "C"
}  // namespace simulated_gpu
