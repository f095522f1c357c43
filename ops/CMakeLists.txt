rankwise_sources(
  COMMON arguments.cc print.cc randperm.cc randperm_plan.cc range.cc range_length.cc reverse_v2.cc
         cpu/randperm_loop.cc cpu/range_loop.cc cpu/reverse_loop.cc
  CUDA cuda/capture.cc
  KERNELS cuda/randperm_kernels.cu cuda/range_kernels.cu cuda/reverse_kernels.cu
  NO_CUDA no_cuda.cc)
