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

// Where `rank`'s share of `count` samples begins. Shares differ by one sample at most.
int64_t ShareBegin(const rw::Communicator& world, int64_t count, int rank) {
  return count * rank / world.size();
}

rw::Tensor MyShare(const rw::Communicator& world, const rw::Tensor& batch) {
  return batch.Slice(ShareBegin(world, batch.size(), world.rank()),
                     ShareBegin(world, batch.size(), world.rank() + 1));
}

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
  const int64_t steps_per_epoch = (data.size() + options.batch_size - 1) / options.batch_size;
  const int64_t steps = std::min(options.steps, options.epochs * steps_per_epoch);
  rw::Tensor order;
  for (int64_t step = 0; step < steps; ++step) {
    const int64_t epoch = step / steps_per_epoch;
    const int64_t begin = step % steps_per_epoch * options.batch_size;
    // One seed gives one order, on every rank and every kind of device.
    if (begin == 0) order = rw::Randperm(data.size(), {.seed = options.seed + epoch});
    const rw::Tensor batch = order.Slice(begin, std::min(begin + options.batch_size, data.size()));
    const rw::Tensor share = MyShare(world, batch);

    // With this weight, the sum over ranks is the batch's mean even if their shares differ.
    network.Forward(data, share, 1.0f / batch.size());
    network.Backward();
    world.AllReduce(network.gradients());
    network.Update(options.learning_rate * (steps - step) / steps);

    if (step == 0 || (step + 1) % options.log_every == 0 || step + 1 == steps) {
      std::array loss = {network.totals().loss};
      world.AllReduce(loss);
      if (world.rank() == 0) {
        fmt::print("epoch {} step {}/{} loss {:.6f}\n", epoch + 1, step + 1, steps,
                   loss[0] / batch.size());
      }
      if (options.show_batches) ShowBatch(world, share);
    }
  }
}

double Accuracy(const rw::Communicator& world, int64_t batch_size, const Dataset& data,
                Network& network) {
  std::array hits = {0.0};
  for (int64_t begin = 0; begin < data.size(); begin += batch_size) {
    const rw::Tensor batch = rw::Range(begin, std::min(begin + batch_size, data.size()), 1);
    network.Forward(data, MyShare(world, batch));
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
