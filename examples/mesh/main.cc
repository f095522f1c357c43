// Data and tensor parallelism on a 2 x 2 mesh, checked against one rank that does it all.
//
//   mpirun -n 4 mesh_example
//
// The model is y = v . tanh(W x). The "tp" axis splits its hidden units, and "dp" splits the batch.

#include <rankwise/rankwise.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <exception>
#include <vector>

namespace {

namespace rw = rankwise;

constexpr int kInputs = 3;
constexpr int kHidden = 8;
constexpr int kBatch = 16;
constexpr int kSteps = 200;
constexpr double kRate = 0.05;

double Input(int sample, int i) { return std::sin(1 + sample * (i + 1.5)); }
double Target(int sample) { return Input(sample, 0) * Input(sample, 1) - Input(sample, 2); }

struct Result {
  std::vector<double> weights;  // All of W, and then all of v.
  double loss;
};

Result Train(const rw::Communicator& dp, const rw::Communicator& tp) {
  const int units = kHidden / tp.size();
  const int samples = kBatch / dp.size();
  const int first_sample = dp.rank() * samples;
  std::vector<double> w(units * kInputs), v(units), dw(w.size()), dv(v.size());
  for (int i = 0; i < std::ssize(w); ++i) w[i] = std::cos(7.0 * (tp.rank() * units * kInputs + i));
  rw::GradientBuckets buckets(dp, {dw, dv});

  double loss = 0;
  for (int step = 0; step < kSteps; ++step) {
    std::vector<double> hidden(samples * units), y(samples);
    for (int s = 0; s < samples; ++s) {
      for (int u = 0; u < units; ++u) {
        double sum = 0;
        for (int i = 0; i < kInputs; ++i) sum += w[u * kInputs + i] * Input(first_sample + s, i);
        hidden[s * units + u] = std::tanh(sum);
        y[s] += v[u] * hidden[s * units + u];
      }
    }
    tp.AllReduce(y);  // Each rank has summed over its own units alone.

    std::ranges::fill(dw, 0);
    std::ranges::fill(dv, 0);
    loss = 0;
    for (int s = 0; s < samples; ++s) {
      const double error = y[s] - Target(first_sample + s);
      loss += error * error / samples;
      for (int u = 0; u < units; ++u) {
        const double h = hidden[s * units + u];
        dv[u] += 2 * error * h / samples;
        const double slope = 2 * error * v[u] * (1 - h * h) / samples;
        for (int i = 0; i < kInputs; ++i) dw[u * kInputs + i] += slope * Input(first_sample + s, i);
      }
    }
    buckets.MarkReady(1);
    buckets.MarkReady(0);
    buckets.Finish();  // The average over the ranks that hold the same units.
    for (size_t i = 0; i < w.size(); ++i) w[i] -= kRate * dw[i];
    for (size_t u = 0; u < v.size(); ++u) v[u] -= kRate * dv[u];
  }
  rw::CheckReplicas(dp, {w, v});

  std::vector<double> weights(kHidden * (kInputs + 1));
  tp.AllGather(w, std::span(weights).first(kHidden * kInputs));
  tp.AllGather(v, std::span(weights).last(kHidden));
  return {weights, rw::AllReduceValue(dp, loss, rw::ReduceOp::kAverage)};
}

bool Run() {
  rw::Job job({.host_only = true});  // These few numbers stay on the host, whatever the target.
  const rw::Mesh mesh = job.NewMesh({{"dp", 2}, {"tp", 2}}, {.host_only = true});
  const Result shared = Train(mesh["dp"], mesh["tp"]);

  const rw::Communicator self = job.NewGroup("self", {job.rank()}, {.host_only = true});
  const Result alone = Train(self, self);
  double gap = 0;
  for (size_t i = 0; i < alone.weights.size(); ++i)
    gap += std::abs(shared.weights[i] - alone.weights[i]);
  if (job.rank() == 0) {
    std::printf("loss %.6f on the mesh and %.6f on one rank; the weights differ by %.1e\n",
                shared.loss, alone.loss, gap);
  }
  return gap < 1e-10;
}

}  // namespace

int main() {
  try {
    return Run() ? 0 : 1;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "mesh_example: %s\n", error.what());
    return 1;
  }
}
