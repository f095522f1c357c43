#include "tests/simulated_gpu/nccl_group.h"

#include <map>
#include <optional>

#include "tests/simulated_gpu/settings.h"

namespace simulated_gpu {
namespace {

// What a group holds for one communicator.
struct Batch {
  CommunicatorPtr communicator;
  std::vector<Call> calls = {};
  std::vector<StreamPtr> streams = {};
  std::vector<std::function<bool()>> jobs = {};
};

struct Group {
  int depth = 0;
  ncclResult_t error = ncclSuccess;
  std::optional<bool> blocking;
  std::vector<Batch> batches;
};

// A pointer, because destructors of static objects may call NCCL after thread-local ones are gone.
thread_local Group* open_group = nullptr;
char last_error_text[256];

Batch& Join(const CommunicatorPtr& communicator, bool blocking) {
  RequireNccl(open_group->blocking.value_or(blocking) == blocking, ncclInvalidArgument,
              "blocking and non-blocking communicators share a group");
  open_group->blocking = blocking;
  std::vector<Batch>& batches = open_group->batches;
  const auto known = std::ranges::find(batches, communicator, &Batch::communicator);
  return known != batches.end() ? *known : batches.emplace_back(Batch{communicator});
}

// The real choice also depends on the topology. What matters is that the size can change it.
enum Algorithm : unsigned { kRing = 1, kTree = 2, kPat = 4 };

Algorithm ChooseAlgorithm(const Call& call) {
  constexpr size_t kLargeBytes = 256 << 10;
  if (call.bytes() >= kLargeBytes || call.kind == Call::kBroadcast || call.kind == Call::kReduce) {
    return kRing;
  }
  return call.kind == Call::kAllReduce ? kTree : kPat;
}

// A connection opens at its first use, which holds up the host until the other end uses it too.
bool Connect(const Communicator& communicator, const Call& call) {
  Fabric& fabric = *communicator.fabric;
  const int rank = communicator.rank;
  if (call.point_to_point()) {
    const bool sends = call.kind == Call::kSend;
    Channel& channel =
        sends ? fabric.point_to_point[rank][call.root] : fabric.point_to_point[call.root][rank];
    (sends ? channel.sender_connected : channel.receiver_connected) = true;
    return channel.sender_connected && channel.receiver_connected;
  }
  if (!communicator.connects_lazily) return true;
  const Algorithm algorithm = ChooseAlgorithm(call);
  communicator.member(rank).algorithms |= algorithm;
  for (int peer = 0; peer < communicator.ranks; ++peer) {
    if ((communicator.member(peer).algorithms & algorithm) == 0) return false;
  }
  return true;
}

void CheckBatch(const Batch& batch) {
  int unmatched = 0;
  for (const Call& call : batch.calls) {
    if (call.point_to_point() && call.root == batch.communicator->rank) {
      unmatched += call.kind == Call::kSend ? 1 : -1;
    }
  }
  RequireNccl(unmatched == 0, ncclInvalidUsage, "a send to self and its receive need one group");
  for (const StreamPtr& stream : batch.streams) {
    RequireNccl(stream->capture == batch.streams.front()->capture, ncclInvalidUsage,
                "a communicator's streams in one group must be in the same capture");
  }
}

// Makes later work on `second` wait for what is on `first` now.
void Order(const Stream& first, Stream& second) {
  if (first.capture) {
    second.last_nodes.insert(first.last_nodes.begin(), first.last_nodes.end());
  } else {
    Enqueue(second, {.on_submit = [input = first.last](const OpPtr& op) { RunAfter(op, input); }});
  }
}

// What a kernel waits for in the one launched before it on its GPU, by any communicator.
enum class LaunchOrder { kNothing, kStart, kEnd };

bool NcclPredatesLaunchOrder() { return TheSettings().nccl_version < NCCL_VERSION(2, 26, 0); }

LaunchOrder ChooseLaunchOrder(bool captured) {
  static const bool implicit = Variable("NCCL_LAUNCH_ORDER_IMPLICIT", "0") != "0";
  if (!implicit || NcclPredatesLaunchOrder()) return LaunchOrder::kNothing;
  const int driver_needed = captured ? 12090 : 12030;
  return TheSettings().driver_version >= driver_needed ? LaunchOrder::kStart : LaunchOrder::kEnd;
}

// The kernel is two ops, so that others can wait for its start alone.
void EnqueueKernel(const CommunicatorPtr& communicator, const std::vector<Call>& calls,
                   Stream& stream) {
  static auto& last_launches = *new std::map<int, OpPtr>;
  const LaunchOrder order = ChooseLaunchOrder(stream.capture != nullptr);
  const auto start = [=](const OpPtr& op) {
    // A communicator's kernels run in the order of their launches, whatever their streams.
    RunAfter(op, communicator->last_kernel);
    if (order != LaunchOrder::kNothing) RunAfter(op, std::exchange(last_launches[op->device], op));
  };
  const auto end = [=](const OpPtr& op) {
    communicator->last_kernel = op;
    if (order == LaunchOrder::kEnd) last_launches[op->device] = op;
  };
  Enqueue(stream,
          {.on_submit = start, .delay = std::chrono::microseconds(TheSettings().nccl_delay_us)});
  Enqueue(stream, {.on_submit = end,
                   .step = std::bind_front(&NcclKernel::Step, NcclKernel(communicator, calls)),
                   .bell = &communicator->member(communicator->rank).bell,
                   .alone = NcclPredatesLaunchOrder()});
}

void Launch(const Batch& batch) {
  if (batch.calls.empty()) return;
  const CommunicatorPtr& communicator = batch.communicator;
  RequireNccl(!communicator->aborted, ncclInternalError, "the communicator was aborted");
  Stream& first = *batch.streams.front();
  const std::span others = std::span(batch.streams).subspan(1);
  for (const StreamPtr& other : others) Order(*other, first);
  EnqueueKernel(communicator, batch.calls, first);
  for (const StreamPtr& other : others) Order(first, *other);
}

ncclResult_t Guarded(const std::function<void()>& body) {
  try {
    body();
    return ncclSuccess;
  } catch (const ncclResult_t& error) {
    return error;
  } catch (const cudaError_t& error) {
    return Guarded([&] { RequireNccl(false, ncclUnhandledCudaError, cudaGetErrorName(error)); });
  }
}

void Run(std::vector<Batch>& batches) {
  for (const Batch& batch : batches) CheckBatch(batch);
  Poll([&] {
    bool ready = true;
    for (Batch& batch : batches) {
      std::erase_if(batch.jobs, [](auto& job) { return job(); });
      ready &= batch.jobs.empty();
      for (const Call& call : batch.calls) {
        ready &= batch.communicator->aborted || Connect(*batch.communicator, call);
      }
    }
    return ready;
  });
  for (const Batch& batch : batches) Launch(batch);
}

void RunInBackground(std::vector<Batch> batches) {
  for (const Batch& batch : batches) batch.communicator->in_progress = true;
  std::thread([batches = std::move(batches), delay = RandomDelay()]() mutable {
    std::this_thread::sleep_for(delay);
    const std::lock_guard lock(TheLock());
    const ncclResult_t result = Guarded([&] { Run(batches); });
    for (const Batch& batch : std::exchange(batches, {})) {
      batch.communicator->in_progress = false;
      if (result != ncclSuccess) batch.communicator->error = result;
    }
  }).detach();
}

void StartGroup() {
  if (open_group == nullptr) open_group = new Group;
  ++open_group->depth;
}

// One failed call discards the whole group.
ncclResult_t EndGroup(ncclResult_t result) {
  if (result != ncclSuccess) open_group->error = result;
  if (--open_group->depth > 0) return result;
  const std::unique_ptr<Group> group(std::exchange(open_group, nullptr));
  if (group->error != ncclSuccess || group->batches.empty()) return group->error;
  if (!*group->blocking) {
    RunInBackground(std::move(group->batches));
    return ncclInProgress;
  }
  return Guarded([&] {
    UseCurrentDevice();  // NCCL ends a blocking group with cudaSetDevice(the thread's device).
    Run(group->batches);
  });
}

ncclResult_t RunBody(std::string_view name, const std::function<void(bool)>& body) {
  if (InCallback()) Die("{} is called from a host function or a user object's destructor", name);
  return Guarded([&] {
    const int failure = InjectedFailure(name, ncclSystemError);
    RequireNccl(failure <= 0, static_cast<ncclResult_t>(std::max(failure, 0)), "injected failure");
    body(failure == kAsyncFailure);
  });
}

}  // namespace

void RequireNccl(bool condition, ncclResult_t error, std::string_view why) {
  if (condition) return;
  *fmt::format_to_n(last_error_text, sizeof(last_error_text) - 1, "{}", why).out = '\0';
  throw error;
}

ncclResult_t NcclCall(std::string_view name, const std::function<void(bool)>& body) {
  const std::lock_guard lock(TheLock());
  StartGroup();
  return EndGroup(RunBody(name, body));
}

CommunicatorPtr FindReady(ncclComm_t handle) {
  RequireNccl(handle != nullptr, ncclInvalidArgument, "the communicator is null");
  CommunicatorPtr communicator = Communicators().Get(handle);
  if (communicator->in_progress) communicator->error = ncclInvalidArgument;
  RequireNccl(!communicator->in_progress, ncclInvalidArgument,
              "the communicator is used while its last operation is in progress");
  Require(communicator->error == ncclSuccess, communicator->error);
  return communicator;
}

void AddCall(const CommunicatorPtr& communicator, const Call& call, const StreamPtr& stream) {
  Batch& batch = Join(communicator, communicator->blocking);
  batch.calls.push_back(call);
  if (std::ranges::count(batch.streams, stream) == 0) batch.streams.push_back(stream);
}

void AddJob(const CommunicatorPtr& communicator, bool blocking, std::function<bool()> job) {
  Join(communicator, blocking).jobs.push_back(std::move(job));
}

extern "C" {

ncclResult_t ncclGroupStart() {
  return NcclCall(__func__, [](bool) { StartGroup(); });
}

ncclResult_t ncclGroupEnd() {
  const std::lock_guard lock(TheLock());
  if (open_group == nullptr) return ncclInvalidUsage;
  return EndGroup(RunBody(__func__, [](bool fails) {
    for (Batch& batch : open_group->batches) {
      for (Call& call : batch.calls) call.fails |= fails;
    }
  }));
}

// As in NCCL, this is one buffer for the whole process.
const char* ncclGetLastError(ncclComm_t /*communicator*/) { return last_error_text; }

}  // extern "C"
}  // namespace simulated_gpu
