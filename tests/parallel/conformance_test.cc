// Every collective against the reference. It runs unchanged on any backend and number of ranks.

#include <gmock/gmock.h>

#include <cmath>
#include <deque>
#include <numeric>
#include <random>

#include "tests/parallel/trial.h"
#include "tests/support/job_main.h"

namespace rw = rankwise;
using reference::Kind;
using rw::DType;
using rw::ReduceOp;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

namespace {

constexpr int kDTypes = 13;
constexpr int kOps = 8;

bool IsAllowed(DType dtype, ReduceOp op) {
  if (dtype == DType::kInt16 || dtype == DType::kUInt16) return false;
  if (op >= ReduceOp::kBitwiseAnd)
    return !IsFloating(dtype) && TheJob().location() == rw::Location::kCpu;
  return op != ReduceOp::kAverage || dtype != DType::kBool;
}

template <class T>
rw::Tensor Filled(int64_t count, T value) {
  return rw::Tensor::From(std::vector<T>(count, value));
}

// Every rank draws the same values.
class Conformance : public testing::Test {
 protected:
  int Draw(int below) { return static_cast<int>(random_() % below); }

  Manner AnyManner() {
    return {Draw(2) == 0, Draw(2) == 0, static_cast<Manner::Memory>(Draw(4)), Draw(2) * Draw(4),
            Draw(2) == 0};
  }

  reference::Call CallOf(const rw::Communicator& group, Kind kind, DType dtype, ReduceOp op,
                         int64_t bytes, bool uneven) {
    const bool has_parts = kind == Kind::kReduceScatter || kind >= Kind::kAllGather;
    const int64_t count = bytes / SizeOf(dtype) / (has_parts ? group.size() : 1);
    return {kind,   dtype,    op, group.size(), Draw(group.size()), count + (bytes > 0 ? 1 : 0),
            uneven, random_()};
  }

  reference::Call AnyCall(const rw::Communicator& group, int max_log_bytes) {
    const auto kind = static_cast<Kind>(Draw(reference::kKinds));
    auto dtype = static_cast<DType>(Draw(kDTypes));
    auto op = static_cast<ReduceOp>(Draw(kOps));
    if (kind <= Kind::kReduceScatter && !IsAllowed(dtype, op)) dtype = DType::kInt32;
    if (!IsAllowed(DType::kInt32, op)) op = ReduceOp::kSum;
    const int log_bytes = Draw(max_log_bytes + 1);
    const int64_t bytes = Draw(1 << log_bytes);
    return CallOf(group, kind, dtype, op, bytes, Draw(2) == 0);
  }

  static void Check(const rw::Communicator& group, const reference::Call& call,
                    const Manner& manner) {
    Trial trial(group, call, manner);
    trial.Run();
    trial.Verify();
  }

