#pragma once

// All of Rankwise but interop.h.

#include "rankwise/context/context.h"
#include "rankwise/ops/print.h"
#include "rankwise/ops/randperm.h"
#include "rankwise/ops/range.h"
#include "rankwise/ops/reverse_v2.h"
#include "rankwise/parallel/job.h"
#include "rankwise/parallel/training/gradient_buckets.h"
#include "rankwise/parallel/training/replicas.h"
#include "rankwise/parallel/training/sampler.h"
#include "rankwise/parallel/training/values.h"
#include "rankwise/runtime/checkpoint.h"
#include "rankwise/runtime/dump.h"
#include "rankwise/runtime/npy.h"
#include "rankwise/runtime/step.h"
#include "rankwise/runtime/tensor.h"
#include "rankwise/runtime/trace_range.h"
