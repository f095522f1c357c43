#include "parallel/gpu/connections.h"

#include "parallel/call/collective.h"
#include "parallel/gpu/nccl_calls.h"

namespace rankwise::internal {

bool Connections::MayConnect(std::span<const CallData> calls) {
  bool is_new = false;
  uint64_t hash = 0;
  for (const CallData& call : calls) {
    Signature signature = call.signature;
    if (IsTransfer(signature.kind)) {
      if (signature.count > 0)
        is_new |= IsNewTransfer(signature.root, signature.kind == CallKind::kSend);
      continue;
    }
    const Collective collective = Collective::Of(call, rank_, size_);
    if (IsMadeOfTransfers(collective)) {
      collective.ForEachPeer([&](int peer) {
        if (collective.SendTo(peer).bytes > 0) is_new |= IsNewTransfer(peer, /*sending=*/true);
        if (collective.RecvFrom(peer).bytes > 0) is_new |= IsNewTransfer(peer, /*sending=*/false);
      });
    } else if (collective.LargestInput() > 0) {
      signature.tag = signature.captured = 0;  // Neither has a say in the algorithm.
      hash = Mix(hash, Hash(signature));
    }
  }
  return (hash != 0 && AreNewCollectives(hash)) || is_new;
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
