#include "parallel/call/prepare_calls.h"

#include <algorithm>
#include <vector>

#include "context/log.h"
#include "parallel/call/signature.h"

namespace rankwise::internal {
namespace {

const std::byte* Begin(const ConstTensorView& view) {
  return static_cast<const std::byte*>(view.data());
}

class Preparer {
 public:
  Preparer(CallData& call, const Member& member)
      : call_(call), signature_(call.signature), member_(member) {}

  void Prepare() {
    if (call_.own_timeout && !(call_.own_timeout->count() > 0)) {
      Refuse<ValueError>("the timeout must be positive or infinite, not {} s",
                         call_.own_timeout->count());
    }
    call_.timeout = call_.own_timeout.value_or(member_.timeout);
    if (signature_.kind == CallKind::kBarrier) return;
    if (HasRoot(signature_.kind) || IsTransfer(signature_.kind)) CheckRootAndDropUnusedView();
    SetType();
    if (call_.sender) CheckReceiveFromAny();
    if (IsReduction(signature_.kind)) CheckOperator();
    switch (signature_.kind) {
      case CallKind::kAllGather:
      case CallKind::kGather:
        if (call_.one_buffer) SelectOwnPart();
        return CheckParts(call_.output, "output", call_.input, "input");
      case CallKind::kReduceScatter:
      case CallKind::kScatter:
        return CheckParts(call_.input, "input", call_.output, "output");
      case CallKind::kAllToAll:
        return CheckAllToAll();
      default:
        return CheckWhole();
    }
  }

  template <class ErrorType, class... Args>
  [[noreturn]] void Refuse(fmt::format_string<Args...> format, Args&&... args) const {
    Throw<ErrorType>("{} at {}, on rank {} of group \"{}\": {}", Name(signature_.kind),
                     DescribeSite(CallRecord(signature_, call_.site)), member_.rank, member_.group,
                     fmt::format(format, std::forward<Args>(args)...));
  }

 private:
  void CheckRootAndDropUnusedView() {
    const CallKind kind = signature_.kind;
    if (!call_.sender && (signature_.root < 0 || signature_.root >= member_.size)) {
      Refuse<ValueError>("the {} must be a rank within the group, from 0 to {}, not {}",
                         HasRoot(kind) ? "root" : "peer", member_.size - 1, signature_.root);
    }
    if (HasRoot(kind) && signature_.root == member_.rank) return;
    if (kind == CallKind::kBroadcast || kind == CallKind::kScatter || kind == CallKind::kRecv) {
      uses_input_ = false;
      if (call_.input.size() > 0) call_.input = {};
    } else {
      uses_output_ = false;
      if (call_.output.size() > 0) call_.output = {};
    }
  }

  // An empty view has no say, unless there is no other.
  void SetType() {
    const bool by_input = uses_input_ && (call_.input.size() > 0 || call_.output.size() == 0);
    const ConstTensorView& model = by_input ? call_.input : call_.output;
    signature_.dtype = model.dtype();
    signature_.location = model.location();
    if (call_.output.size() == 0) return;
    if (call_.output.dtype() != model.dtype()) {
      Refuse<TypeError>("the input holds {}, but the output {}", Name(model.dtype()),
                        Name(call_.output.dtype()));
    }
    if (call_.output.location() != model.location()) {
      Refuse<ValueError>("the input is on the {}, but the output on the {}", Name(model.location()),
                         Name(call_.output.location()));
    }
  }

  void CheckOperator() const {
    const DType dtype = signature_.dtype;
    if (signature_.op > ReduceOp::kBitwiseXor) Refuse<ValueError>("the operator is unknown");
    if (dtype == DType::kInt16 || dtype == DType::kUInt16) {
      Refuse<TypeError>("{} cannot be reduced, because NCCL has no 16-bit integers; use 32 bits",
                        Name(dtype));
    }
    if (signature_.op == ReduceOp::kAverage && dtype == DType::kBool)
      Refuse<TypeError>("bools have no average; convert them to numbers");
    if (signature_.op < ReduceOp::kBitwiseAnd) return;
    if (IsFloating(dtype))
      Refuse<TypeError>("{} needs integers or bools, not {}", Name(signature_.op), Name(dtype));
    if (signature_.location == Location::kGpu) {
      Refuse<TypeError>("NCCL has no {}; reduce a copy in host memory", Name(signature_.op));
    }
  }

