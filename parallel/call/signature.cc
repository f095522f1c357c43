#include "parallel/call/signature.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <vector>

namespace rankwise::internal {

std::string_view Name(CallKind kind) {
  constexpr std::string_view kNames[] = {
      "AllGather",     "AllReduce", "AllToAll", "Barrier", "Broadcast", "Gather",      "Reduce",
      "ReduceScatter", "Scatter",   "Recv",     "Send",    "NewGroup",  "DestroyGroup"};
  const auto index = static_cast<size_t>(kind);
  return index < std::size(kNames) ? kNames[index] : "an unknown call";
}

CallRecord::CallRecord(const Signature& call, CallSite site) : signature(call), line(site.line) {
  const char* slash = std::strrchr(site.file, '/');
  std::string_view name = slash == nullptr ? site.file : slash + 1;
  name.remove_prefix(name.size() - std::min(name.size(), sizeof(file) - 1));
  while (!name.empty() && (name.front() & 0xc0) == 0x80) name.remove_prefix(1);  // Cut UTF-8.
  name.copy(file, name.size());
}

std::string Describe(const Signature& call) {
  if (IsTransfer(call.kind) && call.batch == kFirstContact)
    return fmt::format("the first GPU transfer with peer {} (it holds up the host)", call.root);
  std::vector<std::string> arguments;
  if (IsReduction(call.kind)) arguments.emplace_back(Name(call.op));
  if (call.kind != CallKind::kBarrier && call.kind < CallKind::kNewGroup) {
    arguments.push_back(fmt::format("{}[{}]{}", Name(call.dtype),
                                    IsUneven(call) ? "uneven" : std::to_string(call.count),
                                    call.location == Location::kGpu ? " on GPU" : ""));
  }
  if (HasRoot(call.kind)) arguments.push_back(fmt::format("root {}", call.root));
  if (IsTransfer(call.kind))
    arguments.push_back(call.root == kAnyPeer ? "any peer" : fmt::format("peer {}", call.root));
  if (call.tag != 0) {
    arguments.push_back(
        fmt::format("{} {}", IsTransfer(call.kind) ? "tag" : "gradient bucket", call.tag));
  }
  if (call.registered != 0) {
    const bool has_place = call.table_hash != 0 && !IsUneven(call);
    arguments.push_back(has_place ? fmt::format("registered at place {:04x}", call.table_hash >> 48)
                                  : "registered");
  }
  if (call.captured != 0) arguments.emplace_back(call.replayed != 0 ? "replayed" : "captured");
  if (call.batch > 1) arguments.push_back(fmt::format("in a batch of {}", uint32_t{call.batch}));
  return fmt::format("{}({})", Name(call.kind), fmt::join(arguments, ", "));
}

std::string DescribeSite(const CallRecord& record) {
  const std::string_view file(record.file, strnlen(record.file, sizeof(record.file)));
  return record.line > 0 ? fmt::format("{}:{}", file, record.line) : std::string(file);
}

std::string Describe(const CallRecord& record) {
  return fmt::format("{} at {}", Describe(record.signature), DescribeSite(record));
}

std::string DescribeRanks(std::span<const int> ranks) {
  constexpr size_t kMaxRuns = 6;
  std::vector<int> sorted(ranks.begin(), ranks.end());
  std::ranges::sort(sorted);
  std::vector<std::string> runs;
  size_t next = 0;
  while (next < sorted.size() && runs.size() < kMaxRuns) {
    const int first = sorted[next++];
    int last = first;
    while (next < sorted.size() && sorted[next] == last + 1) last = sorted[next++];
    runs.push_back(first == last ? std::to_string(first) : fmt::format("{}-{}", first, last));
  }
  return fmt::format("rank{} {}{}", sorted.size() == 1 ? "" : "s", fmt::join(runs, ", "),
                     next < sorted.size() ? fmt::format(" and {} more", sorted.size() - next) : "");
}

}  // namespace rankwise::internal
