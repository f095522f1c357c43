#pragma once

#include <mpi.h>

#include <functional>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "context/launcher.h"

namespace rankwise::internal::mpi {

// A group's messages to one rank use these tags, counted from that rank's base for the group.
enum Tag : uint8_t { kVoteTag, kOfferTag, kReadyTag, kDataTag, kTagsPerGroup };
// Base 0 is the job's own.
enum JobTag : uint8_t { kHelloTag, kWelcomeTag };

// The job's use of MPI: whether it started it, and its private communicators. Its blocking calls
// are for start-up and shutdown, where a Deadline bounds them.
class Session {
 public:
  // Starts MPI unless the program has.
  Session(std::optional<MPI_Comm> adopted, const std::optional<Launcher>& launcher);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  static bool IsRunning();

  // Collective. A job that has failed leaves it out, since it would wait for every rank.
  void End();

  int rank() const { return rank_; }
  int size() const { return size_; }
  int host_leader() const { return host_leader_; }  // The lowest rank on this host.
  int local_rank() const { return local_rank_; }
  int local_size() const { return local_size_; }

  MPI_Comm data() const { return data_; }
  MPI_Comm control() const { return control_; }

  bool any_thread() const { return any_thread_; }
  bool ThisThreadMayCall() const { return any_thread_ || std::this_thread::get_id() == thread_; }
  // Throws an error that says how to get MPI_THREAD_MULTIPLE, which `what` needs.
  [[noreturn]] static void ThrowNeedsThreads(std::string_view what);

  std::vector<std::string> AllGather(const std::string& text) const;
  // Enters a barrier. The function gives nothing until all ranks have, and then the least `value`.
  std::function<std::optional<int>()> EnterBarrier(int value) const;
  // Collective among `ranks`.
  MPI_Comm NewCommunicator(std::span<const int> ranks) const;

  int TakeTagBase();
  void ReturnTagBase(int base);

 private:
  bool started_mpi_ = false;
  bool any_thread_ = false;
  std::thread::id thread_ = std::this_thread::get_id();
  MPI_Comm data_ = MPI_COMM_NULL;
  MPI_Comm control_ = MPI_COMM_NULL;
  MPI_Comm parent_ = MPI_COMM_NULL;  // MPI_Comm_create_group sends messages of its own on it.
  int rank_ = 0;
  int size_ = 1;
  int host_leader_ = 0;
  int local_rank_ = 0;
  int local_size_ = 1;

  std::mutex tags_mutex_;
  std::set<int> tag_bases_;
  int last_tag_base_ = 0;
  int max_tag_ = 32767;
};

}  // namespace rankwise::internal::mpi
