#pragma once

#include <memory>
#include <span>
#include <vector>

#include "parallel/cpu/collectives.h"
#include "parallel/cpu/cpu_fabric.h"
#include "parallel/cpu/pipes.h"
#include "parallel/cpu/uneven_all_to_all.h"

namespace rankwise::internal {

class ShmCollectives;

// How the members of a group reach one of them.
struct Endpoint {
  int64_t block = Arena::kNowhere;
  uint64_t salt = 0;
  int64_t tag_base = 0;
};

// Whether the calls are a single collective that a hash alone can check.
inline bool CanCheckAhead(std::span<const CallData> calls) {
  return calls.size() == 1 && !IsTransfer(calls[0].signature.kind) && calls[0].recv_counts.empty();
}

// One group's calls on the CPU, and the checks of its calls on the GPU. One thread uses it at a
// time. A disagreement throws a MismatchError, and after any error only Abandon() may be called.
class CpuBackend {
 public:
  // Reserves this rank's endpoint for a group of these world ranks.
  CpuBackend(CpuFabric& fabric, std::span<const int> members, int rank);
  ~CpuBackend();

  const Endpoint& endpoint() const { return endpoint_; }
  void Connect(std::span<const int> members, std::span<const Endpoint> endpoints);

  bool uses_mpi() const { return neighbours_.size() < size_ && size_ > 1; }

  // For calls on the GPU, these two only compare the members' signatures.
  void RunTransfers(std::span<const CallData> calls, Waiter& waiter);
  void RunCollective(const CallData& call, Waiter& waiter);

  // RunTransfers() in steps. Both `calls` and `transfers`, which this fills, stay until all are
  // done.
  void PostTransfers(std::span<const CallData> calls, std::vector<Transfer>& transfers,
                     GroupStatus& group);
  bool AdvanceTransfers(const GroupStatus& group) { return pipes_ && pipes_->Advance(group); }

  // A call in which this rank only sends a little, within its host, needs no answer to be done with
  // its buffers. Post() sends, and Conclude(), which must come next, waits for the peers' side.
  bool CanPost(const CallData& call) const;
  void Post(CallData& call, GroupStatus& group);
  bool has_posted() const { return has_posted_; }
  void Conclude(Waiter& waiter);

  // Compares `call`, and at the same time as many of the `later` collectives as all members have
  // queued, if those agree. Returns that number.
  int CheckAhead(const CallData& call, std::span<const CallData* const> later, Waiter& waiter);

  // Waits until the memory can be used again.
  void Drain(Waiter& waiter);
  // Makes sure that nothing touches the failed call's buffers any more.
  void Abandon();

 private:
  bool Run(Vote vote, const Collective& call, Waiter& waiter);
  Vote Compare(Vote vote, Waiter& waiter);
  template <class T>
  std::vector<T> AllGather(Vote vote, std::span<const T> own, Waiter& waiter);
  [[noreturn]] void ExplainMismatch(const CallData& call, Waiter& waiter);

  CpuFabric& fabric_;
  int rank_;
  int size_;
  Endpoint endpoint_;
  Arena::Block block_;
  Neighbours neighbours_;
  std::unique_ptr<Pipes> pipes_;
  std::unique_ptr<Collectives> collectives_;  // Null in a group of one.
  ShmCollectives* shared_ = nullptr;          // The same, if all members are one host.
  bool has_posted_ = false;
  CallData posted_;  // Without its buffers.
  bool abandoned_ = false;
  std::vector<const std::byte*> sources_;
  UnevenAllToAll uneven_all_to_all_;
  std::vector<Transfer> transfers_;
};

}  // namespace rankwise::internal
