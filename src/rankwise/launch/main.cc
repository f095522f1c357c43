// The `rankwise` command's arguments. Each subcommand's work is in a file of its own.

#include <CLI/CLI.hpp>
#include <cstdlib>

#include "rankwise/context/log.h"
#include "rankwise/launch/bench/bench.h"

namespace rankwise::launch {
namespace {

constexpr int kUsageError = 2;

void AddBenchCommand(CLI::App& app) {
  const auto options = std::make_shared<BenchOptions>();
  CLI::App& bench = *app.add_subcommand(
      "bench", "Times collectives beside MPI or NCCL. Start it with `rankwise run` or mpirun.");
  bench.option_defaults()->always_capture_default();
  bench.add_option("collectives", options->collectives,
                   "allreduce, reduce, reducescatter, broadcast, allgather, gather, scatter, "
                   "alltoall, send, sendrecv, barrier, or all");
  const CLI::AsSizeValue size(/*kb_is_1000=*/false);
  bench.add_option("-b,--min", options->min_bytes, "The first size, in bytes")->transform(size);
  bench.add_option("-e,--max", options->max_bytes, "The limit of the sizes")->transform(size);
  bench.add_option("-f,--factor", options->factor, "The step from one size to the next");
  bench.add_option("-d,--dtype", options->dtype, "Such as float32, bfloat16 or int64");
  bench.add_option("-o,--op", options->op, "sum, product, min, max or average");
  bench.add_option("--seconds", options->seconds, "The time to spend on each size");
  bench.add_flag("--async", options->asynchronous, "Start each call, then wait for it");
  bench.add_flag("--communication-tensors", options->communication_tensors,
                 "Give Rankwise tensors from Communicator::NewTensor");
  bench.add_flag("--in-place", options->in_place, "Run AllReduce in place");
  bench.add_flag("--misaligned", options->misaligned, "Start buffers one element off");
  bench.add_flag("--uneven", options->uneven, "Give the ranks parts of different sizes");
  bench.add_flag("--plain-mpi", options->plain_mpi,
                 "Start MPI without thread support, which is its fastest");
  bench.add_flag("--json", options->json, "Print JSON");
  bench.callback([options] { throw CLI::RuntimeError(Bench(*options)); });
}

// Each Add...Command's callback sets a non-zero exit status by throwing CLI::RuntimeError.
int Main(int argc, char** argv) {
  CLI::App app("Starts, checks and watches distributed jobs.", "rankwise");
  app.set_version_flag("--version", "rankwise " RANKWISE_VERSION);
  app.require_subcommand(1);
  AddBenchCommand(app);
  try {
    app.parse(argc, argv);
    return EXIT_SUCCESS;
  } catch (const CLI::RuntimeError& outcome) {
    return outcome.get_exit_code();
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == EXIT_SUCCESS ? EXIT_SUCCESS : kUsageError;
  } catch (const Error& error) {
    internal::Log(error.what());
    return dynamic_cast<const ValueError*>(&error) != nullptr ? kUsageError : EXIT_FAILURE;
  }
}

}  // namespace
}  // namespace rankwise::launch

int main(int argc, char** argv) { return rankwise::launch::Main(argc, argv); }
