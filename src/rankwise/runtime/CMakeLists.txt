rankwise_sources(
  PUBLIC dtype.h float16.h host_device.h shape.h stream.h tensor.h tensor_view.h
  COMMON backoff.cc cpu/cores.cc cpu/host_storage.cc cpu/thread_pool.cc dtype.cc memory_budget.cc
         shape.cc target.cc tensor.cc tensor_view.cc
  CUDA cuda/device.cc cuda/device_storage.cc cuda/transfer.cc
  NO_CUDA no_cuda.cc)

# Steps, files, and what observes calls.
rankwise_sources(
  PUBLIC checkpoint.h dump.h npy.h step.h trace_range.h
  COMMON checkpoint.cc npy.cc start_thread.cc step.cc trace_range.cc
         files/dot.cc files/file.cc files/tensor_bytes.cc
         observe/dumper.cc observe/observation.cc observe/process_rank.cc observe/recording.cc
         observe/trace_file.cc observe/tracer.cc
  CUDA cuda/graph.cc cuda/moment.cc)
