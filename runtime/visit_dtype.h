#pragma once

#include <type_traits>

#include "rankwise/runtime/dtype.h"

namespace rankwise::internal {

// Calls `visit(T{})` with the C++ type of `dtype`.
template <class Visitor>
[[gnu::always_inline]] inline decltype(auto) VisitDType(DType dtype, Visitor&& visit) {
  switch (dtype) {  // clang-format off
    case DType::kBool: return visit(bool{});
    case DType::kInt8: return visit(int8_t{});
    case DType::kInt16: return visit(int16_t{});
    case DType::kInt32: return visit(int32_t{});
    case DType::kInt64: return visit(int64_t{});
    case DType::kUInt8: return visit(uint8_t{});
    case DType::kUInt16: return visit(uint16_t{});
    case DType::kUInt32: return visit(uint32_t{});
    case DType::kUInt64: return visit(uint64_t{});
    case DType::kFloat16: return visit(Float16{});
    case DType::kBFloat16: return visit(BFloat16{});
    case DType::kFloat32: return visit(float{});
    case DType::kFloat64: break;
  }  // clang-format on
  return visit(double{});
}

}  // namespace rankwise::internal
