#pragma once

#include <mpi.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

namespace rankwise::internal::mpi {

void Check(int code, std::string_view action);

// A peer and a tag on a communicator.
struct Route {
  MPI_Comm comm;
  int peer;
  int tag;
};

// One send or receive at a time, on memory that it borrows. If it ends while MPI still uses that
// memory, and MPI will not let go, it ends the process: the owner is about to free it.
class Request {
 public:
  static constexpr int64_t kMaxBytes = int64_t{1} << 30;  // MPI counts in an int.

  Request() = default;
  ~Request();
  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;

  void Send(const Route& route, const std::byte* data, int64_t bytes);
  void Receive(const Route& route, std::byte* data, int64_t bytes);
  bool Done();

 private:
  friend class Message;
  bool Cancel();  // Returns whether that settled it.

  MPI_Request request_ = MPI_REQUEST_NULL;
  bool receiving_ = false;
};

// A request with a buffer of its own, which it can leave to MPI at any time.
class Message {
 public:
  explicit Message(int64_t capacity)
      : buffer_(std::make_unique_for_overwrite<std::byte[]>(capacity)), capacity_(capacity) {}
  ~Message();

  std::byte* data() const { return buffer_.get(); }
  int64_t capacity() const { return capacity_; }

  void Send(const Route& route, int64_t bytes) { request_.Send(route, data(), bytes); }
  void Receive(const Route& route) { request_.Receive(route, data(), capacity_); }
  bool Done() { return request_.Done(); }

 private:
  std::unique_ptr<std::byte[]> buffer_;
  int64_t capacity_;
  Request request_;
};

}  // namespace rankwise::internal::mpi
