#include "parallel/transport/mpi/mpi_request.h"

#include "context/log.h"
#include "parallel/job/process_exit.h"
#include "runtime/backoff.h"

namespace rankwise::internal::mpi {

void Check(int code, std::string_view action) {
  if (code == MPI_SUCCESS) return;
  char text[MPI_MAX_ERROR_STRING] = {};
  int length = 0;
  MPI_Error_string(code, text, &length);
  Throw<RuntimeError>("{} failed: {}", action, text);
}

void Request::Send(const Route& route, const std::byte* data, int64_t bytes) {
  receiving_ = false;
  Check(MPI_Isend(data, static_cast<int>(bytes), MPI_BYTE, route.peer, route.tag, route.comm,
                  &request_),
        "MPI_Isend");
}

void Request::Receive(const Route& route, std::byte* data, int64_t bytes) {
  receiving_ = true;
  Check(MPI_Irecv(data, static_cast<int>(bytes), MPI_BYTE, route.peer, route.tag, route.comm,
                  &request_),
        "MPI_Irecv");
}

bool Request::Done() {
  if (request_ == MPI_REQUEST_NULL) return true;
  int done = 0;
  Check(MPI_Test(&request_, &done, MPI_STATUS_IGNORE), "MPI_Test");
  return done != 0;
}

bool Request::Cancel() {
  if (request_ == MPI_REQUEST_NULL) return true;
  if (receiving_) MPI_Cancel(&request_);  // Open MPI cannot cancel a send.
  int done = 0;
  return MPI_Test(&request_, &done, MPI_STATUS_IGNORE) != MPI_SUCCESS || done != 0;
}

Request::~Request() {
  if (request_ == MPI_REQUEST_NULL) return;
  const Clock::time_point deadline = Clock::now() + std::chrono::milliseconds(500);
  for (Backoff backoff(Backoff::Style::kSleep); !Cancel(); backoff.Pause()) {
    if (Clock::now() > deadline) EndProcess("MPI still holds the buffer of a call that failed");
  }
}

Message::~Message() {
  if (request_.Cancel()) return;
  MPI_Request_free(&request_.request_);
  static_cast<void>(buffer_.release());  // NOLINT(bugprone-unused-return-value): MPI keeps it.
}

}  // namespace rankwise::internal::mpi