  void CheckReceiveFromAny() const {
    if (signature_.location == Location::kGpu)
      Refuse<ValueError>("NCCL cannot receive from any peer; name the peer, or use host memory");
    if (!member_.stays_open)
      Refuse<ValueError>("a receive from any peer needs a group with overlap_transfers");
    if (member_.size == 1) Refuse<ValueError>("the group has no other member to receive from");
  }

  void RequireSize(const ConstTensorView& view, std::string_view name, int64_t size) const {
    if (view.size() != size) {
      Refuse<ValueError>("the {} has {} elements, but needs {}", name, view.size(), size);
    }
  }

  void RequireInPlaceOrApart(const ConstTensorView& whole, const ConstTensorView& part,
                             int64_t offset) const {
    if (Begin(part) != Begin(whole) + offset * SizeOf(signature_.dtype) && Overlap(whole, part)) {
      Refuse<ValueError>("the input and the output overlap, but not as an in-place call's do");
    }
  }

  int64_t EvenPart(const ConstTensorView& whole, std::string_view name) const {
    if (whole.size() % member_.size != 0) {
      Refuse<ValueError>("the {}'s {} elements do not divide among {} ranks; give counts", name,
                         whole.size(), member_.size);
    }
    return whole.size() / member_.size;
  }

  // Checks the counts that a table of offsets was made of, and returns their hash.
  uint64_t CheckTable(const Counts& offsets, std::string_view name) const {
    if (std::ssize(offsets) != member_.size + 1) {
      Refuse<ValueError>("{} has {} entries, but the group has {} ranks", name,
                         offsets.empty() ? 0 : offsets.size() - 1, member_.size);
    }
    uint64_t hash = 0;
    for (int part = 0; part < member_.size; ++part) {
      const auto count =
          static_cast<int64_t>(static_cast<uint64_t>(offsets[part + 1]) - offsets[part]);
      if (count < 0 || count > Shape::kMaxElements - offsets[part]) {
        Refuse<ValueError>("{} holds {}, which is negative or too large", name, count);
      }
      hash = Mix(hash, count);
    }
    return hash | 1;
  }

  void SelectOwnPart() {
    const Counts& offsets = call_.offsets;
    int64_t begin = 0;
    int64_t end = 0;
    if (offsets.empty()) {
      begin = member_.rank * EvenPart(call_.output, "buffer");
      end = begin + call_.output.size() / member_.size;
    } else {
      CheckTable(offsets, "counts");
      RequireSize(call_.output, "buffer", offsets.back());
      begin = offsets[member_.rank];
      end = offsets[member_.rank + 1];
    }
    call_.input = call_.output.Reshape(Shape::Flat(call_.output.size())).Slice(begin, end);
  }

  void CheckWhole() {
    signature_.count = uses_input_ ? call_.input.size() : call_.output.size();
    if (uses_output_) RequireSize(call_.output, "output", signature_.count);
    RequireInPlaceOrApart(call_.input, call_.output, 0);
  }

  void CheckParts(const ConstTensorView& whole, std::string_view whole_name,
                  const ConstTensorView& part, std::string_view part_name) {
    int64_t offset = member_.rank * part.size();
    int64_t total = 0;
    if (call_.offsets.empty()) {
      signature_.count = part.size();
      if (__builtin_mul_overflow(part.size(), member_.size, &total)) total = INT64_MAX;
    } else {
      signature_.table_hash = CheckTable(call_.offsets, "counts");
      offset = call_.offsets[member_.rank];
      total = call_.offsets.back();
      RequireSize(part, part_name, call_.offsets[member_.rank + 1] - offset);
    }
    if (!uses_input_ || !uses_output_) return;
    RequireSize(whole, whole_name, total);
    RequireInPlaceOrApart(whole, part, offset);
  }

  void CheckAllToAll() {
    call_.needs_snapshot = Overlap(call_.input, call_.output);
    if (call_.offsets.empty() && call_.recv_offsets.empty()) {
      signature_.count = EvenPart(call_.input, "input");
      return RequireSize(call_.output, "output", call_.input.size());
    }
    signature_.table_hash = 1;  // Each rank has tables of its own.
    CheckTable(call_.offsets, "send_counts");
    CheckTable(call_.recv_offsets, "recv_counts");
    RequireSize(call_.input, "input", call_.offsets.back());
    RequireSize(call_.output, "output", call_.recv_offsets.back());
    const auto own = [&](const Counts& at) { return at[member_.rank + 1] - at[member_.rank]; };
    if (own(call_.offsets) != own(call_.recv_offsets)) {
      Refuse<ValueError>("this rank sends itself {} elements, but expects {}", own(call_.offsets),
                         own(call_.recv_offsets));
    }
  }

