// Transfers on the GPU, in a group that overlaps them.

#include <gmock/gmock.h>

#include <future>
#include <random>

#include "tests/support/job_main.h"

namespace {

namespace rw = rankwise;
using testing::Each;

class GpuTransfers : public testing::Test {
 protected:
  ~GpuTransfers() override { TheJob().DestroyGroup(group_); }

  static rw::Tensor Filled(int value, size_t count = 100'000) {
    return rw::Tensor::From(std::vector(count, value));
  }

  // Makes the first contact with both neighbours.
  void PassAround() const {
    const rw::Tensor value = Filled(rank_);
    group_.SendRecv(value, value, {.from = previous_, .to = next_});
    EXPECT_THAT(value.ToVector<int>(), Each(previous_));
  }

  const rw::Communicator world_ = TheJob().world();
  const rw::Communicator group_ =
      TheJob().NewGroup("overlap", world_.group().ranks(), {.overlap_transfers = true});
  const int rank_ = group_.rank();
  const int size_ = group_.size();
  const int next_ = (rank_ + 1) % size_;
  const int previous_ = (rank_ + size_ - 1) % size_;
};

TEST_F(GpuTransfers, BothMayReceiveFirstSinceTheDirectionsRunSideBySide) {
  if (rank_ >= 2) return;
  const rw::Tensor theirs = Filled(-1);
  const rw::Work receive = group_.RecvAsync(theirs, {.peer = 1 - rank_});
  group_.Send(Filled(rank_), {.peer = 1 - rank_});
  receive.Wait();
  EXPECT_THAT(theirs.ToVector<int>(), Each(1 - rank_));
}

TEST_F(GpuTransfers, AnOpenReceiveAndOtherCallsRunSideBySide) {
  PassAround();
  const rw::Tensor stop = Filled(0, 1);
  const rw::Tensor late = Filled(-1);
  const rw::Tensor sum = Filled(1);
  const rw::Tensor mine = Filled(rank_);
  std::promise<void> ended;
  rw::Work open;
  if (rank_ == 0) {
    open = group_.RecvAsync(stop, {.peer = 1});
    open.OnEnd([&] { ended.set_value(); });
  }
  // Rank 0 sends to the peer of its open receive, and receives from another if there is one.
  rw::Work send;
  if (next_ != 0 || size_ > 2) send = group_.SendAsync(mine, {.peer = next_});
  if (rank_ != 0 || size_ > 2) {
    group_.Recv(late, {.peer = previous_});
    EXPECT_THAT(late.ToVector<int>(), Each(previous_));
  }
  send.Wait();
  world_.AllReduce(sum);
  EXPECT_THAT(sum.ToVector<int>(), Each(size_));
  EXPECT_EQ(open.IsComplete(), rank_ != 0);
  world_.Barrier();
  if (rank_ == 1) group_.Send(Filled(7, 1), {.peer = 0});
  if (rank_ == 0) {
    ended.get_future().wait();
    EXPECT_THAT(stop.ToVector<int>(), Each(7));
  }
}

// Every rank plans the same messages. Those of one round are batched by some ranks and not others.
TEST_F(GpuTransfers, BatchedAndLoneTransfersMatch) {
  std::mt19937 shared(5);
  std::mt19937 own(rank_);
  for (int round = 0; round < 20; ++round) {
    std::vector<rw::Call> calls;
    std::vector<std::pair<int, rw::Tensor>> received;
    for (int value = 0; value < size_ * size_; ++value) {
      const int low = value / size_;
      const int high = value % size_;
      const bool upward = shared() % 2 == 0;
      const size_t count = shared() % (1U << shared() % 16);
      if (low >= high || (low != rank_ && high != rank_)) continue;
      const int peer = low + high - rank_;
      if (upward == (rank_ == low)) {
        calls.push_back(rw::Call::Send(Filled(value, count), {.peer = peer}));
      } else {
        received.emplace_back(value, Filled(-1, count));
        calls.push_back(rw::Call::Recv(received.back().second, {.peer = peer}));
      }
    }
    if (own() % 2 == 0) {
      group_.BatchAsync(calls);
    } else {
      for (const rw::Call& call : calls) group_.BatchAsync({call});
    }
    group_.Synchronize();
    for (const auto& [value, tensor] : received) EXPECT_THAT(tensor.ToVector<int>(), Each(value));
  }
}

TEST_F(GpuTransfers, KeepTheirOwnOrderBesideThoseOnTheCpu) {
  std::vector<int> theirs = {-1};
  const rw::Work on_cpu = group_.RecvAsync(theirs, {.peer = previous_});
  PassAround();
  group_.Send(std::vector{rank_}, {.peer = next_});
  on_cpu.Wait();
  EXPECT_EQ(theirs[0], previous_);
  EXPECT_EQ(group_.NewTensor({1}, rw::DType::kInt32).location(), rw::Location::kCpu);
}

TEST_F(GpuTransfers, ReachTheRankItself) {
  const rw::Tensor copy = Filled(-1);
  group_.SendRecv(Filled(3), copy, {.from = rank_, .to = rank_});
  EXPECT_THAT(copy.ToVector<int>(), Each(3));
}

TEST_F(GpuTransfers, AreReplayedInAStep) {
  constexpr int kSteps = 5;
  const rw::Tensor value = Filled(rank_);
  rw::SetContext({.mode = rw::Mode::kGraph});
  rw::Step step("pass", [&](rw::Stream stream) {
    group_.SendRecv(value, value, {.from = previous_, .stream = stream, .to = next_});
  });
  for (int i = 0; i < kSteps; ++i) step();
  EXPECT_TRUE(step.captured());
  EXPECT_THAT(value.ToVector<int>(), Each((rank_ + kSteps * (size_ - 1)) % size_));
  rw::SetContext({.mode = rw::Mode::kPyNative});
}

}  // namespace
