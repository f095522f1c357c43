#include "rankwise/parallel/communicator.h"

#include "context/log.h"
#include "context/option_checks.h"
#include "parallel/group/group_state.h"
#include "runtime/target.h"

namespace rankwise {

using internal::CallData;

int Communicator::rank() const { return state_->rank(); }

const Group& Communicator::group() const { return state_->members(); }

Seconds Communicator::timeout() const { return state_->watch().timeout(); }

void Communicator::set_timeout(Seconds timeout) const {
  internal::CheckDuration("timeout", timeout);
  state_->watch().set_timeout(timeout);
}

Tensor Communicator::NewTensor(const Shape& shape, DType dtype,
                               const TensorOptions& options) const {
  const Location location = options.location      ? *options.location
                            : state_->host_only() ? Location::kCpu
                                                  : internal::TargetLocation();
  std::shared_ptr<internal::Storage> storage;
  if (location == Location::kCpu && dtype <= DType::kFloat64) {
    storage = state_->AllocateShared(shape.elements() * SizeOf(dtype));
  }
  if (!storage)
    return Tensor::Empty(shape, dtype, {.location = location, .stream = options.stream});
  return {TensorView(storage->data(), dtype, shape, location), storage};
}

std::array<CallData, 2> Communicator::Pair(Input input, Output output,
                                           const SendRecvOptions& options,
                                           const internal::Origin& origin) {
  return {Call::Send(input, {.peer = options.to}, origin),
          Call::Recv(output, {.peer = options.from}, origin)};
}

void Communicator::SendRecv(Input input, Output output, const SendRecvOptions& options,
                            Site site) const {
  std::array<CallData, 2> calls = Pair(input, output, options, Blocking(site));
  state_->Run(calls, options.stream);
}

Work Communicator::SendRecvAsync(Lasting input, Output output, const SendRecvOptions& options,
                                 Site site) const {
  std::array<CallData, 2> calls = Pair(input, output, options, site);
  return {state_, state_->Start(calls, options.stream), options.stream};
}

std::vector<CallData> Communicator::Unwrap(std::vector<Call>& calls, Stream stream) {
  std::vector<CallData> unwrapped;
  unwrapped.reserve(calls.size());
  for (CallData& call : calls) {
    if (call.stream != Stream() && call.stream != stream) {
      internal::Throw<ValueError>("a batch runs on one stream: give it in the batch's own options");
    }
    unwrapped.push_back(std::move(call));
  }
  return unwrapped;
}

void Communicator::Run(Call&& call, Stream stream) const {
  CallData& data = call;
  state_->Run({&data, 1}, stream);
}

Work Communicator::Start(Call&& call, Stream stream) const {
  CallData& data = call;
  return {state_, state_->Start({&data, 1}, stream), stream};
}

void Communicator::Batch(std::vector<Call> calls, const BatchOptions& options) const {
  std::vector<CallData> unwrapped = Unwrap(calls, options.stream);
  if (!unwrapped.empty()) state_->Run(unwrapped, options.stream);
}

Work Communicator::BatchAsync(std::vector<Call> calls, const BatchOptions& options) const {
  std::vector<CallData> unwrapped = Unwrap(calls, options.stream);
  if (unwrapped.empty()) return {};
  return {state_, state_->Start(unwrapped, options.stream), options.stream};
}

void Communicator::Synchronize() const { state_->SynchronizeAll(); }

Work::~Work() {
  if (!group_ || !ticket_.borrows || std::uncaught_exceptions() == 0 || internal::in_forked_child)
    return;
  group_->Await(ticket_);
}

void Work::Wait(Stream stream) const {
  if (group_) group_->Wait(ticket_, stream);
}

void Work::Synchronize() const {
  if (group_) group_->Synchronize(ticket_);
}

bool Work::IsComplete() const { return !group_ || group_->IsComplete(ticket_); }

bool Work::HasEnded() const {
  return !group_ || ticket_.captured || internal::in_forked_child || group_->HasEnded(ticket_);
}

}  // namespace rankwise
