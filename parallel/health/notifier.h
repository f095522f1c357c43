#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <vector>

#include "context/mutex.h"
#include "parallel/health/notices.h"
#include "parallel/transport/transport.h"

namespace rankwise::internal {

// Carries notices between the ranks' monitors. It is safe on any thread.
class Notifier {
 public:
  // `transport` is null in a world of one.
  explicit Notifier(std::shared_ptr<Transport> transport) : transport_(std::move(transport)) {}

  void Send(int rank, const Notice& notice) const;

  // Sends to each of `ranks` but this one. Each acknowledges once it has acted on the notice.
  void Announce(std::span<const int> ranks, const Notice& notice);

  // Returns once all that was announced has been acknowledged. It gives up on a rank that is lost,
  // or that has been silent for a moment, as a frozen one is.
  void AwaitAcknowledgements();
  void Forget(int lost_rank);

  // For the monitor. Passes the notices that have arrived to `handle`, and returns whether any had.
  bool Receive(const std::function<void(const Notice&)>& handle);
  std::vector<int> LostPeers() const;

  // For a monitor that has got no thread: a wait runs `tick` in its place. Only the thread that is
  // making the job exists then.
  void SetStandIn(std::function<void()> tick) { stand_in_ = std::move(tick); }
  void StandInForMonitor() const {
    if (stand_in_) stand_in_();
  }

  // From now on, nothing is sent or received.
  void Close();

 private:
  struct Outstanding {
    int notices = 0;
    Seconds deadline{};
  };

  std::shared_ptr<Transport> transport() const;

  std::function<void()> stand_in_;
  mutable Mutex mutex_;
  std::shared_ptr<Transport> transport_ RW_GUARDED_BY(mutex_);
  std::map<int, Outstanding> outstanding_ RW_GUARDED_BY(mutex_);  // By rank.
  std::set<int> lost_ RW_GUARDED_BY(mutex_);
};

}  // namespace rankwise::internal
