#pragma once

#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <string_view>
#include <type_traits>

#include "rankwise/api.h"
#include "rankwise/runtime/float16.h"

namespace rankwise {

enum class DType : uint8_t {
  kBool,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUInt8,
  kUInt16,
  kUInt32,
  kUInt64,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
};

// Bytes per element.
constexpr int64_t SizeOf(DType dtype) {
  constexpr int8_t kSizes[] = {1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8};
  return kSizes[static_cast<int>(dtype)];
}
constexpr bool IsFloating(DType dtype) { return dtype >= DType::kFloat16; }
constexpr bool IsInteger(DType dtype) { return dtype != DType::kBool && !IsFloating(dtype); }

RANKWISE_API std::string_view Name(DType dtype);  // Such as "float32".
RANKWISE_API std::ostream& operator<<(std::ostream& out, DType dtype);

// The C++ types that a tensor can hold. `std::byte` and `char` count as uint8 on every platform.
template <class T>
concept Element = (std::integral<T> && sizeof(T) <= 8) || std::same_as<T, std::byte> ||
                  std::same_as<T, Float16> || std::same_as<T, BFloat16> || std::same_as<T, float> ||
                  std::same_as<T, double>;

template <Element T>
inline constexpr DType kDTypeOf = [] {
  if (std::same_as<T, bool>) return DType::kBool;
  if (std::same_as<T, Float16>) return DType::kFloat16;
  if (std::same_as<T, BFloat16>) return DType::kBFloat16;
  if (std::same_as<T, float>) return DType::kFloat32;
  if (std::same_as<T, double>) return DType::kFloat64;
  const DType narrowest =
      std::is_signed_v<T> && !std::same_as<T, char> ? DType::kInt8 : DType::kUInt8;
  return static_cast<DType>(static_cast<int>(narrowest) + std::countr_zero(sizeof(T)));
}();

}  // namespace rankwise
