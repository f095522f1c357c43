#pragma once

#include <initializer_list>
#include <optional>
#include <string_view>

#include "rankwise/ops/scalar.h"

// Checks that the ops share. `op` and `name` are for messages.
namespace rankwise::internal {

Scalar::Value ReadScalar(std::string_view op, std::string_view name, const Scalar& scalar,
                         Stream stream);

// Whether the integer `dtype` holds the whole number `value`.
bool Fits(Scalar::Value value, DType dtype);

// `asked` if set, else the GPU if any input is there, else the CPU if any is, else the target.
Location OutputLocation(std::optional<Location> asked, std::initializer_list<const Scalar*> inputs);

// Throws if the options contradict the caller's output, or this process may not touch it.
void CheckOutputOptions(std::string_view op, const TensorView& output, std::optional<DType> dtype,
                        std::optional<Location> location);
void CheckOutputSize(std::string_view op, const TensorView& output, int64_t size);

namespace gpu {
bool IsCapturing(Stream stream);
}

}  // namespace rankwise::internal
