#include <cuda_runtime_api.h>
#include <nccl.h>

#include "benchmarks/collectives/overheads.h"
#include "rankwise/parallel/interop.h"

namespace rw = rankwise;

std::vector<double> GpuCallMicroseconds(const rw::Communicator& world) {
  const rw::Tensor tensor = rw::Tensor::Zeros({2}, rw::DType::kFloat32);
  void* const data = tensor.data();
  const rw::TensorView borrowed(static_cast<float*>(data), {2}, rw::Location::kGpu);
  ncclComm_t comm = rw::RawNcclComm(world);
  const auto raw = [&] {
    if (ncclAllReduce(data, data, 2, ncclFloat32, ncclSum, comm, nullptr) != ncclSuccess)
      throw rw::RuntimeError("ncclAllReduce failed");
  };
  // A turn is short enough for CUDA's queue, and starts with the GPU idle.
  return Race(world, 200,
              {raw, [&] { world.AllReduce(tensor); }, [&] { world.AllReduce(borrowed); },
               [&] { world.AllReduceAsync(tensor).Wait(); }},
              [](size_t /*contestant*/) { rw::Synchronize(); });
}
