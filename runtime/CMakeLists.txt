rankwise_sources(
  COMMON backoff.cc bindings.cc checkpoint.cc dtype.cc forks.cc helper_thread.cc memory_budget.cc
         npy.cc running_time.cc shape.cc start_thread.cc step.cc target.cc tensor.cc tensor_view.cc
         trace_range.cc
         cpu/copy.cc cpu/cores.cc cpu/host_storage.cc cpu/shared_memory.cc cpu/thread_pool.cc
         files/dot.cc files/file.cc files/npy_header.cc files/safetensors_header.cc
         files/tensor_bytes.cc
         observe/dumper.cc observe/observation.cc observe/process_rank.cc observe/recording.cc
         observe/step_picture.cc observe/trace_file.cc observe/tracer.cc
  CUDA cuda/device.cc cuda/device_storage.cc cuda/graph.cc cuda/moment.cc cuda/transfer.cc
  NO_CUDA no_cuda.cc)
