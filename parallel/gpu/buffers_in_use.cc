#include "parallel/gpu/buffers_in_use.h"

#include <algorithm>

#include "parallel/gpu/nccl_lane.h"

namespace rankwise::internal {
namespace {

// Calls `visit(start, end, writes)` for each buffer.
template <class Function>
void ForEachBuffer(std::span<const CallData> calls, int rank, const Function& visit) {
  const auto one = [&](const ConstTensorView& view, bool writes) {
    const auto start = reinterpret_cast<uintptr_t>(view.data());
    if (view.size() > 0) visit(start, start + view.bytes(), writes);
  };
  for (const CallData& call : calls) {
    const bool in_place =
        call.input.data() == call.output.data() && call.input.size() == call.output.size();
    one(call.output, !in_place || ReceivesData({&call, 1}, rank));
    if (!in_place) one(call.input, /*writes=*/false);
  }
}

}  // namespace

void BuffersInUse::FindConflicts(std::span<const CallData> calls, const NcclLane& lane,
                                 const Visit& visit) const {
  ForEachBuffer(calls, lane.status().rank(), [&](uintptr_t start, uintptr_t end, bool writes) {
    Find(start, end, /*readers_too=*/writes, &lane, visit);
  });
}

void BuffersInUse::FindWriters(const ConstTensorView& memory, const Visit& visit) const {
  const auto start = reinterpret_cast<uintptr_t>(memory.data());
  if (memory.size() > 0) Find(start, start + memory.bytes(), /*readers_too=*/false, nullptr, visit);
}

void BuffersInUse::Find(uintptr_t start, uintptr_t end, bool readers_too, const NcclLane* except,
                        const Visit& visit) const {
  for (auto entry = uses_.lower_bound(start - std::min(start, longest_));
       entry != uses_.end() && entry->first < end; ++entry) {
    const Use& use = entry->second;
    if (use.end <= start || !(readers_too || use.writes) || use.user.lane == except) continue;
    if (const std::shared_ptr<NcclLane> lane = use.lane.lock()) visit(*lane, use.user);
  }
}

void BuffersInUse::Note(std::span<const CallData> calls, NcclLane& lane, uint64_t number,
                        uint64_t capture) {
  if (uses_.size() > forget_at_) ForgetFinished(capture);
  const User user = {&lane, number, capture};
  ForEachBuffer(calls, lane.status().rank(), [&](uintptr_t start, uintptr_t end, bool writes) {
    // A loop uses the same buffers again and again, and a lane's later call stands for its earlier.
    for (auto [entry, last] = uses_.equal_range(start); entry != last; ++entry) {
      Use& use = entry->second;
      if (use.user.lane == &lane && use.end == end && use.writes == writes &&
          use.user.capture == capture && !use.lane.expired()) {
        use.user = user;
        return;
      }
    }
    uses_.emplace(start, Use{end, writes, user, lane.weak_from_this()});
    longest_ = std::max(longest_, end - start);
  });
}

void BuffersInUse::ForgetFinished(uint64_t capture) {
  std::map<const NcclLane*, uint64_t> finished;
  longest_ = 0;
  std::erase_if(uses_, [&](const auto& entry) {
    const auto& [start, use] = entry;
    const std::shared_ptr<NcclLane> lane = use.lane.lock();
    if (!lane) return true;
    const auto [known, is_new] = finished.try_emplace(lane.get());
    if (is_new) known->second = lane->tracker().Poll();
    const bool is_over =
        use.user.capture != 0 ? use.user.capture != capture : use.user.number <= known->second;
    if (!is_over) longest_ = std::max(longest_, use.end - start);
    return is_over;
  });
  forget_at_ = 2 * uses_.size() + 32;
}

}  // namespace rankwise::internal
