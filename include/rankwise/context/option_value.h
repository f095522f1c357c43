#pragma once

#include <chrono>
#include <concepts>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <variant>

#include "rankwise/api.h"

namespace rankwise {

enum class Mode { kGraph = 0, kPyNative = 1 };

using Seconds = std::chrono::duration<double>;
inline constexpr Seconds kForever{std::numeric_limits<double>::infinity()};

// A boolean option. Unlike `bool`, it is never made from a string literal or a number.
class Flag {
 public:
  constexpr Flag(std::same_as<bool> auto value) : value_(value) {}
  constexpr operator bool() const { return value_; }

 private:
  bool value_;
};

template <class T>
concept Integer = std::integral<T> && !std::same_as<T, bool>;

// The value of a context option whose name is known only at run time.
class RANKWISE_API OptionValue {
 public:
  using Variant = std::variant<bool, int64_t, Seconds, std::string, Mode>;

  OptionValue(std::same_as<bool> auto value) : value_(value) {}
  OptionValue(Integer auto value) : value_(CheckedInteger(value)) {}
  OptionValue(std::floating_point auto seconds) : value_(Seconds(seconds)) {}
  template <class Rep, class Period>
  OptionValue(std::chrono::duration<Rep, Period> value) : value_(Seconds(value)) {}
  OptionValue(const char* value);
  OptionValue(std::string_view value) : value_(std::string(value)) {}
  OptionValue(std::string value) : value_(std::move(value)) {}
  OptionValue(const std::filesystem::path& value) : value_(value.string()) {}
  OptionValue(Mode value) : value_(value) {}

  const Variant& variant() const { return value_; }
  bool operator==(const OptionValue&) const = default;

 private:
  template <Integer T>
  static int64_t CheckedInteger(T value) {
    if (value > 0 && static_cast<int64_t>(value) < 0) ThrowTooLarge(static_cast<uint64_t>(value));
    return static_cast<int64_t>(value);
  }
  [[noreturn]] static void ThrowTooLarge(uint64_t value);

  Variant value_;
};

// One field of a ContextUpdate: empty, or a value of a type that suits an option of type T.
template <class T>
class Setting {
  template <class U>
  static constexpr bool kSuits =
      std::same_as<T, bool>      ? std::same_as<U, bool>
      : std::same_as<T, int64_t> ? Integer<U>
      : std::same_as<T, Seconds> ? std::constructible_from<Seconds, U> && !std::same_as<U, bool>
                                 : std::constructible_from<T, U>;

 public:
  Setting() = default;
  template <class U>
    requires kSuits<std::decay_t<const U>>
  Setting(const U& value) : value_(std::in_place, value) {}

  const std::optional<OptionValue>& value() const { return value_; }

 private:
  std::optional<OptionValue> value_;
};

}  // namespace rankwise
