#pragma once

#include <exception>

#include "parallel/health/group_status.h"

namespace rankwise::internal {

// An exception that has ended a call, on its way to becoming the failure of the call's group.
//
// An error of a transport is often just the first sign of a mismatch or a peer's death, which say
// more. So it fails the group only if no better cause arrives within a moment.
class CallError {
 public:
  CallError(GroupStatus& group, const Signature& call, const std::exception& error);

  // Returns whether the group has failed by now. Poll it until it has.
  bool FailGroup() const;

 private:
  GroupStatus& group_;
  Failure failure_;
  Seconds deadline_;
};

}  // namespace rankwise::internal
