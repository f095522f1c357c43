#include "launch/bench/bench.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "context/log.h"
#include "context/option_text.h"
#include "launch/bench/bench_report.h"
#include "launch/bench/peers.h"
#include "runtime/backoff.h"

namespace rankwise::launch {
namespace {

using internal::Clock;
using internal::Throw;
using Kind = Workload::Kind;

constexpr int kMinCalls = 7;
constexpr int kMaxCalls = 5000;

struct Named {
  std::string_view name;
  Kind kind;
};
constexpr Named kCollectives[] = {{"allreduce", Kind::kAllReduce},
                                  {"reduce", Kind::kReduce},
                                  {"reducescatter", Kind::kReduceScatter},
                                  {"broadcast", Kind::kBroadcast},
                                  {"allgather", Kind::kAllGather},
                                  {"gather", Kind::kGather},
                                  {"scatter", Kind::kScatter},
                                  {"alltoall", Kind::kAllToAll},
                                  {"send", Kind::kSend},
                                  {"sendrecv", Kind::kRecv},
                                  {"barrier", Kind::kBarrier}};

// The position of `text` among `count` names. Letter case, "-" and "_" do not matter.
template <class NameOf>
int Choose(std::string_view what, std::string_view text, int count, const NameOf& name_of) {
  std::string wanted = internal::Folded(text);
  std::erase_if(wanted, [](char c) { return c == '-' || c == '_'; });
  std::vector<std::string_view> names;
  for (int index = 0; index < count; ++index) {
    if (names.emplace_back(name_of(index)) == wanted) return index;
  }
  Throw<ValueError>("there is no {} \"{}\"; choose from {}", what, text, fmt::join(names, ", "));
}

std::vector<Named> ChosenCollectives(const BenchOptions& options) {
  std::vector<Named> chosen;
  for (const std::string& name : options.collectives) {
    if (internal::Folded(name) == "all") return {std::begin(kCollectives), std::end(kCollectives)};
    chosen.push_back(kCollectives[Choose("collective", name, std::ssize(kCollectives),
                                         [](int i) { return kCollectives[i].name; })]);
  }
  return chosen;
}

// Turns the algorithm's bandwidth into that of the busiest link, as nccl-tests does.
double BusFactor(Kind kind, int ranks) {
  const double others = 1 - 1.0 / ranks;
  if (kind == Kind::kAllReduce) return 2 * others;
  return kind == Kind::kBroadcast || kind == Kind::kReduce || IsTransfer(kind) ? 1 : others;
}

// One side of a comparison.
class Contestant {
 public:
  Contestant(const Job& job, const Workload& workload, PeerCall call)
      : world_(job.world()),
        on_gpu_(job.location() == Location::kGpu),
        workload_(workload),
        call_(std::move(call)) {}

  void TimeOneCall() {
    workload_.Refill();
    // The second barrier finds everyone spinning, so that all leave it together.
    world_.Barrier();
    world_.Barrier();
    const Clock::time_point start = Clock::now();
    call_();
    const Clock::time_point returned = Clock::now();
    if (on_gpu_) WaitForGpu();
    const Clock::time_point finished = on_gpu_ ? Clock::now() : returned;
    hosts_.push_back(Seconds(returned - start).count() * 1e6);
    totals_.push_back(Seconds(finished - start).count() * 1e6);
    world_.Barrier();  // Or a rank that is done would take the memory's bandwidth, or a core.
  }

  Timing Result() { return {MedianOfSlowest(totals_), MedianOfSlowest(hosts_)}; }

 private:
  double MedianOfSlowest(std::vector<double>& times) const {
    world_.AllReduce(times, {.op = ReduceOp::kMax});
    std::ranges::sort(times);
    return times[times.size() / 2];
  }

  Communicator world_;
  bool on_gpu_;
  const Workload& workload_;
  PeerCall call_;
  std::vector<double> hosts_;
  std::vector<double> totals_;
};

BenchRow Measure(const Job& job, const Named& collective, internal::Reduction reduction,
                 int64_t bytes, const BenchOptions& options) {
  const Communicator world = job.world();
  const Workload own(world, collective.kind, reduction, bytes, options,
                     options.communication_tensors);
  // Where a buffer lies can change a copy's speed threefold, so both use the same ones if they can.
  std::optional<Workload> ordinary;
  if (options.communication_tensors)
    ordinary.emplace(world, collective.kind, reduction, bytes, options, false);
  const Workload& peers = ordinary ? *ordinary : own;
  std::vector<Contestant> contestants = {Contestant(job, own, [&] { own.Run(); })};
  const auto peer_call = job.location() == Location::kGpu ? NcclCall : MpiCall;
  if (PeerCall call = peer_call(world, peers))
    contestants.emplace_back(job, peers, std::move(call));

  const Clock::time_point start = Clock::now();
  std::array<bool, 1> more = {true};
  for (int calls = 1; more[0]; ++calls) {
    for (Contestant& contestant : contestants) contestant.TimeOneCall();
    more[0] =
        calls < kMinCalls || (calls < kMaxCalls && Clock::now() - start < Seconds(options.seconds));
    world.Broadcast(more, {.root = 0});
  }
  std::array<int64_t, 1> wrong = {own.CountWrong()};
  world.AllReduce(wrong);
  return {
      .collective = std::string(collective.name),
      .bytes = own.bytes(),
      .count = own.bytes() / SizeOf(reduction.dtype),
      .bus_factor = BusFactor(collective.kind, job.size()),
      .own = contestants.front().Result(),
      .peer = contestants.size() > 1 ? std::optional(contestants.back().Result()) : std::nullopt,
      .wrong = wrong[0]};
}

int RunAll(BenchOptions options, const std::vector<Named>& collectives, DType dtype, ReduceOp op) {
  options.dtype = Name(dtype);
  options.op = Name(op);
  const Job job;
  std::optional<BenchReport> report;
  if (job.rank() == 0)
    report.emplace(job, options, job.location() == Location::kGpu ? NcclName() : MpiName());
  bool all_right = true;
  for (const Named& collective : collectives) {
    for (auto bytes = static_cast<double>(options.min_bytes);
         bytes <= static_cast<double>(options.max_bytes);
         bytes = std::ceil(bytes * options.factor)) {
      const BenchRow row =
          Measure(job, collective, {dtype, op, job.size()}, static_cast<int64_t>(bytes), options);
      all_right &= row.wrong == 0;
      if (report) report->Add(row);
      if (collective.kind == Kind::kBarrier) break;
    }
  }
  if (report) report->Finish();
  return all_right ? 0 : 1;
}

}  // namespace

int Bench(const BenchOptions& options) {
  const std::vector<Named> collectives = ChosenCollectives(options);
  const auto dtype = DType(Choose("dtype", options.dtype, static_cast<int>(DType::kFloat64) + 1,
                                  [](int i) { return Name(DType(i)); }));
  const auto op = ReduceOp(Choose("operator", options.op, static_cast<int>(ReduceOp::kAverage) + 1,
                                  [](int i) { return Name(ReduceOp(i)); }));
  if (options.min_bytes < 1 || options.max_bytes < options.min_bytes || !(options.factor > 1)) {
    Throw<ValueError>("sizes must rise from --min, at least 1, to --max, by a --factor above 1");
  }
  // MPI is the peer, so it starts even for one rank.
  StartMpi(/*with_threads=*/!options.plain_mpi);
  const int status = RunAll(options, collectives, dtype, op);
  EndMpi();
  return status;
}

}  // namespace rankwise::launch
