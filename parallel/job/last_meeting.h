#pragma once

#include <functional>
#include <memory>

#include "parallel/health/health.h"

// How ranks wait for each other at the end of a job.
//
// A launcher ends all ranks as soon as one exits badly. So a rank that leaves a failed job stays
// until every other rank has left too, or has had its grace. It does so twice: in ~Job, for ranks
// that save inside the job's scope, and in exit(), for those that save after it.
namespace rankwise::internal {

// For a rank that has departed. Returns whether all ranks have come. Afterwards the record holds a
// failure unless they have and none has failed; so either all ranks disconnect or none does.
bool MeetAtTheEnd(Health& health, Transport& transport);

// What a process whose job has failed calls before it exits. `all_came` is the result of the above.
std::function<void()> PlanMeetingAtExit(Health& health, std::shared_ptr<Transport> transport,
                                        bool all_came);

}  // namespace rankwise::internal
