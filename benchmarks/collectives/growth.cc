// How the cost of holding many things grows: ten times as many should take about ten times as long.
// Start it on two ranks.

#include <fmt/core.h>

#include <algorithm>
#include <ctime>
#include <functional>

#include "rankwise/rankwise.h"

namespace {

namespace rw = rankwise;

// Both ranks open all their transfers, and then wait for them. Rank 1 starts only when rank 0 has.
void OpenTransfers(const rw::Communicator& world, const rw::Communicator& mail, int count) {
  std::vector<float> values(count);
  std::vector<rw::Work> works;
  works.reserve(count);
  if (mail.rank() == 1) world.Barrier();
  for (float& value : values) {
    const std::span one(&value, 1);
    works.push_back(mail.rank() == 0 ? mail.RecvAsync(one, {.peer = 1})
                                     : mail.SendAsync(one, {.peer = 0}));
  }
  if (mail.rank() == 0) world.Barrier();
  for (const rw::Work& work : works) work.Wait();
}

// Frees every other small tensor, and then makes as many that fit none of the holes.
void TensorsAmongHoles(const rw::Communicator& world, int count) {
  const auto make = [&](int64_t bytes) {
    return world.NewTensor({bytes}, rw::DType::kUInt8, {.location = rw::Location::kCpu});
  };
  std::vector<rw::Tensor> tensors(2 * count);
  for (rw::Tensor& tensor : tensors) tensor = make(4096);
  for (int i = 0; i < count; ++i) tensors[2 * i] = {};
  for (int i = 0; i < count; ++i) tensors[2 * i] = make(8192);
}

// The median of the processor time that all threads of this process take.
double Milliseconds(const std::function<void()>& work) {
  std::array<double, 5> times = {};
  for (double& time : times) {
    const std::clock_t start = std::clock();
    work();
    time = 1e3 * static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

}  // namespace

int main() {
  rw::Job job({.host_only = true});
  const rw::Communicator world = job.world();
  const rw::Communicator mail = job.NewGroup("mail", {0, 1}, {.overlap_transfers = true});
  const auto report = [&](const char* name, const std::function<void(int)>& work) {
    const double few = Milliseconds([&] { work(3'000); });
    const double many = Milliseconds([&] { work(30'000); });
    if (job.rank() != 0) return;
    fmt::print("{}: {:.2f} ms for 3,000 and {:.2f} ms for 30,000, or {:.1f} times\n", name, few,
               many, many / few);
  };
  report("open transfers", [&](int count) { OpenTransfers(world, mail, count); });
  report("tensors among holes", [&](int count) { TensorsAmongHoles(world, count); });
}