  CallData& call_;
  Signature& signature_;
  const Member& member_;
  bool uses_input_ = true;
  bool uses_output_ = true;
};

bool IsTransferWith(const CallData& call, int peer) {
  return IsTransfer(call.signature.kind) && call.signature.root == peer;
}

void MatchTransfersToSelf(std::span<CallData> calls, const Member& member) {
  std::vector<CallData*> sends;
  std::vector<CallData*> receives;
  for (CallData& call : calls) {
    if (!IsTransferWith(call, member.rank)) continue;
    (call.signature.kind == CallKind::kSend ? sends : receives).push_back(&call);
  }
  if (sends.size() != receives.size()) {
    Preparer(*(sends.size() > receives.size() ? sends : receives).back(), member)
        .Refuse<ValueError>("a rank can be its own peer only with Send and Recv in one batch");
  }
  for (size_t i = 0; i < sends.size(); ++i) {
    if (Hash(sends[i]->signature) == Hash(receives[i]->signature)) continue;
    Preparer(*receives[i], member)
        .Refuse<ValueError>("{} does not match this rank's {}", Describe(receives[i]->signature),
                            Describe(sends[i]->signature));
  }
}

void ResolveOverlaps(std::span<CallData> calls, const Member& member) {
  if (calls.size() == 2 && calls[0].output.size() == 0) {  // Spares a SendRecv an allocation.
    calls[0].needs_snapshot = Overlap(calls[0].input, calls[1].output);
    return;
  }
  std::vector<CallData*> writers;
  for (CallData& call : calls) {
    if (call.output.size() > 0) writers.push_back(&call);
  }
  std::ranges::sort(writers, {}, [](const CallData* call) { return Begin(call->output); });
  for (size_t i = 1; i < writers.size(); ++i) {
    if (!Overlap(writers[i - 1]->output, writers[i]->output)) continue;
    Preparer(*writers[i], member).Refuse<ValueError>("two outputs of one batch overlap");
  }
  const auto end = [](const CallData* call) { return Begin(call->output) + call->output.bytes(); };
  for (CallData& call : calls) {
    auto writer = std::ranges::upper_bound(writers, Begin(call.input), {}, end);
    if (writer != writers.end() && *writer == &call) ++writer;
    if (writer != writers.end() && Overlap(call.input, (*writer)->output)) {
      call.needs_snapshot = true;
    }
  }
}

void PrepareBatch(std::span<CallData> calls, const Member& member) {
  // The calls wait together, so the shortest timeout of their own holds for all.
  std::optional<Seconds> shortest;
  for (const CallData& call : calls) {
    if (call.own_timeout) shortest = std::min(*call.own_timeout, shortest.value_or(kForever));
  }
  for (CallData& call : calls) {
    call.own_timeout = shortest;
    call.timeout = shortest.value_or(member.timeout);
  }

  for (CallData& call : calls) {
    if (call.signature.location == calls.front().signature.location) continue;
    Preparer(call, member).Refuse<ValueError>("a batch cannot mix CPU and GPU tensors");
  }
  const auto transfers = [](const CallData& call) { return IsTransfer(call.signature.kind); };
  if (!std::ranges::is_partitioned(calls, transfers))
    std::ranges::stable_partition(calls, transfers);
  const std::span collectives(std::ranges::partition_point(calls, transfers), calls.end());
  for (CallData& call : collectives) call.signature.batch = std::ssize(collectives);
  ResolveOverlaps(calls, member);
}

}  // namespace

void PrepareCalls(std::span<CallData> calls, const Member& member) {
  for (CallData& call : calls) Preparer(call, member).Prepare();
  if (calls.size() > 1) PrepareBatch(calls, member);
  // Where calls stay open on the CPU, a transfer's partner may come in a later one.
  if (member.stays_open && calls.front().signature.location == Location::kCpu) return;
  const auto to_self = [&](const CallData& call) { return IsTransferWith(call, member.rank); };
  if (std::ranges::any_of(calls, to_self)) MatchTransfersToSelf(calls, member);
}

}  // namespace rankwise::internal
