#include "rankwise/runtime/cuda/launch.cuh"
