#include "parallel/gpu/connections.h"

#include "parallel/call/collective.h"
#include "parallel/gpu/nccl_calls.h"
#include "runtime/cuda/device.h"

namespace rankwise::internal {

Connections::Connections(int rank, int size) : rank_(rank), size_(size), transfers_(2 * size) {
  int major = 0;
  gpu::Check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, gpu::BoundDevice()),
             "cudaDeviceGetAttribute");
  may_have_nvls_ = major >= 9;
}

Blocking Connections::Examine(std::span<const CallData> calls) {
  Blocking blocking;
  uint64_t hash = 0;
  for (const CallData& call : calls) {
    Signature signature = call.signature;
    if (IsTransfer(signature.kind)) {
      if (signature.count > 0 && IsNewTransfer(signature.root, signature.kind == CallKind::kSend))
        blocking.new_transfers.push_back(&call - calls.data());
      continue;
    }
    const Collective collective = Collective::Of(call, rank_, size_);
    if (IsMadeOfTransfers(collective)) {
      blocking.confirms_collectives = true;  // Only each rank knows whether it will connect.
      collective.ForEachPeer([&](int peer) {
        if (collective.SendTo(peer).bytes > 0) blocking.here |= IsNewTransfer(peer, true);
        if (collective.RecvFrom(peer).bytes > 0) blocking.here |= IsNewTransfer(peer, false);
      });
    } else if (collective.LargestInput() > 0) {
      signature.tag = signature.captured = 0;  // Neither has a say in the algorithm.
      hash = Mix(hash, Hash(signature));
      // With an NVLink switch, a host's ranks compare their registered buffers in every call.
      blocking.confirms_collectives |= signature.registered != 0;
      blocking.here |= signature.registered != 0 && may_have_nvls_;
    }
  }
  if (hash != 0 && AreNewCollectives(hash)) blocking.here = blocking.confirms_collectives = true;
  blocking.here |= !blocking.new_transfers.empty();
  return blocking;
}

bool Connections::IsNewTransfer(int peer, bool sending) {
  std::vector<bool>::reference known = transfers_[2 * peer + (sending ? 1 : 0)];
  if (peer == rank_ || known) return false;
  known = true;
  return true;
}

bool Connections::AreNewCollectives(uint64_t hash) {
  constexpr size_t kRemembered = 1 << 16;  // Forgetting costs only a wait for the check.
  if (collectives_.size() == kRemembered) collectives_.clear();
  return collectives_.insert(hash).second;
}

}  // namespace rankwise::internal
