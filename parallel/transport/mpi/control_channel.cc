#include "parallel/transport/mpi/control_channel.h"

#include <cstring>

#include "rankwise/context/error.h"

namespace rankwise::internal::mpi {
namespace {

// A message to or from a dead peer is lost. Its death is reported by other means.
template <class Action>
void IgnoringErrors(const Action& action) {
  try {
    action();
  } catch (const RuntimeError&) {  // NOLINT(bugprone-empty-catch)
  }
}

}  // namespace

void ControlChannel::Post(int rank, std::string text) {
  const std::lock_guard lock(mutex_);
  if (!closed_) posted_.emplace_back(rank, std::move(text));
}

std::vector<std::string> ControlChannel::TakeReceived() {
  const std::lock_guard lock(mutex_);
  return std::exchange(received_, {});
}

void ControlChannel::Pump() {
  if (!session_.ThisThreadMayCall()) return;
  const std::lock_guard lock(mutex_);
  if (!closed_) IgnoringErrors([&] { Move(); });
}

void ControlChannel::Move() {
  for (const auto& [rank, text] : std::exchange(posted_, {})) {
    Message& message = sending_.emplace_back(std::ssize(text));
    std::memcpy(message.data(), text.data(), text.size());
    IgnoringErrors(
        [&, to = rank] { message.Send({session_.control(), to, 0}, message.capacity()); });
  }
  sending_.remove_if([](Message& message) { return message.Done(); });

  // A probe that finds nothing also lets MPI take in what has arrived, so it takes two to be sure.
  for (int misses = 0; misses < 2;) {
    int found = 0;
    MPI_Status status;
    Check(MPI_Iprobe(MPI_ANY_SOURCE, 0, session_.control(), &found, &status), "MPI_Iprobe");
    misses = found != 0 ? 0 : misses + 1;
    if (found == 0) continue;
    int bytes = 0;
    MPI_Get_count(&status, MPI_BYTE, &bytes);
    receiving_.emplace_back(bytes).Receive({session_.control(), status.MPI_SOURCE, 0});
  }
  receiving_.remove_if([&](Message& message) {
    if (!message.Done()) return false;
    received_.emplace_back(reinterpret_cast<const char*>(message.data()), message.capacity());
    return true;
  });
}

void ControlChannel::Close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  sending_.clear();
  receiving_.clear();
}

}  // namespace rankwise::internal::mpi
