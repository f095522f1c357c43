// Tags, a call's own timeout, and what a Work offers besides waiting.

#include <gmock/gmock.h>

#include <future>
#include <numeric>

#include "rankwise/rankwise.h"
#include "tests/support/job_main.h"

namespace rankwise {
namespace {

using namespace std::chrono_literals;

TEST(Works, TransfersCarryTheirTags) {
  const Communicator world = TheJob().world();
  const int next = (world.rank() + 1) % world.size();
  const int previous = (world.rank() + world.size() - 1) % world.size();
  for (const int64_t tag : {1, -1, INT32_MAX}) {
    const Tensor got = Tensor::Zeros({1}, DType::kInt32);
    world.Batch({Call::Send(Tensor::From({world.rank()}), {.peer = next, .tag = tag}),
                 Call::Recv(got, {.peer = previous, .tag = tag})});
    EXPECT_EQ(got.ToVector<int>()[0], previous);
  }
  EXPECT_THROW(world.Send(Tensor::From({1}), {.peer = next, .tag = int64_t{1} << 31}), ValueError);
}

TEST(Works, ABadTimeoutLeavesTheGroupUsable) {
  const Communicator world = TheJob().world();
  const Tensor one = Tensor::From({1});
  for (const Seconds timeout : {Seconds(0), Seconds(-1), Seconds(NAN)}) {
    EXPECT_THROW(world.AllReduce(one, {.timeout = timeout}), ValueError);
    EXPECT_THROW(world.Batch({Call::AllReduce(one)}, {.timeout = timeout}), ValueError);
    EXPECT_THROW(world.Barrier({.timeout = timeout}), ValueError);
  }
  EXPECT_THROW(Work().WaitFor(-1s), ValueError);
  world.AllReduce(one, {.timeout = 100s});
  EXPECT_EQ(one.ToVector<int>()[0], world.size());
}

TEST(Works, AWaitThatRunsOutLeavesTheCallGoing) {
  const Communicator world = TheJob().world();
  const Communicator side = TheJob().NewGroup("side", world.group().ranks(), {.host_only = true});
  Work work;
  if (world.rank() == 0) {
    work = side.BarrierAsync();
    EXPECT_TRUE(world.size() == 1 || !work.WaitFor(10ms));
  }
  world.Barrier();
  if (world.rank() != 0) work = side.BarrierAsync();
  EXPECT_TRUE(work.WaitFor(100s));
  TheJob().DestroyGroup(side);
}

TEST(Works, EachCallbackRunsOnceWithItsCallComplete) {
  constexpr int kCalls = 50;
  const Communicator world = TheJob().world();
  std::vector<std::promise<int>> sums(kCalls);
  for (int i = 0; i < kCalls; ++i) {
    const Tensor sum = Tensor::From({i});
    const Work work = world.AllReduceAsync(sum);
    if (i % 10 == 0) work.Synchronize();
    work.OnEnd([=, &sums] { sums[i].set_value(work.IsComplete() ? i : -1); });
  }
  for (int i = 0; i < kCalls; ++i) EXPECT_EQ(sums[i].get_future().get(), i);
}

TEST(Works, ACallbackMayWaitForALaterOne) {
  const Communicator world = TheJob().world();
  const auto [first, second] =
      std::pair(std::make_shared<std::promise<void>>(), std::make_shared<std::promise<void>>());
  world.BarrierAsync().OnEnd([first = first, later = second->get_future().share()] {
    later.wait();
    first->set_value();
  });
  world.BarrierAsync().OnEnd([second = second] { second->set_value(); });
  EXPECT_EQ(first->get_future().wait_for(100s), std::future_status::ready);
}

TEST(Works, CallbacksMakeTheirCallsInOrderHoweverLongEachTakes) {
  const Communicator world = TheJob().world();
  const auto sums = std::make_shared<std::array<std::promise<int>, 2>>();
  const std::array works = {world.BarrierAsync(), world.BarrierAsync()};
  for (const int i : {0, 1}) {
    works[i].OnEnd([=] {
      if (i == 0 && world.rank() == 0) std::this_thread::sleep_for(100ms);
      (*sums)[i].set_value(AllReduceValue(world, i + 1, ReduceOp::kSum));
    });
  }
  for (const int i : {0, 1}) EXPECT_EQ((*sums)[i].get_future().get(), (i + 1) * world.size());
}

TEST(Works, ManyOpenTransfersEachGetTheirCallback) {
  constexpr int kTransfers = 3000;
  const Communicator world = TheJob().world();
  const Communicator mail =
      TheJob().NewGroup("many", world.group().ranks(), {.overlap_transfers = true});
  std::vector<int> values(kTransfers);
  std::vector<Work> works;
  const auto left = std::make_shared<std::atomic<int>>(kTransfers);
  const bool takes_part = world.size() > 1 && world.rank() < 2;
  if (world.rank() == 0) std::iota(values.begin(), values.end(), 0);
  for (int i = 0; i < kTransfers && takes_part; ++i) {
    const std::span value(&values[i], 1);
    works.push_back(world.rank() == 0 ? mail.SendAsync(value, {.peer = 1, .tag = i})
                                      : mail.RecvAsync(value, {.peer = 0, .tag = i}));
    works.back().OnEnd([=] { --*left; });
  }
  while (takes_part && *left > 0) std::this_thread::sleep_for(1ms);
  EXPECT_EQ(values.back(), takes_part || world.rank() == 0 ? kTransfers - 1 : 0);
  TheJob().DestroyGroup(mail);
}

}  // namespace
}  // namespace rankwise
