rankwise_sources(KERNELS nccl/reduction_kernels.cu)
