#pragma once

#include <sys/types.h>

#include <optional>
#include <vector>

#include "launch/layout.h"
#include "launch/posix.h"
#include "launch/protocol.h"

namespace rankwise::launch {

// The processes that one attempt starts directly: mpirun, or else a keeper for each rank.
class Starter {
 public:
  // They write to `reports`. Rank 0 reads `input`, or this process's own if that is closed.
  Starter(const Layout& layout, const Plan& plan, const Descriptor& reports,
          const Descriptor& input);
  ~Starter();
  Starter(const Starter&) = delete;
  Starter& operator=(const Starter&) = delete;

  // Passes a signal of protocol.h's to every keeper.
  void Order(int signal) const;
  // From now on, all keepers get a pulse each second.
  void StartPulse();
  // Has the ranks killed, in good order.
  void End() const { Order(kEndOrder); }
  void Kill() const { Order(SIGKILL); }

  // Once all have ended, the first wait status that was not 0, or else 0.
  std::optional<int> Reap();
  bool AnyFailed() const { return status_ != 0; }
  // Such as "mpirun exited with status 1".
  std::string DescribeEnd() const;

 private:
  const bool is_mpirun_;
  std::vector<pid_t> children_;
  pid_t pulse_ = 0;
  int status_ = 0;
};

}  // namespace rankwise::launch
