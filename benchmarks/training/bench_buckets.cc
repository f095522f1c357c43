// Times 500 small gradients, each in its own allocation, through buckets and through one
// MPI_Allreduce each. The buckets also divide by the number of ranks, which MPI is spared.
//
//   mpirun -n 2 bench_buckets

#include <fmt/core.h>

#include "contest.h"
#include "rankwise/parallel/interop.h"
#include "rankwise/rankwise.h"

namespace rw = rankwise;

int main() {
  constexpr int kGradients = 500;
  rw::SetContext({.device_target = "CPU"});
  const rw::Job job;
  const rw::Communicator world = job.world();
  MPI_Comm comm = rw::RawMpiComm(world);
  if (job.rank() == 0) {
    fmt::print("{} gradients on {} ranks\n{:>8} {:>12} {:>12} {:>8}\n", kGradients, job.size(),
               "floats", "MPI (us)", "buckets (us)", "ratio");
  }
  for (const int floats : {16, 64, 256, 1024, 4096}) {
    std::vector gradients(kGradients, std::vector<float>(floats));
    rw::GradientBuckets buckets(world, {gradients.begin(), gradients.end()});
    const auto with_mpi = [&] {
      for (int i = kGradients - 1; i >= 0; --i) {
        MPI_Allreduce(MPI_IN_PLACE, gradients[i].data(), floats, MPI_FLOAT, MPI_SUM, comm);
      }
    };
    const auto with_buckets = [&] {
      for (int i = kGradients - 1; i >= 0; --i) buckets.MarkReady(i);
      buckets.Finish();
    };
    const std::vector<double> times =
        Contest({with_mpi, with_buckets}, 31, 3, [&] { world.Barrier(); });

    for (std::vector<float>& gradient : gradients) std::ranges::fill(gradient, 2 * job.rank() + 1);
    with_buckets();
    for (const std::vector<float>& gradient : gradients) {
      if (std::ranges::count(gradient, job.size()) != floats)
        throw std::runtime_error("a wrong average");
    }
    if (job.rank() == 0) {
      fmt::print("{:8} {:12.1f} {:12.1f} {:7.1f}x\n", floats, 1e6 * times[0], 1e6 * times[1],
                 times[0] / times[1]);
    }
  }
}
