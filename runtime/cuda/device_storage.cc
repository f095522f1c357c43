#include "runtime/cuda/device_storage.h"

#include <atomic>
#include <list>
#include <map>

#include "context/log.h"
#include "context/mutex.h"
#include "runtime/gpu_tools.h"
#include "runtime/memory_budget.h"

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

Pool& ThePool() {
  static Pool& pool = *[] {
    const RelaxedCapture relaxed;
    return new Pool;
  }();
  return pool;
}

// A capture, or 0 for none, and a stream that used a block in it and may no longer exist.
using Visitor = std::pair<uint64_t, uintptr_t>;

Visitor VisitorOf(Stream stream) {
  return {CaptureId(stream), reinterpret_cast<uintptr_t>(stream.handle())};
}

// An allocation, and the work that its free must follow.
struct Block {
  void* data = nullptr;
  Stream home;
  uint64_t home_capture = 0;
  std::function<void(Stream)> release = nullptr;  // For memory that is not the pool's.
  std::map<Visitor, Event> visits = {};  // Each event follows the latest use away from home.

  void AwaitAllUses(Stream stream) const {
    if (stream != home) Order(home, stream);
    const uint64_t capture = CaptureId(stream);
    for (auto visit = visits.lower_bound({capture, 0});
         visit != visits.end() && visit->first.first == capture; ++visit) {
      visit->second.Precede(stream);
    }
  }

  // Returns false while a capture is in the way: one can free only what it allocated, and one on a
  // blocking stream puts the default stream out of use.
  bool TryFree() const {
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    if (cudaStreamIsCapturing(home.handle(), &status) == cudaErrorStreamCaptureImplicit) {
      cudaGetLastError();
      return false;
    }
    const bool captured = status != cudaStreamCaptureStatusNone;
    if (captured && CaptureId(home) != home_capture) return false;
    const RelaxedCapture relaxed;
    const Stream stream = captured || visits.empty() ? home : Stream(ThePool().free_stream);
    if (!visits.empty()) AwaitAllUses(stream);
    release ? release(stream) : Check(cudaFreeAsync(data, stream.handle()), "cudaFreeAsync");
    return true;
  }
};

// Blocks whose tensors went during a capture.
struct Postponed {
  Mutex mutex;
  std::map<CUstream_st*, std::list<Block>> by_home RW_GUARDED_BY(mutex);
  std::atomic<bool> any = false;
};

Postponed& ThePostponed() {
  static Postponed& postponed = *new Postponed;
  return postponed;
}

void FreeOrPostpone(Block block) {
  if (block.TryFree()) return;
  Postponed& postponed = ThePostponed();
  const Lock lock(postponed.mutex);
  std::list<Block>& blocks = postponed.by_home[block.home.handle()];
  blocks.push_back(std::move(block));
  postponed.any = true;
}

class DeviceStorage : public Storage {
 public:
  DeviceStorage(int64_t bytes, Stream home)
      : charge_(Location::kGpu, bytes),
        block_{.home = home, .home_capture = CaptureId(home)},
        origin_{home, block_.home_capture} {
    if (bytes == 0) return;
    const auto allocate = [&] {
      return cudaMallocFromPoolAsync(&data_, bytes, ThePool().handle, home.handle());
    };
    cudaError_t error = allocate();
    if (error == cudaErrorMemoryAllocation) {
      cudaGetLastError();
      const std::shared_ptr<StreamVerifier> collectives = CurrentStreamVerifier();
      if (collectives && collectives->FreeUnusedMemory()) error = allocate();
    }
    if (error != cudaSuccess) ThrowCudaError(error, fmt::format("allocating {} bytes", bytes));
    block_.data = data_;
  }

  DeviceStorage(void* data, int64_t bytes, Stream home, std::function<void(Stream)> release)
      : charge_(Location::kGpu, bytes),
        block_{.data = data, .home = home, .release = std::move(release)},
        origin_{home, 0},
        data_(data) {}

  ~DeviceStorage() override {
    if (block_.data == nullptr) return;
    try {
      Bind();
      FreePostponed(block_.home);
      FreeOrPostpone(std::move(block_));
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): CUDA has failed or is unloading.
    }
  }

  void* data() const override { return data_; }
  Origin origin() const { return origin_; }

  void BeginUse(Stream stream) {
    if (stream == origin_.stream) return;
    const Lock lock(mutex_);
    // A known handle may by now name a new stream, or another thread's cudaStreamPerThread.
    if (const auto visit = block_.visits.find(VisitorOf(stream)); visit != block_.visits.end()) {
      visit->second.Precede(stream);
    } else {
      Order(block_.home, stream);
    }
  }

  void EndUse(Stream stream) {
    if (stream == origin_.stream) return;
    const Lock lock(mutex_);
    block_.visits[VisitorOf(stream)].Record(stream);
  }

  void AwaitAllUses(Stream stream) {
    const Lock lock(mutex_);
    block_.AwaitAllUses(stream);
  }

 private:
  MemoryCharge charge_;
  Mutex mutex_;
  Block block_ RW_GUARDED_BY(mutex_);
  // These repeat what never changes in the block, so that reading them takes no lock.
  const Origin origin_;
  void* data_ = nullptr;
};

DeviceStorage* StorageOf(const ConstTensorView& view) {
  return view.location() == Location::kGpu ? static_cast<DeviceStorage*>(view.storage()) : nullptr;
}

}  // namespace

std::shared_ptr<Storage> Allocate(int64_t bytes, Stream stream) {
  Bind();
  FreePostponed(stream);
  return std::make_shared<DeviceStorage>(bytes, stream);
}

std::shared_ptr<Storage> Adopt(void* data, int64_t bytes, Stream stream,
                               std::function<void(Stream)> release) {
  FreePostponed(stream);
  return std::make_shared<DeviceStorage>(data, bytes, stream, std::move(release));
}

// No dependency may cross a capture's edge. There, launching the graph gives the order.
void Order(Stream first, Stream second) {
  if (CaptureId(first) != CaptureId(second)) return;
  Event event;
  event.Record(first);
  event.Precede(second);
}

Origin OriginOf(const ConstTensorView& tensor) { return StorageOf(tensor)->origin(); }

void FreePostponed(Stream stream) {
  Postponed& postponed = ThePostponed();
  if (!postponed.any) return;
  const Lock lock(postponed.mutex);
  for (const Stream home : {stream, Stream()}) {  // Other streams may have been destroyed since.
    const auto found = postponed.by_home.find(home.handle());
    if (found == postponed.by_home.end()) continue;
    std::list<Block>& blocks = found->second;
    for (; !blocks.empty(); blocks.pop_front()) {
      try {
        // A capture that is in the way of one block is in the way of all with the same home.
        if (!blocks.front().TryFree()) break;
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): as in a tensor's destructor.
      }
    }
    if (blocks.empty()) postponed.by_home.erase(found);
  }
  postponed.any = !postponed.by_home.empty();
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
