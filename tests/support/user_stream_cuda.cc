#include <cuda_runtime_api.h>

#include <stdexcept>

#include "tests/support/user_stream.h"

UserStream::UserStream(bool on_gpu) {
  if (!on_gpu) return;
  cudaStream_t stream = nullptr;
  if (cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) != cudaSuccess) {
    throw std::runtime_error("cannot create a stream");
  }
  stream_.reset(stream, cudaStreamDestroy);
}
