#pragma once

#include <span>
#include <string>

#include "parallel/health/group_status.h"

// The texts of MismatchErrors. They name world ranks, and put ranks that agree on one line.
namespace rankwise::internal {

// Whether the members' uneven calls are alike but for their counts.
bool DifferOnlyInTables(std::span<const CallRecord> calls);

// `calls` has one entry per member. If only tables differ, `tables` holds each member's offsets: in
// an AllToAll, those of its sends and then those of its receives.
std::string ReportMismatch(const GroupStatus& group, std::span<const CallRecord> calls,
                           std::span<const int64_t> tables);

std::string ReportTransferMismatch(const GroupStatus& group, int peer, const CallRecord& own,
                                   const CallRecord& theirs);

std::string ReportCreationMismatch(const Health& health, int other_rank,
                                   const std::string& other_call, const Creation& other,
                                   const std::string& own_call, const Creation& own);

}  // namespace rankwise::internal
