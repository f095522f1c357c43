#pragma once

// Marks a function that both the CPU and kernels call.
#ifdef __CUDACC__
#define RANKWISE_HOST_DEVICE __host__ __device__
#else
#define RANKWISE_HOST_DEVICE
#endif
