#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>

#include "tests/simulated_gpu/engine.h"
#include "tests/simulated_gpu/settings.h"

// The GPUs, and what all calls of the CUDA runtime have in common.
namespace simulated_gpu {

// Inside the simulator, a call fails by throwing its error code.
template <class Code>
void Require(bool condition, Code error) {
  if (!condition) throw error;
}

// Runs the body of the call `name` with the lock held. All but a few calls create a context on the
// thread's current device.
enum class Needs { kNothing, kDriver, kContext };
cudaError_t CudaCall(std::string_view name, const std::function<void()>& body,
                     Needs needs = Needs::kContext);

// The thread's current device, which this counts as touched.
int UseCurrentDevice();

// Throws for a device that is not visible.
const Gpu& FindGpu(int device);

// The objects behind one type of handle. As in CUDA, a destroyed handle's value is used again.
template <class Handle, class T>
class Handles {
 public:
  Handle Add(std::shared_ptr<T> object) {
    if (vacant_.empty()) {
      slots_.emplace_back();
      vacant_.push_back(reinterpret_cast<Handle>(kSpacing * slots_.size()));
    }
    const Handle handle = vacant_.back();
    vacant_.pop_back();
    slots_[IndexOf(handle)] = std::move(object);
    return handle;
  }

  std::shared_ptr<T> Get(Handle handle) { return Slot(handle); }

  std::shared_ptr<T> Remove(Handle handle) {
    std::shared_ptr<T> object = std::move(Slot(handle));
    vacant_.push_back(handle);
    return object;
  }

 private:
  // Handles are aligned as pointers are, since PyTorch keeps a stream's kind in the low bits.
  static constexpr uintptr_t kSpacing = 0x100;

  static size_t IndexOf(Handle handle) {
    return reinterpret_cast<uintptr_t>(handle) / kSpacing - 1;
  }

  std::shared_ptr<T>& Slot(Handle handle) {
    Require(handle != nullptr, cudaErrorInvalidResourceHandle);
    const size_t index = IndexOf(handle);
    if (index >= slots_.size() || slots_[index] == nullptr) {
      Die("a {} is used that was destroyed, or never created", T::kName);
    }
    return slots_[index];
  }

  std::vector<std::shared_ptr<T>> slots_;
  std::vector<Handle> vacant_;
};

}  // namespace simulated_gpu
