#include "parallel/job/meeting/meeting_point.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>

#include "context/log.h"
#include "context/option_text.h"
#include "parallel/job/meeting/pmi.h"
#include "parallel/job/meeting/secret.h"
#include "parallel/transport/mpi/mpi_library.h"
#include "parallel/transport/socket/handshake.h"
#include "parallel/transport/socket/interfaces.h"

namespace rankwise::internal {
namespace {

std::optional<uint16_t> MasterPort() {
  const std::string text = Variable("MASTER_PORT");
  if (text.empty()) return std::nullopt;
  const std::optional<int64_t> port = ParseInteger(text);
  if (!port || *port < 1 || *port > UINT16_MAX)
    Throw<ValueError>("MASTER_PORT must be from 1 to 65535, not \"{}\"", text);
  return static_cast<uint16_t>(*port);
}

std::string MasterHost(const Launcher& launcher) {
  std::string host = Variable("MASTER_ADDR");
  if (host.starts_with('[') && host.ends_with(']')) return host.substr(1, host.size() - 2);
  if (std::ranges::count(host, ':') == 1)
    Throw<ValueError>("MASTER_ADDR is \"{}\", but the port belongs in MASTER_PORT", host);
  // Slurm knows better than an address that is left over from runs on one host.
  if ((host.empty() || sockets::IsLoopback(host)) &&
      launcher.job_id.starts_with(Variable("SLURM_JOB_ID") + '.'))
    return FirstSlurmHost(Variable("SLURM_STEP_NODELIST"));
  return host;
}

}  // namespace

MeetingPoint MeetingPoint::Invent(bool one_host) {
  constexpr size_t kMaxHosts = 16;  // PMI's values are short.
  MeetingPoint point = {.name = sockets::RandomText(16), .secret = sockets::RandomText(32)};
  if (!one_host) point.hosts = sockets::AddressesOf(sockets::ChooseInterfaces(""));
  point.hosts.resize(std::min(point.hosts.size(), kMaxHosts));
  return point;
}

std::string MeetingPoint::Encode() const {
  return fmt::format("{},{}{}{}", name, secret, hosts.empty() ? "" : ",", fmt::join(hosts, ","));
}

MeetingPoint MeetingPoint::Decode(std::string_view word) {
  const std::vector<std::string_view> parts = SplitAt(',', word);
  if (parts.size() < 2) Throw<RuntimeError>("the launcher has not passed on rank 0's address");
  return {std::string(parts[0]), std::string(parts[1]), {parts.begin() + 2, parts.end()}};
}

MeetingPoint MeetingPoint::Of(const Launcher& launcher, Seconds timeout) {
  const bool one_host = launcher.local_size == launcher.size;
  if (launcher.job_id.empty() && pmi::IsOffered()) {
    // A launcher ends a job whose rank has spoken PMI and does not say goodbye, so one host does
    // without. PMI's keys cannot change, so all of a process's jobs use one point.
    if (one_host) return {.name = pmi::LocalJobId(), .secret = GivenSecret()};
    static const MeetingPoint point = Decode(pmi::FromRankZero(
        launcher.rank, launcher.rank == 0 ? Invent(/*one_host=*/false).Encode() : "", timeout));
    return point;
  }

  MeetingPoint point = {.name = launcher.job_id, .secret = GivenSecret(), .port = MasterPort()};
  const std::string host = MasterHost(launcher);
  if (point.name.empty() && point.port) point.name = std::to_string(*point.port);
  if (point.name.empty() || (host.empty() && !one_host)) {
    const bool lacks_mpi = mpi::Knows(launcher) && !mpi::Load();
    Throw<RuntimeError>(
        "this is rank {} of {} by {}, which does not say where the other ranks are{}. Set {}, or "
        "start the job with `rankwise run`",
        launcher.rank, *launcher.size, launcher.name,
        lacks_mpi ? fmt::format(", since {} cannot be loaded", mpi::LibraryName()) : "",
        host.empty() && !one_host ? "MASTER_ADDR to rank 0's host and MASTER_PORT to a free port"
                                  : "MASTER_PORT to a free port");
  }
  if (one_host || sockets::IsLoopback(host)) return point;
  point.hosts = {host};
  if (point.secret.empty()) point.secret = SecretInHome();
  if (Variable("TORCHELASTIC_USE_AGENT_STORE") == "True") point.port.reset();  // torchrun has it.
  return point;
}

// Jobs whose ranks 0 are on different hosts often have the same name, such as 29500.
std::string MeetingPoint::LocalName() const {
  const std::string place = fmt::format("{} {} {}", geteuid(), name, fmt::join(hosts, " "));
  return "rankwise-" + sockets::Hex(sockets::DigestOf(place));
}

// MASTER_PORT may be held by a store of PyTorch's. The spare ports lie below those that jobs and
// the kernel usually pick.
std::vector<uint16_t> MeetingPoint::Ports() const {
  constexpr int kSpares = 3;
  constexpr int kFirstSpare = 19000;
  constexpr int kSpareRange = 8000;
  std::vector<uint16_t> ports;
  if (port) ports.push_back(*port);
  const sockets::Digest digest = sockets::DigestOf(name);
  for (int i = 0; i < kSpares; ++i)
    ports.push_back(kFirstSpare + (digest[2 * i] << 8 | digest[2 * i + 1]) % kSpareRange);
  return ports;
}

}  // namespace rankwise::internal
