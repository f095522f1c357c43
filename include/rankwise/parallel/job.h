#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "rankwise/api.h"
#include "rankwise/context/error.h"
#include "rankwise/parallel/communicator.h"
#include "rankwise/parallel/device_manager.h"
#include "rankwise/parallel/group_manager.h"
#include "rankwise/parallel/mesh.h"
#include "rankwise/parallel/store.h"

namespace rankwise {

struct GpuOptions {
  Flag high_priority = true;  // Of the streams that asynchronous calls run on.
  // Limits on the blocks of threads in each of NCCL's kernels, from 1 to 64. Fewer leave more of
  // the GPU to other work. All members give the same. By default NCCL chooses.
  std::optional<int> min_ctas = std::nullopt;
  std::optional<int> max_ctas = std::nullopt;
};

struct GroupOptions {
  Flag host_only = false;  // For CPU tensors alone, which spares the group a NCCL communicator.
  // For sends and receives alone, which then wait only for those with the same peer and direction.
  Flag overlap_transfers = false;
  std::optional<Seconds> timeout = std::nullopt;  // By default the context's.
  GpuOptions gpu = {};
};

struct JobOptions {
  Flag host_only = false;  // Gives the world no NCCL communicator. Other groups still get theirs.
  GpuOptions gpu = {};     // The world's.
  // For the other ranks to start, and for the world's calls. By default the context's.
  std::optional<Seconds> timeout = std::nullopt;
  std::optional<Membership> membership = std::nullopt;  // By default the launcher's.
};

// This process's membership of the job. Every rank makes one, and a process has one at a time.
// With no launcher it is a world of one.
class RANKWISE_API Job {
 public:
  // Joins the job, sets the context's device_target and device_id, and binds that device.
  explicit Job(const JobOptions& options = {});
  explicit Job(std::unique_ptr<internal::JobState> state);  // See interop.h.

  // Finishes this rank's calls and waits for the other ranks. If a call has failed, the process
  // will not exit with 0.
  ~Job();
  Job(Job&&) noexcept;
  Job& operator=(Job&&) = delete;

  int rank() const { return devices().rank(); }
  int size() const { return devices().size(); }
  int local_rank() const { return devices().LocalRank(rank()); }
  Location location() const;  // Where the target puts tensors.

  Communicator world() const;
  const DeviceManager& devices() const;
  DeviceManager& devices();  // For SetStages().
  // Every group that this rank is in. Do not read it while another thread makes or destroys one.
  const GroupManager& groups() const;

  // Called by the members alone, with the same world ranks in the same order. It blocks until all
  // have called. For a known name with the same members, it returns that group.
  Communicator NewGroup(const std::string& name, const std::vector<int>& ranks,
                        const GroupOptions& options = {}, CallSite site = CallSite::Here());

  // Called by all of `parent`. Ranks of one colour form a group, ordered by key and then by their
  // rank in `parent`. A rank with a negative colour joins none.
  std::optional<Communicator> Split(const Communicator& parent, const std::string& name, int color,
                                    int key, const GroupOptions& options = {},
                                    CallSite site = CallSite::Here());

  // Called by every rank. The groups are named like "mesh(dp=4,tp=2).dp".
  Mesh NewMesh(const std::vector<MeshAxis>& axes, const GroupOptions& options = {},
               CallSite site = CallSite::Here());

  // Finishes this rank's calls on the group and frees it. Ranks may destroy their groups in any
  // order, or leave that to ~Job.
  void DestroyGroup(const Communicator& group, CallSite site = CallSite::Here());

  // Frees the group without finishing its calls. Those fail on all members, also where another
  // thread waits for them. Other groups go on, unless a call on the GPU was in flight: NCCL frees a
  // stream only when all of a process's communicators are aborted.
  void AbortGroup(const Communicator& group, CallSite site = CallSite::Here());

  // Ends this rank's part as ~Job does, for a language that destroys objects when it likes.
  void Close();

  // Ends this rank's part because of an error that does not unwind through ~Job, such as one of
  // another language. Calls that need this rank throw a PeerError that gives `reason`.
  void Abandon(const std::string& reason);

 private:
  internal::JobState& state() const;

  std::unique_ptr<internal::JobState> state_;
};

namespace bindings {
// What the environment says of this process before it has a Job.
struct LaunchedPlace {
  int rank = 0;
  std::optional<int> size = 1;  // Some launchers tell only their own MPI.
  bool self_connected = false;  // MPI or `rankwise run` connects the ranks, with no store.
};
RANKWISE_API LaunchedPlace FindLaunchedPlace();
}  // namespace bindings

// Has `check` called every few milliseconds by any thread whose wait has become long. If it gives a
// reason, such as "Ctrl-C", all of this rank's groups fail, which ends the wait.
using InterruptCheck = std::optional<std::string> (*)();
RANKWISE_API void SetInterruptCheck(InterruptCheck check);

}  // namespace rankwise
