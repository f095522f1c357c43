#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>

#include "tests/simulated_gpu/engine.h"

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

// The objects behind one type of handle. As in CUDA, a destroyed handle's value is used again.
template <class Handle, class T>
class Handles {
 public:
  Handle Add(std::shared_ptr<T> object) {
    auto slot = std::ranges::find(slots_, std::shared_ptr<T>());
    if (slot == slots_.end()) slot = slots_.emplace(slot);
    *slot = std::move(object);
    return reinterpret_cast<Handle>(kFirst + (slot - slots_.begin()));
  }

  std::shared_ptr<T> Get(Handle handle) { return Slot(handle); }
  std::shared_ptr<T> Remove(Handle handle) { return std::move(Slot(handle)); }

 private:
  static constexpr uintptr_t kFirst = 0x100;

  std::shared_ptr<T>& Slot(Handle handle) {
    Require(handle != nullptr, cudaErrorInvalidResourceHandle);
    const uintptr_t index = reinterpret_cast<uintptr_t>(handle) - kFirst;
    if (index >= slots_.size() || slots_[index] == nullptr) {
      Die("a {} is used that was destroyed, or never created", T::kName);
    }
    return slots_[index];
  }

  std::vector<std::shared_ptr<T>> slots_;
};

}  // namespace simulated_gpu
