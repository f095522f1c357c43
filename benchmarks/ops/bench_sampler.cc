// Times one rank's batch at several sizes of epoch, and reports the process's peak memory.

#include <fmt/core.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <chrono>

#include "rankwise/rankwise.h"

namespace rw = rankwise;

namespace {

double MedianMicroseconds(rw::DistributedSampler& sampler) {
  constexpr int kBatches = 200;
  std::array<double, 15> samples = {};
  for (double& sample : samples) {
    const auto start = std::chrono::steady_clock::now();
    for (int batch = 0; batch < kBatches; ++batch) sampler.Next();
    rw::Synchronize();
    sample = 1e6 * rw::Seconds(std::chrono::steady_clock::now() - start).count() / kBatches;
  }
  std::ranges::sort(samples);
  return samples[samples.size() / 2];
}

}  // namespace

int main() {
  const rw::Job job;
  if (job.rank() == 0)
    fmt::print("# {:>20} {:>8} {:>12} {:>10}\n", "items", "share", "us", "peak MiB");
  for (const int64_t items :
       {int64_t{1'281'167}, int64_t{10'000'000'000}, rw::kMaxPermutationSize}) {
    for (const int64_t share : {256, 4096}) {
      rw::DistributedSampler sampler(job.world(), items, share * job.size(), {.drop_last = true});
      const double microseconds = MedianMicroseconds(sampler);
      rusage usage{};
      getrusage(RUSAGE_SELF, &usage);
      if (job.rank() != 0) continue;
      fmt::print("{:22} {:8} {:12.2f} {:10}\n", items, share, microseconds, usage.ru_maxrss / 1024);
    }
  }
}
