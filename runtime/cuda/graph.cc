// CUDA graphs, and the streams of the library's own.

#include "context/log.h"
#include "runtime/cuda/device.h"
#include "runtime/gpu_tools.h"

namespace rankwise::internal::gpu {
namespace {

class CudaGraph : public Graph {
 public:
  explicit CudaGraph(cudaGraph_t graph) {
    // A tensor that outlives the capture keeps its address, and each launch allocates it anew.
    const cudaError_t error = cudaGraphInstantiateWithFlags(
        &executable_, graph, cudaGraphInstantiateFlagAutoFreeOnLaunch);
    cudaGraphDestroy(graph);
    Check(error, "cudaGraphInstantiate");
  }
  ~CudaGraph() override {
    if (cudaSetDevice(BoundDevice()) == cudaSuccess) cudaGraphExecDestroy(executable_);
  }

  void Launch(Stream stream) const override {
    Bind();
    Check(cudaGraphLaunch(executable_, stream.handle()), "cudaGraphLaunch");
  }

 private:
  cudaGraphExec_t executable_ = nullptr;
};

}  // namespace

uint64_t CaptureOf(Stream stream) {
  if (stream == Stream()) return 0;
  Bind();
  return CaptureId(stream);
}

Stream NewLastingStream(bool blocking) {
  Bind();
  const RelaxedCapture relaxed;
  cudaStream_t stream = nullptr;
  Check(cudaStreamCreateWithFlags(&stream, blocking ? cudaStreamDefault : cudaStreamNonBlocking),
        "cudaStreamCreate");
  return stream;
}

Stream CapturableStream() {
  static const Stream stream = NewLastingStream(/*blocking=*/true);
  return stream;
}

Stream SideStream() {
  static const Stream stream = NewLastingStream(/*blocking=*/false);
  return stream;
}

void ReadFinished(const ConstTensorView& from, void* to) {
  Bind();
  const RelaxedCapture relaxed;
  Check(cudaMemcpyAsync(to, from.data(), from.bytes(), cudaMemcpyDefault, SideStream().handle()),
        "cudaMemcpyAsync");
  Check(cudaStreamSynchronize(SideStream().handle()), "cudaStreamSynchronize");
}

std::unique_ptr<Graph> Graph::Capture(Stream stream, const std::function<void()>& body) {
  Bind();
  Check(cudaStreamBeginCapture(stream.handle(), cudaStreamCaptureModeThreadLocal),
        "cudaStreamBeginCapture");
  cudaGraph_t graph = nullptr;
  try {
    body();
  } catch (...) {
    if (cudaStreamEndCapture(stream.handle(), &graph) == cudaSuccess) cudaGraphDestroy(graph);
    cudaGetLastError();
    throw;
  }
  const cudaError_t error = cudaStreamEndCapture(stream.handle(), &graph);
  Check(error, error == cudaErrorStreamCaptureUnjoined
                   ? "capturing a step that does not wait for all of its asynchronous calls"
                   : "capturing a step, which must keep to its stream and never wait for the GPU,");
  return std::make_unique<CudaGraph>(graph);
}

}  // namespace rankwise::internal::gpu
