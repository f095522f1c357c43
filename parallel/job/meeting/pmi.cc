#include "parallel/job/meeting/pmi.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstdlib>

#include "context/launcher.h"
#include "context/log.h"
#include "context/option_text.h"
#include "parallel/job/meeting/meeting.h"

namespace rankwise::internal::pmi {
namespace {

int OfferedSocket() { return static_cast<int>(ParseInteger(Variable("PMI_FD")).value_or(-1)); }

std::optional<pid_t> LauncherProcess() {
  ucred peer{};
  socklen_t length = sizeof(peer);
  if (getsockopt(OfferedSocket(), SOL_SOCKET, SO_PEERCRED, &peer, &length) != 0)
    return std::nullopt;
  return peer.pid;
}

bool Tell(int socket, const std::string& line) {
  return send(socket, (line + '\n').c_str(), line.size() + 1, MSG_NOSIGNAL) > 0;
}

// Gives the value of `key` in the answer. It reads no further than that line, since the program's
// own MPI may use the socket too.
std::string Ask(int socket, StartupWait& wait, const std::string& request, std::string_view key) {
  std::string answer;
  bool open = Tell(socket, request);
  for (char byte = 0; open && byte != '\n';) {
    const ssize_t count = recv(socket, &byte, 1, MSG_DONTWAIT);
    open = count > 0 || (count < 0 && (errno == EAGAIN || errno == EINTR));
    if (count > 0) answer += byte;
    if (count < 0 && open) wait.Pause([] { return "\n  the launcher does not say for which"; });
  }
  std::string value;
  for (const std::string_view word : SplitAt(' ', Trimmed(answer))) {
    if (word.starts_with("rc=") && word != "rc=0") open = false;
    if (word.starts_with(fmt::format("{}=", key))) value = word.substr(key.size() + 1);
  }
  if (open) return value;
  Throw<RuntimeError>("the launcher has refused PMI's {}", request.substr(0, request.find(' ')));
}

// Not sooner, since the program may yet start its own MPI.
void SayGoodbyeAtExit(int socket) {
  static const int kSocket = socket;
  static const pid_t kRank = getpid();
  std::atexit([] {
    constexpr int kAnswerMilliseconds = 1000;
    pollfd answer = {kSocket, POLLIN, 0};
    if (getpid() == kRank && Tell(kSocket, "cmd=finalize")) poll(&answer, 1, kAnswerMilliseconds);
  });
}

}  // namespace

bool IsOffered() { return LauncherProcess().has_value(); }

std::string LocalJobId() { return fmt::format("pmi {}", LauncherProcess().value_or(0)); }

std::string FromRankZero(int rank, const std::string& word, Seconds timeout) {
  const int socket = fcntl(OfferedSocket(), F_DUPFD_CLOEXEC, 0);  // That MPI would close the first.
  StartupWait wait(rank, timeout);
  Ask(socket, wait, "cmd=init pmi_version=1 pmi_subversion=1", "rc");
  SayGoodbyeAtExit(socket);
  const std::string key =
      fmt::format("kvsname={} key=rankwise", Ask(socket, wait, "cmd=get_my_kvsname", "kvsname"));
  if (rank == 0) Ask(socket, wait, fmt::format("cmd=put {} value={}", key, word), "rc");
  Ask(socket, wait, "cmd=barrier_in", "rc");
  return Ask(socket, wait, "cmd=get " + key, "value");
}

}  // namespace rankwise::internal::pmi
