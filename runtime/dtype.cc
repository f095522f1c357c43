#include "rankwise/runtime/dtype.h"

#include <ostream>

namespace rankwise {

std::string_view Name(DType dtype) {
  constexpr std::string_view kNames[] = {"bool",     "int8",    "int16",  "int32",  "int64",
                                         "uint8",    "uint16",  "uint32", "uint64", "float16",
                                         "bfloat16", "float32", "float64"};
  const auto index = static_cast<size_t>(dtype);
  return index < std::size(kNames) ? kNames[index] : "an unknown dtype";
}

std::ostream& operator<<(std::ostream& out, DType dtype) { return out << Name(dtype); }

}  // namespace rankwise
