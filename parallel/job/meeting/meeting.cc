#include "parallel/job/meeting/meeting.h"

#include <fmt/format.h>

#include <algorithm>
#include <thread>

#include "context/launcher.h"
#include "context/log.h"
#include "context/option_text.h"
#include "parallel/health/health.h"
#include "rankwise/context/context.h"
#include "runtime/running_time.h"

namespace rankwise::internal {

StartupWait::StartupWait(int rank, Seconds timeout)
    : rank_(rank), timeout_(timeout), start_(RunningTime()), warn_after_(GetContext().warn_after) {}

void StartupWait::Pause(const std::function<std::string()>& details) {
  const Seconds waited = RunningTime() - start_;
  const auto report = [&] {
    return fmt::format("after {:.1f} s, {}{}", waited.count(), DescribeStartupWait(rank_),
                       details());
  };
  if (waited >= timeout_) Throw<TimeoutError>("timed out {}", report());
  if (waited >= warn_after_) {
    Log(Message("{}", report()));
    warn_after_ = kForever;
  }
  if (const auto check = Health::interrupt_check.load()) {
    if (const std::optional<std::string> reason = check())
      Throw<RuntimeError>("interrupted ({}) {}", *reason, report());
  }
  std::this_thread::sleep_for(std::clamp(waited / 32, Seconds(0.0002), Seconds(0.05)));
}

bool StartupWait::IsTimeForNews() {
  const Seconds waited = RunningTime() - start_;
  if (waited < next_news_) return false;
  next_news_ = waited + std::min(waited, Seconds(1));
  return true;
}

std::string DescribeStartupWait(int rank) {
  return fmt::format("rank {} on {} is waiting for all ranks to make their Job", rank, HostName());
}

std::string DescribeMissing(const std::vector<int>& ranks) {
  return ranks.empty() ? "" : fmt::format("\n  not arrived, or frozen: {}", DescribeRanks(ranks));
}

std::string JoinLines(const std::vector<std::string>& texts) {
  return fmt::format("{}", fmt::join(texts, "\n"));
}

std::vector<std::string> SplitLines(std::string_view text, int count) {
  const std::vector<std::string_view> lines = SplitAt('\n', text);
  if (std::ssize(lines) != count) {
    Throw<MismatchError>("rank 0 has started a job of {} ranks, and this rank one of {}",
                         lines.size(), count);
  }
  return {lines.begin(), lines.end()};
}

}  // namespace rankwise::internal
