// Calls on more than 2^31 elements, for two ranks.

#include <gtest/gtest.h>

#include <cstring>

#include "tests/support/job_main.h"

namespace rw = rankwise;

namespace {

constexpr int64_t kCount = (int64_t{1} << 31) + 4098;
constexpr int64_t kBlock = 251 * 4096;  // The pattern's period divides no power of two.

std::vector<uint8_t> Pattern(int factor) {
  std::vector<uint8_t> block(kBlock);
  for (int64_t i = 0; i < kBlock; ++i) block[i] = static_cast<uint8_t>(i % 251 * factor);
  return block;
}

void Fill(const rw::Tensor& tensor, int factor) {
  const std::vector<uint8_t> block = Pattern(factor);
  for (int64_t at = 0; at < tensor.size(); at += kBlock) {
    const int64_t length = std::min(kBlock, tensor.size() - at);
    rw::Copy(std::span(block).first(length), tensor.Slice(at, at + length));
  }
}

bool Holds(const rw::Tensor& tensor, int factor) {
  const std::vector<uint8_t> block = Pattern(factor);
  std::vector<uint8_t> part(kBlock);
  for (int64_t at = 0; at < tensor.size(); at += kBlock) {
    const int64_t length = std::min(kBlock, tensor.size() - at);
    rw::Copy(tensor.Slice(at, at + length), std::span(part).first(length));
    if (std::memcmp(part.data(), block.data(), length) != 0) return false;
  }
  return true;
}

TEST(Large, CountsAre64Bit) {
  const rw::Communicator world = TheJob().world();
  ASSERT_EQ(world.size(), 2);
  const int rank = world.rank();
  const rw::Tensor tensor = rw::Tensor::Empty({kCount}, rw::DType::kUInt8);

  Fill(tensor, rank + 1);
  world.AllReduce(tensor);
  EXPECT_TRUE(Holds(tensor, 3));

  if (rank == 1) Fill(tensor, 5);
  world.Broadcast(tensor, {.root = 1});
  EXPECT_TRUE(Holds(tensor, 5));

  if (rank == 0) Fill(tensor, 7);
  rank == 0 ? world.Send(tensor, {.peer = 1}) : world.Recv(tensor, {.peer = 0});
  EXPECT_TRUE(Holds(tensor, 7));

  const rw::Counts counts = {kCount - 1000, 1000};
  const rw::Tensor parts[] = {tensor.Slice(0, counts[0]), tensor.Slice(counts[0], kCount)};
  Fill(parts[rank], 9 + rank);
  world.AllGather(tensor, {.counts = counts});
  EXPECT_TRUE(Holds(parts[0], 9) && Holds(parts[1], 10));

  world.ReduceScatter(tensor, parts[rank], {.counts = counts});
  EXPECT_TRUE(Holds(parts[rank], 2 * (9 + rank)));
}

}  // namespace
