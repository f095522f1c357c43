#include "runtime/forks.h"

#include <pthread.h>

#include "context/log.h"

namespace rankwise::internal {

std::atomic<bool> in_forked_child = false;

void SetProcessIsRank(bool is_rank) {
  static std::atomic<bool> process_is_rank = false;
  [[maybe_unused]] static const int kRegistered =
      pthread_atfork(nullptr, nullptr, [] { in_forked_child = process_is_rank.load(); });
  process_is_rank = is_rank;
}

void ThrowInForkedChild() {
  Throw<RuntimeError>("a forked child cannot use its parent's job, nor start one of its own");
}

}  // namespace rankwise::internal
