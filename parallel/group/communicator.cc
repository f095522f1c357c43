#include "rankwise/parallel/communicator.h"

#include "context/log.h"
#include "context/option_checks.h"
#include "parallel/group/group_state.h"

namespace rankwise {

using internal::CallData;

int Communicator::rank() const { return state_->rank(); }

const Group& Communicator::group() const { return state_->members(); }

Seconds Communicator::timeout() const { return state_->status().timeout(); }

void Communicator::set_timeout(Seconds timeout) const {
  internal::CheckDuration("timeout", timeout);
  state_->status().set_timeout(timeout);
}

Tensor Communicator::NewTensor(const Shape& shape, DType dtype,
                               const TensorOptions& options) const {
  return state_->NewTensor(shape, dtype, options, std::nullopt);
}

Tensor Communicator::NewRegisteredTensor(const Shape& shape, DType dtype,
                                         const TensorOptions& options, Site site) const {
  return state_->NewTensor(shape, dtype, options, site);
}

std::array<CallData, 2> Communicator::Pair(Input input, Output output,
                                           const SendRecvOptions& options,
                                           const internal::Origin& origin) {
  return {Call::Send(input, {.peer = options.to, .timeout = options.timeout}, origin),
          Call::Recv(output, {.peer = options.from, .timeout = options.timeout}, origin)};
}

void Communicator::SendRecv(Input input, Output output, const SendRecvOptions& options,
                            Site site) const {
  std::array<CallData, 2> calls = Pair(input, output, options, Blocking(site));
  state_->Run(calls, options.stream);
}

Work Communicator::SendRecvAsync(Lasting input, Output output, const SendRecvOptions& options,
                                 Site site) const {
  std::array<CallData, 2> calls = Pair(input, output, options, site);
  return state_->Start(calls, options.stream);
}

std::vector<CallData> Communicator::Unwrap(std::vector<Call>& calls, const BatchOptions& options) {
  if (std::ssize(calls) > kMaxBatchSize) {
    internal::Throw<ValueError>("a batch holds at most {} calls, not {}", kMaxBatchSize,
                                calls.size());
  }
  std::vector<CallData> unwrapped;
  unwrapped.reserve(calls.size());
  for (CallData& call : calls) {
    if (call.stream != Stream() && call.stream != options.stream) {
      internal::Throw<ValueError>("a batch runs on one stream: give it in the batch's own options");
    }
    if (options.timeout) call.own_timeout = options.timeout;
    unwrapped.push_back(std::move(call));
  }
  return unwrapped;
}

void Communicator::Run(Call&& call, Stream stream, const CallTimeout& timeout) const {
  CallData& data = call;
  if (timeout) data.own_timeout = timeout;
  state_->Run({&data, 1}, stream);
}

Work Communicator::Start(Call&& call, Stream stream, const CallTimeout& timeout) const {
  CallData& data = call;
  if (timeout) data.own_timeout = timeout;
  return state_->Start({&data, 1}, stream);
}

void Communicator::Batch(std::vector<Call> calls, const BatchOptions& options) const {
  std::vector<CallData> unwrapped = Unwrap(calls, options);
  if (!unwrapped.empty()) state_->Run(unwrapped, options.stream);
}

Work Communicator::BatchAsync(std::vector<Call> calls, const BatchOptions& options) const {
  std::vector<CallData> unwrapped = Unwrap(calls, options);
  if (unwrapped.empty()) return {};
  return state_->Start(unwrapped, options.stream);
}

void Communicator::Synchronize() const { state_->Synchronize(); }

Communicator Group::communicator() const {
  if (!state_) internal::Throw<RuntimeError>("group \"{}\" was not made by a Job", name_);
  return Communicator(state_);
}

}  // namespace rankwise
