#include "launch/protocol.h"

#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <climits>
#include <optional>

#include "context/log.h"
#include "launch/posix.h"
#include "parallel/transport/socket/handshake.h"

namespace rankwise::launch {
namespace {

// Linux limits one variable to 128 KiB.
constexpr size_t kVariableBytes = 100000;
// A report is a line of exactly this size: token, kind, rank, text in hex, padding. mpirun reads a
// rank's pipe in multiples of it, and so never puts another rank's bytes in the middle of one.
constexpr size_t kReportBytes = 256;
constexpr size_t kRankDigits = 7;

// mpirun forwards every variable whose name starts so.
std::string PlanVariable(size_t part) { return fmt::format("OMPI_RANKWISE_PLAN_{}", part); }

std::string ToHex(std::string_view bytes) {
  return internal::sockets::Hex(
      {reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size()});
}

// Stops at the first other character.
std::string FromHex(std::string_view hex) {
  std::string bytes;
  for (unsigned char byte = 0; hex.size() >= 2; hex.remove_prefix(2)) {
    if (std::from_chars(&hex[0], &hex[1] + 1, byte, 16).ec != std::errc()) break;
    bytes += static_cast<char>(byte);
  }
  return bytes;
}

Report ParseReport(std::string_view after_token) {
  Report report = {.kind = static_cast<Report::Kind>(after_token[0]),
                   .text = FromHex(after_token.substr(1 + kRankDigits))};
  std::from_chars(&after_token[1], &after_token[1 + kRankDigits], report.rank);
  return report;
}

}  // namespace

// The token, the folder, the variables, an empty field and the command, each ended by a NUL.
void ExportPlan(const Plan& plan) {
  std::string bytes = plan.token + '\0' + plan.folder + '\0';
  for (const std::string& variable : plan.variables) bytes += variable + '\0';
  bytes += '\0';
  for (const std::string& argument : plan.command) bytes += argument + '\0';
  const std::string hex = ToHex(bytes);
  for (size_t part = 0; part * kVariableBytes < hex.size(); ++part) {
    setenv(PlanVariable(part).c_str(), hex.substr(part * kVariableBytes, kVariableBytes).c_str(),
           1);
  }
}

Plan ImportPlan() {
  std::string bytes;
  for (size_t part = 0; const char* hex = std::getenv(PlanVariable(part).c_str()); ++part) {
    bytes += FromHex(hex);
    unsetenv(PlanVariable(part).c_str());
  }
  std::vector<std::string> fields;
  for (size_t at = 0; at < bytes.size(); at += fields.back().size() + 1) {
    fields.emplace_back(bytes.c_str() + at);
  }
  const auto gap = std::ranges::find(fields, "");
  if (gap - fields.begin() < 2 || fields.end() - gap < 2) {
    internal::Throw<ValueError>("only `rankwise run` uses {}", kKeeperArgument);
  }
  return {fields[0], fields[1], {fields.begin() + 2, gap}, {gap + 1, fields.end()}};
}

void SendReport(std::string_view token, const Report& report) {
  const std::string head =
      fmt::format("{}{}{:0{}}", token, static_cast<char>(report.kind), report.rank, kRankDigits);
  const size_t capacity = (kReportBytes - head.size() - 1) / 2;
  std::string_view rest = report.text;
  std::string lines;
  do {
    lines += fmt::format("{:<{}}\n", head + ToHex(rest.substr(0, capacity)), kReportBytes - 1);
    rest.remove_prefix(std::min(capacity, rest.size()));
    if (rest.empty() || lines.size() == PIPE_BUF) WriteAll(STDERR_FILENO, std::exchange(lines, ""));
  } while (!rest.empty());
}

ReportReader::Batch ReportReader::Read(std::string_view bytes) {
  const std::string pulse_line = fmt::format(": Forwarding signal {} to job\n", kPulse);
  Batch batch;
  unfinished_line_ += bytes;
  std::string_view rest = unfinished_line_;
  for (size_t end = 0; (end = rest.find('\n')) != std::string_view::npos;
       rest.remove_prefix(end + 1)) {
    const std::string_view line = rest.substr(0, end + 1);
    const size_t start = line.size() - std::min(line.size(), kReportBytes);
    const bool is_report = line.size() >= kReportBytes && line.substr(start).starts_with(token_);
    const std::string_view other = is_report ? line.substr(0, start) : line;
    if (!other.ends_with(pulse_line)) batch.other_text += other;
    if (is_report) batch.reports.push_back(ParseReport(line.substr(start + token_.size())));
  }
  unfinished_line_.erase(0, unfinished_line_.size() - rest.size());
  return batch;
}

}  // namespace rankwise::launch
