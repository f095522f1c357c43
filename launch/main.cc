// The `rankwise` command's arguments. Each subcommand's work is in a file of its own.

#include <CLI/CLI.hpp>
#include <cstdlib>

#include "context/log.h"
#include "launch/bench/bench.h"
#include "launch/hosts.h"
#include "launch/info.h"
#include "launch/inspect.h"
#include "launch/keeper.h"
#include "launch/posix.h"
#include "launch/protocol.h"
#include "launch/run.h"

namespace rankwise::launch {
namespace {

constexpr int kUsageError = 2;

using Arguments = std::vector<std::string>;

// How a subcommand's callback sets the exit status.
void ExitWith(int status) {
  if (status != EXIT_SUCCESS) throw CLI::RuntimeError(status);
}

// Removes the program and its arguments from those of `run`. The parser must not see them: it would
// take some for options or subcommands, and split "[a,b]".
Arguments TakeProgram(const CLI::App& run, Arguments& arguments) {
  if (arguments.empty() || arguments.front() != run.get_name()) return {};
  size_t end = 1;
  while (end < arguments.size() && arguments[end] != "--" && arguments[end].starts_with('-')) {
    if (arguments[end] == "-np") arguments[end] = "-n";  // As mpirun spells it.
    const CLI::Option* option = run.get_option_no_throw(arguments[end]);
    end += option != nullptr && option->get_items_expected_min() > 0 ? 2 : 1;
  }
  if (end >= arguments.size()) return {};
  Arguments program(arguments.begin() + end + (arguments[end] == "--" ? 1 : 0), arguments.end());
  arguments.resize(end);
  return program;
}

void AddRunCommand(CLI::App& app, Arguments& arguments) {
  const auto options = std::make_shared<RunOptions>();
  CLI::App* run = app.add_subcommand("run", "Start a job: rankwise run -n N [--] PROGRAM [ARG...]");
  CLI::Option* ranks =
      run->add_option("-n,--ranks", options->ranks, "The job's ranks; by default Slurm's tasks")
          ->check(CLI::Range(1, kMaxRanks));
  run->add_flag("--single-card", options->single_card, "Test mode: a host's ranks share one GPU");
  CLI::Option* hosts =
      run->add_option("-H,--hosts,--host", options->hosts, "Such as a,b or a:4,b:4");
  run->add_option("--hostfile", options->hostfile, "A file of hosts, such as `a slots=4`")
      ->excludes(hosts);
  run->add_flag("--no-mpirun", options->no_mpirun, "Start this host's ranks without mpirun");
  // These are spelled as torchrun's are.
  run->add_option("--nnodes", options->nodes, "How many hosts each have a `rankwise run`")
      ->check(CLI::Range(1, kMaxRanks));
  run->add_option("--node-rank,--node_rank", options->node_rank, "Which of those this is, from 0")
      ->check(CLI::Range(0, kMaxRanks));
  run->add_option("--nproc-per-node,--nproc_per_node", options->ranks_per_node,
                  "The ranks on each of those, in place of -n")
      ->check(CLI::Range(1, kMaxRanks))
      ->excludes(ranks);
  run->add_option("--master-addr,--master_addr", options->master_host, "Rank 0's host");
  run->add_option("--master-port,--master_port", options->master_port, "A free port on it")
      ->check(CLI::Range(1, 65535));
  run->add_option("-x,--env", options->variables, "NAME or NAME=VALUE to pass to every host")
      ->allow_extra_args(false);
  run->add_flag("--tag-output", options->tag_output, "Start each line with its rank");
  run->add_option("--log-dir", options->log_folder, "Also write rank-N.log files in this folder");
  run->add_option("--max-restarts", options->max_restarts, "How often to start a failed job again")
      ->check(CLI::Range(0, 1000000));
  run->add_option("--grace", options->grace,
                  "The time that ranks get to save after a failure or a signal; by default 30s");
  options->command = TakeProgram(*run, arguments);
  run->callback([options] {
    if (options->command.empty()) throw CLI::RequiredError("A program to run");
    ExitWith(Run(*options));
  });
}

void AddInfoCommand(CLI::App& app) {
  constexpr int kMaxRanksOnHost = 4096;
  const auto options = std::make_shared<InfoOptions>();
  CLI::App* info = app.add_subcommand("info", "Check this host, and show where ranks would go");
  info->add_option("-n,--ranks", options->ranks, "Ranks on this host; by default one for each GPU")
      ->check(CLI::Range(1, kMaxRanksOnHost));
  info->add_flag("--single-card", options->single_card, "As for `rankwise run`");
  info->callback([options] { ExitWith(Info(*options)); });
}

void AddInspectCommand(CLI::App& app) {
  const auto options = std::make_shared<InspectOptions>();
  CLI::App* inspect = app.add_subcommand("inspect", "Show what this host's ranks are doing");
  inspect->add_flag("--watch", options->watch, "Look again every second");
  inspect->add_flag("--json", options->json, "Print one line of JSON for each look");
  inspect->callback([options] { Inspect(*options); });
}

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
  bench.callback([options] { ExitWith(Bench(*options)); });
}

int Main(Arguments arguments) {
  CLI::App app("Starts, checks and watches distributed jobs.", "rankwise");
  app.set_version_flag("--version", "rankwise " RANKWISE_VERSION);
  app.require_subcommand(1);
  AddRunCommand(app, arguments);
  AddInfoCommand(app);
  AddInspectCommand(app);
  AddBenchCommand(app);
  try {
    if (arguments.size() == 1 && arguments.front() == kKeeperArgument) return KeepRankUnderMpirun();
    if (arguments.size() > 1 && arguments.front() == kShieldArgument)
      return Execute({arguments.begin() + 1, arguments.end()}, SIGTERM);
    if (arguments.empty()) throw CLI::CallForHelp();
    app.parse(Arguments(arguments.rbegin(), arguments.rend()));
    return EXIT_SUCCESS;
  } catch (const CLI::RuntimeError& outcome) {
    return outcome.get_exit_code();
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == EXIT_SUCCESS ? EXIT_SUCCESS : kUsageError;
  } catch (const std::exception& error) {
    internal::Log(error.what());
    return dynamic_cast<const ValueError*>(&error) != nullptr ? kUsageError : EXIT_FAILURE;
  }
}

}  // namespace
}  // namespace rankwise::launch

int main(int argc, char** argv) { return rankwise::launch::Main({argv + 1, argv + argc}); }
