#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>

#include "rankwise/parallel/call.h"

namespace rankwise::internal {

class NcclLane;

// The memory of the calls that the GPU may not have finished. Calls of different lanes overlap in
// time, but not if one writes what the other uses: those run in the order in which they were made.
class BuffersInUse {
 public:
  struct User {
    const NcclLane* lane;  // Only for comparing, since it may be gone.
    uint64_t number;
    uint64_t capture;  // 0 if it is in none.
  };

  using Visit = std::function<void(NcclLane&, const User&)>;

  // Visits each call of another lane that `calls` conflict with.
  void FindConflicts(std::span<const CallData> calls, const NcclLane& lane,
                     const Visit& visit) const;
  void FindWriters(const ConstTensorView& memory, const Visit& visit) const;

  void Note(std::span<const CallData> calls, NcclLane& lane, uint64_t number, uint64_t capture);

 private:
  struct Use {
    uintptr_t end;
    bool writes;
    User user;
    std::weak_ptr<NcclLane> lane;
  };

  void Find(uintptr_t start, uintptr_t end, bool readers_too, const NcclLane* except,
            const Visit& visit) const;
  void ForgetFinished(uint64_t capture);

  std::multimap<uintptr_t, Use> uses_;  // By their start.
  uintptr_t longest_ = 0;
  size_t forget_at_ = 0;
};

}  // namespace rankwise::internal
