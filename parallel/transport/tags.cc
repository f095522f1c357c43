#include "parallel/transport/tags.h"

#include "context/log.h"

namespace rankwise::internal {

int TagRanges::TakeBase() {
  Lock lock(mutex_);
  // Counting on, rather than reusing at once, keeps a stray message away from the next group.
  while (std::ssize(taken_) < ranges_) {
    const int base = kJobTags + next_ * kGroupTags;
    next_ = (next_ + 1) % ranges_;
    if (taken_.insert(base).second) return base;
  }
  lock.unlock();
  Throw<RuntimeError>("the transport has no tags left for another group");
}

void TagRanges::ReturnBase(int base) {
  const Lock lock(mutex_);
  taken_.erase(base);
}

}  // namespace rankwise::internal
