// Ranks that make different calls.

#include "tests/faults/scenario.h"

namespace faults {
namespace {

using rw::ReduceOp;

Scenario Disagreement(std::string name, const std::function<void(const Stage&)>& body,
                      Texts printed, unsigned settings = kCpu | kHosts | kGpu) {
  return {.name = std::move(name),
          .settings = settings,
          .program = InJob(body),
          .caught = Everyone("MismatchError"),
          .printed = std::move(printed)};
}

const bool kDisagreementsAdded = Register({
    Disagreement("Kind",
                 [](const Stage& s) {
                   s.guilty ? s.world.Broadcast(s.Floats(8), {.root = 0})
                            : s.world.AllReduce(s.Floats(8));
                 },
                 {"ranks disagree on call 3 of group \"world\" (4 ranks)",
                  "ranks 0-2  AllReduce(sum, float32[8]", "rank 3     Broadcast(float32[8]",
                  "disagreements.cc:"}),
    Disagreement("DTypeOfEqualSize",
                 [](const Stage& s) {
                   s.world.AllReduce(s.guilty ? rw::Tensor::From({1, 2}) : s.Floats(2));
                 },
                 {"rank 3     AllReduce(sum, int32[2]"}),
    Disagreement(
        "Count", [](const Stage& s) { s.world.AllReduce(s.Floats(s.guilty ? 409598 : 409600)); },
        {"float32[409600]", "rank 3     AllReduce(sum, float32[409598]"},
        kCpu | kHosts | kGpu | kGpuHosts),
    Disagreement("CountOfZeroAgainstOne",
                 [](const Stage& s) { s.world.AllReduce(s.Floats(s.guilty ? 0 : 1)); },
                 {"rank 3     AllReduce(sum, float32[0]"}),
    Disagreement(
        "SmallAgainstLarge",
        [](const Stage& s) { s.world.AllReduce(s.Floats(s.guilty ? 1 << 20 : 3)); },
        {"rank 3     AllReduce(sum, float32[1048576]"}, kCpu | kHosts),
    Disagreement("Operator",
                 [](const Stage& s) {
                   s.world.AllReduce(s.Floats(4),
                                     {.op = s.guilty ? ReduceOp::kProduct : ReduceOp::kSum});
                 },
                 {"rank 3     AllReduce(product"}),
    Disagreement("Root",
                 [](const Stage& s) { s.world.Broadcast(s.Floats(4), {.root = s.guilty ? 1 : 0}); },
                 {"root 0)", "root 1)"}),
    Disagreement("Counts",
                 [](const Stage& s) {
                   s.world.AllGather(s.Floats(10), {.counts = s.guilty ? rw::Counts{2, 1, 3, 4}
                                                                       : rw::Counts{1, 2, 3, 4}});
                 },
                 {"with counts {1, 2, 3, 4}", "with counts {2, 1, 3, 4}"}),
    Disagreement("SplitTables",
                 [](const Stage& s) {
                   const rw::Counts even = {2, 2, 2, 2};
                   s.world.AllToAll(s.Floats(8), s.Floats(8),
                                    {.recv_counts = even,
                                     .send_counts = s.guilty ? rw::Counts{3, 1, 2, 2} : even});
                 },
                 {"rank 3  AllToAll sends 3 elements to rank 0",
                  "rank 0  AllToAll expects 2 elements from rank 3"}),
    {.name = "SplitTablesWhoseErrorsAreOpposite",
     .settings = kCpu,
     .program = InJob([](const Stage& s) {
       // Rank 0 sends rank 1 one too few, and rank 1 sends rank 2 one too many.
       const rw::Counts sent[] = {{1, 1, 1}, {1, 1, 2}, {1, 1, 1}};
       const rw::Counts expected[] = {{1, 1, 1}, {2, 1, 1}, {1, 1, 1}};
       const int64_t total = s.rank == 1 ? 4 : 3;
       s.world.AllToAll(s.Floats(total), s.Floats(total),
                        {.recv_counts = expected[s.rank], .send_counts = sent[s.rank]});
     }),
     .caught = Texts(3, "MismatchError"),
     .printed = {"rank 1  AllToAll expects 2 elements from rank 0",
                 "rank 1  AllToAll sends 2 elements to rank 2"},
     .ranks = 3},
    Disagreement("UnevenAgainstEven",
                 [](const Stage& s) {
                   const rw::Counts counts = s.guilty ? rw::Counts(4, 2) : rw::Counts();
                   s.world.AllToAll(s.Floats(8), s.Floats(8),
                                    {.recv_counts = counts, .send_counts = counts});
                 },
                 {"ranks 0-2  AllToAll(float32[2]", "rank 3     AllToAll(float32[uneven]"}),
    Disagreement(
        "SendAgainstReceive",
        [](const Stage& s) {
          if (s.rank == 0) s.world.Send(s.Floats(5), {.peer = 3});
          if (s.guilty) s.world.Recv(s.Floats(6), {.peer = 0});
          s.world.Barrier();
        },
        {"ranks disagree on a transfer", "rank 0  Send(float32[5]", "rank 3  Recv(float32[6]"}),
    Disagreement("Tag",
                 [](const Stage& s) {
                   if (s.rank == 0) s.world.Send(s.Floats(5), {.peer = 3, .tag = 7});
                   if (s.guilty) s.world.Recv(s.Floats(5), {.peer = 0});
                   s.world.Barrier();
                 },
                 {"peer 3, tag 7)", "a receive with tag 0 met a send with tag 7"}),

    Disagreement(
        "CallBetweenGradientBuckets",
        [](const Stage& s) {
          const std::vector<rw::Tensor> gradients = {s.Floats(4), s.Floats(4)};
          rw::GradientBuckets buckets(s.world, {gradients[0], gradients[1]}, {.bucket_bytes = 1});
          if (s.guilty) buckets.MarkReady(1);
          s.world.AllReduce(s.Floats(4), {.op = ReduceOp::kAverage});
          if (!s.guilty) buckets.MarkReady(1);
          s.world.Synchronize();
        },
        {"rank 3     AllReduce(average, float32[4] on GPU, gradient bucket 1)"}, kGpu),

    Disagreement("SkippedCall",
                 [](const Stage& s) {
                   if (!s.guilty) s.world.AllReduce(s.Floats(4));
                   s.world.Barrier();
                 },
                 {"rank 3     Barrier()"}),
    Disagreement(
        "Batching",
        [](const Stage& s) {
          if (s.guilty) return s.world.AllReduce(s.Floats(4));
          s.world.Batch({rw::Call::AllReduce(s.Floats(4)), rw::Call::AllReduce(s.Floats(4))});
        },
        {"in a batch of 2"}, kCpu | kGpu),
    Disagreement(
        "HostAgainstGpu",
        [](const Stage& s) {
          std::vector<float> on_host(4);
          s.guilty ? s.world.AllReduce(on_host) : s.world.AllReduce(s.Floats(4));
        },
        {"float32[4] on GPU)", "rank 3     AllReduce(sum, float32[4])"}, kGpu),
    Disagreement("DeepInAQueue",
                 [](const Stage& s) {
                   std::vector<rw::Work> work;
                   work.reserve(200);
                   for (int i = 0; i < 200; ++i) {
                     work.push_back(s.world.AllReduceAsync(
                         s.Floats(2),
                         {.op = s.guilty && i == 150 ? ReduceOp::kProduct : ReduceOp::kSum}));
                   }
                   work.back().Synchronize();
                 },
                 {"ranks disagree on call 153"}),
    Disagreement(
        "NoResultIsTakenAsGood",
        [](const Stage& s) {
          const rw::Tensor sum = s.Floats(4);
          s.world.AllReduce(sum, {.op = s.guilty ? ReduceOp::kProduct : ReduceOp::kSum});
          Say(fmt::format("WRONG {}", sum.ToVector<float>()[0]));
        },
        {}, kGpu | kGpuHosts),
    Disagreement(
        "LaterCallsGiveTheFirstCause",
        [](const Stage& s) {
          try {
            s.world.AllReduce(s.Floats(s.guilty ? 7 : 8));
            s.world.Synchronize();
          } catch (const rw::MismatchError&) {  // NOLINT(bugprone-empty-catch)
          }
          s.world.Barrier();
        },
        {"float32[7]", "exits with status 1, because the job has failed"}, kCpu | kGpu),
    {.name = "NeverWaitedFor",
     .program =
         [] {
           rw::Job job;
           job.world().AllReduceAsync(Stage::Floats(job.rank() == 3 ? 7 : 8));
         },
     .printed = {"ranks disagree on call 1", "float32[7]"}},
    {.name = "ReportStaysShort",
     .settings = kCpu,
     .program = InJob([](const Stage& s) { s.world.AllReduce(s.Floats(s.rank)); }),
     .printed = {"rank 7  AllReduce", "and 2 more"},
     .not_printed = {"rank 8  AllReduce"},
     .ranks = 10},

    Disagreement(
        "MemberOrder",
        [](const Stage& s) {
          s.job.NewGroup("g", s.guilty ? std::vector{0, 1, 3, 2} : std::vector{0, 1, 2, 3});
        },
        {"ranks disagree on making a group",
         "NewGroup(\"g\", {0, 1, 3, 2}) at disagreements.cc:", "first differ at position 2"}),
    Disagreement(
        "MembersWithAnotherLowestRank",
        [](const Stage& s) {
          s.job.NewGroup("g", s.guilty ? std::vector{1, 2, 3} : std::vector{0, 1, 2, 3});
        },
        {"NewGroup(\"g\", {1, 2, 3})"}, kCpu | kHosts),
    Disagreement(
        "GroupName", [](const Stage& s) { s.job.NewGroup(s.guilty ? "h" : "g", {0, 1, 2, 3}); },
        {"NewGroup(\"h\""}, kCpu),
    {.name = "MemberThatTheOthersLeftOut",
     .settings = kCpu | kHosts,
     .program = InJob([](const Stage& s) {
       s.job.NewGroup("g", s.guilty ? std::vector{0, 1, 2, 3} : std::vector{0, 1, 2});
       s.world.Barrier();
     }),
     .caught = {"", "", "", "MismatchError"},
     .printed = {"NewGroup(\"g\", {0, 1, 2}), made earlier"}},
});

}  // namespace
}  // namespace faults
