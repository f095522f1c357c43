#include "rankwise/parallel/training/replicas.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "parallel/training/agreement.h"
#include "parallel/training/kernels.h"
#include "runtime/observe/recording.h"

namespace rankwise {
namespace {

using internal::Checksum;

Checksum ChecksumOf(const ConstTensorView& tensor, int64_t threads) {
  return {static_cast<const uint8_t*>(tensor.data()), tensor.bytes(), threads};
}

// On the GPU each thread leaves a partial sum, and one copy fetches those of all the tensors.
std::vector<uint64_t> Checksums(const std::vector<ConstTensorView>& tensors, Stream stream) {
  std::vector<int64_t> first_thread = {0};
  for (const ConstTensorView& tensor : tensors) {
    const bool on_gpu = tensor.location() == Location::kGpu && tensor.size() > 0;
    first_thread.push_back(first_thread.back() +
                           (on_gpu ? std::clamp<int64_t>(tensor.bytes() / 4096, 1, 1 << 16) : 0));
  }
  std::vector<uint64_t> partials;
  if (first_thread.back() > 0) {
    const Tensor room = Tensor::Empty({first_thread.back()}, DType::kUInt64,
                                      {.location = Location::kGpu, .stream = stream});
    for (size_t i = 0; i < tensors.size(); ++i) {
      const Tensor own = room.Slice(first_thread[i], first_thread[i + 1]);
      if (own.size() > 0)
        internal::gpu::WriteChecksums(ChecksumOf(tensors[i], own.size()), tensors[i], own, stream);
    }
    partials = room.ToVector<uint64_t>(stream);
  }
  std::vector<uint64_t> sums(tensors.size());
  for (size_t i = 0; i < tensors.size(); ++i) {
    sums[i] = tensors[i].location() == Location::kCpu
                  ? ChecksumOf(tensors[i], 1).Partial(0)
                  : std::reduce(partials.begin() + first_thread[i],
                                partials.begin() + first_thread[i + 1]);
  }
  return sums;
}

}  // namespace

void BroadcastParameters(const Communicator& group, const std::vector<TensorView>& parameters,
                         const BroadcastOptions& options, CallSite site) {
  std::vector<std::string> facts;
  std::vector<Call> on_cpu;
  std::vector<Call> on_gpu;
  std::set<std::pair<const void*, int64_t>> listed;  // Tied weights appear more than once.
  for (const TensorView& parameter : parameters) {
    facts.push_back(internal::DescribeListed("parameter", facts.size(), parameter));
    if (parameter.size() == 0) continue;
    if (!listed.emplace(parameter.data(), parameter.bytes()).second) {
      facts.back() += ", tied to an earlier one";
      continue;
    }
    (parameter.location() == Location::kCpu ? on_cpu : on_gpu)
        .push_back(Call::Broadcast(parameter, {.root = options.root}, site));
  }
  internal::RequireAgreement(group, "the parameters to broadcast", facts, site);
  group.Batch(std::move(on_cpu));
  group.Batch(std::move(on_gpu), {.stream = options.stream});
}

void CheckReplicas(const Communicator& group, const std::vector<ConstTensorView>& tensors,
                   const CheckReplicasOptions& options, CallSite site) {
  internal::RefuseInCapturedStep("CheckReplicas");
  const std::vector<uint64_t> sums = Checksums(tensors, options.stream);
  std::vector<std::string> facts;
  facts.reserve(tensors.size());
  for (size_t i = 0; i < tensors.size(); ++i) {
    facts.push_back(fmt::format("{}, with checksum {:016x}",
                                internal::DescribeListed("tensor", i, tensors[i]), sums[i]));
  }
  internal::RequireAgreement(group, "the bits of their replicas", facts, site);
}

}  // namespace rankwise
