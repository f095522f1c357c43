#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "bindings.h"
#include "rankwise/parallel/call_options.h"
#include "rankwise/runtime/tensor_view.h"

// Python's values as the library takes them. Each function throws a TypeError or a ValueError.
namespace rankwise::python {

std::string TypeNameOf(nb::handle value);

int64_t ToInteger(nb::handle value, std::string_view name);  // Never a bool.
std::optional<uint64_t> ToSeed(nb::handle value);
std::optional<Seconds> AsSeconds(nb::handle value);  // Of a float or a timedelta.
Seconds ToTimeout(nb::handle value);
std::string ToPath(nb::handle value);
Shape ToShape(nb::handle value);
std::vector<int64_t> ToIntegers(nb::handle one_or_many, std::string_view name);

DType ToDType(nb::handle value);
ReduceOp ToReduceOp(std::string_view name);
std::optional<Location> ToLocation(std::optional<std::string_view> name);
const char* NameOf(Location location);

}  // namespace rankwise::python
