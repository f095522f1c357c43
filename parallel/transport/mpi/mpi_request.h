#pragma once

#include <string_view>

#include "parallel/transport/mpi/mpi_symbols.h"
#include "parallel/transport/transport.h"

namespace rankwise::internal::mpi {

// Throws a RuntimeError unless `code` is success.
void Check(int code, std::string_view action);

class MpiRequest final : public Request {
 public:
  explicit MpiRequest(MPI_Comm comm) : comm_(comm) {}
  ~MpiRequest() override;

  MpiRequest(const MpiRequest&) = delete;
  MpiRequest& operator=(const MpiRequest&) = delete;

  void Send(Route route, const std::byte* data, int64_t bytes) override;
  void Receive(Route route, std::byte* data, int64_t bytes) override;
  bool Done() override;
  bool Cancel() override;

 private:
  MPI_Comm comm_;
  MPI_Request request_ = MPI_REQUEST_NULL;
  bool can_cancel_ = false;  // Open MPI cannot cancel a send, and a receive is cancelled once.
};

}  // namespace rankwise::internal::mpi
