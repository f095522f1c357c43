#include "parallel/transport/mpi/mpi_request.h"

#include <utility>

#include "context/log.h"
#include "parallel/transport/mpi/mpi_library.h"

namespace rankwise::internal::mpi {

void Check(int code, std::string_view action) {
  if (code == MPI_SUCCESS) return;
  char text[MPI_MAX_ERROR_STRING] = {};
  int length = 0;
  MPI_Error_string(code, text, &length);
  Throw<RuntimeError>("{} failed: {}", action, text);
}

MpiRequest::~MpiRequest() {
  if (request_ != MPI_REQUEST_NULL && IsRunning()) MPI_Request_free(&request_);
}

void MpiRequest::Send(Route route, const std::byte* data, int64_t bytes) {
  can_cancel_ = false;
  Check(MPI_Isend(data, static_cast<int>(bytes), MPI_BYTE, route.peer, route.tag, comm_, &request_),
        "MPI_Isend");
}

void MpiRequest::Receive(Route route, std::byte* data, int64_t bytes) {
  can_cancel_ = true;
  Check(MPI_Irecv(data, static_cast<int>(bytes), MPI_BYTE, route.peer, route.tag, comm_, &request_),
        "MPI_Irecv");
}

bool MpiRequest::Done() {
  if (request_ == MPI_REQUEST_NULL) return true;
  int done = 0;
  Check(MPI_Test(&request_, &done, MPI_STATUS_IGNORE), "MPI_Test");
  return done != 0;
}

bool MpiRequest::Cancel() {
  if (request_ == MPI_REQUEST_NULL || !IsRunning()) return true;
  if (std::exchange(can_cancel_, false)) MPI_Cancel(&request_);
  int done = 0;
  return MPI_Test(&request_, &done, MPI_STATUS_IGNORE) != MPI_SUCCESS || done != 0;
}

}  // namespace rankwise::internal::mpi
