#pragma once

#include <memory>
#include <span>
#include <vector>

#include "parallel/call/collective.h"
#include "parallel/cpu/pipes.h"

namespace rankwise::internal {

// Large collectives as messages between members that have agreed on the call.
class FlatCollectives {
 public:
  explicit FlatCollectives(Pipes& pipes) : pipes_(pipes) {}

  // Rank r of `call` is the group's member `members[r]`.
  void Run(const Collective& call, std::span<const int> members, Waiter& waiter);

 private:
  void Move(const Collective& call, Waiter& waiter);
  void SpreadBroadcast(const Collective& call, Waiter& waiter);
  void Reduce(const Collective& call, Waiter& waiter);

  void Send(int peer, const std::byte* buffer, Piece piece);
  void Receive(int peer, std::byte* buffer, Piece piece);
  void Flush(Waiter& waiter);

  Pipes& pipes_;
  std::span<const int> members_;
  std::vector<Transfer> transfers_;
  std::unique_ptr<std::byte[]> scratch_;  // Held only during a call, or after one that failed.
};

}  // namespace rankwise::internal
