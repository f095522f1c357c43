rankwise_sources(
  PUBLIC gradient_buckets.h replicas.h sampler.h sampler_state.h values.h
  COMMON agreement.cc bucket.cc gradient_buckets.cc replicas.cc sampler.cc sampler_state.cc values.cc
  KERNELS kernels.cu
  NO_CUDA no_cuda.cc)
