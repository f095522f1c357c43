#include "rankwise/runtime/cuda/device_storage.h"

#include <algorithm>
#include <list>
#include <mutex>

#include "rankwise/context/log.h"
#include "rankwise/runtime/memory_budget.h"

namespace rankwise::internal::gpu {
namespace {

// Lives as long as the process, since CUDA may be gone before static objects are.
struct Pool {
  cudaMemPool_t handle = nullptr;
  OwnedStream free_stream;  // Frees what several streams used, without holding any of them up.

  Pool() {
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location.type = cudaMemLocationTypeDevice;
    properties.location.id = BoundDevice();
    Check(cudaMemPoolCreate(&handle, &properties), "cudaMemPoolCreate");
    // By default every synchronisation would hand the cached memory back to the driver.
    uint64_t keep = UINT64_MAX;
    Check(cudaMemPoolSetAttribute(handle, cudaMemPoolAttrReleaseThreshold, &keep),
          "cudaMemPoolSetAttribute");
  }
};

// Lets this thread make calls that a capture in progress would otherwise count as unsafe.
class RelaxedCapture {
 public:
  RelaxedCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  ~RelaxedCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

Pool& ThePool() {
  static Pool& pool = *[] {
    const RelaxedCapture relaxed;
    return new Pool;
  }();
  return pool;
}

class DeviceStorage : public Storage {
 public:
  DeviceStorage(int64_t bytes, Stream home)
      : charge_(Location::kGpu, bytes), home_(home), home_capture_(CaptureId(home)) {
    if (bytes == 0) return;
    const cudaError_t error =
        cudaMallocFromPoolAsync(&data_, bytes, ThePool().handle, home.handle());
    if (error != cudaSuccess) ThrowCudaError(error, fmt::format("allocating {} bytes", bytes));
  }

  ~DeviceStorage() override {
    if (data_ == nullptr) return;
    try {
      Bind();
      Free();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): CUDA has failed or is unloading.
    }
  }

  void* data() const override { return data_; }

  void BeginUse(Stream stream) {
    if (stream == home_) return;
    const std::lock_guard lock(mutex_);
    if (Find(stream) == visits_.end()) Order(home_, stream);
  }

  void EndUse(Stream stream) {
    if (stream == home_) return;
    const std::lock_guard lock(mutex_);
    const auto known = Find(stream);
    Visit& visit = known == visits_.end() ? visits_.emplace_back(stream) : *known;
    visit.capture = CaptureId(stream);
    visit.finished.Record(stream);
  }

  void AwaitAllUses(Stream stream) {
    const std::lock_guard lock(mutex_);
    if (stream != home_) Order(home_, stream);
    const uint64_t capture = CaptureId(stream);
    for (const Visit& visit : visits_) {
      if (visit.capture == capture) visit.finished.Precede(stream);
    }
  }

 private:
  // The latest use on another stream, which may no longer exist.
  struct Visit {
    explicit Visit(Stream visitor) : stream(visitor) {}
    Stream stream;
    uint64_t capture = 0;
    Event finished;
  };

  std::list<Visit>::iterator Find(Stream stream) {
    return std::ranges::find(visits_, stream, &Visit::stream);
  }

  // No dependency may cross a capture's edge. There, launching the graph gives the order.
  static void Order(Stream first, Stream second) {
    if (CaptureId(first) != CaptureId(second)) return;
    Event event;
    event.Record(first);
    event.Precede(second);
  }

  void Free() {
    const RelaxedCapture relaxed;
    const uint64_t capture = CaptureId(home_);
    // A capture can free only what it allocated.
    const bool at_home = capture == 0 ? visits_.empty() : capture == home_capture_;
    const Stream stream = at_home ? home_ : Stream(ThePool().free_stream);
    if (!visits_.empty()) AwaitAllUses(stream);
    Check(cudaFreeAsync(data_, stream.handle()), "cudaFreeAsync");
  }

  MemoryCharge charge_;
  Stream home_;
  uint64_t home_capture_;
  void* data_ = nullptr;
  std::mutex mutex_;
  std::list<Visit> visits_;
};

DeviceStorage* StorageOf(const ConstTensorView& view) {
  return view.location() == Location::kGpu ? static_cast<DeviceStorage*>(view.storage()) : nullptr;
}

}  // namespace

std::shared_ptr<Storage> Allocate(int64_t bytes, Stream stream) {
  Bind();
  return std::make_shared<DeviceStorage>(bytes, stream);
}

void BeginUse(const ConstTensorView& view, Stream stream) {
  if (DeviceStorage* storage = StorageOf(view)) storage->BeginUse(stream);
}

void EndUse(const ConstTensorView& view, Stream stream) {
  if (DeviceStorage* storage = StorageOf(view)) storage->EndUse(stream);
}

void AwaitAllUses(const ConstTensorView& view, Stream stream) {
  if (DeviceStorage* storage = StorageOf(view)) storage->AwaitAllUses(stream);
}

}  // namespace rankwise::internal::gpu
