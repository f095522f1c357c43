#include "launch/layout.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstring>
#include <random>

#include "context/log.h"
#include "context/option_text.h"
#include "launch/hosts.h"
#include "launch/mpirun.h"
#include "launch/posix.h"
#include "launch/protocol.h"
#include "launch/text.h"
#include "parallel/transport/socket/handshake.h"
#include "parallel/transport/socket/interfaces.h"

namespace rankwise::launch {
namespace {

using internal::Throw;
using internal::Variable;

constexpr int kUsualPort = 29500;  // torchrun's too.

std::string ReadHostfile(const std::string& path) {
  constexpr size_t kMaxBytes = 16 << 20;
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string text;
  char buffer[1 << 16];
  ssize_t count = -1;
  while (file.get() >= 0 && (count = read(file.get(), buffer, sizeof(buffer))) > 0) {
    if (text.append(buffer, count).size() > kMaxBytes) Throw<ValueError>("{} is over 16 MiB", path);
  }
  if (count < 0) Throw<ValueError>("cannot read {}: {}", path, std::strerror(errno));
  return text;
}

std::optional<int> SlurmCount(const char* variable) {
  const std::optional<int64_t> count = internal::ParseInteger(Variable(variable));
  if (Variable("SLURM_JOB_ID").empty() || !count || *count < 1 || *count > kMaxRanks) return {};
  return static_cast<int>(*count);
}

bool IsThisHost(const std::string& name) {
  return internal::sockets::IsLoopback(name) ||
         internal::Folded(name) == internal::Folded(internal::HostName());
}

// An option wins over the environment, and that over `otherwise`.
void SetMaster(Layout& layout, const RunOptions& options, const std::string& host, int port) {
  const auto set = [&](const char* name, const std::optional<std::string>& option,
                       const std::string& otherwise) {
    if (!option && !Variable(name).empty()) return Variable(name);
    layout.variables.push_back(fmt::format("{}={}", name, option.value_or(otherwise)));
    if (!option) layout.variables.push_back(fmt::format("{}{}={}", kChosenPrefix, name, otherwise));
    return option.value_or(otherwise);
  };
  if (set("MASTER_ADDR", options.master_host, host).empty())
    Throw<ValueError>("with --nnodes, name the host of --node-rank 0 with --master-addr");
  layout.job_id += '.' + set("MASTER_PORT", options.master_port, std::to_string(port));
}

// One of several launchers, each of which starts an equal share of the ranks on its own host.
Layout ShareOfJob(const RunOptions& options, const std::optional<internal::Launcher>& srun) {
  const int nodes = srun ? *srun->size : *options.nodes;
  if (srun && options.nodes.value_or(nodes) != nodes)
    Throw<ValueError>("--nnodes is {}, but srun has started {}", *options.nodes, nodes);
  if (!srun && !options.node_rank) Throw<ValueError>("with --nnodes, give each a --node-rank");
  const int node = options.node_rank ? *options.node_rank : srun->rank;
  if (node >= nodes) Throw<ValueError>("--node-rank must be below {}, not {}", nodes, node);
  if (options.hosts || options.hostfile)
    Throw<ValueError>("one of {} launchers starts ranks on its own host, and takes no hosts",
                      nodes);
  if (!srun && !options.ranks && !options.ranks_per_node)
    Throw<ValueError>("give the number of ranks with -n or --nproc-per-node");
  const int64_t size = options.ranks.value_or(0) > 0
                           ? *options.ranks
                           : int64_t{nodes} * options.ranks_per_node.value_or(1);
  if (size > kMaxRanks) Throw<ValueError>("a job can have at most {} ranks", kMaxRanks);
  if (size % nodes != 0) {
    Throw<ValueError>("-n counts the whole job's ranks, and {} launchers cannot share {} evenly",
                      nodes, size);
  }

  Layout layout;
  layout.size = static_cast<int>(size);
  layout.ranks = layout.local_size = layout.size / nodes;
  layout.first_rank = node * layout.ranks;
  if (!srun) {
    SetMaster(layout, options, "", kUsualPort);
    return layout;
  }
  layout.first_local_rank = srun->local_rank.value_or(0) * layout.ranks;
  layout.local_size =
      std::max(srun->local_size.value_or(1) * layout.ranks, layout.first_local_rank + layout.ranks);
  layout.job_id = srun->job_id;
  const internal::sockets::Digest digest = internal::sockets::DigestOf(srun->job_id);
  SetMaster(layout, options, internal::FirstSlurmHost(Variable("SLURM_STEP_NODELIST")),
            kUsualPort + 1 + digest[0] + digest[1] % 8 * 256);
  return layout;
}

Layout WholeJob(const RunOptions& options) {
  if (options.node_rank > 0) Throw<ValueError>("--node-rank needs --nnodes");
  std::optional<int> size = options.ranks ? options.ranks : options.ranks_per_node;
  std::vector<Host> hosts;
  if (options.hosts) hosts = ParseHosts(*options.hosts, "--hosts");
  if (options.hostfile) hosts = ParseHosts(ReadHostfile(*options.hostfile), *options.hostfile);
  const bool in_allocation = hosts.empty() && SlurmCount("SLURM_JOB_NUM_NODES") > 1;
  if (options.ranks_per_node && (!hosts.empty() || in_allocation))
    Throw<ValueError>("--nproc-per-node is for one launcher on each host. Give the total with -n");
  if (!hosts.empty()) {
    hosts = ShareOut(std::move(hosts), size);
    size = 0;
    for (const Host& host : hosts) *size += host.ranks;
  }
  if (!size) size = AllocatedRanks();
  if (!size) Throw<ValueError>("give the number of ranks with -n");

  Layout layout;
  layout.size = layout.ranks = layout.local_size = *size;
  layout.job_id = internal::sockets::RandomText(8);
  if (!options.no_mpirun && OpenMpiSeries(MpirunVersion()) != 0) {
    layout.mpirun = MpirunCommand(*size, hosts);
  } else if (in_allocation || !std::ranges::all_of(hosts, IsThisHost, &Host::name)) {
    Throw<ValueError>("without Open MPI's mpirun, ranks can start on this host alone. {}",
                      in_allocation ? "Use `srun --ntasks-per-node=1 rankwise run`"
                                    : "Start one `rankwise run --nnodes` on each host");
  }
  std::string first = hosts.empty() ? "" : hosts.front().name;
  first.erase(0, first.find('@') + 1);
  if (in_allocation) first = internal::FirstSlurmHost(Variable("SLURM_JOB_NODELIST"));
  SetMaster(layout, options, first.empty() || IsThisHost(first) ? internal::HostName() : first,
            FreePort());
  return layout;
}

}  // namespace

Layout ChooseLayout(const RunOptions& options) {
  const std::optional<internal::Launcher> outer = internal::FindLauncher();
  const bool one_of_many = outer && outer->size > 1 && options.nodes != 1;
  if (one_of_many && outer->name == internal::Launcher::kSrun) return ShareOfJob(options, outer);
  if (one_of_many && !options.nodes) {
    Throw<ValueError>(
        "this `rankwise run` is number {0} of {1} by {2}. For one job, give it --nnodes {1} "
        "--node-rank {0}. For a job of its own, give it --nnodes 1",
        outer->rank, *outer->size, outer->name);
  }
  return options.nodes > 1 ? ShareOfJob(options, std::nullopt) : WholeJob(options);
}

std::optional<int> AllocatedRanks() {
  const std::optional<int> tasks = SlurmCount("SLURM_NTASKS");
  return tasks ? tasks : SlurmCount("SLURM_JOB_NUM_NODES");  // Slurm's default is one for each.
}

}  // namespace rankwise::launch
