// Data-parallel training on Fashion-MNIST. Every rank holds the whole network and takes its share
// of each batch, so the number of ranks changes the result by rounding alone.
//
//   mpirun -n 2 fashion_mnist [--help]

#include <fmt/ranges.h>
#include <rankwise/rankwise.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <exception>
#include <numeric>
#include <optional>
#include <stdexcept>
#include <vector>

#include "checkpoint.h"
#include "dataset.h"
#include "network.h"
#include "options.h"

namespace fashion_mnist {
namespace {

// Prints what the ranks took between them.
void ShowBatch(const rw::Communicator& world, const rw::Tensor& share) {
  const rw::Counts counts = rw::AllGatherValues(world, share.size());
  std::vector<int64_t> batch(std::accumulate(counts.begin(), counts.end(), int64_t{0}));
  world.Gather(share.ToVector<int64_t>(), batch, {.counts = counts, .root = 0});
  if (world.rank() == 0) fmt::print("samples {}\n", fmt::join(batch, " "));
}

// Returns the step to go on from. Either way, all ranks start from rank 0's state.
int64_t Resume(const rw::Communicator& world, const Options& options, const Network& network,
               rw::DistributedSampler& sampler) {
  const std::optional<Progress> saved =
      options.checkpoint.empty() ? std::nullopt : Load(world, options.checkpoint, network);
  rw::BroadcastParameters(world, {network.parameters(), network.velocities()}, {.root = 0});
  if (!saved) return 0;
  if (saved->batch_size != options.batch_size) {
    throw std::runtime_error(
        fmt::format("the checkpoint needs --batch-size {}", saved->batch_size));
  }
  sampler.Restore(saved->sampler);
  rw::SetStepNumber(saved->step);
  if (world.rank() == 0) fmt::print("resuming after step {}\n", saved->step);
  return saved->step;
}

void Train(const rw::Communicator& world, const Options& options, const Dataset& data,
           Network& network) {
  // Each rank computes its own slice of a Randperm, so one seed gives the same global batches on
  // any number of ranks and every kind of device.
  rw::DistributedSampler sampler(world, data.size(), options.batch_size, {.seed = options.seed});
  const int64_t steps = std::min(options.steps, options.epochs * sampler.steps_per_epoch());
  const int64_t last_step = std::min(steps, options.stop_after);
  // A bucket for each layer: the output layer's travels while the hidden layer's is computed.
  rw::GradientBuckets buckets(world, network.layer_gradients(),
                              {.bucket_bytes = 4096, .op = rw::ReduceOp::kSum});

  rw::SampleBatch held;  // The step's input. A replayed graph always reads the same memory.
  rw::Step train_step("train", [&](rw::Stream stream) {
    {
      const rw::TraceRange range("forward", stream);
      // With this weight, the sum over ranks is the batch's mean even if their shares differ.
      network.Forward(data, held.indices, 1.0f / held.global_size, stream);
    }
    {
      const rw::TraceRange range("backward", stream);
      network.Backward([&](int layer) { buckets.MarkReady(layer, stream); }, stream);
    }
    buckets.Finish(stream);
    network.Update(stream);
  });

  int64_t step = Resume(world, options, network, sampler);
  const auto start = std::chrono::steady_clock::now();
  while (step < last_step) {
    const rw::SampleBatch batch = sampler.Next();
    if (batch.global_size == held.global_size) {
      rw::Copy(batch.indices, held.indices);
    } else {  // An epoch's last batch is short, and needs a graph of its own.
      train_step.Reset();
      held = batch;
    }
    network.SetRate(options.learning_rate * (steps - step) / steps);
    train_step();
    ++step;

    if (step == 1 || step % options.log_every == 0 || step == last_step) {
      const double loss = rw::AllReduceValue(world, network.totals().loss) / batch.global_size;
      if (world.rank() == 0) {
        fmt::print("epoch {} step {}/{} loss {:.6f}\n", batch.epoch + 1, step, steps, loss);
      }
      if (options.show_batches) ShowBatch(world, batch.indices);
    }
    if (!options.checkpoint.empty() &&
        (step % options.checkpoint_every == 0 || step == last_step)) {
      Save(world, options.checkpoint, network, {step, options.batch_size, sampler.state()});
    }
  }
  const rw::Seconds time = std::chrono::steady_clock::now() - start;
  if (options.time && world.rank() == 0) fmt::print("trained for {:.4f} s\n", time.count());
  rw::CheckReplicas(world, {network.parameters()});
}

double Accuracy(const rw::Communicator& world, int64_t batch_size, const Dataset& data,
                Network& network) {
  double hits = 0;
  for (int64_t begin = 0; begin < data.size(); begin += batch_size) {
    const rw::Tensor batch = rw::Range(begin, std::min(begin + batch_size, data.size()), 1);
    const auto share_begin = [&](int rank) { return batch.size() * rank / world.size(); };
    network.Forward(data, batch.Slice(share_begin(world.rank()), share_begin(world.rank() + 1)));
    hits += network.totals().hits;
  }
  return rw::AllReduceValue(world, hits) / data.size();
}

void Run(const Options& options) {
  if (options.graph) rw::SetContext({.mode = rw::Mode::kGraph});
  const rw::Job job;
  const rw::Communicator world = job.world();
  const Dataset train = WithMirrorImages(LoadDataset(options.data, "train"));
  const Dataset test = LoadDataset(options.data, "t10k");
  if (world.rank() == 0) {
    fmt::print("training on {} images with {} {} rank{}\n", train.size(), world.size(),
               rw::Name(job.location()), world.size() == 1 ? "" : "s");
  }

  Network network((options.batch_size + world.size() - 1) / world.size(), options.seed);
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
