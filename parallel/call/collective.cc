#include "parallel/call/collective.h"

#include "runtime/storage.h"

namespace rankwise::internal {

void TakeSnapshots(std::span<CallData> calls, Stream stream) {
  for (CallData& call : calls) {
    if (!call.needs_snapshot) continue;
    const Tensor copy =
        Tensor::From(call.input, {.location = call.signature.location, .stream = stream});
    call.input = copy;
    call.input_owner = copy.storage()->shared_from_this();
  }
}

void CopyTransfersToSelf(std::span<const CallData> transfers, int rank, Stream stream) {
  const auto is = [&](const CallData& call, CallKind kind) {
    return call.signature.kind == kind && call.signature.root == rank;
  };
  auto receive = transfers.begin();
  for (const CallData& send : transfers) {
    if (!is(send, CallKind::kSend)) continue;
    while (!is(*receive, CallKind::kRecv)) ++receive;
    Copy(send.input, (receive++)->output, stream);
  }
}

}  // namespace rankwise::internal
