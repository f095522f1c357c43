#pragma once

// All of Rankwise but interop.h.

#include "rankwise/context/context.h"
#include "rankwise/ops/randperm.h"
#include "rankwise/ops/range.h"
#include "rankwise/ops/reverse_v2.h"
#include "rankwise/parallel/job.h"
#include "rankwise/parallel/training/sampler.h"
#include "rankwise/runtime/tensor.h"
