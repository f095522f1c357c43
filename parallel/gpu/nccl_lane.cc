#include "parallel/gpu/nccl_lane.h"

#include "context/log.h"
#include "parallel/gpu/nccl_backend.h"

namespace rankwise::internal {

bool NcclLane::Resources::MayConnect(std::span<const CallData> calls) {
  bool first = false;
  for (const CallData& call : calls) {
    const Signature& signature = call.signature;
    first |= patterns.insert({signature.kind, signature.root, signature.table_hash != 0}).second;
  }
  return first && comm;
}

NcclLane::Use::Use(NcclLane& lane) : lane_(lane) {
  ++lane.users_;
  if (!lane.status().closed()) return;
  --lane.users_;
  lane.status().ThrowClosed();
}

NcclLane::NcclLane(std::shared_ptr<NcclBackend> backend, std::shared_ptr<CallLane> checks,
                   std::shared_ptr<NcclComm> comm)
    : GpuLane(checks->shared_status()), backend_(std::move(backend)), checks_(std::move(checks)) {
  resources_.emplace(std::move(comm));
}

uint64_t NcclLane::Enqueue(std::span<CallData> calls, Stream stream, bool on_own_stream,
                           Observation* observation) {
  const uint64_t number = backend_->Enqueue(Use(*this), calls, stream, on_own_stream, observation);
  return calls.front().signature.captured != 0 ? number | kCapturedBit : number;
}

void NcclLane::Run(std::span<CallData> calls, Stream stream,
                   std::unique_ptr<Observation> observation) {
  Enqueue(calls, stream, /*on_own_stream=*/false, observation.get());
}

uint64_t NcclLane::Start(std::span<CallData> calls, Stream stream,
                         std::unique_ptr<Observation> observation) {
  return Enqueue(calls, stream, /*on_own_stream=*/true, observation.get());
}

Lane::Outcome NcclLane::Progress(uint64_t number) {
  if (IsCaptured(number)) Throw<RuntimeError>("a captured call completes only when its graph runs");
  CallTracker& tracker = backend_->tracker();
  if (tracker.IsComplete(number)) return Outcome::kComplete;
  return tracker.failed_group() != nullptr ? Outcome::kFailed : Outcome::kPending;
}

// A call that has failed runs on until NCCL is aborted.
bool NcclLane::HoldsMemory(uint64_t number) {
  return !IsCaptured(number) && !backend_->stopped() && !backend_->tracker().IsComplete(number);
}

void NcclLane::ThrowFailure() { backend_->ThrowFailure(); }

void NcclLane::Hurry() { backend_->HurryChecks(); }

void NcclLane::Await(uint64_t number) {
  const auto has_ended = [&] { return Progress(number) != Outcome::kPending; };
  if (has_ended()) return;
  Hurry();
  PollUntil(status().health(), nullptr, {}, has_ended);
}

void NcclLane::Drain() {
  if (status().closed()) PollUntil(status().health(), nullptr, {}, [&] { return users_ == 0; });
  Await(last_issued_);
}

bool NcclLane::IsIdle() { return users_ == 0 && Progress(last_issued_) != Outcome::kPending; }

void NcclLane::Order(uint64_t number, Stream stream) {
  if (status().closed()) return Synchronize(number);
  backend_->ThrowIfFailed();
  gpu::Bind();
  if (IsCaptured(number)) return Use(*this).resources().last_captured_call.Precede(stream);
  backend_->tracker().Order(number, stream);
}

void NcclLane::Expect(uint64_t /*number*/) {
  if (SubmitCallbacksInOrder()) backend_->ServeCallbacks(shared_from_this());
}

ncclComm* NcclLane::raw_comm() {
  const Use use(*this);
  return use.resources().comm ? use.resources().comm->get() : nullptr;
}

void NcclLane::Close(std::optional<CallSite> /*site*/) {
  Drain();
  SubmitCallbacksInOrder();
  backend_->Destroy(*resources_);
  resources_.reset();
}

}  // namespace rankwise::internal
