// The GPU's times, and NVTX.

#include <nvtx3/nvToolsExt.h>

#include <algorithm>
#include <vector>

#include "context/mutex.h"
#include "runtime/cuda/device.h"
#include "runtime/gpu_tools.h"

namespace rankwise::internal::gpu {
namespace {

using std::chrono_literals::operator""ms;

// Creating an event costs several times as much as recording it.
struct SpareEvents {
  Mutex mutex;
  std::vector<cudaEvent_t> events RW_GUARDED_BY(mutex);
};

SpareEvents& TheSpareEvents() {
  static SpareEvents& spare = *new SpareEvents;
  return spare;
}

class CudaMoment : public Moment {
 public:
  explicit CudaMoment(Stream stream) {
    Bind();
    const RelaxedCapture relaxed;
    SpareEvents& spare = TheSpareEvents();
    if (const Lock lock(spare.mutex); !spare.events.empty()) {
      event_ = spare.events.back();
      spare.events.pop_back();
    }
    if (event_ == nullptr) Check(cudaEventCreate(&event_), "cudaEventCreate");
    Check(cudaEventRecord(event_, stream.handle()), "cudaEventRecord");
  }
  ~CudaMoment() override {
    SpareEvents& spare = TheSpareEvents();
    const Lock lock(spare.mutex);
    spare.events.push_back(event_);
  }

  bool Reached() const override {
    Bind();
    const RelaxedCapture relaxed;
    const cudaError_t status = cudaEventQuery(event_);
    if (status != cudaErrorNotReady) Check(status, "work on the GPU");
    return status == cudaSuccess;
  }

  Clock::time_point Time() const override;

  Clock::duration Since(const CudaMoment& other) const {
    const RelaxedCapture relaxed;
    float milliseconds = 0;
    Check(cudaEventElapsedTime(&milliseconds, other.event_, event_), "cudaEventElapsedTime");
    return std::chrono::round<Clock::duration>(
        std::chrono::duration<double, std::milli>(milliseconds));
  }

 private:
  cudaEvent_t event_ = nullptr;
};

// A moment whose time on the host is known. CUDA measures in a float, so it has to be recent.
struct Anchor {
  std::unique_ptr<CudaMoment> moment;
  Clock::time_point time;

  void Renew() {
    const Clock::time_point before = Clock::now();
    if (moment && before - time < 1000ms) return;
    auto next = std::make_unique<CudaMoment>(SideStream());
    for (Backoff backoff(Backoff::Style::kSpin); !next->Reached(); backoff.Pause()) {
      if (Clock::now() - before < 200ms) continue;
      if (moment) return;
      ThrowCudaError(cudaErrorNotReady, "reading the GPU's clock");
    }
    // Going by the GPU's clock as far as the host's allows keeps earlier and later times in order.
    const Clock::time_point after = Clock::now();
    time = moment ? std::clamp(time + next->Since(*moment), before, after) : after;
    moment = std::move(next);
  }
};

Clock::time_point CudaMoment::Time() const {
  static Anchor& anchor = *new Anchor;
  Bind();
  anchor.Renew();
  return anchor.time + Since(*anchor.moment);
}

}  // namespace

std::unique_ptr<Moment> Moment::Record(Stream stream) {
  return std::make_unique<CudaMoment>(stream);
}

void PushRange(const std::string& name) { nvtxRangePushA(name.c_str()); }

void PopRange() { nvtxRangePop(); }

}  // namespace rankwise::internal::gpu
