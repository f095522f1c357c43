#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "rankwise/context/option_value.h"
#include "runtime/backoff.h"

// How ranks that have no transport yet tell each other where they are.
namespace rankwise::internal {

class Meeting {
 public:
  virtual ~Meeting() = default;

  // Every rank's text, by rank. All ranks call it equally often. No text holds a line break.
  virtual std::vector<std::string> Gather(const std::string& own) = 0;

  // What the ranks knew before they met, and no eavesdropper learns. It is empty if the meeting
  // itself is trusted with a secret.
  virtual std::string secret() const { return ""; }
};

// Paces a rank's wait for the others to start, and bounds it.
class StartupWait {
 public:
  StartupWait(int rank, Seconds timeout);

  // Sleeps a little. It prints a report after warn_after, and throws at the timeout or on an
  // interrupt. `details` gives indented lines for those.
  void Pause(const std::function<std::string()>& details);

  // True about once a second, for passing on who is missing.
  bool IsTimeForNews();

 private:
  const int rank_;
  const Seconds timeout_;
  const Seconds start_;
  Seconds warn_after_;
  Seconds next_news_{0.2};
};

// "rank 3 on node2 is waiting for all ranks to make their Job"
std::string DescribeStartupWait(int rank);
// The indented line that names them.
std::string DescribeMissing(const std::vector<int>& ranks);

std::string JoinLines(const std::vector<std::string>& texts);
// Throws unless there are that many.
std::vector<std::string> SplitLines(std::string_view text, int count);

}  // namespace rankwise::internal
