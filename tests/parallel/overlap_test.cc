// Groups that overlap their transfers.

#include <gmock/gmock.h>

#include <algorithm>
#include <map>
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
    using Pipe = std::tuple<int, bool, int>;  // A peer, whether this rank sends, and a tag.
    std::map<Pipe, std::vector<End>> pipes;
    std::vector<Pipe> order;
    for (int value = 1; value <= 6 * size_; ++value) {
      const int from = static_cast<int>(shared() % size_);
      const int to = static_cast<int>(shared() % size_);
      const size_t count = shared() % (1U << shared() % 18);
      const int tag = static_cast<int>(shared() % 4) - 1;
      if (from == rank_)
        pipes[order.emplace_back(to, true, tag)].push_back({value, std::vector(count, value)});
      if (to == rank_)
        pipes[order.emplace_back(from, false, tag)].push_back({value, std::vector(count, 0)});
    }
    std::ranges::shuffle(order, own);
    std::map<Pipe, size_t> posted;
    std::vector<rankwise::Work> works;
    for (const Pipe& pipe : order) {
      const auto [peer, sends, tag] = pipe;
      std::vector<int>& data = pipes[pipe][posted[pipe]++].data;
      works.push_back(sends ? group_.SendAsync(data, {.peer = peer, .tag = tag})
                            : group_.RecvAsync(data, {.peer = peer, .tag = tag}));
    }
    std::ranges::shuffle(works, own);
    for (const rankwise::Work& work : works) {
      if (round % 3 == 0) work.Wait();
      while (round % 3 == 1 && !work.IsComplete()) std::this_thread::yield();
    }
    group_.Synchronize();
    for (const auto& [pipe, ends] : pipes) {
      for (const End& end : ends) {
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

TEST_F(Overlap, ATransferThatStaysOpenHoldsUpNoOtherTag) {
  const int next = (rank_ + 1) % size_;
  const int previous = (rank_ + size_ - 1) % size_;
  const std::vector<int> late(100'000, 9);
  std::vector<int> got(late.size());
  for (const auto& [open, other] : {std::pair(0, 5), {5, 0}, {5, 6}}) {
    const rankwise::Work stays = group_.SendAsync(late, {.peer = next, .tag = open});
    const std::vector<int> early = {other};
    const rankwise::Work send = group_.SendAsync(early, {.peer = next, .tag = other});
    group_.RecvAsync(std::span(got).first(1), {.peer = previous, .tag = other}).Wait();
    send.Wait();
    EXPECT_EQ(got[0], other);
    EXPECT_FALSE(stays.IsComplete());
    TheJob().world().Barrier();
    group_.RecvAsync(got, {.peer = previous, .tag = open}).Wait();
    EXPECT_EQ(got, late);
  }
}

TEST_F(Overlap, ReceivesFromAnyPeerWithItsTagAndInEachPeersOrder) {
  std::vector<int> data(1);
  if (size_ == 1) {
    EXPECT_THROW(group_.RecvFromAny(data), rankwise::ValueError);
    return;
  }
  constexpr int kEach = 3;
  for (const size_t count : {1, 50'000}) {
    data.resize(count);
    for (int n = 0; n < 2 * kEach && rank_ > 0; ++n) {
      const int tag = n < kEach ? 7 : 0;
      const std::vector<int> values(count, 100 * rank_ + 10 * tag + n % kEach);
      group_.SendAsync(rankwise::Tensor::From(values, {.location = rankwise::Location::kCpu}),
                       {.peer = 0, .tag = tag});
    }
    for (const int tag : {0, 7}) {
      std::vector<int> received(size_);
      for (int n = 0; n < kEach * (size_ - 1) && rank_ == 0; ++n) {
        const int sender = group_.RecvFromAny(data, {.tag = tag});
        EXPECT_THAT(data, testing::Each(100 * sender + 10 * tag + received.at(sender)++));
      }
    }
    group_.Synchronize();
    TheJob().world().Barrier();
  }
}

TEST_F(Overlap, AReceiveFromAnyPeerMayComeBeforeItsSend) {
  std::vector<int> data(1);
  EXPECT_THROW(TheJob().world().RecvFromAny(data), rankwise::ValueError);
  EXPECT_THROW(TheJob().world().BarrierAsync().Sender(), rankwise::ValueError);
  for (int tag = 0; tag < 2 && size_ > 1; ++tag) {
    const rankwise::Work work =
        rank_ == 0 ? group_.RecvFromAnyAsync(data, {.tag = tag}) : rankwise::Work();
    TheJob().world().Barrier();
    if (rank_ == size_ - 1) group_.Send(std::vector{40 + tag}, {.peer = 0, .tag = tag});
    if (rank_ != 0) continue;
    EXPECT_EQ(work.Sender(), size_ - 1);
    EXPECT_EQ(data[0], 40 + tag);
  }
}

TEST_F(Overlap, RefusesCollectivesAndOtherOptionsUnderItsName) {
  EXPECT_THAT([&] { group_.Barrier(); },
              testing::ThrowsMessage<rankwise::ValueError>(testing::HasSubstr("overlaps")));
  EXPECT_THROW(TheJob().NewGroup("overlap", group_.group().ranks(), {.host_only = true}),
               rankwise::ValueError);
}

}  // namespace
