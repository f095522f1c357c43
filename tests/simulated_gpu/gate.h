#pragma once

#include <cuda_runtime_api.h>

#include <future>
#include <memory>
#include <stdexcept>

namespace simulated_gpu {

// Holds up a stream until it is opened or destroyed. It works on a real GPU too.
class Gate {
 public:
  explicit Gate(cudaStream_t stream) {
    const auto wait = [](void* opened) {
      std::unique_ptr<std::future<void>>(static_cast<std::future<void>*>(opened))->wait();
    };
    if (cudaLaunchHostFunc(stream, wait, new std::future(opened_.get_future())) != cudaSuccess) {
      throw std::runtime_error("cannot hold up the stream");
    }
  }

  void Open() { opened_.set_value(); }

 private:
  std::promise<void> opened_;
};

}  // namespace simulated_gpu
