// Groups that overlap their transfers.

#include <gmock/gmock.h>

#include <algorithm>
#include <random>
#include <thread>

#include "tests/support/job_main.h"

namespace {

class Overlap : public testing::Test {
 protected:
  ~Overlap() override { TheJob().DestroyGroup(group_); }

  const rankwise::Communicator group_ =
      TheJob().NewGroup("overlap", TheJob().world().group().ranks(), {.overlap_transfers = true});
  const int rank_ = group_.rank();
  const int size_ = group_.size();
};

// Every rank plans the same messages, and posts its own ends of them in an order of its own.
TEST_F(Overlap, DeliversWhateverTheOrderOfPostingAndWaiting) {
  std::mt19937 shared(7);
  std::mt19937 own(rank_);
  for (int round = 0; round < 20; ++round) {
    struct End {
      int value;
      std::vector<int> data;
    };
    std::vector<std::vector<End>> pipes(2 * size_);  // For each peer, receives and then sends.
    std::vector<int> order;
    for (int value = 1; value <= 6 * size_; ++value) {
      const int from = static_cast<int>(shared() % size_);
      const int to = static_cast<int>(shared() % size_);
      const size_t count = shared() % (1U << shared() % 18);
      if (from == to || (from != rank_ && to != rank_)) continue;
      order.push_back(from == rank_ ? 2 * to + 1 : 2 * from);
      pipes[order.back()].push_back({value, std::vector(count, from == rank_ ? value : 0)});
    }
    std::ranges::shuffle(order, own);
    std::vector<size_t> posted(pipes.size());
    std::vector<rankwise::Work> works;
    for (const int pipe : order) {
      std::vector<int>& data = pipes[pipe][posted[pipe]++].data;
      works.push_back(pipe % 2 == 1 ? group_.SendAsync(data, {.peer = pipe / 2})
                                    : group_.RecvAsync(data, {.peer = pipe / 2}));
    }
    std::ranges::shuffle(works, own);
    for (const rankwise::Work& work : works) {
      if (round % 3 == 0) work.Wait();
      while (round % 3 == 1 && !work.IsComplete()) std::this_thread::yield();
    }
    group_.Synchronize();
    for (const std::vector<End>& pipe : pipes) {
      for (const End& end : pipe) {
        EXPECT_EQ(std::ranges::count(end.data, end.value), std::ssize(end.data));
      }
    }
  }
}

TEST_F(Overlap, AnOpenReceiveHoldsUpNothingAndNeedsNoWait) {
  std::vector<int> mine(100'000, rank_);
  std::vector<int> theirs(mine.size(), -1);
  const int next = (rank_ + 1) % size_;
  const int previous = (rank_ + size_ - 1) % size_;
  if (size_ == 1) {
    group_.SendRecv(mine, theirs, {.from = 0, .to = 0});
  } else {
    const rankwise::Work receive = group_.RecvAsync(theirs, {.peer = previous});
    // Rank 0 sends to a peer that is busy with another group.
    if (rank_ == 0) group_.Send(mine, {.peer = next});
    TheJob().world().Barrier();
    if (rank_ != 0) group_.Send(mine, {.peer = next});
    receive.Wait();
  }
  EXPECT_THAT(theirs, testing::Each(previous));
}

TEST_F(Overlap, RefusesCollectivesAndOtherOptionsUnderItsName) {
  EXPECT_THAT([&] { group_.Barrier(); },
              testing::ThrowsMessage<rankwise::ValueError>(testing::HasSubstr("overlaps")));
  EXPECT_THROW(TheJob().NewGroup("overlap", group_.group().ranks(), {.host_only = true}),
               rankwise::ValueError);
}

}  // namespace
