#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <thread>

#include "context/log.h"
#include "runtime/cuda/device.h"
#include "runtime/start_thread.h"

namespace rankwise::internal {

// Runs a call into NCCL that may never return, on a thread that can be left behind. Its errors are
// printed. So is the system's refusal of a thread, and then the call is not made.
class DetachableThread {
 public:
  explicit DetachableThread(std::function<void()> body) {
    try {
      thread_ = StartThread("rankwise-nccl", [done = done_, body = std::move(body)]() mutable {
        try {
          gpu::BindHelperThread();
          body();
        } catch (const Error& error) {
          Log(error.what());
        }
        body = nullptr;  // It may own this very object, whose destructor must then not join.
        *done = true;
      });
    } catch (const RuntimeError& error) {
      Log(error.what());
      *done_ = true;
    }
  }

  ~DetachableThread() {
    if (thread_.joinable()) done() ? thread_.join() : thread_.detach();
  }

  bool done() const { return *done_; }

 private:
  std::shared_ptr<std::atomic<bool>> done_ = std::make_shared<std::atomic<bool>>(false);
  std::thread thread_;
};

}  // namespace rankwise::internal
