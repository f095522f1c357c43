#include "parallel/training/agreement.h"

#include <algorithm>
#include <map>

#include "context/log.h"
#include "parallel/call/signature.h"
#include "rankwise/parallel/training/values.h"
#include "runtime/observe/recording.h"

namespace rankwise::internal {

void RequireAgreement(const Communicator& group, std::string_view subject,
                      std::span<const std::string> facts, CallSite site) {
  std::vector<uint64_t> hashes;
  uint64_t total = 0;
  for (const std::string& fact : facts) {
    uint64_t& hash = hashes.emplace_back(fact.size());
    for (const char c : fact) hash = Mix(hash, static_cast<uint8_t>(c));
    total = Mix(total, hash);
  }
  std::array extremes = {total, ~total};
  group.AllReduce(extremes, {.op = ReduceOp::kMax}, site);
  if (extremes[0] == ~extremes[1]) return;

  hashes.resize(AllReduceValue(group, hashes.size(), ReduceOp::kMax, site));
  std::vector<uint64_t> least(hashes.size());
  group.AllReduce(hashes, least, {.op = ReduceOp::kMin}, site);
  group.AllReduce(hashes, {.op = ReduceOp::kMax}, site);
  const size_t first = std::ranges::mismatch(hashes, least).in1 - hashes.begin();
  const std::vector<std::string> versions =
      AllGatherStrings(group, first < facts.size() ? facts[first] : "the list has ended", site);
  std::map<std::string, std::vector<int>> holders;
  for (int member = 0; member < group.size(); ++member) {
    holders[versions[member]].push_back(group.group().ToWorldRank(member));
  }
  std::string text = Message("ranks disagree on {} in group \"{}\", at {}", subject, group.name(),
                             DescribeSite(CallRecord({}, site)));
  constexpr int kMaxVersions = 8;
  for (int shown = 0; const auto& [version, ranks] : holders) {
    if (shown++ < kMaxVersions) text += fmt::format("\n  {}: {}", DescribeRanks(ranks), version);
  }
  if (holders.size() > kMaxVersions)
    text += fmt::format("\n  and {} more", holders.size() - kMaxVersions);
  throw MismatchError(text);
}

std::string DescribeListed(std::string_view noun, size_t index, const ConstTensorView& tensor) {
  return fmt::format("{} {} is {} on the {}", noun, index, DescribeTensor(tensor),
                     Name(tensor.location()));
}

}  // namespace rankwise::internal
