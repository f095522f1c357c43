rankwise_sources(
  PUBLIC dtype.h float16.h host_device.h shape.h stream.h tensor.h tensor_view.h
  COMMON backoff.cc cpu/cores.cc cpu/host_storage.cc cpu/thread_pool.cc dtype.cc memory_budget.cc
         shape.cc target.cc tensor.cc tensor_view.cc
  CUDA cuda/device.cc cuda/device_storage.cc cuda/transfer.cc
  NO_CUDA no_cuda.cc)
