#include "parallel/group/group_state.h"

#include <algorithm>

#include "context/log.h"
#include "parallel/call/prepare_calls.h"
#include "parallel/group/observe_calls.h"
#include "parallel/order/callbacks.h"
#include "parallel/order/transfer_lane.h"
#include "rankwise/context/context.h"
#include "rankwise/parallel/communicator.h"
#include "runtime/running_time.h"
#include "runtime/target.h"

namespace rankwise::internal {

GroupState::GroupState(Parts parts)
    : status_(std::move(parts.status)),
      fabric_(parts.fabric),
      gpu_(std::move(parts.gpu)),
      prefers_host_(!parts.gpu_settings) {
  if (parts.overlap_transfers) {
    const auto lane = std::make_shared<TransferLane>(status_, std::move(parts.cpu));
    cpu_lane_ = lane;
    if (parts.gpu_settings) gpu_lane_ = gpu_->NewPairLanes(lane, *parts.gpu_settings);
    return;
  }
  const auto hurry_checks = [weak = std::weak_ptr(gpu_)] {
    if (const std::shared_ptr<GpuBackend> gpu = weak.lock()) gpu->HurryChecks();
  };
  const auto lane = std::make_shared<CallLane>(status_, std::move(parts.cpu), hurry_checks);
  cpu_lane_ = lane;
  if (parts.gpu_settings)
    gpu_lane_ = gpu_->NewLane(lane, std::move(parts.comm), *parts.gpu_settings);
}

void GroupState::LeaveGpuCallsTo(const std::shared_ptr<GroupState>& twin) {
  gpu_lane_ = twin->gpu_lane_;
  const Lock lock(mutex_);
  twins_.push_back(twin);
}

Tensor GroupState::NewTensor(const Shape& shape, DType dtype, const TensorOptions& options,
                             std::optional<CallSite> registering) const {
  const Location location =
      options.location.value_or(prefers_host_ ? Location::kCpu : TargetLocation());
  std::shared_ptr<Storage> storage;
  if (dtype <= DType::kFloat64) {  // Tensor::Empty() refuses any other.
    const int64_t bytes = shape.elements() * SizeOf(dtype);
    if (location == Location::kCpu) {
      if (const std::shared_ptr<Arena> arena = fabric()->arena)
        storage = arena->AllocateTensor(bytes);
    } else if (OrderedGpuLane* const lane = ordered_gpu_lane()) {
      storage = lane->Allocate(bytes, options.stream, registering);
    }
  }
  if (!storage)
    return Tensor::Empty(shape, dtype, {.location = location, .stream = options.stream});
  return {TensorView(storage->data(), dtype, shape, location), storage};
}

void GroupState::RequireUsable() const {
  RequireOpen();
  if (status_->failed()) status_->ThrowFailure();
}

// Returns whether the calls are on the GPU. What it throws leaves the group usable.
bool GroupState::Prepare(std::span<CallData> calls, bool stays_open) {
  RequireUsable();
  PrepareCalls(calls, {members().name(), rank(), members().size(), status_->timeout(), stays_open});
  status_->NoteCaller();
  const bool on_gpu = calls.front().signature.location == Location::kGpu;
  if (on_gpu && !gpu_lane_) {
    Throw<ValueError>("{} has GPU tensors, but {}",
                      Describe(CallRecord(calls.front().signature, calls.front().site)),
                      gpu_ ? fmt::format("group \"{}\" is host-only", members().name())
                           : "the job's target is the CPU");
  }
  if (status_->overlaps() && !IsTransfer(calls.back().signature.kind)) {
    Throw<ValueError>(
        "{} is a collective, but group \"{}\" overlaps transfers and takes only those",
        Describe(CallRecord(calls.back().signature, calls.back().site)), members().name());
  }
  if (callbacks::IsOvertaking() && !status_->overlaps()) [[unlikely]]
    AwaitEarlierCallbacks(calls.back());
  return on_gpu;
}

// How long a callback takes differs between ranks, and must not decide the order of their calls.
void GroupState::AwaitEarlierCallbacks(const CallData& call) const {
  Health& health = status_->health();
  const Seconds start = RunningTime();
  const auto describe = [&](std::string_view verb) {
    return Message(
        "{} {} {:.1f} s for an earlier callback of Work::OnEnd to return, before {} in group "
        "\"{}\"",
        health.Locate(health.rank()), verb, (RunningTime() - start).count(),
        Describe(CallRecord(call.signature, call.site)), members().name());
  };
  Seconds warn_after = GetContext().warn_after;
  PollUntil(health, status_.get(), kNoDemand, [&] {
    RequireUsable();
    const Seconds waited = RunningTime() - start;
    if (waited > call.timeout)
      health.Fail(*status_, {Failure::Type::kTimeout, describe("timed out after")},
                  members().ranks());
    if (waited > warn_after) {
      Log(describe("waiting for"));
      warn_after = kForever;
    }
    return !callbacks::IsOvertaking();
  });
}

void GroupState::Run(std::span<CallData> calls, Stream stream) {
  const InsideCall inside;
  Lane& lane = Prepare(calls) ? *gpu_lane_ : *cpu_lane_;
  lane.Run(calls, stream, Observe(*this, calls, stream));
  if (&lane == gpu_lane_.get() && calls.front().signature.captured != 0)
    NoteCapturedCalls(*this, calls);
}

Work GroupState::Start(std::span<CallData> calls, Stream stream) {
  const InsideCall inside;
  const bool on_gpu = Prepare(calls, /*stays_open=*/status_->overlaps());
  if (on_gpu) {
    const uint64_t number = gpu_lane_->Start(calls, stream, Observe(*this, calls, stream));
    if (GpuLane::IsCaptured(number)) NoteCapturedCalls(*this, calls);
    return {gpu_lane_, number, stream};
  }
  const bool borrows = std::ranges::any_of(calls, [](const CallData& call) {
    return (call.input.size() > 0 && call.input.storage() == nullptr) ||
           (call.output.size() > 0 && call.output.storage() == nullptr);
  });
  std::shared_ptr<const int> sender = calls.front().sender;
  const uint64_t number = cpu_lane_->Start(calls, stream, Observe(*this, calls, stream));
  if (!borrows) return {cpu_lane_, number, stream, std::move(sender)};
  // The last copy of the Work waits for the call, since the borrowed memory may go next.
  const auto await = [lane = cpu_lane_, number](Lane*) {
    if (!in_forked_child) lane->Await(number);
  };
  return {{cpu_lane_.get(), await}, number, stream, std::move(sender)};
}

std::vector<int> GroupState::AllGatherUnseen(std::span<const int> own, CallSite site) {
  const InsideCall inside;
  std::vector<int> all(own.size() * members().size());
  CallData call;
  call.input = own;
  call.output = all;
  call.signature.kind = CallKind::kAllGather;
  call.site = site;
  Prepare({&call, 1});
  cpu_lane_->Run({&call, 1}, {}, nullptr);
  return all;
}

void GroupState::Synchronize() {
  RequireOpen();
  if (gpu_lane_) gpu_lane_->Drain();
  cpu_lane_->Drain();
  if (status_->failed()) status_->ThrowFailure();
}

std::shared_ptr<CpuFabric> GroupState::fabric() const {
  RequireOpen();
  std::shared_ptr<CpuFabric> fabric = fabric_.lock();
  if (!fabric) status_->ThrowClosed();
  return fabric;
}

std::shared_ptr<void> GroupState::Attachment(CallSite site,
                                             const std::function<std::shared_ptr<void>()>& make) {
  RequireOpen();
  Lock lock(mutex_);
  if (attachment_) return attachment_;
  lock.unlock();
  RequireUsable();
  auto* const lane = dynamic_cast<CallLane*>(cpu_lane_.get());
  if (lane == nullptr) {
    Throw<ValueError>("group \"{}\" overlaps transfers, and has no MPI communicator",
                      members().name());
  }
  std::shared_ptr<void> made;
  lane->MeetAndDo(site, [&] {
    made = make();
    const Lock storing(mutex_);
    attachment_ = made;
  });
  return made;
}

std::shared_ptr<GroupState> GroupState::NewTwin(CallSite site) {
  Health& health = status_->health();
  const std::shared_ptr<CpuFabric> links = fabric();
  const std::vector<int> ranks = members().ranks();
  health.RequireRoomForGroup();
  auto cpu = std::make_unique<CpuBackend>(links, ranks, rank());

  const Communicator self(shared_from_this());
  uint64_t id = health.NewGroupId();
  self.Broadcast(std::span(&id, 1), {.root = 0}, site);
  std::vector<Endpoint> endpoints(ranks.size(), cpu->endpoint());
  self.AllGather(std::as_writable_bytes(std::span(endpoints)), {}, site);
  cpu->Connect(ranks, endpoints);

  const auto twin = std::make_shared<GroupState>(
      Parts{health.Add(id, members(), status_->timeout(), status_), links, std::move(cpu), gpu_});
  Lock lock(mutex_);
  twins_.push_back(twin);
  lock.unlock();
  if (status_->closed()) CloseTwin(twin, site);  // Another thread may have missed it.
  return twin;
}

void GroupState::CloseTwin(const std::shared_ptr<GroupState>& twin, CallSite site) {
  twin->Close(site);
  const Lock lock(mutex_);
  std::erase(twins_, twin);
}

std::vector<std::shared_ptr<GroupState>> GroupState::twins() const {
  const Lock lock(mutex_);
  return twins_;
}

bool GroupState::IsIdle() const {
  return cpu_lane_->IsIdle() && (!gpu_lane_ || gpu_lane_->IsIdle()) &&
         std::ranges::all_of(twins(), &GroupState::IsIdle);
}

void GroupState::FailIfBusy(const Failure& failure) const {
  for (const std::shared_ptr<GroupState>& twin : twins()) twin->FailIfBusy(failure);
  if (!IsIdle()) status_->health().Fail(*status_, failure);
}

void GroupState::Drain() const {
  if (gpu_lane_) gpu_lane_->Drain();
  cpu_lane_->Drain();
  for (const std::shared_ptr<GroupState>& twin : twins()) twin->Drain();
}

void GroupState::Close(std::optional<CallSite> site) {
  status_->Close();
  for (const std::shared_ptr<GroupState>& twin : twins()) twin->Close(site);
  const Lock closing(closing_mutex_);
  if (std::exchange(freed_, true)) return;
  if (gpu_lane_) gpu_lane_->Close(site);  // First, since its checks take turns on the other lane.
  cpu_lane_->Close(site);
  if (site) status_->health().Retire(*status_);
  const Lock lock(mutex_);
  attachment_ = nullptr;
}

}  // namespace rankwise::internal
