#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "rankwise/runtime/tensor_view.h"
#include "runtime/storage.h"

// The process's GPU, as code without CUDA's headers sees it. Implemented in cuda/ or no_cuda.cc.
namespace rankwise::internal::gpu {

// Makes the process's GPU current on this thread. The first call chooses it for good, and stores
// the choice as the context's device_id.
void Bind();

std::shared_ptr<Storage> Allocate(int64_t bytes, Stream stream);
void Copy(const ConstTensorView& from, const TensorView& to, Stream stream);
void Zero(const TensorView& view, Stream stream);

// Lets the collectives have a say whenever the host waits for a stream, or memory runs out.
class StreamVerifier {
 public:
  virtual ~StreamVerifier() = default;
  // Polls until the stream is idle. Throws if it never will be, or if what it has computed cannot
  // be trusted.
  virtual void AwaitStream(const std::function<bool()>& is_idle) = 0;
  // Returns whether it had any to free.
  virtual bool FreeUnusedMemory() = 0;
};
void SetStreamVerifier(std::shared_ptr<StreamVerifier> verifier);
std::shared_ptr<StreamVerifier> CurrentStreamVerifier();  // Null unless a job uses the GPU.

}  // namespace rankwise::internal::gpu
