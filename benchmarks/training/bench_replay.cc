// Times a step of 100 small ops on the GPU, run eagerly and replayed.
//
//   bench_replay [ROUNDS]

#include <fmt/core.h>

#include "contest.h"
#include "rankwise/rankwise.h"

namespace rw = rankwise;

int main(int argc, char** argv) {
  constexpr int kOps = 100;
  const int rounds = argc > 1 ? std::max(1, std::stoi(argv[1])) : 51;
  rw::SetContext({.device_target = "GPU", .mode = rw::Mode::kGraph});
  const rw::Tensor even = rw::Range(0.0F, 1024.0F, 1.0F).Reshape({32, 32});
  const rw::Tensor odd = rw::Tensor::Zeros({32, 32}, rw::DType::kFloat32);
  const std::vector<float> before = even.ToVector<float>();
  const std::vector<int64_t> axes = {1};
  const auto body = [&](rw::Stream stream) {  // Each op needs the one before.
    for (int op = 0; op < kOps; op += 2) {
      rw::ReverseV2(even, axes, odd, {.stream = stream});
      rw::ReverseV2(odd, axes, even, {.stream = stream});
    }
  };
  rw::Step step("ops", body);
  const std::vector<double> times = Contest({[&] { body({}); }, [&] { step(); }}, rounds,
                                            std::min(rounds, 20), [] { rw::Synchronize(); });
  if (!step.captured() || even.ToVector<float>() != before)
    throw std::runtime_error("a wrong replay");
  fmt::print("{} ops: eager {:.1f} us, replayed {:.1f} us, {:.1f}x\n", kOps, 1e6 * times[0],
             1e6 * times[1], times[0] / times[1]);
}
