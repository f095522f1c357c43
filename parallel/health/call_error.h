#pragma once

#include <exception>

#include "parallel/health/group_status.h"

// From the exception that has ended a call to the failure of its group.
namespace rankwise::internal {

// An error of a transport is often just the first sign of a mismatch or a peer's death, which say
// more. So this waits a moment for the group to fail by itself.
Failure BestCause(const GroupStatus& group, const std::exception& error);

// Fails the group, unless it has failed already.
void FailByCall(GroupStatus& group, const Signature& call, const std::exception& error);

}  // namespace rankwise::internal
