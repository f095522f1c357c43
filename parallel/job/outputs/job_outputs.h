#pragma once

#include <optional>

#include "context/mutex.h"
#include "parallel/job/outputs/layout.h"
#include "parallel/transport/transport.h"
#include "runtime/observe/tracer.h"

namespace rankwise::internal {

// The files that describe a whole job: its timeline and its layout.
class JobOutputs {
 public:
  // Collective. It aligns the hosts' clocks even if profiling is off, since that may change.
  // `transport` may be null in a job of one.
  JobOutputs(const DeviceManager& devices, Transport* transport);

  // Creates the files that the options ask for, or throws.
  void Open() const;
  void NoteGroup(const Group& group);

  // Writes what this rank still holds. It needs no peer and, like the next, throws nothing.
  void Close(bool failed);
  // Collective, after Close(). Joins the ranks' parts, and prints the summary.
  void Gather() const;

 private:
  GroupSet groups() const;
  std::string Report() const;
  void JoinFiles(const std::vector<int>& creators, int collector) const;

  const DeviceManager& devices_;
  Transport* transport_;  // Null in a job of one.
  mutable Mutex mutex_;
  GroupSet groups_ RW_GUARDED_BY(mutex_);
  std::optional<trace::Outcome> timeline_;
};

}  // namespace rankwise::internal
