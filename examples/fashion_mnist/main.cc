// Data-parallel training on Fashion-MNIST. Every rank holds the whole network and takes its share
// of each batch, so the number of ranks changes the result by rounding alone.
//
//   mpirun -n 2 fashion_mnist [--help]

#include <fmt/ranges.h>
#include <rankwise/rankwise.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <exception>
#include <numeric>
#include <vector>

#include "dataset.h"
#include "network.h"
#include "options.h"

namespace fashion_mnist {
namespace {

// Prints what the ranks took between them.
void ShowBatch(const rw::Communicator& world, const rw::Tensor& share) {
  rw::Counts counts(world.size());
  world.AllGather(std::array{share.size()}, counts);
  std::vector<int64_t> batch(std::accumulate(counts.begin(), counts.end(), int64_t{0}));
  world.Gather(share.ToVector<int64_t>(), batch, {.counts = counts, .root = 0});
  if (world.rank() == 0) fmt::print("samples {}\n", fmt::join(batch, " "));
}

void Train(const rw::Communicator& world, const Options& options, const Dataset& data,
           Network& network) {
  // Each rank computes its own slice of a Randperm, so one seed gives the same global batches on
  // any number of ranks and every kind of device.
  rw::DistributedSampler sampler(world, data.size(), options.batch_size, {.seed = options.seed});
  const int64_t steps = std::min(options.steps, options.epochs * sampler.steps_per_epoch());
  for (int64_t step = 0; step < steps; ++step) {
    const rw::SampleBatch batch = sampler.Next();

    // With this weight, the sum over ranks is the batch's mean even if their shares differ.
    network.Forward(data, batch.indices, 1.0f / batch.global_size);
    network.Backward();
    world.AllReduce(network.gradients());
    network.Update(options.learning_rate * (steps - step) / steps);

    if (step == 0 || (step + 1) % options.log_every == 0 || step + 1 == steps) {
      std::array loss = {network.totals().loss};
      world.AllReduce(loss);
      if (world.rank() == 0) {
        fmt::print("epoch {} step {}/{} loss {:.6f}\n", batch.epoch + 1, step + 1, steps,
                   loss[0] / batch.global_size);
      }
      if (options.show_batches) ShowBatch(world, batch.indices);
    }
  }
}

double Accuracy(const rw::Communicator& world, int64_t batch_size, const Dataset& data,
                Network& network) {
  std::array hits = {0.0};
  for (int64_t begin = 0; begin < data.size(); begin += batch_size) {
    const rw::Tensor batch = rw::Range(begin, std::min(begin + batch_size, data.size()), 1);
    const auto share_begin = [&](int rank) { return batch.size() * rank / world.size(); };
    network.Forward(data, batch.Slice(share_begin(world.rank()), share_begin(world.rank() + 1)));
    hits[0] += network.totals().hits;
  }
  world.AllReduce(hits);
  return hits[0] / data.size();
}

void Run(const Options& options) {
  const rw::Job job;
  const rw::Communicator world = job.world();
  const Dataset train = WithMirrorImages(LoadDataset(options.data, "train"));
  const Dataset test = LoadDataset(options.data, "t10k");
  if (world.rank() == 0) {
    fmt::print("training on {} images with {} {} rank{}\n", train.size(), world.size(),
               rw::Name(job.location()), world.size() == 1 ? "" : "s");
  }

  Network network((options.batch_size + world.size() - 1) / world.size(), options.seed);
  world.Broadcast(network.parameters(), {.root = 0});
  Train(world, options, train, network);
  const double accuracy = Accuracy(world, options.batch_size, test, network);
  if (world.rank() == 0) fmt::print("test accuracy {:.4f}\n", accuracy);
}

}  // namespace
}  // namespace fashion_mnist

int main(int argc, char** argv) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);  // Progress shows at once, through a pipe too.
  try {
    fashion_mnist::Run(fashion_mnist::ParseOptions(argc, argv));
  } catch (const std::exception& error) {
    fmt::print(stderr, "fashion_mnist: {}\n", error.what());
    return 1;
  }
}
