#include "parallel/health/mismatch_report.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>

#include "context/log.h"
#include "parallel/health/health.h"

namespace rankwise::internal {
namespace {

constexpr size_t kMaxRows = 8;

// What some ranks did.
struct Row {
  std::vector<int> ranks;
  std::string call;
  std::string site;
};

std::string Tabulate(const Health& health, std::vector<Row> rows) {
  const size_t left_out = rows.size() - std::min(rows.size(), kMaxRows);
  rows.resize(rows.size() - left_out);
  std::array<size_t, 3> widths = {};
  for (const Row& row : rows) {
    widths = {std::max(widths[0], DescribeRanks(row.ranks).size()),
              std::max(widths[1], row.call.size()), std::max(widths[2], row.site.size())};
  }
  std::string text;
  for (const Row& row : rows) {
    const std::string ranks = DescribeRanks(row.ranks);
    text += fmt::format("\n  {:{}}  {:{}}  {:{}} {}", ranks, widths[0], row.call, widths[1],
                        row.site, widths[2], health.Locate(row.ranks).substr(ranks.size()));
  }
  return left_out == 0 ? text : fmt::format("{}\n  and {} more", text, left_out);
}

// The counts in one table of offsets.
struct Table {
  std::span<const int64_t> offsets;
  int64_t operator[](int member) const { return offsets[member + 1] - offsets[member]; }
};

// A long table is shown only where it first differs from the first member's.
std::string DescribeCounts(Table table, Table first, int size) {
  if (size <= 8) {
    std::vector<int64_t> counts(size);
    for (int member = 0; member < size; ++member) counts[member] = table[member];
    return fmt::format(" with counts {{{}}}", fmt::join(counts, ", "));
  }
  for (int member = 0; member < size; ++member) {
    if (table[member] == first[member]) continue;
    return fmt::format(" with counts[{}] = {}, not {}", member, table[member], first[member]);
  }
  return "";
}

std::vector<Row> SplitRows(const Group& members, std::span<const CallRecord> calls,
                           std::span<const int64_t> tables) {
  const int size = members.size();
  const auto table = [&](int index) {
    return Table{tables.subspan(size_t{1} * index * (size + 1))};
  };
  std::vector<Row> rows;
  for (int from = 0; from < size; ++from) {
    for (int to = 0; to < size && rows.size() < kMaxRows; ++to) {
      const int64_t sent = table(2 * from)[to];
      const int64_t expected = table(2 * to + 1)[from];
      if (sent == expected) continue;
      const int sender = members.ToWorldRank(from);
      const int receiver = members.ToWorldRank(to);
      rows.push_back({{sender},
                      fmt::format("AllToAll sends {} elements to rank {}", sent, receiver),
                      DescribeSite(calls[from])});
      rows.push_back({{receiver},
                      fmt::format("AllToAll expects {} elements from rank {}", expected, sender),
                      DescribeSite(calls[to])});
    }
  }
  return rows;
}

std::vector<Row> CallRows(const Group& members, std::span<const CallRecord> calls,
                          std::span<const int64_t> tables) {
  const int size = members.size();
  std::map<std::pair<std::string, std::string>, std::vector<int>> alike;
  for (int member = 0; member < size; ++member) {
    std::string call = Describe(calls[member].signature);
    if (!tables.empty()) {
      call += DescribeCounts({tables.subspan(size_t{1} * member * (size + 1))}, {tables}, size);
    }
    alike[{call, DescribeSite(calls[member])}].push_back(members.ToWorldRank(member));
  }
  std::vector<Row> rows;
  rows.reserve(alike.size());
  for (auto& [key, ranks] : alike) rows.push_back({std::move(ranks), key.first, key.second});
  std::ranges::sort(rows, {}, [](const Row& row) { return std::ranges::min(row.ranks); });
  return rows;
}

}  // namespace

bool DifferOnlyInTables(std::span<const CallRecord> calls) {
  const auto without_table = [](Signature signature) {
    signature.table_hash = 0;
    return Hash(signature);
  };
  return std::ranges::all_of(calls, [&](const CallRecord& call) {
    return IsUneven(call.signature) &&
           without_table(call.signature) == without_table(calls.front().signature);
  });
}

std::string ReportMismatch(const GroupStatus& group, std::span<const CallRecord> calls,
                           std::span<const int64_t> tables) {
  const Group& members = group.members();
  const bool splits = !tables.empty() && calls.front().signature.kind == CallKind::kAllToAll;
  return Message("ranks disagree on call {} of group \"{}\" ({} ranks){}{}",
                 group.current_call().collectives, members.name(), members.size(),
                 Tabulate(group.health(), (splits ? SplitRows : CallRows)(members, calls, tables)),
                 calls.front().signature.location == Location::kGpu
                     ? "\n  Whatever the GPU was to compute after this call is undefined."
                     : "");
}

std::string ReportTransferMismatch(const GroupStatus& group, int peer, const CallRecord& own,
                                   const CallRecord& theirs) {
  const Group& members = group.members();
  std::vector<Row> rows = {
      {{members.ToWorldRank(group.rank())}, Describe(own.signature), DescribeSite(own)},
      {{members.ToWorldRank(peer)}, Describe(theirs.signature), DescribeSite(theirs)}};
  if (own.signature.kind == CallKind::kRecv) std::swap(rows[0], rows[1]);
  std::string text = Message("ranks disagree on a transfer in group \"{}\"{}", members.name(),
                             Tabulate(group.health(), rows));
  if (own.signature.tag == theirs.signature.tag) return text;
  const bool receives = own.signature.kind == CallKind::kRecv;
  return fmt::format(
      "{}\n  a receive with tag {} met a send with tag {}. Transfers between two ranks match in "
      "order, so make them in one order",
      text, (receives ? own : theirs).signature.tag, (receives ? theirs : own).signature.tag);
}

std::string ReportCreationMismatch(const Health& health, int other_rank,
                                   const std::string& other_call, const Creation& other,
                                   const std::string& own_call, const Creation& own) {
  std::string text =
      Message("ranks disagree on making a group\n  {}: {}\n  {}: {}", health.Locate(other_rank),
              other_call, health.Locate(health.rank()), own_call);
  if (other.ranks == own.ranks) return text;
  const auto position = std::ranges::mismatch(other.ranks, own.ranks).in1 - other.ranks.begin();
  return fmt::format("{}\n  their member lists first differ at position {}", text, position);
}

}  // namespace rankwise::internal
