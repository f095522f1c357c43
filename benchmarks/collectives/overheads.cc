// What Rankwise costs beside moving data. For two ranks on one host; prints JSON.

#include "benchmarks/collectives/overheads.h"

#include <fmt/core.h>

#include <atomic>
#include <ctime>
#include <thread>

#include "benchmarks/collectives/window.h"
#include "rankwise/parallel/interop.h"

namespace rw = rankwise;

namespace {

// The least that a sum of two floats over two ranks can be: no check, no ledger, no timeout.
class BareSum {
 public:
  explicit BareSum(int rank) : rank_(rank), window_(rank, kBytes) {
    void* first = rank == 0 ? window_.own : window_.theirs;
    size_t space = kBytes;
    cells_ = static_cast<Cell*>(std::align(alignof(Cell), 4 * sizeof(Cell), first, space));
    for (int parity = 0; parity < 2; ++parity) cells_[2 * rank + parity].round = 0;
    MPI_Barrier(MPI_COMM_WORLD);
  }

  void operator()(std::array<float, 2>& values) {
    ++round_;
    Cell& own = cells_[2 * rank_ + round_ % 2];
    const Cell& other = cells_[2 * (1 - rank_) + round_ % 2];
    own.values = values;
    own.round.store(round_, std::memory_order_release);
    while (other.round.load(std::memory_order_acquire) != round_) {
    }
    values = {values[0] + other.values[0], values[1] + other.values[1]};
  }

 private:
  struct alignas(128) Cell {
    std::atomic<uint64_t> round;
    std::array<float, 2> values;
  };

  static constexpr size_t kBytes = 5 * sizeof(Cell);

  int rank_;
  Window window_;
  Cell* cells_ = nullptr;
  uint64_t round_ = 0;
};

double IdlePercentOfACore() {
  constexpr double kSeconds = 4;
  const std::clock_t start = std::clock();
  std::this_thread::sleep_for(rw::Seconds(kSeconds));
  return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC / kSeconds * 100;
}

}  // namespace

int main() {
  rw::Job job;
  const rw::Communicator world = job.world();
  if (job.size() != 2 || job.devices().host_count() != 1)
    throw rw::ValueError("this takes two ranks on one host");
  if (job.location() == rw::Location::kGpu) {
    const std::vector<double> times = GpuCallMicroseconds(world);
    if (job.rank() != 0) return 0;
    fmt::print("{{\"nccl_us\": {}, \"tensor_us\": {}, \"borrowed_us\": {}, \"async_us\": {}}}\n",
               times[0], times[1], times[2], times[3]);
    return 0;
  }

  std::array<float, 2> values = {};
  BareSum bare_sum(job.rank());
  const std::vector<double> sums =
      Race(world, 2000, {[&] { world.AllReduce(values); }, [&] { bare_sum(values); }});
  const std::vector<double> broadcasts =
      Race(world, 2000,
           {[&] { world.Broadcast(values, {.root = 0}); },
            [&] { MPI_Bcast(values.data(), 2, MPI_FLOAT, 0, MPI_COMM_WORLD); }});

  MPI_Group everyone = MPI_GROUP_NULL;
  MPI_Comm_group(MPI_COMM_WORLD, &everyone);
  const auto with_mpi = [&] {
    MPI_Comm comm = MPI_COMM_NULL;
    MPI_Comm_create_group(MPI_COMM_WORLD, everyone, 0, &comm);
    MPI_Comm_free(&comm);
  };
  const std::vector<double> groups =
      Race(world, 50, {[&] { job.DestroyGroup(job.NewGroup("pair", {0, 1})); }, with_mpi});
  MPI_Group_free(&everyone);

  const auto plan_mesh = [] {
    const rw::MeshPlan plan({{"pp", 4}, {"dp", -1}, {"tp", 8}}, 131'072);
    for (const rw::MeshAxis& axis : plan.axes()) {
      const std::vector<int> ranks = plan.RanksAlong(axis.name, 77'777);
      rw::Group().Init(axis.name, std::vector<rw::Device>(ranks.begin(), ranks.end()));
    }
  };
  const double mesh = Race(world, 1, {plan_mesh}).front();
  const double idle = IdlePercentOfACore();
  if (job.rank() != 0) return 0;
  fmt::print(
      "{{\"sum_us\": {}, \"bare_sum_us\": {}, \"broadcast_us\": {}, \"mpi_broadcast_us\": {}, "
      "\"group_us\": {}, \"mpi_group_us\": {}, "
      "\"mesh_us\": {}, \"idle_percent\": {}}}\n",
      sums[0], sums[1], broadcasts[0], broadcasts[1], groups[0], groups[1], mesh, idle);
}