  const rw::Communicator world_ = TheJob().world();
  const int rank_ = world_.rank();
  const int size_ = world_.size();
  const int next_ = (rank_ + 1) % size_;
  const int previous_ = (rank_ + size_ - 1) % size_;
  std::mt19937_64 random_{20};
};

TEST_F(Conformance, ReducesEveryTypeWithEveryOperator) {
  for (int type = 0; type < kDTypes; ++type) {
    for (int op = 0; op < kOps; ++op) {
      if (!IsAllowed(DType(type), ReduceOp(op))) continue;
      for (const auto& [kind, uneven] : {std::pair(Kind::kAllReduce, false),
                                         {Kind::kReduce, false},
                                         {Kind::kReduceScatter, false},
                                         {Kind::kReduceScatter, true}}) {
        for (const int bytes : {200, 20'000}) {
          const reference::Call call =
              CallOf(world_, kind, DType(type), ReduceOp(op), bytes, uneven);
          Check(world_, call, AnyManner());
        }
      }
    }
  }
}

TEST_F(Conformance, MovesEveryType) {
  for (int type = 0; type < kDTypes; ++type) {
    for (int kind = static_cast<int>(Kind::kBroadcast); kind < reference::kKinds; ++kind) {
      for (const auto& [bytes, uneven] :
           {std::pair(100, false), {100, true}, {60'000, type % 2 == 0}}) {
        const reference::Call call =
            CallOf(world_, Kind(kind), DType(type), ReduceOp::kSum, bytes, uneven);
        Check(world_, call, AnyManner());
      }
    }
  }
}

TEST_F(Conformance, TakesEmptyTensors) {
  for (int kind = 0; kind < reference::kKinds; ++kind) {
    for (const bool uneven : {false, true}) {
      const reference::Call call =
          CallOf(world_, Kind(kind), DType::kFloat16, ReduceOp::kMax, 0, uneven);
      Check(world_, call, AnyManner());
    }
  }
}

TEST_F(Conformance, TakesManyRoundsInEveryKindOfMemory) {
  using enum Manner::Memory;
  for (int kind = 0; kind < reference::kKinds; ++kind) {
    for (const Manner::Memory memory : {kCallers, kCommunication}) {
      const int bytes = memory == kCallers ? 2'300'000 : 600'000;
      const reference::Call call =
          CallOf(world_, Kind(kind), DType::kInt64, ReduceOp::kSum, bytes, Draw(3) == 0);
      Check(world_, call, {.in_place = Draw(2) == 0, .memory = memory, .misalignment = 1});
    }
  }
}

// Two ranks have the most ways. Between the limits they are tried by turns, two calls each.
TEST_F(Conformance, TakesEveryWayBetweenTwoRanks) {
  using enum Manner::Memory;
  if (rank_ > 1 || size_ == 1) return;
  const rw::Communicator pair = TheJob().NewGroup("pair", {1, 0});
  const bool has_more_ways = size_ == 2 && TheJob().location() == rw::Location::kCpu;
  for (int kind = 0; kind < reference::kKinds; ++kind) {
    for (int round = 0; round < (has_more_ways ? 10 : 4); ++round) {
      const int bytes = round < 8 ? 500'000 : 17'000'000;
      const Manner::Memory memory = round < 4 || round == 8 ? kTensor
                                    : round < 6             ? kMixed
                                                            : kCommunication;
      Check(pair, CallOf(pair, Kind(kind), DType::kInt64, ReduceOp::kSum, bytes, Draw(3) == 0),
            {.in_place = round % 2 == kind % 2, .memory = memory});
    }
  }
  TheJob().DestroyGroup(pair);
}

TEST_F(Conformance, HoldsForRandomCallsOnSubgroups) {
  std::vector<int> reversed(size_);
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  const std::vector groups = {world_, TheJob().NewGroup("reversed", reversed),
                              *TheJob().Split(world_, "parity", rank_ % 2, -rank_)};
  for (int round = 0; round < 240; ++round) {
    random_.seed(round);
    const rw::Communicator& group = groups[round % groups.size()];
    const reference::Call call = AnyCall(group, 18);
    Check(group, call, AnyManner());
  }
  TheJob().DestroyGroup(groups[1 + rank_ % 2]);
  TheJob().DestroyGroup(groups[2 - rank_ % 2]);
}

TEST_F(Conformance, RunsBatchesOfCollectivesAndTransfers) {
  for (int round = 0; round < 12; ++round) {
    std::deque<Trial> trials;
    std::vector<rw::Call> calls;
    for (int i = 0; i < 4; ++i) {
      Manner manner = AnyManner();
      manner.own_stream = false;
      calls.push_back(trials.emplace_back(world_, AnyCall(world_, 16), manner).ForBatch());
    }
    const rw::Tensor received = Filled(2 * 3000, -1);
    calls.insert(calls.begin() + rank_ % 4,
                 rw::Call::Recv(received.Slice(0, 3000), {.peer = previous_}));
    calls.push_back(rw::Call::Send(Filled(3000, rank_), {.peer = next_}));
    calls.push_back(rw::Call::Send(Filled(3000, 100 + rank_), {.peer = next_}));
    calls.push_back(rw::Call::Recv(received.Slice(3000, 6000), {.peer = previous_}));
    round % 2 == 0 ? world_.Batch(std::move(calls)) : world_.BatchAsync(std::move(calls)).Wait();
    for (const Trial& trial : trials) trial.Verify();
    EXPECT_THAT(received.Slice(0, 3000).ToVector<int>(), Each(previous_));
    EXPECT_THAT(received.Slice(3000, 6000).ToVector<int>(), Each(100 + previous_));
  }
}

TEST_F(Conformance, SendsAndReceivesAnyTypeAndSize) {
  for (const int64_t bytes : {0, 8, 2048, 2056, 16'392, 300'000, 3'000'000}) {
    const auto dtype = static_cast<DType>(Draw(kDTypes));
    const reference::Call data = {
        .dtype = dtype, .count = bytes / SizeOf(dtype), .seed = random_()};
    const auto load = [&](const reference::Bytes& values, const rw::TensorView& to) {
      Copy({values.data(), dtype, to.shape(), rw::Location::kCpu}, to);
    };
    const auto holds = [&](const rw::Tensor& tensor, int owner) {
      const rw::ConstTensorView view(tensor.data(), DType::kUInt8, {bytes}, tensor.location());
      return view.ToVector<uint8_t>() == data.Input(owner);
    };
    const rw::Tensor own = Draw(2) == 0 ? world_.NewTensor({data.count}, dtype)
                                        : rw::Tensor::Empty({data.count}, dtype);
    const rw::Tensor other = rw::Tensor::Empty({data.count}, dtype);
    load(data.Input(rank_), own);

    if (rank_ % 2 == 0 && rank_ + 1 < size_) world_.Send(own, {.peer = rank_ + 1});
    if (rank_ % 2 == 1) world_.RecvAsync(other, {.peer = rank_ - 1}).Wait();
    if (rank_ % 2 == 1) world_.SendAsync(own, {.peer = rank_ - 1}).Wait();
    if (rank_ % 2 == 0 && rank_ + 1 < size_) world_.Recv(other, {.peer = rank_ + 1});
    EXPECT_TRUE((rank_ ^ 1) >= size_ || holds(other, rank_ ^ 1)) << bytes;

    world_.SendRecv(own, other, {.from = previous_, .to = next_});
    EXPECT_TRUE(holds(other, previous_)) << bytes;
    world_.SendRecvAsync(own, own, {.from = next_, .to = previous_}).Wait();
    EXPECT_TRUE(holds(own, next_)) << bytes;
  }
}

TEST_F(Conformance, HasOneBufferForms) {
  const rw::Tensor sum = Filled(3, rank_ + 1);
  world_.Reduce(sum, {.root = size_ - 1});
  EXPECT_THAT(sum.ToVector<int>(), Each(rank_ == size_ - 1 ? size_ * (size_ + 1) / 2 : rank_ + 1));
  world_.Broadcast(sum, {.root = size_ - 1});
  EXPECT_THAT(sum.ToVector<int>(), Each(size_ * (size_ + 1) / 2));

  std::vector<int> everyone(size_);
  std::iota(everyone.begin(), everyone.end(), 0);
  const rw::Tensor gathered = Filled(size_, rank_);
  world_.AllGather(gathered);
  EXPECT_EQ(gathered.ToVector<int>(), everyone);
  world_.AllToAll(gathered);
  EXPECT_THAT(gathered.ToVector<int>(), Each(rank_));

  const rw::Counts counts(everyone.begin(), everyone.end());
  const rw::Tensor stairs = Filled(size_ * (size_ - 1) / 2, rank_);
  world_.AllGather(stairs, {.counts = counts});
  std::vector<int> expected;
  for (const int member : everyone) expected.insert(expected.end(), member, member);
  EXPECT_EQ(stairs.ToVector<int>(), expected);
}

TEST_F(Conformance, AveragesWithoutBiasOrOverflow) {
  const rw::Tensor ones = Filled(50, rw::BFloat16(1.0F));
  const rw::Tensor large = Filled(50, rw::Float16(60000.0F));
  const rw::Tensor tiny = Filled(20'000, rw::Float16(0x1p-24F));
  for (const rw::Tensor& tensor : {ones, large, tiny})
    world_.AllReduce(tensor, {.op = ReduceOp::kAverage});
  EXPECT_THAT(ones.ToVector<rw::BFloat16>(), Each(rw::BFloat16(1.0F)));
  EXPECT_THAT(large.ToVector<rw::Float16>(), Each(rw::Float16(60000.0F)));
  EXPECT_THAT(tiny.ToVector<rw::Float16>(), Each(rw::Float16(0x1p-24F)));
}

TEST_F(Conformance, GivesAllRanksTheSameBits) {
  for (const int count : {10, 200'000}) {
    std::mt19937 own(rank_);
    std::vector<float> values(count);
    for (float& value : values) value = std::normal_distribution<float>()(own);
    const rw::Tensor sum = rw::Tensor::From(values);
    world_.AllReduce(sum);
    const rw::Tensor first = rw::Tensor::From(sum);
    world_.Broadcast(first, {.root = 0});
    EXPECT_TRUE(sum.ToVector<float>() == first.ToVector<float>());
  }
}

TEST_F(Conformance, KeepsTheTensorsOfAnAsynchronousCallAlive) {
  std::vector<rw::Tensor> results;
  std::vector<rw::Work> work;
  for (int i = 0; i < 20; ++i) {
    results.push_back(rw::Tensor::Empty({50'000}, DType::kInt32));
    work.push_back(world_.AllReduceAsync(Filled(50'000, i), results.back()));
    world_.AllReduceAsync(Filled(50'000, -1));  // Nobody holds this one at all.
  }
  for (int i = 19; i >= 0; --i) {
    work[i].Synchronize();
    EXPECT_TRUE(work[i].IsComplete());
    EXPECT_TRUE(results[i].ToVector<int>() == std::vector(50'000, i * size_));
  }
  world_.Synchronize();
}

TEST_F(Conformance, DoesNotDeadlockAcrossGroupsInOneOrder) {
  const rw::Communicator twin = TheJob().NewGroup("twin", world_.group().ranks());
  const UserStream streams[] = {UserStream(OnGpu()), UserStream(OnGpu())};
  const rw::Tensor tensors[] = {Filled(100, int64_t{1}), Filled(100, int64_t{2})};
  int64_t expected = 1;
  for (int round = 0; round < 12; ++round, expected *= size_) {
    const rw::Work first = world_.AllReduceAsync(tensors[0], {.stream = streams[0]});
    twin.AllReduce(tensors[1], {.stream = streams[1]});
    first.Wait();
  }
  EXPECT_THAT(tensors[0].ToVector<int64_t>(), Each(expected));
  EXPECT_THAT(tensors[1].ToVector<int64_t>(), Each(2 * expected));
  TheJob().DestroyGroup(twin);
}

TEST_F(Conformance, KeepsUpWithThousandsOfCallsInARow) {
  const rw::Tensor value = Filled(1, rank_);
  for (int i = 0; i < 1500; ++i) {
    world_.AllReduce(value, {.op = ReduceOp::kMax});
    if (i % 500 == 0) world_.BarrierAsync();
  }
  EXPECT_THAT(value.ToVector<int>(), ElementsAre(size_ - 1));
}

TEST_F(Conformance, TakesHostRangesOnAnyTarget) {
  std::vector<float> sums(1000, 1);
  world_.AllReduce(sums);
  EXPECT_THAT(sums, Each(size_));
  std::array<bool, 2> flags = {rank_ == 0, false};
  world_.AllReduceAsync(flags).Wait();
  EXPECT_THAT(flags, ElementsAre(true, false));
  std::string text = rank_ == 0 ? "hello" : ".....";
  world_.Broadcast(text, {.root = 0});
  EXPECT_EQ(text, "hello");
  std::vector<int> all(rank_ == 0 ? size_ : 0);
  world_.Gather(std::vector{7}, all, {.root = 0});
  EXPECT_THAT(all, Each(7));
  world_.Barrier();
}

TEST_F(Conformance, RefusesBadArgumentsAndStaysUsable) {
  const rw::Tensor four = Filled(4 * size_, 1);
  const rw::Tensor odd = Filled(4 * size_ + 1, 1);
  const auto refuses = [](const auto& call, const char* text) {
    EXPECT_THAT(call, ThrowsMessage<rw::Error>(HasSubstr(text)));
  };
  if (rank_ == 0) {  // Alone, since nothing may reach the peers.
    EXPECT_THROW(world_.AllReduce(Filled(1, int16_t{1})), rw::TypeError);
    EXPECT_THROW(world_.AllReduce(Filled(0, uint16_t{1}), {.op = ReduceOp::kMax}), rw::TypeError);
    EXPECT_THROW(world_.AllReduce(rw::Tensor::From({true}), {.op = ReduceOp::kAverage}),
                 rw::TypeError);
    EXPECT_THROW(world_.AllReduce(Filled(1, 1.0F), {.op = ReduceOp::kBitwiseOr}), rw::TypeError);
    if (TheJob().location() == rw::Location::kGpu)
      refuses([&] { world_.AllReduce(four, {.op = ReduceOp::kBitwiseOr}); },
              "NCCL has no bitwise_or");
    EXPECT_THROW(world_.AllReduce(four, Filled(4 * size_, 1.0F)), rw::TypeError);
    EXPECT_THROW(world_.Broadcast(four, {.root = -1}), rw::ValueError);
    refuses([&] { world_.Broadcast(four, {.root = size_}); }, "conformance_test.cc:");
    refuses([&] { world_.Broadcast(four, {.root = int64_t{1} << 32}); }, "no group has a rank");
    refuses([&] { world_.AllReduce(four, odd); }, "the output has");
    refuses([&] { world_.AllGather(four.Slice(0, 4), odd); }, "the output has");
    refuses([&] { world_.AllReduce(odd.Slice(0, 2), odd.Slice(1, 3)); }, "overlap");
    refuses([&] { world_.AllGather(four, odd, {.counts = rw::Counts(size_ + 1)}); }, "entries");
    refuses([&] { world_.AllGather(four, odd, {.counts = rw::Counts(size_, -1)}); }, "negative");
    refuses([&] { world_.AllToAll(four, {.send_counts = rw::Counts(size_, 4)}); }, "recv_counts");
    refuses([&] { world_.Send(four, {.peer = 0}); }, "its own peer");
    refuses([&] { world_.SendRecv(four, odd, {.from = 0, .to = 0}); }, "does not match");
    refuses([&] { world_.Batch({rw::Call::AllReduce(four), rw::Call::AllReduce(four)}); },
            "two outputs");
  }
  world_.AllReduce(four);
  EXPECT_THAT(four.ToVector<int>(), Each(size_));
}

template <class Input>
concept StartsWith = requires(rw::Communicator group, rw::Tensor output) {
  group.AllGatherAsync(std::declval<Input>(), output);
};
static_assert(StartsWith<std::vector<float>&> && StartsWith<const std::vector<float>&> &&
              StartsWith<std::span<const float>> && StartsWith<rw::Tensor>);
static_assert(!StartsWith<std::vector<float>> && !StartsWith<std::array<float, 2>>);
static_assert(!std::convertible_to<const std::vector<float>&, rw::TensorView> &&
              !std::convertible_to<std::vector<float>, rw::TensorView>);
static_assert(!std::default_initializable<rw::BroadcastOptions>);

}  // namespace
