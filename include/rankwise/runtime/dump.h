#pragma once

#include <string_view>

#include "rankwise/api.h"
#include "rankwise/runtime/tensor_view.h"

namespace rankwise {

// Adds a tensor of the program's own to the dump, as the output of a call of this name. Unless
// enable_dump is on, it does nothing.
RANKWISE_API void Dump(std::string_view name, const ConstTensorView& tensor, Stream stream = {});

}  // namespace rankwise
