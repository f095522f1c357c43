#include "parallel/transport/mpi/mpi_transport.h"

#include <numeric>

#include "context/log.h"
#include "parallel/job/process_exit.h"
#include "parallel/transport/mpi/mpi_request.h"

namespace rankwise::internal::mpi {
namespace {

bool finalizing = false;

[[noreturn]] void ThrowUnknownLauncher(const Launcher& launcher) {
  Throw<RuntimeError>(
      "this is rank {} of {} started by {}, which MPI does not know, so each process would train "
      "alone. Start the program with Open MPI's `mpirun -n {}`, with `rankwise run`, or with "
      "`srun --mpi=pmix`",
      launcher.rank, *launcher.size, launcher.name, *launcher.size);
}

}  // namespace

bool Session::IsRunning() {
  int started = 0;
  int finalized = 0;
  MPI_Initialized(&started);
  MPI_Finalized(&finalized);
  return started != 0 && finalized == 0;
}

Session::Session(std::optional<MPI_Comm> adopted, const std::optional<Launcher>& launcher) {
  const bool one_of_many = !adopted && launcher && launcher->size.value_or(1) > 1;
  if (one_of_many && !launcher->may_be_mpi) ThrowUnknownLauncher(*launcher);
  int level = MPI_THREAD_SINGLE;
  if (!IsRunning()) {
    int finalized = 0;
    MPI_Finalized(&finalized);
    if (finalized != 0) {
      Throw<RuntimeError>(
          "MPI has been finalized, and cannot start again. For several jobs in one process, call "
          "MPI_Init_thread before the first and MPI_Finalize after the last");
    }
    if (adopted) Throw<RuntimeError>("call MPI_Init_thread before AdoptMpi");
    Check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level), "MPI_Init_thread");
    started_mpi_ = true;
  }
  // MPI_Finalize first deletes MPI_COMM_SELF's attributes, while MPI still works.
  [[maybe_unused]] static const int kHooked = [] {
    const auto on_delete = [](MPI_Comm, int, void*, void*) {
      if (!std::exchange(finalizing, true)) BeforeMpiFinalize();
      return MPI_SUCCESS;
    };
    int key = MPI_KEYVAL_INVALID;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_delete, &key, nullptr);
    return MPI_Comm_set_attr(MPI_COMM_SELF, key, nullptr);
  }();
  MPI_Query_thread(&level);
  any_thread_ = level == MPI_THREAD_MULTIPLE;

  MPI_Comm comm = adopted.value_or(MPI_COMM_WORLD);
  int between_groups = 0;
  if (comm != MPI_COMM_NULL) MPI_Comm_test_inter(comm, &between_groups);
  if (comm == MPI_COMM_NULL || between_groups != 0) {
    Throw<ValueError>("AdoptMpi needs an intra-communicator that this rank is in");
  }
  MPI_Comm_rank(comm, &rank_);
  MPI_Comm_size(comm, &size_);
  if (one_of_many && size_ == 1) {
    if (started_mpi_) MPI_Finalize();
    ThrowUnknownLauncher(*launcher);
  }
  for (MPI_Comm* copy : {&data_, &control_, &parent_}) {
    Check(MPI_Comm_dup(comm, copy), "MPI_Comm_dup");
    MPI_Comm_set_errhandler(*copy, MPI_ERRORS_RETURN);
  }

  MPI_Comm host = MPI_COMM_NULL;
  Check(MPI_Comm_split_type(data_, MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &host),
        "MPI_Comm_split_type");
  MPI_Comm_rank(host, &local_rank_);
  MPI_Comm_size(host, &local_size_);
  host_leader_ = rank_;
  Check(MPI_Bcast(&host_leader_, 1, MPI_INT, 0, host), "MPI_Bcast");
  MPI_Comm_free(&host);

  int* max_tag = nullptr;
  int found = 0;
  MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, static_cast<void*>(&max_tag), &found);
  if (found != 0) max_tag_ = *max_tag;
}

