#include "parallel/gpu/pair_lanes.h"

#include <algorithm>

#include "context/log.h"
#include "context/switches.h"
#include "parallel/gpu/nccl_backend.h"
#include "parallel/health/call_error.h"
#include "rankwise/runtime/tensor.h"

namespace rankwise::internal {
namespace {

// A transfer of Rankwise's own, which reports show as the first contact of the program's call.
CallData ContactFor(const CallData& first, bool sending, const TensorView& buffer) {
  CallData call;
  call.signature = {.count = buffer.size(),
                    .root = first.signature.root,
                    .batch = kFirstContact,
                    .kind = sending ? CallKind::kSend : CallKind::kRecv,
                    .location = buffer.location()};
  call.site = first.site;
  call.own_timeout = first.own_timeout;
  call.timeout = first.timeout;
  if (sending) call.input = buffer;
  if (!sending) call.output = buffer;
  return call;
}

}  // namespace

PairLanes::PairLanes(std::shared_ptr<NcclBackend> backend, std::shared_ptr<TransferLane> checks,
                     GpuSettings settings)
    : GpuLane(checks->shared_status()),
      backend_(std::move(backend)),
      checks_(std::move(checks)),
      settings_(std::move(settings)),
      contact_mutexes_(status().members().size()) {}

uint64_t PairLanes::Start(std::span<CallData> calls, Stream stream,
                          std::unique_ptr<Observation> observation) {
  const NcclLane::Use use(users_, status());
  status().NoteCaller();
  gpu::Bind();
  const uint64_t capture = gpu::CaptureId(stream);
  std::map<int, const CallData*> firsts;  // In rising order, so that ranks meet without a cycle.
  for (CallData& call : calls) {
    gpu::RequireOnDevice(call.input);
    gpu::RequireOnDevice(call.output);
    call.signature.captured = capture != 0 ? 1 : 0;
    firsts.emplace(call.signature.root, &call);
  }
  TakeSnapshots(calls, stream);
  for (CallData& call : calls) call.needs_snapshot = false;
  for (const auto& [peer, first] : firsts) Contact(*first);

  std::vector<LaneCalls> divided = Divide(calls);
  Parts parts;
  // The dump reads all outputs on the last part's stream. Otherwise the parts stay independent.
  const auto join = [&](Stream last) {
    if (!IsOn(kDumpSwitch)) return;
    for (const auto& [lane, number] : parts) lane->Order(number, last);
  };
  for (LaneCalls& part : divided) {
    auto& lane = static_cast<NcclLane&>(*part.lane);
    Observation* const observer = &part == &divided.back() ? observation.get() : nullptr;
    parts.push_back({&lane, lane.StartPart(part.calls, stream, observer, join)});
  }
  return Remember(std::move(parts), capture);
}

// All ranks launch a batch's parts in one order of the pairs. So batches that meet each other
// complete even if a GPU has no room for all of their kernels at once.
std::vector<LaneCalls> PairLanes::Divide(std::span<const CallData> calls) {
  const int rank = status().rank();
  std::map<std::pair<int, bool>, LaneCalls> by_order;
  for (const CallData& call : calls) {
    const int peer = call.signature.root;
    const bool sending = call.signature.kind == CallKind::kSend || peer == rank;
    LaneCalls& part = by_order[{peer, sending != (rank <= peer)}];  // The lower one sends first.
    if (!part.lane) part.lane = FindLane(peer, sending);
    part.calls.push_back(call);
  }
  std::vector<LaneCalls> parts;
  parts.reserve(by_order.size());
  for (auto& [order, part] : by_order) parts.push_back(std::move(part));
  return parts;
}

void PairLanes::Contact(const CallData& first) {
  const int peer = first.signature.root;
  const Lock contacting(contact_mutexes_[peer]);
  if (status().failed()) status().ThrowFailure();
  if (FindLane(peer, /*sending=*/true)) return;
  const gpu::RelaxedCapture relaxed;
  if (peer == status().rank()) {
    AddLane(peer, nullptr, NcclLane::Role::kMember);
    return;
  }
  try {
    bool sending = status().rank() < peer;
    for (std::shared_ptr<NcclComm>& comm : MakeCommunicators(first)) {
      NcclLane& lane = AddLane(peer, std::move(comm),
                               sending ? NcclLane::Role::kSender : NcclLane::Role::kReceiver);
      // NCCL connects a direction at its first transfer, and both hosts wait for that. One byte
      // does it now, while both are here, so that no later transfer holds up a host.
      const Tensor byte =
          Tensor::Empty({1}, DType::kUInt8, {.location = Location::kGpu, .stream = lane.stream()});
      CallData call = ContactFor(first, sending, byte);
      lane.Run({&call, 1}, lane.stream(), nullptr);
      sending = !sending;
    }
  } catch (const Error& error) {  // The peer cannot go on from half a contact.
    const CallError cause(status(), first.signature, error);
    PollUntil(status().health(), &status(), kNoDemand, [&] { return cause.FailGroup(); });
    status().ThrowFailure();
  }
}

NcclLane& PairLanes::AddLane(int peer, std::shared_ptr<NcclComm> comm, NcclLane::Role role) {
  std::shared_ptr<NcclLane> lane = backend_->AddLane(checks_, std::move(comm), settings_, role);
  const Lock lock(mutex_);
  return *(lanes_[{peer, role != NcclLane::Role::kReceiver}] = std::move(lane));
}

// Returns the communicator on which the lower rank sends, and then the other.
std::vector<std::shared_ptr<NcclComm>> PairLanes::MakeCommunicators(const CallData& first) {
  const auto swap = [&](const TensorView& own, const TensorView& theirs) {
    std::array calls = {ContactFor(first, true, own), ContactFor(first, false, theirs)};
    checks_->Run(calls, {}, nullptr);
  };
  GpuBackend::GroupId own = backend_->NewGroupId();
  GpuBackend::GroupId theirs = {};
  swap(own, theirs);

  // NCCL cannot be interrupted. This receive shows the monitor whom the rank waits for meanwhile.
  std::span<std::byte> nothing;
  CallData done = ContactFor(first, /*sending=*/false, nothing);
  const uint64_t peer_is_done = checks_->Start({&done, 1}, {}, nullptr);
  std::vector<std::shared_ptr<NcclComm>> comms;
  {
    const LongWait waiting(status().health(), &status(), {});
    const bool is_lower = status().rank() < first.signature.root;
    for (const bool sending : {is_lower, !is_lower})
      comms.push_back(backend_->Connect(sending ? own : theirs, sending ? 0 : 1, 2, settings_));
  }
  done = ContactFor(first, /*sending=*/true, nothing);
  checks_->Run({&done, 1}, {}, nullptr);
  checks_->Synchronize(peer_is_done);
  return comms;
}

uint64_t PairLanes::Remember(Parts parts, uint64_t capture) {
  const Lock lock(mutex_);
  if (capture != 0 && std::exchange(last_capture_, capture) != capture)
    calls_.erase(calls_.lower_bound(kCapturedBit), calls_.end());
  if (calls_.size() > prune_at_) {
    std::erase_if(calls_, [](const auto& call) {
      return !IsCaptured(call.first) && std::ranges::all_of(call.second, [](const Part& part) {
        return part.lane->tracker().IsComplete(part.number);
      });
    });
    prune_at_ = 2 * calls_.size() + 64;
  }
  const uint64_t number = ++started_ | (capture != 0 ? kCapturedBit : 0);
  calls_.emplace(number, std::move(parts));
  return number;
}

PairLanes::Parts PairLanes::PartsOf(uint64_t number) const {
  const Lock lock(mutex_);
  const auto call = calls_.find(number);
  return call == calls_.end() ? Parts() : call->second;
}

std::shared_ptr<NcclLane> PairLanes::FindLane(int peer, bool sending) const {
  const Lock lock(mutex_);
  const auto lane = lanes_.find({peer, sending});
  return lane == lanes_.end() ? nullptr : lane->second;
}

std::vector<std::shared_ptr<NcclLane>> PairLanes::lanes() const {
  const Lock lock(mutex_);
  std::vector<std::shared_ptr<NcclLane>> all;
  all.reserve(lanes_.size());
  for (const auto& [key, lane] : lanes_) all.push_back(lane);
  return all;
}

Lane::Outcome PairLanes::Progress(uint64_t number) {
  for (const auto& [lane, own_number] : PartsOf(number)) {
    if (const Outcome outcome = lane->Progress(own_number); outcome != Outcome::kComplete)
      return outcome;
  }
  return Outcome::kComplete;
}

void PairLanes::Hurry() { backend_->HurryChecks(); }

void PairLanes::Await(uint64_t number) {
  for (const auto& [lane, own_number] : PartsOf(number)) lane->Await(own_number);
}

void PairLanes::Order(uint64_t number, Stream stream) {
  for (const auto& [lane, own_number] : PartsOf(number)) lane->Order(own_number, stream);
}

bool PairLanes::HoldsMemory(uint64_t number) {
  return std::ranges::any_of(PartsOf(number),
                             [](const Part& part) { return part.lane->HoldsMemory(part.number); });
}

void PairLanes::Drain() {
  if (status().closed()) PollUntil(status().health(), nullptr, {}, [&] { return users_ == 0; });
  for (const std::shared_ptr<NcclLane>& lane : lanes()) lane->Drain();
}

bool PairLanes::IsIdle() { return users_ == 0 && std::ranges::all_of(lanes(), &NcclLane::IsIdle); }

void PairLanes::Close(std::optional<CallSite> site) {
  Drain();
  SubmitEndedCallbacks();
  for (const std::shared_ptr<NcclLane>& lane : lanes()) lane->Close(site);
}

void PairLanes::ThrowFailure() { backend_->ThrowFailure(); }

void PairLanes::Expect(uint64_t number) {
  if (Progress(number) != Outcome::kPending) return SubmitCallbacks(number);
  backend_->ServeCallbacks(shared_from_this());
}

}  // namespace rankwise::internal
