#pragma once

#include "producer.h"
#include "rankwise/runtime/tensor.h"

namespace rankwise::python {

// rankwise.Tensor.
struct HeldTensor {
  HeldStream home;  // First, since it must outlive the tensor.
  Tensor tensor;
};

const HeldTensor* AsTensor(nb::handle object);  // Null for any other object.

}  // namespace rankwise::python
