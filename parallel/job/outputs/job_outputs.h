#pragma once

#include <mutex>
#include <optional>

#include "parallel/job/outputs/layout.h"
#include "parallel/transport/mpi/mpi_transport.h"
#include "runtime/observe/tracer.h"

namespace rankwise::internal {

// The files that describe a whole job: its timeline and its layout.
class JobOutputs {
 public:
  // Collective. It aligns the hosts' clocks even if profiling is off, since that may change.
  // `session` is null without MPI.
  JobOutputs(const DeviceManager& devices, const mpi::Session* session);

  // Creates the files that the options ask for, or throws.
  void Open() const;
  void NoteGroup(const Group& group);

  // Writes what this rank still holds. It needs no peer and, like the next, throws nothing.
  void Close(bool failed);
  // Collective, after Close(). Joins the ranks' parts, and prints the summary.
  void Gather() const;

 private:
  std::string Report() const;
  void JoinFiles(const std::vector<int>& creators, int collector) const;

  const DeviceManager& devices_;
  const mpi::Session* session_;  // Null in a job of one.
  std::mutex mutex_;
  GroupSet groups_;
  std::optional<trace::Outcome> timeline_;
};

}  // namespace rankwise::internal
