#pragma once

#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

#include "context/mutex.h"
#include "parallel/gpu/tally.h"
#include "rankwise/parallel/call.h"

// Which calls the GPU must finish before it can start another, as far as Rankwise can see.
//
// A call's check begins only after the checks of those calls have passed. So ranks whose GPUs would
// wait for each other in a cycle do so in their checks too, where the monitor names it. Each of
// these waits is one that the GPU has as well, so they hold up nothing that NCCL would have run.
namespace rankwise::internal {

// Whether a peer's data reaches this rank's outputs, so that NCCL must wait for that peer.
bool ReceivesData(std::span<const CallData> calls, int rank);
// The same, or else whether the calls send more than NCCL could buffer.
bool WaitsForPeers(std::span<const CallData> calls, int rank);

// A call, and so all earlier ones of its lane.
struct Mark {
  const Tally* tally;
  uint64_t number;

  bool passed() const { return tally->passed.load(std::memory_order_acquire) >= number; }
};

// At most one mark for each lane.
class Marks {
 public:
  void Add(Mark mark);
  void Add(const Marks& others) {
    for (const Mark& mark : others.marks_) Add(mark);
  }
  void Clear() { marks_.clear(); }

  // A mark of another lane than `own` whose check has yet to pass, or null.
  const Mark* FirstOpen(const Tally* own = nullptr) const;

 private:
  std::vector<Mark> marks_;
};

// How the calls of different communicators are kept in the order in which the process makes them.
enum class LaunchOrder : uint8_t {
  kNone,      // The user has turned NCCL's implicit order off.
  kImplicit,  // NCCL starts a kernel once the one before has started.
  kSerial,    // NCCL or the driver is too old for that, so each waits until the one before ends.
};
LaunchOrder FindLaunchOrder();
const char* NoteOn(LaunchOrder order);  // A line for reports.

// Follows the program's streams, which it knows by their ids. It is safe on any thread.
class CallOrder {
 public:
  struct Placed {
    Mark mark;
    uint64_t stream;
    bool holds_up_stream;  // It is a plain call.
    bool launches;         // It may launch a kernel of NCCL's.
    bool waits_for_peers;
  };

  explicit CallOrder(LaunchOrder order) : order_(order) {}

  LaunchOrder launch_order() const { return order_; }
  bool is_serial() const { return order_ == LaunchOrder::kSerial; }

  // `lane` holds what work behind the lane's last call follows, and is updated for this one.
  // `before` is set to what this one follows.
  void Place(const Placed& call, Marks& lane, Marks& before);

  // Later work on the stream follows these calls too.
  void Follow(uint64_t stream, const Marks& marks);

 private:
  Marks& MarksOf(uint64_t stream) RW_REQUIRES(mutex_);

  const LaunchOrder order_;
  Mutex mutex_;
  Marks next_launch_ RW_GUARDED_BY(mutex_);
  std::unordered_map<uint64_t, Marks> streams_ RW_GUARDED_BY(mutex_);
  size_t prune_at_ RW_GUARDED_BY(mutex_) = 0;
};

}  // namespace rankwise::internal
