// Times the recording of a step on the CPU, whose calls each write a slice of their own.
//
//   bench_recording [ROUNDS]

#include <fmt/core.h>

#include "contest.h"
#include "rankwise/rankwise.h"

namespace rw = rankwise;

int main(int argc, char** argv) {
  const int rounds = argc > 1 ? std::max(1, std::stoi(argv[1])) : 11;
  rw::SetContext({.device_target = "CPU", .mode = rw::Mode::kGraph});
  const rw::Tensor values = rw::Range(0, 30'001, 1);
  const std::vector<int64_t> axes = {0};
  const auto record = [&](int calls) {
    const auto body = [&](rw::Stream /*stream*/) {
      for (int i = 0; i < calls; ++i)
        rw::ReverseV2(values.Slice(i, i + 1), axes, values.Slice(i + 1, i + 2));
    };
    rw::Step("long", body, {.warmup = 0})();
  };
  const std::vector<double> times =
      Contest({[&] { record(3'000); }, [&] { record(30'000); }}, rounds, 1, [] {});
  fmt::print("3,000 calls {:.1f} ms, 30,000 calls {:.1f} ms, {:.1f}x\n", 1e3 * times[0],
             1e3 * times[1], times[1] / times[0]);
}
