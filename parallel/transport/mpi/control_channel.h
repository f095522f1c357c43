#pragma once

#include <list>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "parallel/transport/mpi/mpi_request.h"
#include "parallel/transport/mpi/mpi_transport.h"

namespace rankwise::internal::mpi {

// Messages between the ranks' monitors. Nothing here waits for a peer, and only Pump() calls MPI.
class ControlChannel {
 public:
  explicit ControlChannel(const Session& session) : session_(session) {}

  void Post(int rank, std::string text);
  std::vector<std::string> TakeReceived();

  // Moves messages, if this thread may call MPI.
  void Pump();
  // The same, but only if the monitor's own thread may not.
  void PumpForMonitor() {
    if (!session_.any_thread()) Pump();
  }
  // Gives up whatever is under way. Later calls do nothing.
  void Close();

 private:
  void Move();

  const Session& session_;
  std::mutex mutex_;
  bool closed_ = false;
  std::vector<std::pair<int, std::string>> posted_;
  std::list<Message> sending_;
  std::list<Message> receiving_;
  std::vector<std::string> received_;
};

}  // namespace rankwise::internal::mpi
