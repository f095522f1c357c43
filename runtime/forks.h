#pragma once

#include <atomic>

// A forked child shares its parent's memory and sockets, but has none of its threads.
namespace rankwise::internal {

// Whether this process was forked from a rank of a job.
extern std::atomic<bool> in_forked_child;

// Says whether a child that is forked from now on is the child of a rank.
void SetProcessIsRank(bool is_rank);

[[noreturn]] void ThrowInForkedChild();

inline void RefuseForkedChild() {
  if (in_forked_child.load(std::memory_order_relaxed)) ThrowInForkedChild();
}

}  // namespace rankwise::internal