void Session::End() {
  if (!IsRunning() || !ThisThreadMayCall()) return;
  // mpirun itself can hang if some ranks are in MPI_Finalize when another is ended.
  MPI_Barrier(data_);
  // Reports that are still on their way must not turn up on a later communicator, which could get
  // the same identifier if `control_` were freed.
  MPI_Comm_free(&data_);
  MPI_Comm_free(&parent_);
  if (started_mpi_ && !std::exchange(finalizing, true)) MPI_Finalize();
}

void Session::ThrowNeedsThreads(std::string_view what) {
  Throw<RuntimeError>("{} needs MPI_THREAD_MULTIPLE: ask MPI_Init_thread for that level", what);
}

std::vector<std::string> Session::AllGather(const std::string& text) const {
  const int length = static_cast<int>(text.size());
  std::vector<int> lengths(size_);
  Check(MPI_Allgather(&length, 1, MPI_INT, lengths.data(), 1, MPI_INT, data_), "MPI_Allgather");
  std::vector<int> offsets(size_);
  std::exclusive_scan(lengths.begin(), lengths.end(), offsets.begin(), 0);
  std::string joined(offsets.back() + lengths.back(), '\0');
  Check(MPI_Allgatherv(text.data(), length, MPI_BYTE, joined.data(), lengths.data(), offsets.data(),
                       MPI_BYTE, data_),
        "MPI_Allgatherv");
  std::vector<std::string> texts(size_);
  for (int rank = 0; rank < size_; ++rank)
    texts[rank] = joined.substr(offsets[rank], lengths[rank]);
  return texts;
}

std::function<std::optional<int>()> Session::EnterBarrier(int value) const {
  static int least = 0;  // A barrier that is given up stays with MPI, and so must its buffer.
  least = value;
  MPI_Request request = MPI_REQUEST_NULL;
  Check(MPI_Iallreduce(MPI_IN_PLACE, &least, 1, MPI_INT, MPI_MIN, data_, &request),
        "MPI_Iallreduce");
  return [request]() mutable -> std::optional<int> {
    int done = 0;
    if (MPI_Test(&request, &done, MPI_STATUS_IGNORE) != MPI_SUCCESS || done == 0)
      return std::nullopt;
    return least;
  };
}

MPI_Comm Session::NewCommunicator(std::span<const int> ranks) const {
  MPI_Group all = MPI_GROUP_NULL;
  MPI_Group members = MPI_GROUP_NULL;
  MPI_Comm_group(parent_, &all);
  MPI_Group_incl(all, static_cast<int>(ranks.size()), ranks.data(), &members);
  MPI_Comm comm = MPI_COMM_NULL;
  const int code = MPI_Comm_create_group(parent_, members, /*tag=*/0, &comm);
  MPI_Group_free(&members);
  MPI_Group_free(&all);
  Check(code, "MPI_Comm_create_group");
  MPI_Comm_set_errhandler(comm, MPI_ERRORS_ARE_FATAL);  // As callers of MPI expect.
  return comm;
}

int Session::TakeTagBase() {
  const std::lock_guard lock(tags_mutex_);
  if (std::ssize(tag_bases_) >= max_tag_ / kTagsPerGroup - 1) {
    Throw<RuntimeError>("MPI has no tags left for another group");
  }
  // Counting on, rather than reusing at once, keeps a stray message away from the next group.
  do {
    const bool wraps = last_tag_base_ > max_tag_ - 2 * kTagsPerGroup;
    last_tag_base_ = (wraps ? 0 : last_tag_base_) + kTagsPerGroup;
  } while (!tag_bases_.insert(last_tag_base_).second);
  return last_tag_base_;
}

void Session::ReturnTagBase(int base) {
  const std::lock_guard lock(tags_mutex_);
  tag_bases_.erase(base);
}

}  // namespace rankwise::internal::mpi
