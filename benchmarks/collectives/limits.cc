// Long calls beside the machine's copy speed, and 16-bit sums beside float32's. For two ranks on
// one host; prints JSON.

#include <fmt/core.h>

#include <cstring>
#include <nlohmann/json.hpp>

#include "benchmarks/collectives/overheads.h"
#include "benchmarks/collectives/window.h"
#include "rankwise/parallel/interop.h"
#include "runtime/cpu/copy.h"

namespace rw = rankwise;

namespace {

int RoundsFor(int64_t bytes) {
  return static_cast<int>(std::clamp<int64_t>((1 << 28) / bytes, 7, 301));
}

// Each of these calls must at least fill its output, half from the other rank's memory.
nlohmann::ordered_json CopyLimit(const rw::Communicator& world, int64_t bytes) {
  const int count = static_cast<int>(bytes / 4);
  const int64_t half = bytes / 2;
  const Window window(world.rank(), bytes);
  const rw::Tensor shared = world.NewTensor({count}, rw::DType::kFloat32);
  const rw::Tensor shared_half = shared.Slice(0, count / 2);
  const rw::Tensor input = rw::Tensor::Zeros({count}, rw::DType::kFloat32);
  const rw::Tensor output = rw::Tensor::Zeros({count}, rw::DType::kFloat32);
  const auto copy = [&] {
    auto* const to = static_cast<std::byte*>(output.data());
    const bool past_cache = bytes >= rw::internal::kStreamFromBytes;
    rw::internal::CopyBytes(to, window.own, half, past_cache);
    rw::internal::CopyBytes(to + half, window.theirs + half, half, past_cache);
    rw::internal::FinishStreaming();
  };
  const auto with_mpi = [&](auto call) {
    return [&, call] {
      call(input.data(), count / 2, MPI_FLOAT, output.data(), count / 2, MPI_FLOAT, MPI_COMM_WORLD);
    };
  };
  const std::vector<double> times = Race(
      world, 1,
      {copy, [&] { world.AllReduce(shared); }, [&] { world.AllGather(shared_half, output); },
       [&] { world.AllToAll(shared, output); },
       [&] {
         MPI_Allreduce(MPI_IN_PLACE, input.data(), count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
       },
       with_mpi(MPI_Allgather), with_mpi(MPI_Alltoall)},
      [&](size_t i) {
        std::memset(i == 0 ? window.own : i < 4 ? shared.data() : input.data(), 0, bytes);
      },
      RoundsFor(bytes));
  return {{"bytes", bytes},
          {"copy", times[0]},
          {"allreduce", {times[1], times[4]}},
          {"allgather", {times[2], times[5]}},
          {"alltoall", {times[3], times[6]}}};
}

nlohmann::ordered_json HalfPrecision(const rw::Communicator& world, int64_t bytes) {
  const rw::Tensor memory = rw::Tensor::Zeros({bytes}, rw::DType::kUInt8);
  const auto sum_of = [&](rw::DType dtype) {
    return [&world, view = rw::TensorView(memory.data(), dtype, {bytes / SizeOf(dtype)},
                                          rw::Location::kCpu)] { world.AllReduce(view); };
  };
  constexpr int kOrdinaryValues = 0x3c;  // In every byte, for all three types.
  const std::vector<double> times = Race(
      world, 1,
      {sum_of(rw::DType::kFloat32), sum_of(rw::DType::kFloat16), sum_of(rw::DType::kBFloat16)},
      [&](size_t /*contestant*/) { std::memset(memory.data(), kOrdinaryValues, bytes); },
      RoundsFor(bytes));
  return {{"bytes", bytes}, {"float32", times[0]}, {"float16", times[1]}, {"bfloat16", times[2]}};
}

}  // namespace

int main() {
  const rw::Job job;
  if (job.size() != 2 || job.devices().host_count() != 1 || job.location() != rw::Location::kCpu)
    throw rw::ValueError("this takes two ranks on one host's CPU");
  nlohmann::ordered_json report;
  for (int64_t bytes = 64 << 10; bytes <= 256 << 20; bytes *= 4)
    report["copies"].push_back(CopyLimit(job.world(), bytes));
  for (int64_t bytes = 8; bytes <= 128 << 20; bytes *= 4)
    report["halves"].push_back(HalfPrecision(job.world(), bytes));
  if (job.rank() == 0) fmt::print("{}\n", report.dump());
}
